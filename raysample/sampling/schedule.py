"""Which inputs each mini-batch of each epoch takes, on each rank.

An epoch puts the inputs in one order, the same for any number of ranks, and a step takes the next
stretch of it. So one position in that order says where to resume.
"""

from dataclasses import dataclass, field

import numpy as np

from raysample.kernels import random
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, offsets

# The columns of an int64 table of steps. This rank's batch runs from START to STOP in the epoch's
# order, and the step of all ranks ends at END.
EPOCH, INDEX, START, STOP, END = range(5)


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

    def steps(self, epoch: int, position: int = 0) -> Array:
        """This rank's steps from `position` to the end of the epoch."""
        if self.batch_size is None:
            ptr = self.orders[epoch].ptr
            firsts = np.arange(np.searchsorted(ptr, position), len(ptr) - 1, self.ranks)
            done = int(np.searchsorted(ptr, position)) // self.ranks
            start, stop, end = (
                ptr.take(firsts + shift, mode="clip")
                for shift in (self.rank, self.rank + 1, self.ranks)
            )
        else:
            size = len(self.orders[epoch].values) if self.orders else self.size
            stride = self.batch_size * self.ranks
            stop_at = size - (size - position) % stride if self.drop_last else size
            bounds = np.append(np.arange(position, stop_at, stride), stop_at)
            if len(bounds) > 2 and self.batch_size > 1:  # spare the last step empty batches
                bounds[-2] = min(bounds[-2], stop_at - self.ranks)
            share, extra = np.divmod(np.diff(bounds), self.ranks)
            start = bounds[:-1] + share * self.rank + np.minimum(extra, self.rank)
            stop, end, done = (
                start + share + (self.rank < extra),
                bounds[1:],
                -(-position // stride),
            )
        return np.stack([np.full(len(end), epoch), done + np.arange(len(end)), start, stop, end], 1)

    def inputs(self, steps: Array) -> tuple[Array, Ragged]:
        """Each step's key, and its inputs' positions among the loader's."""
        keys, inputs = [], []
        for own in np.split(steps, np.flatnonzero(np.diff(steps[:, EPOCH])) + 1):
            epoch, sizes = int(own[0, EPOCH]), own[:, STOP] - own[:, START]
            ptr = offsets(sizes)
            places = np.arange(ptr[-1]) + np.repeat(own[:, START] - ptr[:-1], sizes)
            if self.orders:
                places = self.orders[epoch].values[places]
            elif self.shuffle:
                places = random.shuffle(
                    random.make_key(self.seed, epoch, "order"), places, self.size
                )
            epoch_keys = np.full(len(own), random.make_key(self.seed, epoch, "batches"))
            keys.append(random.fold_each(epoch_keys, own[:, START].copy()))
            inputs.append(places)
        ptr = offsets(steps[:, STOP] - steps[:, START])
        return np.concatenate(keys), Ragged(np.concatenate(inputs), ptr)
