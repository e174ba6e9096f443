"""Edges that are found hop by hop, numbered into a sample in PyG's order."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from raysample.kernels.jit import Array
from raysample.kernels.ragged import offsets
from raysample.sampling.block import Field
from raysample.store.checks import checked_ids
from raysample.store.schema import EdgeType, EdgeTypeKey, NodeType, Schema


class Edges(NamedTuple):
    """Edges of one type, as `Hops.ask` finds them and as a recipe returns them.

    Args:
        src: The ids of their sources.
        dst: The ids of their destinations.
        e_id: Their own ids. Without them they get -1, and attributes of zero.
        seed: For each, the position of the seed that it serves. Needed when sampling by time.
        edge_type: Needed if the graph has several.
        asked: From `Hops.ask`: for each, the position of its destination among the nodes asked for.

    Example:
        >>> raysample.Edges(src=np.array([4, 7]), dst=np.array([0, 0])).src
        array([4, 7])
    """

    src: Array
    dst: Array
    e_id: Array | None = None
    seed: Array | None = None
    edge_type: EdgeTypeKey | None = None
    asked: Array | None = None


Found: TypeAlias = Sequence[Edges | Sequence[Edges]]  # for each hop: one type's edges, or several's


def checked_owners(seed: ArrayLike | None, count: int, seeds: int) -> Array:
    """For each of `count` nodes or edges, the position of the seed that it serves."""
    if seed is None or np.shape(seed) != (count,):
        raise ValueError(
            f"'seed' must hold {count} positions among the seeds. Sampling by time needs them, so "
            f"that each seed sees only its own past (got {seed!r:.200})"
        )
    return checked_ids(seed, seeds, "seed").astype(np.int64)


class Subgraph:
    """A node goes by a code: its id, plus its seed's position times the number of nodes if each
    seed has a subgraph of its own."""

    def __init__(
        self, schema: Schema, seed_type: NodeType, seeds: Array, disjoint: bool, found: Found
    ) -> None:
        if isinstance(found, Edges) or not isinstance(found, Sequence):
            raise TypeError(f"A recipe's hops must be a list of `Edges` (got {found!r:.200})")
        self._schema, self._num_seeds, self._disjoint = schema, len(seeds), disjoint
        self._hops = {t.id: [np.empty(0, np.int64)] for t in schema.node_types}  # the new nodes
        self._edges: dict[str, list[Array]] = {t.id: [] for t in schema.edge_types}  # [3, edges]
        self._hops[seed_type.id] = [self._codes(seed_type, seeds, np.arange(len(seeds)))]
        for hop in found:
            self._add_hop([hop] if isinstance(hop, Edges) else hop)

    def _codes(self, node_type: NodeType, ids: Array, owners: Array | None) -> Array:
        ids = checked_ids(ids, node_type.count, "src or dst").astype(np.int64)
        if not self._disjoint:
            return ids
        return ids + checked_owners(owners, len(ids), self._num_seeds) * node_type.count

    def _add_hop(self, found: Sequence[Edges]) -> None:
        known = {id_: np.concatenate(hops) for id_, hops in self._hops.items()}
        nodes, by_type = dict(known), {id_: [np.empty((3, 0), np.int64)] for id_ in self._edges}
        for edges in found:
            table = self._schema.edge_type(edges.edge_type)
            src_type, dst_type = self._schema.ends(table.key)
            e_id = _checked_edge_ids(edges, table)
            chosen, dst = self._ending_in_frontier(dst_type, edges)
            sources = self._codes(src_type, edges.src, edges.seed)
            nodes[src_type.id], src = _number(nodes[src_type.id], sources)
            by_type[table.id].append(np.stack([src[chosen], dst, e_id[chosen]]))
        for id_, hops in self._hops.items():
            hops.append(nodes[id_][len(known[id_]) :])
        for id_, pieces in by_type.items():
            joined = np.concatenate(pieces, 1)
            self._edges[id_].append(joined[:, np.argsort(joined[1], kind="stable")])

    def _ending_in_frontier(self, node_type: NodeType, edges: Edges) -> tuple[Array, Array]:
        """Positions among the edges, and those of their destinations among the nodes. An edge
        into a seed that stands several times comes once for each."""
        *earlier, frontier = self._hops[node_type.id]
        order, codes = np.argsort(frontier), self._codes(node_type, edges.dst, edges.seed)
        first, stop = (np.searchsorted(frontier, codes, side, order) for side in ("left", "right"))
        if (first == stop).any():
            raise ValueError(
                f"The recipe's edges of hop {len(earlier) + 1} must end in the nodes that the hop "
                "before reached first, which `hops.frontier` gives; those of hop 1, in the seeds"
            )
        ptr, chosen = offsets(stop - first), np.repeat(np.arange(len(codes)), stop - first)
        places = order[first[chosen] + np.arange(ptr[-1]) - ptr[chosen]]
        return chosen, places + sum(map(len, earlier))

    def frontier(self, node_type: NodeType) -> tuple[Array, Array]:
        """The nodes that the last hop reached first, and the seeds that they serve."""
        codes = self._hops[node_type.id][-1]
        owners, ids = np.divmod(codes, max(node_type.count, 1))
        return ids, owners

    def fields(self) -> dict[Field, Array]:
        found = {}
        for table in self._schema.node_types:
            hops = self._hops[table.id]
            owners, found[table.id, "n_id"] = np.divmod(np.concatenate(hops), max(table.count, 1))
            found[table.id, "num_sampled_nodes"] = np.array([len(hop) for hop in hops])
            if self._disjoint:
                found[table.id, "batch"] = owners
        for id_, hops in self._edges.items():
            edges = np.concatenate([np.empty((3, 0), np.int64), *hops], 1)
            found[id_, "edge_index"], found[id_, "e_id"] = edges[:2].ravel(), edges[2]
            found[id_, "num_sampled_edges"] = np.array([len(hop.T) for hop in hops])
        return found


def _checked_edge_ids(edges: Edges, table: EdgeType) -> Array:
    shapes = [np.shape(ids) for ids in (edges.src, edges.dst, edges.e_id) if ids is not None]
    if len(set(shapes)) > 1 or len(shapes[0]) != 1:
        raise ValueError(f"'src', 'dst' and 'e_id' must be vectors of one length (got {shapes})")
    if edges.e_id is None:
        return np.full(len(edges.src), -1)
    e_id = np.asarray(edges.e_id)
    checked_ids(e_id[e_id != -1], table.count, "e_id")
    return e_id.astype(np.int64)


def _number(known: Array, codes: Array) -> tuple[Array, Array]:
    """`known` followed by the new codes in order of appearance, and each code's position there."""
    both = np.concatenate([known, codes])
    _, firsts, distinct = np.unique(both, return_index=True, return_inverse=True)
    is_listed = np.arange(len(both)) < len(known)  # also the repeats among the seeds
    is_listed[firsts] = True
    return both[is_listed], (np.cumsum(is_listed) - 1)[firsts[distinct[len(known) :]]]
