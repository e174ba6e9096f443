"""Sorting a partition's edges into columns.

Writing each edge straight to its column would miss the cache every time. So edges first go to a few
hundred buckets of 2**`shift` neighboring columns, and then each bucket is sorted within the cache.
"""

import numpy as np

from raysample.kernels.book import place
from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import AHEAD, LINE, address, copy, prefetch

_RUN = 16  # merge sort starts from runs of this length


@inline
def _column(dst: int, parts: int) -> int:
    return dst if parts == 1 else place(dst, parts)[1]


@kernel
def count_buckets(dst: Array, parts: int, shift: int, counts: Array) -> None:
    for i in range(len(dst)):
        counts[np.uint64(_column(dst[i], parts) >> shift)] += 1


@kernel
def fill_buckets(
    src: Array,
    dst: Array,
    first: int,
    parts: int,
    shift: int,
    cursors: Array,
    edges: Array,
    low: Array,
) -> None:
    """At each bucket's cursor, write (source, `first` + position) and the column's low bits."""
    for i in range(len(dst)):
        column = _column(dst[i], parts)
        bucket = np.uint64(column >> shift)
        at = cursors[bucket]
        prefetch(address(edges) + at * 2 * edges.itemsize + LINE)
        prefetch(address(low) + at * low.itemsize + LINE)
        edges[np.uint64(at), 0], edges[np.uint64(at), 1] = src[i], first + i
        low[np.uint64(at)], cursors[bucket] = column & ((1 << shift) - 1), at + 1


@kernel
def sort_buckets(ptr: Array, shift: int, edges: Array, low: Array, starts: Array) -> None:
    """Order the buckets between the offsets `ptr`, and note where each of their columns starts."""
    largest = 0
    for bucket in range(len(ptr) - 1):
        largest = max(largest, ptr[bucket + 1] - ptr[bucket])
    held, cursors = np.empty((largest, 2), edges.dtype), np.empty(1 << shift, edges.dtype)
    for bucket in range(len(ptr) - 1):
        own, columns = edges[ptr[bucket] : ptr[bucket + 1]], low[ptr[bucket] : ptr[bucket + 1]]
        own_starts, total = starts[bucket << shift : (bucket + 1) << shift], 0
        cursors[:] = 0
        for i in range(len(columns)):
            cursors[columns[i]] += 1
        for column in range(len(own_starts)):
            own_starts[column] = ptr[bucket] + total
            cursors[column], total = total, total + cursors[column]
        for i in range(len(columns)):
            at = np.uint64(cursors[columns[i]])
            held[at, 0], held[at, 1] = own[i, 0], own[i, 1]
            cursors[columns[i]] += 1
        copy(address(own), address(held), own.size * own.itemsize)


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
def columns_of(colptr: Array, start: int, columns: Array) -> None:
    """The column of each edge from `start` on."""
    column = np.searchsorted(colptr, start + 1) - 1
    for i in range(len(columns)):
        while colptr[column + 1] <= start + i:
            column += 1
        columns[i] = column


@kernel
def points_by_time(colptr: Array, time: Array, columns: Array, new_time: Array, out: Array) -> None:
    """Where each new edge goes in its column: after the old ones that are no later."""
    for i in range(len(columns)):
        start, stop = colptr[columns[i]], colptr[columns[i] + 1]
        out[i] = start + np.searchsorted(time[start:stop], new_time[i], "right")


@kernel
def insert_rows(old: int, count: int, new: int, points: Array, width: int, out: int) -> None:
    """Copy `count` old rows, and new row `i` before old row `points[i]`. All go by address."""
    done = 0
    for i in range(len(points)):
        copy(out + (done + i) * width, old + done * width, (points[i] - done) * width)
        done = points[i]
        copy(out + (done + i) * width, new + i * width, width)
    copy(out + (done + len(points)) * width, old + done * width, (count - done) * width)
