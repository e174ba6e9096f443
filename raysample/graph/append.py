"""Adding a PyG object's nodes and edges to a store."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import fs
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from raysample.appending import additions, version
from raysample.appending.additions import Addition
from raysample.batch.payload import Foreign
from raysample.batch.tensors import as_numbers
from raysample.graph.graph import Graph
from raysample.graph.write import as_stored
from raysample.sampling.keys import find_keys
from raysample.sampling.partitions import LocalPartitions
from raysample.store.checks import checked_count, checked_ids
from raysample.store.location import Location, PathLike
from raysample.store.progress import Progress
from raysample.store.schema import ARROW, EdgeType, NodeType, Schema
from raysample.store.writer import revising

Keys = Sequence[str] | Sequence[int] | Tensor


def append_graph(
    path: PathLike,
    data: Data | HeteroData,
    *,
    keys: Keys | Mapping[str, Keys] | None = None,
    force: bool = False,
    filesystem: fs.FileSystem | None = None,
    progress: bool | None = None,
) -> int:
    """Add nodes and edges to a store, as a new version. A crash or an error leaves the last one.

    Graphs that are open or served stay as they are, until `refresh()`.

    Args:
        path: The store's folder, or a URI such as `s3://bucket/key`.
        data: Its node rows, or its `num_nodes`, are the new nodes. Its `edge_index` is in the
            store's ids, which the new nodes continue. It has the store's attributes, in their
            dtypes and widths, and may leave out types that get nothing.
        keys: The new nodes' keys, if the store has keys. With types, a dict of them.
        force: Whether to fill in the attributes that `data` lacks, with NaN, 0 or None, and to
            clip the values that an int8 attribute cannot hold.
        filesystem: The `pyarrow.fs` file system that `path` is on.
        progress: Whether to show progress bars. By default, only on a terminal.

    Returns:
        The new version's number.

    Raises:
        ValueError: `data` does not fit the store. It names the attribute or the id.
        StoreError: The store is missing or damaged, or another process is writing to it.

    Examples:
        >>> from torch_geometric.data import Data
        >>> raysample.write_graph(raysample.ring_graph(), "ring")
        >>> more = Data(x=torch.tensor([[6.0]]), edge_index=torch.tensor([[0], [6]]))
        >>> raysample.append_graph("ring", more)
        2
        >>> raysample.open_graph("ring")
        Graph(num_nodes=7, num_edges=7, num_partitions=1)
    """
    if not isinstance(data, Data | HeteroData):
        raise TypeError(f"'data' must be a Data or a HeteroData (got {type(data).__name__})")
    with revising(store := Location.of(path, filesystem)) as (draft, old):
        stored, schema = version.look_ups(store, old), old.schema
        given, added = _by_table(Graph(stored), data), dict[str, Addition]()
        new_keys = _keys_by_type(schema, keys)
        for node_type in schema.node_types:
            added[node_type.id] = _nodes(
                stored, node_type, given[node_type.id], new_keys.get(node_type.id), force
            )
        for edge_type in schema.edge_types:
            counts = [end.count + added[end.id].count for end in schema.ends(edge_type.key)]
            added[edge_type.id] = _edges(stored, edge_type, given[edge_type.id], counts, force)
        return version.publish(draft, old, stored, added, Progress.of(progress)).version.number


def _by_table(graph: Graph, data: Data | HeteroData) -> dict[str, dict[str, Any]]:
    """The attributes by table id, without the constants, which must be the store's."""
    schema, template = graph.schema, graph.payload().template
    if isinstance(data, HeteroData) != schema.heterogeneous:
        kind = "HeteroData, since the store has types" if schema.heterogeneous else "Data"
        raise TypeError(f"'data' must be a {kind} (got {type(data).__name__})")
    found: dict[str, dict[str, Any]] = {table.id: {} for table in schema.tables}
    for store in (store for store in data.stores if len(store)):
        key = store._key  # PyG has no public name for it
        tables: Sequence[NodeType | EdgeType] = () if schema.heterogeneous else schema.tables
        if key is not None:
            tables = [schema.node_type(key) if isinstance(key, str) else schema.edge_type(key)]
        constants = template._store if not schema.heterogeneous else template._global_store
        constants = constants if key is None else template[key]
        for name, value in store.items():
            holders = [table for table in tables if name in table.columns or _is_own(table, name)]
            if holders:
                found[holders[0].id][name] = value
            elif name not in constants:
                known = sorted({*constants, *(n for table in tables for n in table.columns)})
                raise ValueError(
                    f"The store has no attribute {name!r}{f' for {key!r}' if key else ''}: it has "
                    f"{known}. Leave it out, or first give the stored rows theirs with add_column."
                )
            elif not _are_equal(value, constants[name]):
                raise ValueError(
                    f"{name!r} has no rows in the store, so an append cannot change it"
                )
    return found


