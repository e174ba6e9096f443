"""Storing a PyG object."""

import json
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from pyarrow import fs
from torch import Tensor
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData

from raysample.batch.payload import Foreign
from raysample.graph import contents
from raysample.graph.convert import Topology
from raysample.graph.graph import Graph
from raysample.kernels import book
from raysample.kernels.jit import Array
from raysample.locality.compression import Compress
from raysample.locality.layout import Layout
from raysample.store.location import Location, PathLike
from raysample.store.manifest import Manifest
from raysample.store.partition import pack_values
from raysample.store.schema import ARROW, Column, EdgeType, NodeType, Schema, Table
from raysample.store.tally import manifest_of
from raysample.store.writer import Draft, drafting


def write_graph(
    data: Graph | Data | HeteroData | tuple[FeatureStore, GraphStore],
    path: PathLike,
    num_partitions: int | None = None,
    time_attr: str | tuple[str, ...] | Literal[False] | None = None,
    weight_attr: str | None = None,
    *,
    locality: bool | None = None,
    compress: Compress | None = None,
    out_edges: bool | None = None,
    overwrite: bool = False,
    filesystem: fs.FileSystem | None = None,
    progress: bool | None = None,
) -> None:
    """Store a graph that is in memory. A crash leaves the old store, or none.

    Args:
        data: A `Data`, a `HeteroData`, a (`FeatureStore`, `GraphStore`) pair or a `Graph`. A
            `Graph` keeps its keys and vocabularies, and its times and weights unless others are
            named.
        path: The store's folder, or a URI such as `s3://bucket/key`.
        num_partitions: At most 4,096. By default each holds about a gigabyte.
        time_attr: The node or edge attribute with the times. False drops a `Graph`'s.
        weight_attr: An edge attribute that loaders may draw in proportion to.
        locality: Whether nodes that are linked lie together. By default they do from 2^24 edges
            or 1 GB of attributes on.
        compress: Float attributes to store with less precision, such as `{"x": "int8"}`: as
            `float16`, `bfloat16` or `int8`. Batches have them in their own dtype.
        out_edges: Whether to store each edge with its source too, as `sample_direction` needs.
            By default, only if `data` is a `Graph` that does.
        overwrite: Whether a store that is there gets this graph as its next version.
        filesystem: The `pyarrow.fs` file system that `path` is on.
        progress: Whether to show progress bars. By default, only on a terminal.

    Raises:
        StoreError: `path` is in the way.

    Examples:
        >>> raysample.write_graph(raysample.ring_graph(), "ring", num_partitions=2)
        >>> raysample.open_graph("ring")
        Graph(num_nodes=6, num_edges=6, num_partitions=2)
    """
    source = data if isinstance(data, Graph) else None
    if out_edges is None and source is not None:
        out_edges = source.schema.out_edges
    layout = Layout.of(num_partitions, locality, compress, progress, out_edges)
    if source is None:
        data = contents.as_data(data)
    else:
        data = _as_typed(source)
        if time_attr is None and source.schema.times:
            time_attr = source.schema.times.attrs
        if weight_attr is None:
            weight_attr = source.schema.weight_attr
    topology = Topology.of(data, time_attr, weight_attr)
    schema, rows, tensors = _described(data, topology.schema)
    if source is not None:
        schema = _with_meanings(schema, source, data)
        rows |= _node_keys(source)
    size = sum(own.nbytes for _, own in rows.values()) + 8 * sum(t.count for t in schema.edge_types)
    parts = layout.partitions(schema, size)

    def write(draft: Draft) -> Manifest:
        written, partitions = [], enumerate(topology.partitions(parts))
        for part, (arrays, tallies) in layout.progress.track(partitions, "Splitting", parts):
            for name, (table, values) in rows.items():
                arrays[name] = rows_at(values[: table.count], book.owned(part, parts))
            arrays |= tensors if part == 0 else {}
            file = draft.write(f"part-{part}", arrays.items())
            written.append((file, tallies))
        return manifest_of(schema, written)

    with drafting(Location.of(path, filesystem), overwrite) as draft:
        layout.publish(draft, schema, write)


def _as_typed(graph: Graph) -> HeteroData:
    """The graph in memory, with types even if it has none: in a `Data` with as many edges as nodes,
    only a name would tell whose an attribute is."""
    data = graph.to_pyg()
    if graph.schema.heterogeneous:
        return data
    (nodes, edges), payload = graph.schema.tables, graph.payload()
    of_nodes = {"num_nodes", *payload.names(nodes)}
    of_edges = {"edge_index", "e_id", *payload.names(edges)}
    typed = HeteroData()
    for name, value in data.items():
        if name in of_nodes:
            typed[nodes.key][name] = value
        elif name in of_edges:
            typed[edges.key][name] = value
        else:
            typed[name] = value
    return typed


def _with_meanings(schema: Schema, source: Graph, data: HeteroData) -> Schema:
    """`schema` with what only the store of `source` knows, since `data` holds bare numbers."""
    known = {table.key: table for table in source.schema.tables}
    tables: list[Table] = []
    for table in schema.tables:
        old, columns = known[table.key], dict(table.columns)
        for name in columns.keys() & old.columns.keys():
            labels, names = old.columns[name].labels, old.columns[name].names
            columns[name] = replace(columns[name], labels=labels, names=names)
        if isinstance(old, NodeType):
            tables.append(replace(table, columns=columns, key_column=old.key_column))
            continue
        ranges = old.mirror_ranges
        if source.is_view:  # whose edges get new ids
            shown = np.searchsorted(
                data[old.key].e_id.numpy(), np.reshape(ranges, (-1, 2))
            ).tolist()
            ranges = tuple((start, stop) for start, stop in shown if start < stop)
        added = ranges[-1][1] - ranges[-1][0] if ranges and ranges[-1][1] == table.count else 0
        earlier = ranges[:-1] if added else ranges
        tables.append(replace(table, columns=columns, added_mirrors=added, earlier_mirrors=earlier))
    times, old_times = schema.times, source.schema.times
    if times and old_times and set(times.attrs) <= set(old_times.attrs):
        kind = "datetime" if old_times.kind == "datetime" else times.kind
        times = replace(times, kind=kind, float_dtype=old_times.float_dtype)
    schema = schema.with_tables(tables)
    return replace(schema, heterogeneous=source.schema.heterogeneous, times=times)


def _node_keys(graph: Graph) -> dict[str, tuple[Table, Any]]:
    """The arrays of the users' keys."""
    arrays: dict[str, tuple[Table, Any]] = {}
    for table in graph.schema.node_types:
        if (column := table.key_column) is not None:
            keys = graph.node_keys(np.arange(table.count), table.key)
            is_text = column.dtype == ARROW
            values = pa.array(keys, pa.large_string()) if is_text else np.array(keys, column.dtype)
            arrays[f"{table.id}/keys"] = table, values
    return arrays


def rows_at(values: Any, rows: Array | slice) -> Array:
    """Some rows of what `as_stored` returned, as a partition holds them."""
    if isinstance(values, np.ndarray):
        return values[rows]
    return pack_values(values[rows] if isinstance(rows, slice) else values.take(rows))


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
    return schema.with_tables(tables), rows, tensors


def _json(name: str, value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, default=lambda number: number.tolist()))
    except (AttributeError, TypeError, ValueError):
        raise TypeError(
            f"'{name}' cannot be stored: a graph-level value must be a tensor, or what JSON can "
            f"hold (got {type(value).__name__})"
        ) from None
