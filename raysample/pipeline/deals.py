"""Dealing out an epoch's inputs so that each rank's lie together in the graph.

The inputs, sorted by the locality order, are cut into equal stretches, and each stretch is
shuffled. The epoch's order takes one from each stretch in turn, so one position still says where
to resume. To resume with another number of ranks, what is left is dealt anew.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raysample.kernels import random
from raysample.kernels.computed import Computed
from raysample.kernels.jit import Array


class Deal(NamedTuple):
    position: int  # in the epoch, from which it holds
    stretches: int


@dataclass(frozen=True, eq=False)
class NearInputs:
    sorted: Array | Computed  # the inputs' positions in the loader, by the locality order
    digest: str

    def at(self, key: int, deals: Sequence[Deal], positions: Array) -> Array:
        """The inputs at some positions of an epoch, all under the last of its deals."""
        sizes = [len(self.sorted) - deal.position + deals[0].position for deal in deals]
        found = _dealt(key, deals[-1], sizes[-1], positions)
        for number in reversed(range(len(deals) - 1)):
            deal, size = deals[number], sizes[number]
            found = _dealt(key, deal, size, _unreached(deal, size, size - sizes[number + 1], found))
        return self.sorted[found].astype(np.int64)


def _unreached(deal: Deal, size: int, delivered: int, numbers: Array) -> Array:
    """Of the positions that a deal did not come to, listed stretch by stretch, those with these
    numbers."""
    taken = stretch_bounds(delivered, deal.stretches)
    left = stretch_bounds(size, deal.stretches) - taken
    stretches = np.searchsorted(left, numbers, "right") - 1
    turns = np.diff(taken)[stretches] + numbers - left[stretches]
    return deal.position + turns * deal.stretches + stretches


def stretch_bounds(size: int, stretches: int) -> Array:
    share, extra = divmod(size, stretches)
    numbers = np.arange(stretches + 1)
    return share * numbers + np.minimum(numbers, extra)


def _dealt(key: int, deal: Deal, size: int, positions: Array) -> Array:
    """Which of the `size` inputs that a deal found stand at these positions."""
    turns, stretches = np.divmod(positions - deal.position, deal.stretches)
    bounds, found = stretch_bounds(size, deal.stretches).tolist(), np.empty_like(positions)
    for stretch in np.flatnonzero(np.bincount(stretches)).tolist():
        start, stop = bounds[stretch : stretch + 2]
        is_its, stretch_key = stretches == stretch, random.make_key(key, *deal, stretch)
        found[is_its] = start + random.shuffle(stretch_key, turns[is_its], stop - start)
    return found
