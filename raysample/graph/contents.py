"""What a PyG object holds: its types, its edges, and which attributes have rows."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData
from torch_geometric.data.storage import N_KEYS
from torch_geometric.typing import SparseTensor, TensorFrame

from raysample.batch.payload import Foreign
from raysample.batch.tensors import as_bits, as_numbers, dtype_name
from raysample.kernels.jit import Array
from raysample.store.checks import checked_ids
from raysample.store.schema import NODE, RELATION, Column, EdgeType, NodeType, Schema

_STRUCTURE = ("edge_index", "adj_t")
_LABELS = ("y", "train_mask", "val_mask", "test_mask")  # usually of nodes, but not always


@dataclass(frozen=True)
class StoredFeature:
    """An attribute of a `FeatureStore`, which is asked only for the rows that a batch needs."""

    store: Any
    attr: Any
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, ids: Tensor | None) -> Any:
        attr = copy.copy(self.attr)
        attr.index = ids
        return self.store.get_tensor(attr)


class Attributes(NamedTuple):
    rows: dict[str, Foreign]
    constants: dict[str, Any]


def as_data(source: Any, with_edges: bool = True) -> Any:
    """A `Data` or `HeteroData`: the source itself, or one that stands for its two stores."""
    if isinstance(source, Data | HeteroData):
        return source
    is_pair = isinstance(source, tuple | list) and len(source) == 2
    if not (is_pair and isinstance(source[0], FeatureStore) and isinstance(source[1], GraphStore)):
        raise TypeError(
            "'data' must be a Graph, a Data, a HeteroData or a (FeatureStore, GraphStore) pair "
            f"(got {type(source).__name__}). To read a store, pass raysample.open_graph(path)."
        )
    features, graph = source
    if features is graph and isinstance(features, Data | HeteroData) and features.num_edges:
        return features
    edge_keys = list(dict.fromkeys(attr.edge_type for attr in graph.get_all_edge_attrs()))
    attrs = features.get_all_tensor_attrs()
    typed = any(key is not None for key in edge_keys or [attr.group_name for attr in attrs])
    data = HeteroData() if typed else Data()
    for attr in attrs:
        count = features.get_tensor_size(copy.copy(attr))[0]
        store = data[attr.group_name] if typed else data
        store[attr.attr_name] = StoredFeature(features, attr, count)
    for key in edge_keys if typed else [None]:
        edge_index = torch.empty(2, 0, dtype=torch.int64)
        if with_edges and edge_keys:
            row, col, _ = graph.coo([key] if typed else None)
            edge_index = torch.stack([row[key], col[key]] if typed else [row, col])
        (data[key] if typed else data).edge_index = edge_index
    if typed:
        ends = [end for key in edge_keys for end in key[::2]]
        for node_type in dict.fromkeys([*data.node_types, *ends]):
            data[node_type].num_nodes = _count_in_stores(graph, node_type, data[node_type])
    else:
        data.num_nodes = _count_in_stores(graph, None, data)
    return data


def _count_in_stores(graph: GraphStore, node_type: str | None, features: Any) -> int:
    """The nodes that the edges' sizes span, or else those that every feature has a row for."""
    sizes = [
        size
        for attr in graph.get_all_edge_attrs()
        if attr.size
        for end, size in zip(attr.edge_type[::2] if attr.edge_type else (None, None), attr.size)
        if end == node_type
    ]
    if sizes:
        return int(max(sizes))
    counts = [len(value) for name, value in features.items() if node_type or "edge" not in name]
    if not counts:
        of_type = f" of {node_type!r}" if node_type else ""
        raise ValueError(
            f"The number of nodes{of_type} is unknown: give the GraphStore's edges a 'size'"
        )
    return min(counts)


def store_of(data: Any, table: NodeType | EdgeType) -> Any:
    return data[table.key] if isinstance(data, HeteroData) else data._store


def _has_edges(store: Any) -> bool:
    return any(name in store for name in _STRUCTURE)


def _ends(store: Any) -> tuple[Any, Any]:
    if "edge_index" in store:
        edge_index = store["edge_index"]
        edge_index = edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index
        if len(np.shape(edge_index)) != 2 or len(edge_index) != 2:
            raise ValueError(f"'edge_index' must have shape [2, E] (got {np.shape(edge_index)})")
        return edge_index[0], edge_index[1]
    return ((), ()) if (adj_t := adjacency(store)) is None else _ends_of(adj_t)


