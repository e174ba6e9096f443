"""Choosing uniformly among all of a column's edges. A fan-out of -1 takes every edge.

The edges' addresses go to `picks`, and start loading. `ptr` counts on from its first value to where
each column's picks end. `taken` covers the longest column, and is all false before and after.
"""

import numpy as np

from raysample.kernels.columns import EDGES, PART, START, STOP
from raysample.kernels.jit import Array, inline
from raysample.kernels.memory import prefetch_far, select
from raysample.kernels.random import below

SPARE_PICKS = 8  # that `picks` needs beyond those that stand
_WORD = 64  # bits


@inline
def fetched(at: int) -> int:
    prefetch_far(at)
    return at


@inline
def choose_all(first: int, size: int, stride: int, chosen: Array) -> int:
    """All `size` edges from the address `first` on. The end of a short loop would be a missed
    branch, so a short column writes `SPARE_PICKS`, and the next one overwrites the excess."""
    if size <= SPARE_PICKS:
        for j in range(SPARE_PICKS):
            chosen[j] = first + j * stride
        prefetch_far(first)
        prefetch_far(first + size * stride - 1)
    else:
        for j in range(size):
            chosen[j] = fetched(first + j * stride)
    return size


@inline
def _floyd(
    first: int,
    size: int,
    stride: int,
    key: int,
    count: int,
    fits_word: bool,
    taken: Array,
    chosen: Array,
) -> int:
    """Floyd's algorithm for `count` distinct edges. A short column's picks are bits of a word."""
    word = 0
    for j in range(count):
        top = size - count + j
        pick = below(key, j, top + 1)
        pick = select(word >> pick & 1 == 1 if fits_word else taken[np.uint64(pick)], top, pick)
        if fits_word:
            word |= 1 << pick
            chosen[j] = fetched(first + pick * stride)
        else:
            taken[np.uint64(pick)] = True
            chosen[j] = pick
    for j in range(0 if fits_word else count):
        taken[np.uint64(chosen[j])] = False
        chosen[j] = fetched(first + chosen[j] * stride)
    return count


@inline
def choose_plain(
    table: Array,
    spans: Array,
    keys: Array,
    fanout: int,
    replace: bool,
    last: bool,
    stride: int,
    taken: Array,
    picks: Array,
    ptr: Array,
) -> None:
    """Choose uniformly among all edges of each span. An edge takes `stride` bytes."""
    out = 0
    for i in range(len(spans)):
        size = spans[i, STOP] - spans[i, START]
        if last and fanout >= 0:
            size = min(size, fanout)
        first = table[spans[i, PART], EDGES] + (spans[i, STOP] - size) * stride
        key, chosen = keys[i], picks[out:]
        if fanout < 0 or size == 0 or (size <= fanout and not replace):
            out += choose_all(first, size, stride, chosen)
        elif replace:
            for j in range(fanout):
                chosen[j] = fetched(first + below(key, j, size) * stride)
            out += fanout
        elif size <= _WORD:  # a constant, so that each loop is compiled for one kind of set
            out += _floyd(first, size, stride, key, fanout, True, taken, chosen)
        else:
            out += _floyd(first, size, stride, key, fanout, False, taken, chosen)
        ptr[i + 1] = ptr[0] + out
