"""PyG's layer-wise trimming, for more kinds of adjacency."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import EdgeType, SparseTensor

from raysample.batch.layers import NO_HOPS
from raysample.batch.sparse import marked

NodeCounts: TypeAlias = Sequence[int] | Mapping[str, Sequence[int]] | None
EdgeCounts: TypeAlias = Sequence[int] | Mapping[EdgeType, Sequence[int]] | None
# Each comes back as what it was given as.
NodeRows = TypeVar("NodeRows", bound=Tensor | Mapping[str, Tensor])
EdgeRows = TypeVar("EdgeRows", bound=Tensor | Mapping[EdgeType, Tensor] | None)
Adjacency = TypeVar("Adjacency", bound=Tensor | SparseTensor | Mapping[EdgeType, Any])


def trim_to_layer(
    layer: int,
    num_sampled_nodes_per_hop: NodeCounts,
    num_sampled_edges_per_hop: EdgeCounts,
    x: NodeRows,
    edge_index: Adjacency,
    edge_attr: EdgeRows | None = None,
) -> tuple[NodeRows, Adjacency, EdgeRows | None]:
    """Drop the nodes and edges that a GNN layer no longer needs, as PyG's function does.

    With types, all arguments but `layer` are dicts by type.

    Args:
        layer: The number of the layer that is about to run. Layer 0 keeps everything.
        num_sampled_nodes_per_hop: The batch's `num_sampled_nodes`.
        num_sampled_edges_per_hop: The batch's `num_sampled_edges`.
        x: The previous layer's output.
        edge_index: The previous layer's edges, or a transposed adjacency matrix: `torch.sparse_csr`
            or `SparseTensor`.
        edge_attr: The previous layer's edge attributes.

    Returns:
        `x`, `edge_index` and `edge_attr`, without their outermost hop.

    Examples:
        >>> batch = raysample.NeighborLoader(raysample.ring_graph(), [1, 1])([3])
        >>> counts = batch.num_sampled_nodes, batch.num_sampled_edges
        >>> x, edge_index, _ = raysample.trim_to_layer(1, *counts, batch.x, batch.edge_index)
        >>> x.tolist(), edge_index.tolist()
        ([[3.0], [2.0]], [[1], [0]])
    """
    nodes, edges = cast(Any, (num_sampled_nodes_per_hop, num_sampled_edges_per_hop))
    if nodes is None or edges is None or (isinstance(nodes, Mapping) and not nodes):
        raise ValueError(NO_HOPS)
    if layer <= 0:
        return x, edge_index, edge_attr
    if not isinstance(nodes, Mapping):
        edge_attr = None if edge_attr is None else _trim_rows(edge_attr, edges, layer)
        adjacency = _trim_edges(edge_index, nodes, nodes, edges, layer)
        return _trim_rows(x, nodes, layer), adjacency, edge_attr
    rows, adjacencies, attrs = cast(Any, (x, edge_index, edge_attr))  # all are dicts by type
    if attrs is not None:
        attrs = {key: _trim_rows(own, edges[key], layer) for key, own in attrs.items()}
    adjacencies = {
        key: _trim_edges(own, nodes[key[0]], nodes[key[-1]], edges[key], layer)
        for key, own in adjacencies.items()
    }
    rows = {key: _trim_rows(own, nodes[key], layer) for key, own in rows.items()}
    return cast(Any, (rows, adjacencies, attrs))


def _kept(size: int, counts: Sequence[int], layer: int) -> int:
    if layer > len(counts):
        raise ValueError(f"'layer' is {layer}, but the batch has too few hops ({list(counts)})")
    return size - int(counts[-layer])


def _trim_rows(rows: Any, counts: Sequence[int], layer: int) -> Any:
    return rows[: _kept(len(rows), counts, layer)]


def _trim_edges(
    adjacency: Any, src: Sequence[int], dst: Sequence[int], edges: Sequence[int], layer: int
) -> Any:
    if isinstance(adjacency, Tensor) and adjacency.layout == torch.strided:
        kept = adjacency.narrow(1, 0, _kept(adjacency.size(1), edges, layer))
        if isinstance(kept, EdgeIndex):
            sizes = zip(kept.sparse_size(), (src, dst))
            kept.sparse_resize_(*(n and _kept(n, own, layer) for n, own in sizes))
        return kept
    values: Any
    if isinstance(adjacency, SparseTensor):
        ptr, col, values = adjacency.csr()
    elif isinstance(adjacency, Tensor) and adjacency.layout == torch.sparse_csr:
        ptr, col, values = adjacency.crow_indices(), adjacency.col_indices(), adjacency.values()
    else:
        raise ValueError(f"Unsupported 'edge_index' type '{type(adjacency)}'")
    size = _kept(adjacency.size(0), dst, layer), _kept(adjacency.size(1), src, layer)
    count = int(ptr[_kept(size[0], dst, layer + 1)])  # the new outermost hop has no in-edges
    ptr, col = ptr[: size[0] + 1].clamp(max=count), col[:count]
    if isinstance(adjacency, Tensor):
        shape = (*size, *values.shape[1:])
        trimmed = torch.sparse_csr_tensor(ptr, col, values[:count], shape, check_invariants=False)
        return marked(trimmed)
    values = None if values is None else values[:count]
    return SparseTensor(
        rowptr=ptr, col=col, value=values, sparse_sizes=size, is_sorted=True, trust_data=True
    )


class TrimToLayer(torch.nn.Module):
    """`trim_to_layer` as a module.

    Without either of the counts it trims nothing, so that a model also takes whole graphs.

    Examples:
        >>> ring = raysample.ring_graph()
        >>> x, edge_index, _ = raysample.TrimToLayer()(1, None, None, ring.x, ring.edge_index)
        >>> len(x)
        6
    """

    def forward(
        self,
        layer: int,
        num_sampled_nodes_per_hop: NodeCounts,
        num_sampled_edges_per_hop: EdgeCounts,
        x: NodeRows,
        edge_index: Adjacency,
        edge_attr: EdgeRows | None = None,
    ) -> tuple[NodeRows, Adjacency, EdgeRows | None]:
        """Drop the nodes and edges that a GNN layer no longer needs.

        Args:
            layer: The number of the layer that is about to run. Layer 0 keeps everything.
            num_sampled_nodes_per_hop: The batch's `num_sampled_nodes`.
            num_sampled_edges_per_hop: The batch's `num_sampled_edges`.
            x: The previous layer's output.
            edge_index: The previous layer's edges, or a transposed adjacency matrix:
                `torch.sparse_csr` or `SparseTensor`.
            edge_attr: The previous layer's edge attributes.

        Returns:
            `x`, `edge_index` and `edge_attr`, without their outermost hop.

        Examples:
            >>> batch = raysample.NeighborLoader(raysample.ring_graph(), [1, 1])([3])
            >>> counts = batch.num_sampled_nodes, batch.num_sampled_edges
            >>> x, edge_index, _ = raysample.TrimToLayer()(1, *counts, batch.x, batch.edge_index)
            >>> x.tolist(), edge_index.tolist()
            ([[3.0], [2.0]], [[1], [0]])
        """
        nodes, edges = num_sampled_nodes_per_hop, num_sampled_edges_per_hop
        if nodes is None and edges is None:
            return x, edge_index, edge_attr
        if nodes is None or edges is None:
            missing = "nodes" if nodes is None else "edges"
            raise ValueError(f"'num_sampled_{missing}_per_hop' needs to be given")
        return trim_to_layer(layer, nodes, edges, x, edge_index, edge_attr)