def _ends_of(adj_t: Any) -> tuple[Any, Any]:
    if isinstance(adj_t, SparseTensor):
        return adj_t.coo()[1::-1]
    rows = torch.arange(adj_t.size(0), device=adj_t.device)
    return adj_t.col_indices(), rows.repeat_interleave(adj_t.crow_indices().diff())


def adjacency(store: Any, beside: bool = False) -> Any:
    """The store's `adj_t`, in rows, if it stands in place of `edge_index`, or else `beside`."""
    adj_t = store.get("adj_t") if beside or "edge_index" not in store else None
    return adj_t.to_sparse_csr() if isinstance(adj_t, Tensor) else adj_t


def has_edges_twice(store: Any) -> bool:
    """Whether `edge_index` and `adj_t` list the same edges in one order, as PyG leaves them."""
    if not all(name in store for name in _STRUCTURE):
        return False
    both = zip(_ends(store), _ends_of(adjacency(store, beside=True)))
    return all(np.array_equal(as_numbers(own), as_numbers(other)) for own, other in both)


def _node_count(key: str, store: Any, edges: dict[Any, Any]) -> int | None:
    """As in PyG, a type without attributes has the nodes that its edges name."""
    if store:
        count: int | None = store.num_nodes
        return count
    sizes = (
        own["adj_t"].size(axis)
        for k, own in edges.items()
        for axis, end in zip((1, 0), k[::2])
        if end == key and "adj_t" in own
    )
    named = (
        as_numbers(ids)
        for k, own in edges.items()
        for ids, end in zip(_ends(own), k[::2])
        if end == key
    )
    return max([0, *sizes, *(int(ids.max()) + 1 for ids in named if ids.size)])


def structure(data: Any) -> tuple[Schema, dict[str, tuple[Array, Array]]]:
    """The types and their counts, and each edge type's checked sources and destinations."""
    typed = isinstance(data, HeteroData)
    nodes = {s._key if typed else NODE: s for s in data.node_stores}
    edges = (
        {s._key: s for s in data.edge_stores if _has_edges(s)}
        if typed
        else {(NODE, RELATION, NODE): data._store}
    )
    for key in (end for edge_key in edges for end in edge_key[::2]):
        nodes.setdefault(key, None)
    if any("adj" in store and not _has_edges(store) for store in data.edge_stores):
        raise ValueError("The graph's edges are in 'adj'. Give them as 'edge_index' or 'adj_t'.")
    counts: dict[str, Any] = {
        key: _node_count(key, store, edges) if typed else store.num_nodes
        for key, store in nodes.items()
    }
    if not counts or None in counts.values():
        unknown = [key for key, count in counts.items() if count is None]
        raise ValueError(
            f"The number of nodes of {unknown or 'the graph'} is unknown: set 'num_nodes'"
        )
    ends, edge_types = {}, []
    for number, (key, store) in enumerate(edges.items()):
        name = f"edge_index of {key}" if typed else "edge_index"
        src, dst = (
            checked_ids(as_numbers(ids), counts[end], name)
            for ids, end in zip(_ends(store), key[::2])
        )
        dtype = np.int32 if src.dtype == np.int32 else np.int64
        ends[f"e{number}"] = np.ascontiguousarray(src, dtype), np.ascontiguousarray(dst, dtype)
        edge_types.append(EdgeType(id=f"e{number}", key=key, count=len(src)))
    node_types = (
        NodeType(id=f"n{n}", key=k, count=int(c)) for n, (k, c) in enumerate(counts.items())
    )
    return Schema(
        heterogeneous=typed, node_types=tuple(node_types), edge_types=tuple(edge_types)
    ), ends


def _rows(data: Any, store: Any, name: str, value: Any) -> tuple[int, int] | None:
    """The axis along which an attribute would have rows, and their number."""
    if isinstance(value, list | tuple | StoredFeature | TensorFrame):
        return 0, len(value)
    if not isinstance(value, Tensor | np.ndarray) or value.ndim == 0:
        return None
    axis = data.__cat_dim__(name, value, store)
    if not isinstance(axis, int):
        return None
    return (0 if value.ndim == 1 else axis), value.shape[axis]


