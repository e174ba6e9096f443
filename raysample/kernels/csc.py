"""Sorting a partition's edges into columns."""

import numpy as np

from raysample.kernels.book import place
from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import AHEAD, address, prefetch
from raysample.kernels.random import fold

_RUN = 16  # merge sort starts from runs of this length


@kernel
def count_columns(dst: Array, parts: int, colptr: Array) -> None:
    """Fill `colptr`, which holds zeros."""
    for i in range(len(dst)):
        if i + AHEAD < len(dst):
            prefetch(address(colptr) + place(dst[i + AHEAD], parts)[1] * colptr.itemsize)
        colptr[place(dst[i], parts)[1] + 1] += 1
    for column in range(1, len(colptr)):
        colptr[column] += colptr[column - 1]


@kernel
def fill_columns(src: Array, dst: Array, parts: int, colptr: Array, edges: Array) -> None:
    """Write (source, position in the input) into `edges`, column by column, in input order."""
    cursors = colptr.copy()
    for i in range(len(dst)):
        if i + 2 * AHEAD < len(dst):
            prefetch(address(cursors) + place(dst[i + 2 * AHEAD], parts)[1] * cursors.itemsize)
            prefetch(address(edges) + cursors[place(dst[i + AHEAD], parts)[1]] * edges.strides[0])
        column = place(dst[i], parts)[1]
        at = cursors[column]
        edges[at, 0], edges[at, 1] = src[i], i
        cursors[column] = at + 1


@kernel
def in_column_order(values: Array, edges: Array, out: Array) -> None:
    """`out[:] = values[edges[:, 1]]`."""
    for i in range(len(edges)):
        if i + 2 * AHEAD < len(edges):
            prefetch(address(values) + edges[i + 2 * AHEAD, 1] * values.itemsize)
        out[i] = values[edges[i, 1]]


@inline
def _merge(time: Array, order: Array, merged: Array, start: int, middle: int, stop: int) -> None:
    left, right, out = start, middle, start
    while left < middle and right < stop:
        from_right = time[order[right]] < time[order[left]]
        merged[out] = order[right if from_right else left]
        right += from_right
        left += 1 - from_right
        out += 1
    rest = left if left < middle else right
    for i in range(stop - out):
        merged[out + i] = order[rest + i]


@kernel
def sort_columns(colptr: Array, edges: Array, time: Array) -> None:
    """Order each column of `edges` and `time` by time, stably."""
    longest = 0
    for column in range(len(colptr) - 1):
        longest = max(longest, colptr[column + 1] - colptr[column])
    order, merged = np.empty(longest, np.int64), np.empty(longest, np.int64)
    moved = np.empty((longest, 3), np.int64)
    for column in range(len(colptr) - 1):
        first, size = colptr[column], colptr[column + 1] - colptr[column]
        times = time[first : first + size]
        for start in range(0, size, _RUN):  # counting ranks has no branch to mispredict
            stop = min(start + _RUN, size)
            for i in range(start, stop):
                rank = start
                for j in range(start, stop):
                    rank += (times[j] < times[i]) | ((times[j] == times[i]) & (j < i))
                order[rank] = i
        width = _RUN
        while width < size:
            for start in range(0, size, 2 * width):
                middle, stop = min(start + width, size), min(start + 2 * width, size)
                _merge(times, order, merged, start, middle, stop)
            order, merged, width = merged, order, 2 * width
        for i in range(size):
            at = first + order[i]
            moved[i, 0], moved[i, 1], moved[i, 2] = edges[at, 0], edges[at, 1], time[at]
        for i in range(size):
            edges[first + i, 0], edges[first + i, 1] = moved[i, 0], moved[i, 1]
            times[i] = moved[i, 2]


@kernel
def column_sums(colptr: Array, weight: Array, out: Array) -> None:
    """Running sums of the weights, which start afresh in each column."""
    for column in range(len(colptr) - 1):
        total = 0.0
        for i in range(colptr[column], colptr[column + 1]):
            total += weight[i]
            out[i] = total


@kernel
def hash_pairs(left: Array, right: Array) -> int:
    """A hash of a multiset of pairs. The hashes of its parts add up to it, modulo 2**64."""
    total = 0
    for i in range(len(left)):
        total += fold(fold(0, left[i]), right[i])
    return total
