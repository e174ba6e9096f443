"""Edges that are found hop by hop, numbered into a sample in PyG's order."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from raysample.kernels import buffers
from raysample.kernels.jit import Array
from raysample.kernels.ragged import offsets
from raysample.sampling.block import Field
from raysample.sampling.numbering import distinct, number_row
from raysample.store.checks import checked_ids
from raysample.store.schema import EdgeType, EdgeTypeKey, NodeType, Schema, integers_up_to

NORM = "edge_norm"  # as PyG's GraphSAINT samplers call it


class Edges(NamedTuple):
    """Edges of one type, as `Hops.ask` finds them and as a recipe returns them.

    Args:
        src: The ids of their sources.
        dst: The ids of their destinations.
        e_id: Their own ids. Without them they get -1, and attributes of zero.
        seed: For each, the position of the seed that it serves. Needed when sampling by time.
        edge_type: Needed if the graph has several.
        asked: From `Hops.ask`: for each, the position of its destination among the nodes asked for.
        norm: A factor for each edge's message, which batches carry as `edge_norm`.

    Examples:
        >>> raysample.Edges(src=np.array([4, 7]), dst=np.array([0, 0])).src
        array([4, 7])
    """

    src: Array
    dst: Array
    e_id: Array | None = None
    seed: Array | None = None
    edge_type: EdgeTypeKey | None = None
    asked: Array | None = None
    norm: Array | None = None


Found: TypeAlias = Sequence[Edges | Sequence[Edges]]  # for each hop: one type's edges, or several's


def checked_owners(seed: ArrayLike | None, count: int, seeds: int) -> Array:
    """For each of `count` nodes or edges, the position of the seed that it serves."""
    if seed is None or np.shape(seed) != (count,):
        raise ValueError(
            f"'seed' must hold {count} positions among the seeds. Sampling by time needs them, so "
            f"that each seed sees only its own past (got {seed!r:.200})"
        )
    return checked_ids(seed, seeds, "seed").astype(np.int64)


class _Numbered(NamedTuple):
    """Edges whose ends are positions among a sample's nodes."""

    src: Array
    dst: Array
    e_id: Array
    norm: Array | None

    def take(self, positions: Array) -> "_Numbered":
        src, dst, e_id, norm = self
        norm = None if norm is None else norm[positions]
        return _Numbered(src[positions], dst[positions], e_id[positions], norm)

    def norm_or_ones(self) -> Array:
        return np.ones(len(self.src), np.float32) if self.norm is None else self.norm


_NO_IDS = np.empty(0, np.int64)
_NO_EDGES = _Numbered(_NO_IDS, _NO_IDS, _NO_IDS, None)


