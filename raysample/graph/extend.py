"""Adding an attribute to a store."""

from collections.abc import Collection, Mapping
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from msgspec.structs import replace
from pyarrow import fs

from raysample.batch.payload import Foreign
from raysample.graph.graph import ColumnName, Graph
from raysample.graph.stores import open_graph
from raysample.graph.write import as_stored, rows_at
from raysample.kernels import book
from raysample.kernels.jit import Array
from raysample.sampling import masks
from raysample.sampling.indexing import with_mask_index
from raysample.store.location import Location, PathLike
from raysample.store.manifest import without_arrays
from raysample.store.partition import visitor
from raysample.store.schema import EdgeType, NodeType, Schema
from raysample.store.writer import revising


def add_column(
    path: PathLike,
    name: ColumnName,
    values: torch.Tensor | Collection[Any],
    *,
    overwrite: bool = False,
    filesystem: fs.FileSystem | None = None,
) -> None:
    """Add a node or edge attribute to a store, as its next version.

    Graphs that are open or served do not see it until `refresh()`.

    Args:
        path: The store's folder, or a URI such as `s3://bucket/key`.
        name: The attribute's name. The number of rows tells the type; where it does not, pass
            (type, name), or in a homogeneous graph put `edge` in an edge attribute's name.
        values: A row for each id. For nodes, a dict goes by key, and so does a pandas object whose
            index has a name, is not integers, or holds the store's keys. An unnamed index that is 0
            to N-1 in another order is refused, since it may be ids or a leftover from sorting.
        overwrite: Whether to replace an attribute of that name.
        filesystem: The `pyarrow.fs` file system that `path` is on.

    Examples:
        >>> raysample.write_graph(raysample.ring_graph(), "ring")
        >>> raysample.add_column("ring", "y", torch.arange(6) % 2)
        >>> raysample.open_graph("ring").column("y")
        tensor([0, 1, 0, 1, 0, 1])
    """
    store = Location.of(path, filesystem)
    key, name = name if isinstance(name, tuple) else (None, name)
    if not isinstance(name, str) or name in ("", "edge_index", "adj_t", "num_nodes"):
        raise ValueError(f"'name' cannot be {name!r}")
    rows = _rows_of(values) if isinstance(values, Mapping) else values
    stored, column = as_stored(name, Foreign(rows))
    with revising(store) as (draft, manifest):
        schema, parts = manifest.schema, len(manifest.partitions)
        table = _table_for(schema, key, name, len(stored))
        if isinstance(values, Mapping) or hasattr(values, "iloc"):
            with open_graph(path, filesystem=filesystem) as graph:
                order = _row_order(graph, table, values)
            if order is not None:
                stored = stored[order] if isinstance(stored, np.ndarray) else stored.take(order)
        sharing = [table] if schema.heterogeneous else [*schema.tables, schema.graph]
        if schema.is_sampled_by(name):
            raise ValueError(f"'name' is {name!r}, by which the store is sampled; rebuild it")
        for other in (t for t in sharing if name in t.columns | t.values | t.tensors):
            if name not in table.columns or other is not table:
                raise ValueError(f"'name' is {name!r}, which another kind of attribute has")
            if not overwrite:
                raise ValueError(
                    f"The attribute {name!r} exists. To replace it, pass overwrite=True."
                )
        array, files, visit = table.column_array(name), [], visitor(store, manifest)
        outdated = {array: 0, masks.index_name(table, name): 0}
        for part, old in enumerate(manifest.partitions):
            ids = visit(part).ids(table) if table.is_placed else book.owned(part, parts)
            new = draft.write(f"part-{part}", [(array, rows_at(stored, ids))])
            files.append((*without_arrays(old, outdated), new))
        schema = schema.with_tables([replace(table, columns=table.columns | {name: column})])
        manifest = replace(manifest, schema=schema, partitions=tuple(files))
        draft.publish(with_mask_index(draft, manifest, table.id, name), "add_column", new_nodes={})


def _rows_of(by_key: Mapping[Any, Any]) -> Any:
    rows = list(by_key.values())
    if all(map(torch.is_tensor, rows)):
        return torch.stack(rows)
    are_numbers = all(isinstance(row, Number | np.generic | np.ndarray) for row in rows)
    return np.array(rows) if are_numbers else rows


def _row_order(graph: Graph, table: NodeType | EdgeType, values: Any) -> Array | None:
    """For each id, its row of a dict or a pandas object. None if the rows are in the ids' order."""
    no_keys = "'values' is by key, but edges have no keys: pass an array in id order"
    if isinstance(values, Mapping):
        if isinstance(table, EdgeType):
            raise TypeError(no_keys)
        return _order(graph, table, list(values))
    index, keys = values.index, values.index.to_numpy()
    may_be_row_numbers = index.name is None and index.dtype.kind in "iu"
    if may_be_row_numbers and _are_shuffled_ids(keys):
        raise ValueError(
            f"The index of 'values' holds 0 to {len(keys) - 1} out of order, so its rows may go by "
            "that index or by position. Pass values.sort_index() for the first, or "
            "values.to_numpy() for the second."
        )
    if isinstance(table, NodeType):
        is_by_key = not may_be_row_numbers or _are_mostly_keys(graph, table, keys)
        return _order(graph, table, keys) if is_by_key else None
    if _are_shuffled_ids(keys):
        raise TypeError(no_keys)
    if index.nlevels == 2 and _are_other_pairs(graph, table, index):
        raise ValueError(
            "The index of 'values' holds pairs of node keys that are not the edges in the order of "
            "their ids. Put the rows in that order, and pass values.to_numpy()."
        )
    return None


def _are_mostly_keys(graph: Graph, table: NodeType, numbers: Array) -> bool:
    """Whether an unnamed index of integers means keys. A few wrong ones do not change that."""
    ids = np.arange(table.count)
    if table.key_column is None or np.array_equal(numbers, ids):
        return False
    keys = pa.array(graph.node_keys(ids, table.key))
    found = pc.is_in(keys, pa.array(numbers).cast(keys.type, safe=False))
    return bool(2 * found.true_count > table.count)


def _are_other_pairs(graph: Graph, table: EdgeType, index: Any) -> bool:
    """Whether an index of two levels names nodes, but not the ends of each edge in turn."""
    try:
        ends = [
            graph.node_ids(index.get_level_values(level).to_numpy(), node_type)
            for level, node_type in enumerate(table.key[::2])
        ]
    except KeyError:
        return False
    return not torch.stack(ends).equal(graph.edge_index(table.key))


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


def _table_for(schema: Schema, key: Any, name: str, count: int) -> NodeType | EdgeType:
    tables = schema.tables if key is None else [schema.table(key)]
    fitting = [table for table in tables if table.count == count]
    if len(fitting) == 2 and not schema.heterogeneous:
        return fitting["edge" in name]
    if len(fitting) != 1:
        counts = {table.key: table.count for table in fitting or tables}
        advice = "; pass (type, name)" if fitting else ""
        raise ValueError(f"'values' has {count} rows, and the types have {counts}{advice}")
    return fitting[0]
