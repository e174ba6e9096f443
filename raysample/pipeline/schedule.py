"""Which inputs each step of each epoch takes, on each rank.

An epoch puts the inputs in one order, the same for any number of ranks, and a step takes the next
stretch of it. So one position in that order says where to resume.
"""

from dataclasses import dataclass, field

import numpy as np

from raysample.kernels import random
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, offsets
from raysample.sampling.block import Group

# The columns of an int64 table of steps. This rank's inputs run from START to STOP in the epoch's
# order. Once the step is delivered, the position is END. Its random key follows from DRAW.
EPOCH, INDEX, START, STOP, END, DRAW = range(6)
_REDRAW = 1 << 48  # past any position


@dataclass(frozen=True)
class Schedule:
    size: int  # inputs in an epoch
    batch_size: int | None  # None: the rows of `orders` are the batches
    shuffle: bool
    drop_last: bool
    seed: int
    rank: int = 0
    ranks: int = 1
    orders: dict[int, Ragged] = field(default_factory=dict)  # by epoch, from a user's sampler

    def steps(self, epoch: int, position: int = 0, looks: int = 0) -> Array:
        """This rank's steps from `position` to the end of the epoch, after so many looks."""
        if self.batch_size is None:
            done, start, stop, end = self._listed_bounds(self.orders[epoch].ptr, position)
        else:
            size = len(self.orders[epoch].values) if self.orders else self.size
            done, start, stop, end = self._even_bounds(size, self.batch_size, position)
        indices = done + np.arange(len(end))
        steps = np.stack([np.full(len(end), epoch), indices, start, stop, end, start], 1)
        if self.ranks > 1 and looks and len(steps):
            return _with_fresh_first(steps, position, looks)
        return steps[looks:]

    def _listed_bounds(self, ptr: Array, position: int) -> tuple[int, Array, Array, Array]:
        first = int(np.searchsorted(ptr, position))
        rows = np.arange(first, len(ptr) - 1, self.ranks)
        shifts = self.rank, self.rank + 1, self.ranks
        start, stop, end = (ptr.take(rows + shift, mode="clip") for shift in shifts)
        return first // self.ranks, start, stop, end

    def _even_bounds(
        self, size: int, batch_size: int, position: int
    ) -> tuple[int, Array, Array, Array]:
        stride = batch_size * self.ranks
        last = size - (size - position) % stride if self.drop_last else size
        bounds = np.append(np.arange(position, last, stride), last)
        if len(bounds) > 2 and batch_size > 1:  # spare the last step empty batches
            bounds[-2] = min(bounds[-2], last - self.ranks)
        share, extra = np.divmod(np.diff(bounds), self.ranks)
        start = bounds[:-1] + share * self.rank + np.minimum(extra, self.rank)
        return -(-position // stride), start, start + share + (self.rank < extra), bounds[1:]

    def group(self, steps: Array) -> Group:
        """What a recipe needs for some rows of `steps`."""
        keys, inputs = [], []
        for run in np.split(steps, np.flatnonzero(np.diff(steps[:, EPOCH])) + 1):
            epoch, sizes = int(run[0, EPOCH]), run[:, STOP] - run[:, START]
            ptr = offsets(sizes)
            places = np.arange(ptr[-1]) + np.repeat(run[:, START] - ptr[:-1], sizes)
            if self.orders:
                places = self.orders[epoch].values[places]
            elif self.shuffle:
                order_key = random.make_key(self.seed, epoch, "order")
                places = random.shuffle(order_key, places, self.size)
            epoch_keys = np.full(len(run), random.make_key(self.seed, epoch, "batches"))
            keys.append(random.fold_each(epoch_keys, run[:, DRAW].copy()))
            inputs.append(places)
        ptr = offsets(steps[:, STOP] - steps[:, START])
        return Group(Ragged(np.concatenate(inputs), ptr), np.concatenate(keys), steps[:, EPOCH])


def _with_fresh_first(steps: Array, position: int, looks: int) -> Array:
    """All of the steps, as the other ranks have theirs, but led by one that no look has seen.

    The position does not pass a step that is still to come, so a saved state loses nothing.
    """
    rounds, first = divmod(looks, len(steps))
    ordered = steps[np.r_[first, :first, first + 1 : len(steps)]]
    ordered[: first + 1, END] = [position, *steps[:first, END]]
    ordered[first, END] = steps[first, END]
    ordered[0, DRAW] += rounds * _REDRAW
    return ordered
