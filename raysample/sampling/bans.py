"""The labelled pairs that each mini-batch must not see as edges."""

from dataclasses import dataclass

import numpy as np

from raysample.kernels import buffers, pairs
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged


@dataclass(frozen=True)
class Bans:
    """Pairs of one edge type, sorted by (batch, destination, source)."""

    destinations: Ragged
    sources: Array

    @classmethod
    def of(cls, src: Ragged, dst: Ragged) -> "Bans":
        order = np.lexsort((src.values, dst.values, dst.row_of_each()))
        return cls(Ragged(dst.values[order], dst.ptr), src.values[order])

    def spans(self, frontier: Ragged) -> Array:
        """For each frontier node, its range of `sources`."""
        spans = buffers.empty((len(frontier.values), 2), np.int64)
        pairs.equal_ranges(*self.destinations, *frontier, spans)
        return spans
