"""The hop loop: from the seeds of a group of mini-batches to their subgraphs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from raysample.kernels import buffers, frontier, ragged
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.sampling.bans import Bans
from raysample.sampling.bidirectional import add_reverse_edges
from raysample.sampling.block import Block
from raysample.sampling.draws import Drawn, Query
from raysample.sampling.nodes import Frontier, Reached
from raysample.sampling.partitions import Partitions
from raysample.store import times
from raysample.store.schema import EdgeType

_INDUCED_FRONTIER = 1 << 15  # nodes whose in-edges are all read at once


@dataclass(frozen=True)
class Options:
    """How to sample. Edge types are named by their ids."""

    fanouts: dict[str, tuple[int, ...]]
    hops: int
    replace: bool = False
    disjoint: bool = False
    subgraph: Literal["directional", "bidirectional", "induced"] = "directional"
    last: bool = False
    weighted: bool = False
    strict: frozenset[str] = frozenset()  # where edges at the seed's own time are hidden
    window: float | None = None
    revisit: bool = False  # the frontier is all nodes so far (DGL), not the new ones (PyG)


@dataclass(frozen=True)
class Seeds:
    """Each batch's seeds by node type. `owners` and `times` run beside the seeds' values."""

    keys: Array  # int64 [batches]
    nodes: dict[str, Ragged]
    owners: dict[str, Array]  # what PyG's `batch` says of a seed's tree
    times: dict[str, Array] | None = None
    bans: dict[str, Bans] = field(default_factory=dict)  # by edge type


class _Edges(NamedTuple):
    """One hop's edges of one type. Batch `b` finds its sources from `rows[starts[b]]` on."""

    front: Frontier
    drawn: Drawn
    rows: Array
    starts: Array
    sizes: Array


def sample(partitions: Partitions, options: Options, seeds: Seeds, dtype: Any) -> Block:
    """Sample around checked seeds. The block's ids have the type `dtype`."""
    walk = _Walk(partitions, options, seeds)
    for hop in range(options.hops):
        walk.step(hop)
    if options.subgraph == "induced":
        walk.induce()
    block = walk.block(dtype)
    if options.subgraph == "bidirectional":
        add_reverse_edges(block, partitions.schema)
    return block