class Subgraph:
    """A node goes by a code: its id, plus its seed's position times the number of nodes if each
    seed has a subgraph of its own."""

    def __init__(self, schema: Schema, seeds: dict[str, Array], disjoint: bool) -> None:
        """`seeds` go by node type. Their positions count on from one type to the next."""
        self._schema, self._seeds, self._disjoint = schema, seeds, disjoint
        self.num_seeds = sum(map(len, seeds.values()))
        self._clear()

    def _clear(self) -> None:
        node_types, first = self._schema.node_types, 0
        self._hops: list[list[Edges]] = []
        self._nodes = {t.id: np.empty(0, integers_up_to(self._num_codes(t))) for t in node_types}
        for key, ids in self._seeds.items():
            table = self._schema.node_type(key)
            self._nodes[table.id] = self._codes(table, ids, first + np.arange(len(ids)))
            first += len(ids)
        # Where the seeds and each hop's new nodes start and end.
        self._bounds = {id_: [0, len(codes)] for id_, codes in self._nodes.items()}
        self._edges: dict[str, list[_Numbered]] = {t.id: [] for t in self._schema.edge_types}

    def follow(self, found: Found) -> None:
        """Become the subgraph of these hops. Those that it has already are not numbered again."""
        if isinstance(found, Edges) or not isinstance(found, Sequence):
            raise TypeError(f"A recipe's hops must be a list of `Edges` (got {found!r:.200})")
        hops = [edges_of(hop) for hop in found]
        before, now = ([list(map(id, hop)) for hop in some] for some in (self._hops, hops))
        if before != now[: len(before)]:
            self._clear()
        try:
            for hop in hops[len(self._hops) :]:
                self._add_hop(hop)
        except BaseException:
            self._clear()
            raise

    def _num_codes(self, node_type: NodeType) -> int:
        return node_type.count * (self.num_seeds if self._disjoint else 1)

    def _codes(self, node_type: NodeType, ids: Array, owners: Array | None) -> Array:
        """In a new array."""
        ids = checked_ids(ids, node_type.count, "src or dst")
        codes = buffers.empty(len(ids), integers_up_to(self._num_codes(node_type)))
        codes[:] = ids
        if self._disjoint:
            codes += checked_owners(owners, len(ids), self.num_seeds) * node_type.count
        return codes

    def _add_hop(self, found: list[Edges]) -> None:
        by_type: dict[str, list[_Numbered]] = {id_: [] for id_ in self._edges}
        for edges in found:
            table = self._schema.edge_type(edges.edge_type)
            src_type, dst_type = self._schema.ends(table.key)
            e_id = _checked_edge_ids(edges, table)
            dst = self._positions_in_frontier(dst_type, edges)
            src, known = self._codes(src_type, edges.src, edges.seed), self._nodes[src_type.id]
            self._nodes[src_type.id] = number_row(self._num_codes(src_type), known, src)
            norm = None if edges.norm is None else np.asarray(edges.norm, np.float32)
            by_type[table.id].append(_Numbered(src, dst, e_id, norm))
        for table in self._schema.edge_types:
            joined = _sorted_by_destination(by_type[table.id])
            if not self._hops and table.key[2] in self._seeds:
                joined = self._for_each_seed(self._schema.node_type(table.key[2]), joined)
            self._edges[table.id].append(joined)
        for id_, bounds in self._bounds.items():
            bounds.append(len(self._nodes[id_]))
        self._hops.append(found)

    def _positions_in_frontier(self, node_type: NodeType, edges: Edges) -> Array:
        """Those of the edges' destinations, among all nodes of their type."""
        start, stop = self._bounds[node_type.id][-2:]
        dst, frontier = self._codes(node_type, edges.dst, edges.seed), self._nodes[node_type.id]
        number_row(self._num_codes(node_type), frontier[start:stop], dst, grow=False)
        if len(dst) and dst.min() < 0:
            raise ValueError(
                f"The recipe's edges of hop {len(self._hops) + 1} must end in the nodes that the "
                "hop before reached first, which `hops.frontier` gives; those of hop 1, in the "
                "seeds"
            )
        dst += start
        return dst

    def _for_each_seed(self, node_type: NodeType, edges: _Numbered) -> _Numbered:
        """A seed that stands several times gets the edges of its first place at each."""
        seeds = self._nodes[node_type.id][: self._bounds[node_type.id][1]]
        firsts = seeds.copy()
        number_row(self._num_codes(node_type), seeds, firsts, grow=False)
        if (firsts == np.arange(len(seeds))).all():
            return edges
        start, stop = (np.searchsorted(edges.dst, firsts, side) for side in ("left", "right"))
        ptr, dst = offsets(stop - start), np.repeat(np.arange(len(seeds)), stop - start)
        return edges.take(start[dst] + np.arange(ptr[-1]) - ptr[dst])._replace(dst=dst)

    def frontier(self, node_type: NodeType) -> tuple[Array, Array | None]:
        """The nodes that the last hop reached first and, if disjoint, the seeds that they serve."""
        codes = self._nodes[node_type.id][self._bounds[node_type.id][-2] :]
        if not self._hops:  # only seeds repeat
            codes, _ = distinct(codes, self._num_codes(node_type))
        return self._decoded(node_type, codes.astype(np.int64))

    def _decoded(self, node_type: NodeType, codes: Array) -> tuple[Array, Array | None]:
        if not self._disjoint:
            return codes, None
        owners, ids = np.divmod(codes, max(node_type.count, 1))
        return ids, owners

    def fields(self) -> dict[Field, list[Array]]:
        """Each in pieces, which are to be joined."""
        found = {}
        for table in self._schema.node_types:
            ids, owners = self._decoded(table, self._nodes[table.id])
            found[table.id, "n_id"] = [ids]
            found[table.id, "num_sampled_nodes"] = [np.diff(self._bounds[table.id])]
            if owners is not None:
                found[table.id, "batch"] = [owners]
        has_norms = any(edges.norm is not None for hop in self._hops for edges in hop)
        for id_, hops in self._edges.items():
            found[id_, "edge_index"] = [hop.src for hop in hops] + [hop.dst for hop in hops]
            found[id_, "e_id"] = [hop.e_id for hop in hops]
            found[id_, "num_sampled_edges"] = [np.array([len(hop.src) for hop in hops], np.int64)]
            if has_norms:
                found[id_, NORM] = [hop.norm_or_ones() for hop in hops]
        return found


def edges_of(hop: Edges | Sequence[Edges]) -> list[Edges]:
    return [hop] if isinstance(hop, Edges) else list(hop)


def _checked_edge_ids(edges: Edges, table: EdgeType) -> Array:
    given = (edges.src, edges.dst, edges.e_id, edges.norm)
    shapes = [np.shape(values) for values in given if values is not None]
    if len(set(shapes)) > 1 or len(shapes[0]) != 1:
        raise ValueError(
            f"'src', 'dst', 'e_id' and 'norm' must be vectors of one length (got {shapes})"
        )
    if edges.e_id is None:
        return np.full(len(edges.src), -1)
    e_id = np.asarray(edges.e_id)
    checked_ids(e_id[e_id != -1] if len(e_id) and e_id.min() < 0 else e_id, table.count, "e_id")
    return e_id.astype(np.int64, copy=False)


def _sorted_by_destination(pieces: list[_Numbered]) -> _Numbered:
    edges = pieces[0] if pieces else _NO_EDGES
    if len(pieces) > 1:
        filled = (piece._replace(norm=piece.norm_or_ones()) for piece in pieces)
        edges = _Numbered(*map(np.concatenate, zip(*filled)))
    if (edges.dst[:-1] <= edges.dst[1:]).all():
        return edges
    return edges.take(np.argsort(edges.dst, kind="stable"))
