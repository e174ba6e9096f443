"""A vector with a row for every node, whose values are computed when they are needed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from raysample.kernels.jit import Array

STRETCH = 1 << 17  # values that a pass over all of them holds at once


@dataclass(frozen=True, eq=False)
class Computed:
    """It is indexed as an array is, with an array of positions."""

    size: int
    at: Callable[[Array], Array]

    @classmethod
    def arange(cls, size: int, dtype: Any) -> "Computed":
        return cls(size, partial(np.array, dtype=dtype))

    @classmethod
    def repeat(cls, value: Array, size: int) -> "Computed":
        """`value` is an array of one."""
        return cls(size, partial(np.take, value, mode="clip"))

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, positions: Array) -> Array:
        return self.at(positions)

    def stretches(self) -> Iterator[Array]:
        """All values, in order. There is always a first stretch."""
        for start in range(0, max(self.size, 1), STRETCH):
            yield self.at(np.arange(start, min(start + STRETCH, self.size)))
