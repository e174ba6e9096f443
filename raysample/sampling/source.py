"""What the hop loop draws from: any partitions, with the seeds' trees, times and bans."""

import numpy as np

from raysample.kernels import frontier, walk
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.kernels.walk import Drawn, Step
from raysample.sampling import nodes
from raysample.sampling.draws import NO_TIMES, Query
from raysample.sampling.options import Options, Seeds
from raysample.sampling.partitions import Partitions
from raysample.sampling.trees import Trees

_INDUCED_FRONTIER = 1 << 15  # nodes whose in-edges are all read at once


class Source:
    def __init__(self, partitions: Partitions, options: Options, seeds: Seeds) -> None:
        self._partitions, self._options, self._seeds = partitions, options, seeds
        self._schema, self._grows = partitions.schema, True
        self.trees = Trees(self._schema, options, seeds) if options.disjoint else None

    def expand(
        self, fanouts: Array, known: Ragged, first: Array, front: Ragged, keys: Array
    ) -> tuple[Drawn, Ragged]:
        if not len(keys):
            return Drawn(np.zeros(1, np.int64), front.values, front.values), known
        options, bans, times = self._options, self._seeds.bans, (NO_TIMES, NO_TIMES)
        if self.trees:
            times = self.trees.times(trees := self.trees.cut(known, first, front.ptr))
        (latest, after), banned = times, bans.at(front) if bans else None
        ways = options.replace, options.last, options.weighted
        drawn = self._partitions.draw(Query(fanouts, front, keys, latest, after, *ways, banned))
        if self.trees:
            return drawn, self.trees.number(known, trees, drawn, self._grows)
        counts, ends = self._schema.node_counts, self._schema.end_numbers
        sources = Ragged(drawn.sources, frontier.edges_ptr(drawn.ptr, front.ptr))
        return drawn, nodes.number(counts, ends, known, sources, self._grows)

    def induced(self, known: Ragged) -> list[Step]:
        """All visible edges among the nodes reached."""
        ends, keys, sizes, steps = self._schema.end_numbers, self._seeds.keys, known.sizes, []
        fanouts, self._grows = np.full(len(ends), -1), False
        share = max(_INDUCED_FRONTIER // (len(keys) * len(ends) or 1), 1)
        for start in range(0, sizes.max(), share):
            first = np.minimum(start, sizes)
            step, _ = walk.step(self, ends, keys, 0, fanouts, known, first, share)
            ptr, rows, edge_ids = step.drawn
            kept = frontier.drop_unknown(rows, edge_ids, ptr)
            steps.append(
                step._replace(drawn=Drawn(ptr, rows[:kept].copy(), edge_ids[:kept].copy()))
            )
        return steps