def _is_own(table: NodeType | EdgeType, name: str) -> bool:
    return name == ("num_nodes" if isinstance(table, NodeType) else "edge_index")


def _are_equal(given: Any, stored: Any) -> bool:
    if isinstance(stored, Tensor):
        return np.array_equal(as_numbers(given), as_numbers(stored), equal_nan=True)
    return bool((list(given) if isinstance(given, tuple) else given) == stored)


def _as_stored(schema: Schema, table: NodeType | EdgeType, given: dict[str, Any]) -> dict[str, Any]:
    found = {}
    for name, value in given.items():
        if name not in table.columns:
            continue
        is_date = isinstance(value, np.ndarray) and value.dtype.kind == "M"
        if (
            is_date
            and schema.times
            and name in schema.times.attrs
            and schema.times.kind != "datetime"
        ):
            raise ValueError(f"{name!r} holds datetimes, but the store's times are numbers")
        found[name] = as_stored(name, Foreign(value, table.columns[name].axis))
    return found


def _keys_by_type(schema: Schema, keys: Any) -> dict[str, Any]:
    if keys is None:
        return {}
    typed = keys.items() if isinstance(keys, Mapping) else [(None, keys)]
    return {schema.node_type(key).id: values for key, values in typed}


def _nodes(
    stored: LocalPartitions, node_type: NodeType, given: dict[str, Any], keys: Any, force: bool
) -> Addition:
    rows = _as_stored(stored.schema, node_type, given)
    if "num_nodes" in given:
        count = checked_count(given["num_nodes"], "num_nodes")
    else:
        count = next((len(values) for values, _ in rows.values()), 0 if keys is None else len(keys))
    addition = additions.checked(stored, node_type, count, rows, force)
    return replace(addition, keys=_checked_keys(stored, node_type, keys, count))


def _checked_keys(stored: LocalPartitions, node_type: NodeType, keys: Any, count: int) -> Any:
    of = additions.title(stored.schema, node_type)
    if node_type.key_column is None:
        if keys is not None:
            raise ValueError(f"'keys' is given, but {of} have only their ids")
        return None
    if (0 if keys is None else len(keys)) != count:
        raise ValueError(f"'keys' must hold a key for each of the {count} new ones among {of}")
    if not count:
        return None
    is_text = node_type.key_column.dtype == ARROW
    values = pa.array(as_numbers(keys) if isinstance(keys, Tensor) else keys)
    try:
        values = values.cast(pa.large_string() if is_text else pa.int64())
    except pa.ArrowInvalid as error:
        raise ValueError(f"'keys' must be integers, as those of {of} are: {error}") from None
    if values.null_count or len(values.unique()) < count:
        raise ValueError("'keys' holds a key twice, or None")
    if (taken := np.flatnonzero(find_keys(stored, node_type, values) >= 0)).size:
        raise ValueError(f"'keys' holds {values[taken[0]].as_py()!r}, which the store has already")
    return values if is_text else np.asarray(values)


def _edges(
    stored: LocalPartitions,
    edge_type: EdgeType,
    given: dict[str, Any],
    node_counts: list[int],
    force: bool,
) -> Addition:
    name = f"edge_index of {edge_type.key}" if stored.schema.heterogeneous else "edge_index"
    edge_index = as_numbers(given.get("edge_index", np.empty((2, 0), np.int64)))
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise ValueError(f"'{name}' must have shape [2, E] (got {edge_index.shape})")
    src, dst = (
        checked_ids(ids, count, name).astype(np.int64)
        for ids, count in zip(edge_index, node_counts)
    )
    rows = _as_stored(stored.schema, edge_type, given)
    return replace(additions.checked(stored, edge_type, len(src), rows, force), ends=(src, dst))
