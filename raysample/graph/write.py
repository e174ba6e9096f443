"""Storing a PyG object."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from pyarrow import fs
from torch import Tensor

from raysample.batch.payload import Foreign
from raysample.graph import contents
from raysample.graph.convert import Topology
from raysample.graph.graph import Graph
from raysample.kernels import book
from raysample.kernels.jit import Array
from raysample.store.location import Location, PathLike
from raysample.store.partition import pack_values
from raysample.store.schema import ARROW, Column, EdgeType, Schema, Table
from raysample.store.tally import complete
from raysample.store.writer import choose_partitions, drafting


def write_graph(
    data: Any,
    path: PathLike,
    num_partitions: int | None = None,
    time_attr: Any = None,
    weight_attr: str | None = None,
    *,
    overwrite: bool = False,
    filesystem: fs.FileSystem | None = None,
) -> None:
    """Store a `Data`, a `HeteroData` or a (`FeatureStore`, `GraphStore`) pair.

    By default each partition holds about a gigabyte. A crash leaves the old store, or none.
    """
    data = data.to_pyg() if isinstance(data, Graph) else contents.as_data(data)
    topology = Topology.of(data, time_attr, weight_attr)
    schema, rows, tensors = _described(data, topology.schema)
    size = sum(own.nbytes for _, own in rows.values()) + 8 * sum(t.count for t in schema.edge_types)
    parts = choose_partitions(num_partitions, size)
    with drafting(Location.of(path, filesystem), overwrite) as draft:
        files, tallies = [], []
        for part, (arrays, own) in enumerate(topology.partitions(parts)):
            shares = [
                *arrays.items(),
                *shares_of(rows, part, parts),
                *(tensors.items() if part == 0 else ()),
            ]
            files.append([draft.write(f"part-{part}", shares or [("empty", np.empty(0))])])
            tallies += own
        draft.publish(complete(schema, tallies), files)


def with_tables(schema: Schema, tables: list[Any]) -> Schema:
    new = {table.id: table for table in tables}
    return replace(
        schema,
        node_types=tuple(new.get(t.id, t) for t in schema.node_types),
        edge_types=tuple(new.get(t.id, t) for t in schema.edge_types),
        graph=new.get(schema.graph.id, schema.graph),
    )


def shares_of(
    rows: dict[str, tuple[Table, Any]], part: int, parts: int
) -> Iterator[tuple[str, Array]]:
    for array, (table, values) in rows.items():
        own = values[: table.count][book.owned(part, parts)]
        yield array, own if isinstance(own, np.ndarray) else pack_values(own)


def as_stored(name: str, foreign: Foreign) -> tuple[Any, Column]:
    """An attribute's rows as an array of bits or, for Python values, an Arrow array."""
    values = contents.whole(foreign)
    if isinstance(values, Tensor) and values.is_sparse | values.is_sparse_csr:
        values = values.to_dense()
    if np.ndim(values) if isinstance(values, Tensor | np.ndarray) else hasattr(values, "__len__"):
        is_series = hasattr(values, "to_numpy") and not isinstance(
            values, pa.Array | pa.ChunkedArray
        )
        if pair := contents.plain(values.to_numpy() if is_series else values, foreign.axis):
            return pair
        if is_series and values.ndim > 1:
            raise TypeError(
                f"'{name}' cannot be stored: its columns are not all of one number type"
            )
        try:
            listed = values.tolist() if isinstance(values, np.ndarray) else values
            return pa.chunked_array([pa.array(listed)]).combine_chunks(), Column(ARROW)
        except (pa.ArrowException, TypeError, OverflowError):
            pass
    raise TypeError(
        f"'{name}' cannot be stored: rows must be a tensor, an array, or a list of plain values "
        f"of one type (got {type(values).__name__})"
    )


def _described(
    data: Any, schema: Schema
) -> tuple[Schema, dict[str, tuple[Table, Any]], dict[str, Array]]:
    """The schema with all attributes; the arrays that have rows; and those that have none."""
    found, tables, rows, tensors = contents.attributes(data, schema), [], {}, {}
    for table in (*schema.tables, schema.graph):
        own, columns, plain, forms = found[table.id], {}, {}, {}
        if (
            isinstance(table, EdgeType)
            and (adj_t := contents.adjacency(contents.store_of(data, table))) is not None
        ):
            values = adj_t.values() if isinstance(adj_t, Tensor) else adj_t.storage.value()
            if values is not None:
                own.rows["edge_value" if "edge_weight" in own.rows else "edge_weight"] = Foreign(
                    values
                )
        for name, foreign in own.rows.items():
            values, columns[name] = as_stored(name, foreign)
            rows[table.column_array(name)] = table, values
        for name, value in own.constants.items():
            if isinstance(value, Tensor | np.ndarray) and (pair := contents.plain(value[None])):
                tensors[table.tensor_array(name)], forms[name] = pair
            else:
                plain[name] = _json(name, value)
        tables.append(replace(table, columns=columns, values=plain, tensors=forms))
    if schema.heterogeneous:
        known = {table.key for table in schema.edge_types}
        for store in (s for s in data.edge_stores if s._key not in known and len(s)):
            raise ValueError(
                f"{store._key} has attributes but no 'edge_index', so it cannot be stored"
            )
    return with_tables(schema, tables), rows, tensors


def _json(name: str, value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, default=lambda number: number.tolist()))
    except (AttributeError, TypeError, ValueError):
        raise TypeError(
            f"'{name}' cannot be stored: a graph-level value must be a tensor, or what JSON can "
            f"hold (got {type(value).__name__})"
        ) from None
