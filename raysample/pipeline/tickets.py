"""Cutting epochs into tickets, each of which Ray Data turns into one block.

A ticket is a table of steps whose first column is the epoch. Its block has a row for each step.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from raysample.kernels.jit import Array

# A block is large enough for Ray's costs to vanish, and small enough to come soon.
BLOCK_BYTES, BLOCK_STEPS = 48 << 20, 256
_ENOUGH_STEPS = 32  # a block that has so many takes only half of those bytes
_SHARED_FACTOR = 4  # short epochs mean a small graph, whose steps are quick


def cut(epochs: Iterable[Array], row_bytes: int, may_span: bool = True) -> Iterator[Array]:
    """Short epochs share a ticket, if they may: few at first, so that a batch comes soon."""
    fitting = max(BLOCK_BYTES // max(row_bytes, 1), 1)
    fitting = max(fitting // 2, min(fitting, _ENOUGH_STEPS))
    size, shared = min(fitting, BLOCK_STEPS), min(fitting, _SHARED_FACTOR * BLOCK_STEPS)
    waiting: list[Array] = []
    limit = size // 4
    for steps in epochs:
        is_long = len(steps) > size or not may_span
        if waiting and (is_long or sum(map(len, waiting)) + len(steps) > limit):
            yield np.concatenate(waiting)
            waiting, limit = [], min(2 * limit + 1, shared)
        if len(steps) > size:
            yield from np.array_split(steps, -(-len(steps) // size))
        elif len(steps):
            waiting.append(steps)
    if waiting:
        yield np.concatenate(waiting)
