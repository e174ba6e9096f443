"""A batch as one bipartite graph for each GNN layer, so that no layer computes an unused row."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import EdgeType

from raysample.batch.sparse import csr

Pair: TypeAlias = tuple[Tensor | None, Tensor | None]

NO_HOPS = (
    "This batch cannot be trimmed: it has no 'num_sampled_nodes' and 'num_sampled_edges'. "
    "Bidirectional and induced subgraphs have none, since their edges are not in hop order."
)
_REORDERED = (
    "This batch cannot be trimmed: its edges are not in hop order, sorted by destination. Did a "
    "transform sort or coalesce them, or does 'sample_direction' follow out-edges?"
)


@dataclass(frozen=True)
class Layer:
    """The edges that one GNN layer needs. With types, each field is a dict by type.

    Args:
        num_src: The layer reads the batch's first so many nodes.
        num_dst: It computes the first so many.
        edge_index: int64 [2, edges], sorted by destination.
        edges: Their slice of the batch's edge attributes.
        dtype: That of `adj_t`; with types, by source type.
        srcdata: The sources' attributes, which only a `MultiViewLoader` fills in.
        dstdata: The destinations' attributes, likewise.
        edata: The edges' attributes, likewise.

    Examples:
        >>> batch = raysample.NeighborLoader(raysample.ring_graph(), [1, 1])([3])
        >>> first, last = raysample.layers(batch)
        >>> first.adj_t @ batch.x[: first.num_src]
        tensor([[2.],
                [1.]])
    """

    num_src: int | dict[str, int]
    num_dst: int | dict[str, int]
    edge_index: Tensor | dict[EdgeType, Tensor]
    edges: slice | dict[EdgeType, slice]
    dtype: torch.dtype | dict[str, torch.dtype] = torch.float32
    srcdata: dict[str, Any] = field(default_factory=dict, repr=False)
    dstdata: dict[str, Any] = field(default_factory=dict, repr=False)
    edata: dict[str, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def adj_t(self) -> Tensor | dict[EdgeType, Tensor]:
        """A `torch.sparse_csr` tensor [num_dst, num_src] of ones, which keeps repeated edges."""
        num_dst, num_src, dtype = cast(Any, (self.num_dst, self.num_src, self.dtype))
        if not isinstance(self.edge_index, Mapping):
            return _adjacency(self.edge_index, num_dst, num_src, dtype)
        return {
            key: _adjacency(edges, num_dst[key[2]], num_src[key[0]], dtype[key[0]])
            for key, edges in self.edge_index.items()
        }

    def bipartite(self, x: Tensor | Mapping[str, Tensor]) -> Pair | dict[EdgeType, Pair]:
        """Pair the rows of the sources with those of the destinations, as PyG's layers take them.

        Args:
            x: The previous layer's output. With types, a dict by node type.

        Returns:
            (sources, destinations). With types, that for each edge type, as `HeteroConv` takes
            it; None stands for a node type that `x` lacks.

        Examples:
            >>> batch = raysample.NeighborLoader(raysample.ring_graph(), [1, 1])([3])
            >>> [len(rows) for rows in raysample.layers(batch)[0].bipartite(batch.x)]
            [3, 2]
        """
        num_dst = cast(Any, self.num_dst)
        if not isinstance(x, Mapping):
            return x, x[:num_dst]
        destinations = {key: rows[: num_dst[key]] for key, rows in x.items()}
        return {key: (x.get(key[0]), destinations.get(key[2])) for key in self.edge_index}


def _adjacency(edge_index: Tensor, num_dst: int, num_src: int, dtype: torch.dtype) -> Tensor:
    ones = torch.ones(edge_index.size(1), dtype=dtype, device=edge_index.device)
    return csr(edge_index[1], edge_index[0], ones, (num_dst, num_src))


def feature_dtype(store: Mapping[str, Any]) -> torch.dtype:
    x = store.get("x", store.get("feat"))
    return x.dtype if isinstance(x, Tensor) and x.is_floating_point() else torch.get_default_dtype()


def _edge_index(store: Any) -> Tensor:
    if "edge_index" in store:
        edge_index: Tensor = store["edge_index"]
        return edge_index
    adj_t = store["adj_t"]
    if not isinstance(adj_t, Tensor):
        return torch.stack(adj_t.coo()[1::-1])
    return torch._convert_indices_from_csr_to_coo(
        adj_t.crow_indices(), adj_t.col_indices(), transpose=True
    )


def _check_order(edge_index: Tensor, edges: list[int], src: list[int], dst: list[int]) -> None:
    """torch takes `adj_t` unchecked, and would write out of bounds."""
    row, col = edge_index
    holds = (col[1:] >= col[:-1]).all()
    for hop, (start, stop) in enumerate(pairwise([0, *accumulate(edges)]), 1):
        if start < stop:
            holds &= row[start:stop].max() < sum(src[: hop + 1])
            holds &= col[stop - 1] < sum(dst[:hop])
    if not holds.is_cpu or torch.compiler.is_compiling():
        torch._assert_async(holds, _REORDERED)  # to read it would wait for the device
    elif not holds:
        raise ValueError(_REORDERED)


def layers(batch: Data | HeteroData) -> list[Layer]:
    """Split a batch into one bipartite graph for each GNN layer.

    Args:
        batch: From a node or link loader, with its edges as they were sampled.

    Returns:
        A `Layer` for each hop, the input layer first.

    Raises:
        ValueError: The subgraph is bidirectional or induced, or a transform changed its edges.

    Examples:
        >>> batch = raysample.NeighborLoader(raysample.ring_graph(), [1, 1])([3])
        >>> [(layer.num_src, layer.num_dst) for layer in raysample.layers(batch)]
        [(3, 2), (2, 1)]
    """
    node_stores = {store._key: store for store in batch.node_stores}
    edge_stores = {s._key: s for s in batch.edge_stores if "edge_index" in s or "adj_t" in s}
    if not all("num_sampled_nodes" in store for store in node_stores.values()) or not all(
        "num_sampled_edges" in store for store in edge_stores.values()
    ):
        raise ValueError(NO_HOPS)
    nodes = {key: list(store["num_sampled_nodes"]) for key, store in node_stores.items()}
    counts = {key: list(store["num_sampled_edges"]) for key, store in edge_stores.items()}
    edges = {key: _edge_index(store) for key, store in edge_stores.items()}
    for key, edge_index in edges.items():
        if edge_index.size(1) != sum(counts[key]):
            raise ValueError(
                f"This batch cannot be trimmed: it has {edge_index.size(1)} edges, but "
                f"'num_sampled_edges' is {counts[key]}. Did a transform add or remove edges?"
            )
        src, dst = (nodes[key and key[end]] for end in (0, 2))
        _check_order(edge_index, counts[key], src, dst)
    dtypes = {key: feature_dtype(store) for key, store in node_stores.items()}
    found = []
    for hops in range(len(next(iter(nodes.values()))) - 1, 0, -1):
        slices = {key: slice(0, sum(own[:hops])) for key, own in counts.items()}
        parts: tuple[Any, ...] = (
            {key: sum(own[: hops + 1]) for key, own in nodes.items()},
            {key: sum(own[:hops]) for key, own in nodes.items()},
            {key: edge_index[:, slices[key]] for key, edge_index in edges.items()},
            slices,
            dtypes,
        )
        typed = isinstance(batch, HeteroData)
        found.append(Layer(*(part if typed else part[None] for part in parts)))
    return found