def attributes(data: Any, schema: Schema) -> dict[str, Attributes]:
    """Each table's attributes. In a homogeneous graph the constants are the graph's."""
    found = {table.id: Attributes({}, {}) for table in (*schema.tables, schema.graph)}
    groups = [(table,) for table in schema.tables] if schema.heterogeneous else [schema.tables]
    for tables in groups:
        store = store_of(data, tables[0])
        shapes = {
            name: _rows(data, store, name, value)
            for name, value in store.items()
            if name not in _STRUCTURE
        }
        feature_sizes = {shape[1] for name, shape in shapes.items() if shape and name in N_KEYS}
        for name, shape in shapes.items():
            value = store[name]
            if shape is not None:
                axis, size = shape
                is_of_edges = "edge" in name or name in ("e_id", schema.weight_attr)
                table = _owner(tables, name, value, size, is_of_edges, feature_sizes)
                if table is not None:
                    found[table.id].rows[name] = Foreign(value, axis)
                    continue
            holder = tables[0] if schema.heterogeneous else schema.graph
            found[holder.id].constants[name] = value
    if schema.heterogeneous:
        found[schema.graph.id].constants.update(data._global_store.items())
    return found


def _owner(
    tables: Sequence[NodeType | EdgeType],
    name: str,
    value: Any,
    size: int,
    is_of_edges: bool,
    feature_sizes: set[int],
) -> NodeType | EdgeType | None:
    """The one of `tables` that an attribute with `size` rows describes, or None for a constant.

    `is_of_edges` tells what its name suggests. `feature_sizes` are the row counts of `x` and the
    like, which may have spare rows after those of the nodes.
    """
    nodes = next((table for table in tables if isinstance(table, NodeType)), None)
    edges = next((t for t in tables if isinstance(t, EdgeType) and t.count == size), None)
    if nodes is not None and nodes.count == size:
        return edges if edges is not None and is_of_edges else nodes  # as PyG decides
    if nodes is not None and size > nodes.count:
        is_beside_features = size in feature_sizes and not is_of_edges
        if name in N_KEYS or (is_beside_features and (edges is None or name == "y")):
            return nodes
        if is_beside_features:
            raise ValueError(
                f"'{name}' has {size} rows, as both the edges and the node features do. Cut it to "
                f"the {nodes.count} nodes if it is theirs, or else put 'edge' in its name."
            )
        is_of_nodes = isinstance(value, StoredFeature) and (len(tables) == 1 or not is_of_edges)
        if edges is None and is_of_nodes:
            return nodes
        if edges is None and name in _LABELS:
            raise ValueError(
                f"'{name}' has {size} rows for {nodes.count} nodes. Cut it to one row for each "
                "node, or give it another name if every batch should hold all of it."
            )
    lacks_nodes = nodes is not None and name in N_KEYS and size > 1
    if edges is None and (lacks_nodes or isinstance(value, StoredFeature)):
        counts = {table.key: table.count for table in tables}
        raise ValueError(f"'{name}' has {size} rows, but needs one for each of {counts}")
    return edges


def whole(foreign: Foreign) -> Any:
    """All rows of an attribute."""
    return foreign.values[None] if isinstance(foreign.values, StoredFeature) else foreign.values


def plain(values: Any, axis: int = 0) -> tuple[Array, Column] | None:
    """A dense tensor or an array of numbers as rows of bits, without a copy where it can be."""
    if isinstance(values, Tensor) and values.layout == torch.strided and not values.is_quantized:
        array, dtype = as_bits(values), dtype_name(values.dtype)
    elif isinstance(values, np.ndarray) and values.dtype.kind in "biufcM":
        is_date = values.dtype.kind == "M"
        array = values.astype(
            "datetime64[ns]" if is_date else values.dtype.newbyteorder("="), copy=False
        )
        array = array.view(np.int64) if is_date else array
        dtype = array.dtype.name
    else:
        return None
    array = np.moveaxis(array, axis, 0) if axis else array
    return array, Column(dtype, array.shape[1:], axis)
