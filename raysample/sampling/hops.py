"""The hop loop: from the seeds of a group of mini-batches to their subgraphs."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from raysample.kernels import buffers, frontier, ragged
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.sampling import nodes
from raysample.sampling.bans import Bans
from raysample.sampling.bidirectional import add_reverse_edges
from raysample.sampling.block import Block
from raysample.sampling.draws import NO_TIMES, Drawn, Query
from raysample.sampling.partitions import Partitions
from raysample.sampling.trees import Trees

_ALL = 2**62
_INDUCED_FRONTIER = 1 << 15  # nodes whose in-edges are all read at once


@dataclass(frozen=True)
class Options:
    """How to sample. Edge types are named by their ids, and `fanouts` has the schema's order."""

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


class Seeds(NamedTuple):
    """Each batch's seeds by node type. `owners` and `times` run beside the seeds' values."""

    keys: Array  # int64 [batches]
    nodes: dict[str, Ragged]
    owners: dict[str, Array]  # what PyG's `batch` says of a seed's tree
    times: dict[str, Array] | None = None
    bans: Bans | None = None


class _Step(NamedTuple):
    """What a frontier drew, with positions for sources. `ptr` holds its rows' offsets."""

    first: Array
    ptr: Array
    drawn: Drawn
    edges_ptr: Array


def sample(partitions: Partitions, options: Options, seeds: Seeds, dtype: Any) -> Block:
    """Sample around checked seeds. The block's ids have the type `dtype`."""
    walk = _Walk(partitions, options, seeds)
    steps = walk.hops()
    if options.subgraph == "induced":
        steps = walk.induced()
    block = walk.node_fields(dtype) | walk.edge_fields(steps, dtype)
    if options.subgraph == "bidirectional":
        add_reverse_edges(block, partitions.schema)
    return block


class _Walk:
    """All types and batches advance together, in the rows that `kernels.frontier` describes."""

    def __init__(self, partitions: Partitions, options: Options, seeds: Seeds) -> None:
        self.partitions, self.options, self.seeds = partitions, options, seeds
        self.schema = schema = partitions.schema
        self.nodes = ragged.stack_named(seeds.nodes, [t.id for t in schema.node_types])
        self.trees = Trees(schema, options, seeds) if options.disjoint else None
        self.new_ptrs = [self.nodes.ptr]  # the offsets of the seeds, and of each hop's new nodes

    def hops(self) -> list[_Step]:
        steps, first = [], np.zeros(len(self.nodes.ptr) - 1, np.int64)
        for hop in range(self.options.hops):
            fanouts = np.array([own[hop] for own in self.options.fanouts.values()], np.int64)
            before = self.nodes
            steps.append(self._step(hop, fanouts, first, _ALL, grow=True))
            self.new_ptrs.append(self.nodes.ptr - before.ptr)
            first = first if self.options.revisit else before.sizes
        return steps

    def induced(self) -> list[_Step]:
        """All visible edges among the nodes reached."""
        fanouts, sizes, steps = np.full(len(self.options.fanouts), -1), self.nodes.sizes, []
        share = max(_INDUCED_FRONTIER // (len(self.seeds.keys) * len(fanouts) or 1), 1)
        for start in range(0, sizes.max(), share):
            first, ptr, drawn, _ = self._step(0, fanouts, np.minimum(start, sizes), share, False)
            kept = frontier.drop_unknown(drawn.sources, drawn.edge_ids, drawn.ptr)
            drawn = Drawn(drawn.ptr, drawn.sources[:kept].copy(), drawn.edge_ids[:kept].copy())
            steps.append(_Step(first, ptr, drawn, drawn.ptr.take(ptr)))
        return steps

    def _step(self, hop: int, fanouts: Array, first: Array, most: int, grow: bool) -> _Step:
        """Draw for at most `most` nodes of each row from `first` on, and number the sources."""
        options, seeds, ends, known = self.options, self.seeds, self.schema.end_numbers, self.nodes
        ptr = frontier.frontier_ptr(ends, len(seeds.keys), fanouts, known.ptr, first, most)
        if not (count := int(ptr[-1])):
            return _Step(first, ptr, Drawn(np.zeros(1, np.int64), *[known.values[:0]] * 2), ptr)

        def cut(values: Array) -> Ragged:
            out = buffers.empty(count, values.dtype)
            frontier.cut(ends, values, known.ptr, first, ptr, out)
            return Ragged(out, ptr)

        front, keys, times = cut(known.values), buffers.empty(count, np.int64), (NO_TIMES, NO_TIMES)
        frontier.draw_keys(seeds.keys, hop, ptr, keys)
        if self.trees:
            times = self.trees.times(trees := cut(self.trees.of_nodes))
        banned = seeds.bans.at(front) if seeds.bans else None
        drawn = self.partitions.draw(
            Query(
                fanouts,
                front,
                keys,
                *times,
                options.replace,
                options.last,
                options.weighted,
                banned,
            )
        )
        sources = Ragged(drawn.sources, drawn.ptr.take(ptr))
        if self.trees:
            self.nodes = self.trees.number(known, trees, drawn, grow)
        else:
            self.nodes = nodes.number(self.schema.node_counts, ends, known, sources, grow)
        return _Step(first, ptr, drawn, sources.ptr)

    def node_fields(self, dtype: Any) -> Block:
        n_id, ptr = buffers.empty(len(self.nodes.values), dtype), self.nodes.ptr
        n_id[:] = self.nodes.values
        fields = {"n_id": Ragged(n_id, ptr)}
        if self.trees:
            fields["batch"] = Ragged(self.trees.owners(dtype), ptr)
        if self.options.subgraph == "directional":
            fields["num_sampled_nodes"] = Ragged(*ragged.sizes_by_row(np.array(self.new_ptrs)))
        return self._by_type(self.schema.node_types, fields)

    def edge_fields(self, steps: list[_Step], dtype: Any) -> Block:
        ends = self.schema.end_numbers
        written = np.zeros(len(ends) * len(self.seeds.keys), np.int64)
        ptrs = np.array([step.edges_ptr for step in steps], np.int64).reshape(-1, len(written) + 1)
        ptr = np.add.reduce(ptrs)
        count = int(ptr[-1])
        edge_index, e_id = buffers.empty(2 * count, dtype), buffers.empty(count, dtype)
        for first, front_ptr, drawn, _ in steps:
            frontier.write_edges(ends, first, front_ptr, *drawn, ptr, written, edge_index, e_id)
        fields = {"edge_index": Ragged(edge_index, ptr + ptr), "e_id": Ragged(e_id, ptr)}
        if self.options.subgraph == "directional":
            fields["num_sampled_edges"] = Ragged(*ragged.sizes_by_row(ptrs))
        return self._by_type(self.schema.edge_types, fields)

    def _by_type(self, tables: tuple[Any, ...], fields: dict[str, Ragged]) -> Block:
        batches = len(self.seeds.keys)
        return {
            (table.id, name): rows.rows(number * batches, (number + 1) * batches)
            for number, table in enumerate(tables)
            for name, rows in fields.items()
        }
