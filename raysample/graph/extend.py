"""Adding an attribute to a store."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from pyarrow import fs

from raysample.batch.payload import Foreign
from raysample.graph.graph import Graph
from raysample.graph.stores import open_graph
from raysample.graph.write import as_stored, shares_of, with_tables
from raysample.kernels.jit import Array
from raysample.store.location import Location, PathLike
from raysample.store.manifest import read_manifest
from raysample.store.schema import NodeType, Schema, Table
from raysample.store.writer import drafting


def add_column(
    path: PathLike,
    name: Any,
    values: Any,
    *,
    overwrite: bool = False,
    filesystem: fs.FileSystem | None = None,
) -> None:
    """Add a node or edge attribute to a store, with a row for each id, without rebuilding it.

    A dict, or a pandas object whose index has a name or is not integers, is by node key instead.
    The number of rows tells the type; where it does not, pass (type, name), or in a homogeneous
    graph put `edge` in an edge attribute's name. Readers that are running keep what they opened.
    """
    store = Location.of(path, filesystem)
    key, name = name if isinstance(name, tuple) else (None, name)
    if not isinstance(name, str) or name in ("", "edge_index", "adj_t", "num_nodes"):
        raise ValueError(f"'name' cannot be {name!r}")
    is_dict, (keys, values) = isinstance(values, Mapping), _keyed(values)
    stored, column = as_stored(name, Foreign(values))
    read_manifest(store)  # so that a missing store is named as such
    with drafting(store, overwrite=True) as draft:
        manifest = read_manifest(store)
        schema, parts = manifest.schema, len(manifest.partitions)
        table = _table_for(schema, key, name, len(stored))
        if keys is not None and isinstance(table, NodeType):
            order = _order(open_graph(path, filesystem=filesystem), table, keys)
            stored = stored[order] if isinstance(stored, np.ndarray) else stored.take(order)
        elif is_dict or (keys is not None and _are_shuffled_ids(keys)):
            raise TypeError("'values' is by key, but edges have no keys: pass an array in id order")
        sharing = [table] if schema.heterogeneous else [*schema.tables, schema.graph]
        if name in (schema.weight_attr, *(schema.times.attrs if schema.times else ())):
            raise ValueError(f"'name' is {name!r}, by which the store is sampled; rebuild it")
        for other in (t for t in sharing if name in t.columns | t.values | t.tensors):
            if name not in table.columns or other is not table:
                raise ValueError(f"'name' is {name!r}, which another kind of attribute has")
            if not overwrite:
                raise ValueError(
                    f"The attribute {name!r} exists. To replace it, pass overwrite=True."
                )
        array, files = table.column_array(name), []
        for part, old in enumerate(manifest.partitions):
            kept = (
                replace(f, arrays={k: v for k, v in f.arrays.items() if k != array}) for f in old
            )
            new = draft.write(f"part-{part}", shares_of({array: (table, stored)}, part, parts))
            files.append([*(file for file in kept if file.arrays), new])
        draft.publish(
            with_tables(schema, [replace(table, columns=table.columns | {name: column})]), files
        )


def _keyed(values: Any) -> tuple[Any, Any]:
    """The rows' keys, if they have any, and the rows."""
    if isinstance(values, Mapping):
        rows = list(values.values())
        if all(map(torch.is_tensor, rows)):
            return list(values), torch.stack(rows)
        are_numbers = all(isinstance(row, Number | np.generic | np.ndarray) for row in rows)
        return list(values), np.array(rows) if are_numbers else rows
    if hasattr(values, "iloc") and (
        values.index.name is not None or values.index.dtype.kind not in "iu"
    ):
        return values.index.to_numpy(), values
    return None, values


def _are_shuffled_ids(keys: Any) -> bool:
    ids = np.arange(len(keys))
    is_integer = np.asarray(keys).dtype.kind in "iu"
    return is_integer and np.array_equal(np.sort(keys), ids) and not np.array_equal(keys, ids)


def _order(graph: Graph, table: NodeType, keys: Any) -> Array:
    """For each node, its position among `keys`."""
    advice = "For rows in the order of the ids, pass an array."
    try:
        ids = graph.node_ids(keys, table.key).numpy()
    except KeyError as error:
        raise ValueError(f"'values' is by key. {error.args[0]}. {advice}") from None
    if np.bincount(ids).max() > 1:
        raise ValueError(f"'values' is by key, and has a key twice. {advice}")
    return np.argsort(ids)


def _table_for(schema: Schema, key: Any, name: str, count: int) -> Table:
    tables = schema.tables if key is None else [schema.table(key)]
    fitting = [table for table in tables if table.count == count]
    if len(fitting) == 2 and not schema.heterogeneous:
        return fitting["edge" in name]
    if len(fitting) != 1:
        counts = {table.key: table.count for table in fitting or tables}
        advice = "; pass (type, name)" if fitting else ""
        raise ValueError(f"'values' has {count} rows, and the types have {counts}{advice}")
    return fitting[0]
