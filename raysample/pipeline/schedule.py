"""Which inputs each step of each epoch takes, on each rank.

An epoch puts the inputs in one order, and a step takes the next run of it. So one position in that
order says where to resume. The order is the same for any number of ranks, unless each rank has
inputs that lie together (see `deals`).
"""

from dataclasses import dataclass, field, replace

import numpy as np

from raysample.kernels import random
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, offsets
from raysample.pipeline.deals import Deal, NearInputs
from raysample.sampling.block import Group

# The columns of an int64 table of steps. This rank's inputs run from START to STOP in the epoch's
# order, or in its own stretch of a deal. Once the step is delivered, the position is END.
# Its random key follows from DRAW.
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
    near: NearInputs | None = None  # which any deal needs
    stretch: int | None = None  # this rank's, if each has one
    resumed: dict[int, tuple[Deal, ...]] = field(default_factory=dict)  # the deals, by epoch
    resample: bool = True  # if not, every epoch repeats the first

    def key(self, epoch: int, purpose: str) -> int:
        """A random key for an epoch."""
        return random.make_key(self.seed, epoch if self.resample else 0, purpose)

    def deals(self, epoch: int) -> tuple[Deal, ...]:
        """None means one shuffle for all."""
        return self.resumed.get(epoch, () if self.stretch is None else (Deal(0, self.ranks),))

    def resuming(self, epoch: int, position: int, deals: tuple[Deal, ...]) -> "Schedule":
        """For an epoch that has come so far under these deals. Without any, it ends without."""
        if not position:
            return self
        stretches = 1 if self.stretch is None else self.ranks
        if deals and deals[-1].stretches != stretches:
            deals = (*deals, Deal(position, stretches))
        return replace(self, resumed={epoch: deals})

    def _own_deal(self, epoch: int) -> Deal | None:
        """The deal that gives this rank a stretch of its own, if there is one."""
        deals = () if self.stretch is None else self.deals(epoch)
        return deals[-1] if deals else None

    def steps(self, epoch: int, position: int = 0, looks: int = 0) -> Array:
        """This rank's steps from `position` to the end of the epoch, after so many looks."""
        if self.batch_size is None:
            done, start, stop, end = self._listed_bounds(self.orders[epoch].ptr, position)
            draw = start
        else:
            size = len(self.orders[epoch].values) if self.orders else self.size
            stride = self.batch_size * self.ranks
            done, bounds = -(-position // stride), self._even_bounds(size, stride, position)
            (start, stop, draw), end = self._shares(bounds, self._own_deal(epoch)), bounds[1:]
        indices = done + np.arange(len(end))
        steps = np.stack([np.full(len(end), epoch), indices, start, stop, end, draw], 1)
        if self.ranks > 1 and looks and len(steps):
            return _with_fresh_first(steps, position, looks) if self.resample else steps
        return steps[looks:]

    def _listed_bounds(self, ptr: Array, position: int) -> tuple[int, Array, Array, Array]:
        first = int(np.searchsorted(ptr, position))
        rows = np.arange(first, len(ptr) - 1, self.ranks)
        shifts = self.rank, self.rank + 1, self.ranks
        start, stop, end = (ptr.take(rows + shift, mode="clip") for shift in shifts)
        return first // self.ranks, start, stop, end

    def _even_bounds(self, size: int, stride: int, position: int) -> Array:
        """The positions between the steps."""
        last = size - (size - position) % stride if self.drop_last else size
        bounds = np.append(np.arange(position, last, stride), last)
        if len(bounds) > 2 and stride > self.ranks:  # spare the last step empty batches
            bounds[-2] = min(bounds[-2], last - self.ranks)
        return bounds

    def _shares(self, bounds: Array, deal: Deal | None) -> tuple[Array, Array, Array]:
        """This rank's START, STOP and DRAW in each step."""
        if deal is None or self.stretch is None:
            share, extra = np.divmod(np.diff(bounds), self.ranks)
            start = bounds[:-1] + share * self.rank + np.minimum(extra, self.rank)
            return start, start + share + (self.rank < extra), start
        first = deal.position + self.stretch
        turns = -((first - bounds) // self.ranks)
        return turns[:-1], turns[1:], first + turns[:-1] * self.ranks

    def _shuffled(self, epoch: int, places: Array) -> Array:
        key = self.key(epoch, "order")
        if not (deals := self.deals(epoch)):
            return random.shuffle(key, places, self.size)
        assert self.near is not None
        if self.stretch is not None:
            places = deals[-1].position + self.stretch + places * self.ranks
        return self.near.at(key, deals, places)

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
                places = self._shuffled(epoch, places)
            epoch_keys = np.full(len(run), self.key(epoch, "batches"))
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