class _Walk:
    def __init__(self, partitions: Partitions, options: Options, seeds: Seeds) -> None:
        self.partitions, self.options, self.seeds = partitions, options, seeds
        self.schema = schema = partitions.schema
        self.zeros = np.zeros(len(seeds.keys), np.int64)
        nothing = Ragged(np.empty(0, schema.index_dtype), np.zeros(len(seeds.keys) + 1, np.int64))
        self.reached = {
            t.key: Reached(t.count, seeds.nodes.get(t.id, nothing)) for t in schema.node_types
        }
        # For each node type, each batch's number of nodes before the seeds and after each hop.
        self.totals = {key: [self.zeros, own.nodes.sizes] for key, own in self.reached.items()}
        self.edges: dict[str, list[_Edges | None]] = {t.id: [] for t in schema.edge_types}
        self.latest: dict[bool, Array] = {}  # for each tree, by strictness
        self.after: Array | None = None
        if options.disjoint:
            self._plant_trees()

    def _plant_trees(self) -> None:
        seeds = self.seeds

        def for_each_tree(values: dict[str, Array]) -> Ragged:
            pieces = [Ragged(values[id_], nodes.ptr) for id_, nodes in seeds.nodes.items()]
            return ragged.join(pieces, pieces[0].values.dtype) if pieces[1:] else pieces[0]

        self.owners, trees_ptr = for_each_tree(seeds.owners)
        next_tree = trees_ptr[:-1]
        order = [*seeds.nodes, *(t.id for t in self.schema.node_types if t.id not in seeds.nodes)]
        keys = {t.id: t.key for t in self.schema.node_types}
        for own in (self.reached[keys[id_]] for id_ in order):
            shift = np.repeat(next_tree - own.nodes.ptr[:-1], own.nodes.sizes)
            own.trees, own.trees_ptr = (np.arange(len(shift)) + shift).astype(np.int32), trees_ptr
            next_tree = next_tree + own.nodes.sizes
        if seeds.times is not None and self.schema.times is not None:
            seed_times, kind = for_each_tree(seeds.times).values, self.schema.times.kind
            self.latest = {s: times.latest_key(seed_times, kind, s) for s in (False, True)}
            if self.options.window is not None:
                self.after = times.key_before_window(seed_times, self.options.window, kind)

    def step(self, hop: int) -> None:
        fronts: dict[str, Frontier] = {}
        asked, queries = [], []
        for number, edge_type in enumerate(self.schema.edge_types):
            self.edges[edge_type.id].append(None)
            if not (fanout := self.options.fanouts[edge_type.id][hop]):
                continue
            if (dst := edge_type.key[2]) not in fronts:
                first = self.totals[dst][0 if self.options.revisit else -2]
                fronts[dst] = self.reached[dst].frontier(first, self.totals[dst][-1])
            if len(fronts[dst].nodes.values):
                stream = hop * len(self.edges) + number
                asked.append((edge_type, fronts[dst]))
                queries.append(self._query(edge_type, fronts[dst], fanout, stream))

        by_source: dict[str, list[tuple[str, Frontier, Drawn]]] = {}
        for (edge_type, front), drawn in zip(asked, self.partitions.draw(queries)):
            by_source.setdefault(edge_type.key[0], []).append((edge_type.id, front, drawn))
        for src, hops in by_source.items():
            rows = self.reached[src].add([(front, drawn) for _, front, drawn in hops], grow=True)
            starts = rows.ptr[:-1]
            for id_, front, drawn in hops:
                ends = drawn.ptr[front.nodes.ptr]
                sizes = ends[1:] - ends[:-1]
                self.edges[id_][-1] = _Edges(front, drawn, rows.values, starts, sizes)
                starts = starts + sizes
        for key, totals in self.totals.items():
            totals.append(self.reached[key].nodes.sizes if key in by_source else totals[-1])

    def _query(self, edge_type: EdgeType, front: Frontier, fanout: int, stream: int) -> Query:
        keys = buffers.empty(len(front.nodes.values), np.int64)
        frontier.draw_keys(self.seeds.keys, stream, front.nodes.ptr, keys)
        latest = after = ban_spans = banned = None
        if self.latest and edge_type.timed and front.trees is not None:
            latest = self.latest[edge_type.id in self.options.strict].take(front.trees)
            after = None if self.after is None else self.after.take(front.trees)
        if bans := self.seeds.bans.get(edge_type.id):
            ban_spans, banned = bans.spans(front.nodes), bans.sources
        return Query(
            edge_type.id,
            fanout,
            front.nodes.values,
            keys,
            self.options.replace,
            self.options.last and latest is not None,
            self.options.weighted and edge_type.weighted,
            latest,
            after,
            ban_spans,
            banned,
        )

    def induce(self) -> None:
        """Replace the drawn edges with all visible edges among the nodes reached."""
        share = max(_INDUCED_FRONTIER // len(self.zeros), 1)
        for edge_type in self.schema.edge_types:
            src, _, dst = edge_type.key
            found: list[_Edges | None] = []
            total = self.totals[dst][-1]
            for start in range(0, total.max(), share):
                front = self.reached[dst].frontier(
                    np.minimum(start, total), np.minimum(start + share, total)
                )
                (drawn,) = self.partitions.draw([self._query(edge_type, front, -1, 0)])
                self.reached[src].add([(front, drawn)], grow=False)
                kept = frontier.drop_unknown(drawn.sources, drawn.edge_ids, drawn.ptr)
                drawn = Drawn(drawn.ptr, drawn.sources[:kept].copy(), drawn.edge_ids[:kept].copy())
                ends = drawn.ptr[front.nodes.ptr]
                found.append(_Edges(front, drawn, drawn.sources, ends[:-1], np.diff(ends)))
            self.edges[edge_type.id] = found

    def block(self, dtype: Any) -> Block:
        block: Block = {}
        counted = self.options.subgraph == "directional"
        for node_type in self.schema.node_types:
            own, totals = self.reached[node_type.key], self.totals[node_type.key]
            block[node_type.id, "n_id"] = ragged.join([own.nodes], dtype)
            if own.trees is not None:
                batch = buffers.empty(len(own.trees), dtype)
                self.owners.astype(dtype).take(own.trees, out=batch, mode="clip")
                block[node_type.id, "batch"] = Ragged(batch, own.nodes.ptr)
            if counted:
                sizes = [after - before for before, after in itertools.pairwise(totals)]
                block[node_type.id, "num_sampled_nodes"] = self._by_batch(sizes)
        for id_, hops in self.edges.items():
            sizes = [self.zeros if hop is None else hop.sizes for hop in hops]
            ptr = frontier.frontier_ptr(self.zeros, sum(sizes, self.zeros))
            edge_index, e_id = buffers.empty(2 * ptr[-1], dtype), buffers.empty(ptr[-1], dtype)
            written = self.zeros.copy()
            for front, drawn, rows, starts, _ in filter(None, hops):
                frontier.write_edges(
                    rows, starts, drawn.edge_ids, drawn.ptr, front.nodes.ptr, front.first,
                    edge_index, e_id, ptr, written,
                )  # fmt: skip
            block[id_, "edge_index"] = Ragged(edge_index, 2 * ptr)
            block[id_, "e_id"] = Ragged(e_id, ptr)
            if counted:
                block[id_, "num_sampled_edges"] = self._by_batch(sizes)
        return block

    def _by_batch(self, by_hop: Sequence[Array]) -> Ragged:
        return Ragged.of_matrix(np.array(by_hop, np.int64).reshape(-1, len(self.zeros)).T)
