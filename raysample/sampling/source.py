"""What the hop loop draws from: any partitions, with the seeds' trees, times and bans."""

import numpy as np

from raysample.kernels import frontier, sieve, walk
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, offsets
from raysample.kernels.walk import Drawn, Step
from raysample.sampling import nodes
from raysample.sampling.draws import NO_TIMES, Query
from raysample.sampling.options import Options, Seeds
from raysample.sampling.partitions import Partitions
from raysample.sampling.trees import Trees


class Source:
    def __init__(self, partitions: Partitions, options: Options, seeds: Seeds) -> None:
        self._partitions, self._options, self._seeds = partitions, options, seeds
        self._schema = partitions.schema
        self._sieve: sieve.Sieve | None = None  # once no node is to be added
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
        if not (grows := self._sieve is None):
            keys[:] = trees.values if self.trees else 0
        ways = options.replace, options.last, options.weighted, banned, self._sieve
        drawn = self._partitions.draw(Query(fanouts, front, keys, latest, after, *ways))
        if self.trees:
            return drawn, self.trees.number(known, trees, drawn, grows)
        counts, ends = self._schema.node_counts, self._schema.end_numbers
        sources = Ragged(drawn.sources, frontier.edges_ptr(drawn.ptr, front.ptr))
        return drawn, nodes.number(counts, ends, known, sources, grows)

    def induced(self, known: Ragged) -> Step:
        """All visible edges among the nodes reached."""
        ends, keys, sizes = self._schema.end_numbers, self._seeds.keys, known.sizes
        ptr = offsets(sizes // sieve.NODES_PER_WORD + 1)
        words = np.zeros(ptr[-1], np.int64)
        trees = self.trees.of_nodes if self.trees else np.zeros(len(known.values), np.int32)
        sieve.fill(*known, trees, words, ptr)
        rows = (ends[:, [frontier.SOURCE]] * len(keys) + np.arange(len(keys))).ravel()
        self._sieve = sieve.Sieve(words, np.stack([ptr[rows], ptr[rows + 1]], 1))
        step, _ = walk.step(self, ends, keys, 0, np.full(len(ends), -1), known, sizes * 0)
        ptr, sources, edge_ids = step.drawn
        kept = frontier.drop_unknown(sources, edge_ids, ptr)
        return step._replace(drawn=Drawn(ptr, sources[:kept], edge_ids[:kept]))
