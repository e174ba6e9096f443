"""The partition book: id `i` is row `i // P` of partition `i % P`. Only this module knows it.

In a store with a locality order, an id first becomes a place (see `directory`), which then stands
for it here.
"""

import numpy as np

from raysample.kernels.jit import Array, inline, kernel

SCHEME = "modulo"


@inline
def place(id_: int, parts: int) -> tuple[int, int]:
    """The partition that owns an id, and its row there."""
    row = np.int64(np.uint64(id_) // np.uint64(parts))
    return id_ - row * parts, row  # type: ignore[return-value]


def owned(part: int, parts: int) -> slice:
    """The ids of a partition, in the order of its rows."""
    return slice(part, None, parts)


def num_owned(count: int, part: int, parts: int) -> int:
    return len(range(count)[owned(part, parts)])


def ids_at(part: int | Array, rows: Array, parts: int) -> Array:
    return rows * parts + part


def rows_of(ids: Array, parts: int) -> Array:
    return ids // parts


def owners_of(ids: Array, parts: int) -> Array:
    return ids % parts


def split(ids: Array, parts: int) -> dict[int, Array]:
    """For each partition that owns any of `ids`, the positions of those, in order."""
    ptr = np.zeros(parts + 2, np.int64)
    order = _sort_by_owner(ids, parts, ptr)
    return {p: order[ptr[p] : ptr[p + 1]] for p in range(parts) if ptr[p] < ptr[p + 1]}


@kernel
def among_segments(ids: Array, starts: Array, guesses: Array, shift: int, out: Array) -> None:
    """What the ids would be if each segment of each partition were a partition.

    `starts[p]` has the rows at which the segments of partition `p` start, and then one past all.
    `guesses[p, row >> shift]` is a segment that starts no later than the row, and mostly holds it.
    """
    parts, most = len(starts), starts.shape[1] - 1
    for i in range(len(ids)):
        part, row = place(ids[i], parts)
        at = np.uint64(part)
        segment = np.int64(guesses[at, np.uint64(min(row >> shift, guesses.shape[1] - 1))])
        while row >= starts[at, np.uint64(segment + 1)]:
            segment += 1
        out[i] = ((row - starts[at, np.uint64(segment)]) * parts + part) * most + segment


@kernel
def count_apart(first: Array, second: Array, parts: int) -> int:
    """For how many `i` two partitions own `first[i]` and `second[i]`."""
    count = 0
    for i in range(len(first)):
        count += place(abs(first[i] - second[i]), parts)[0] != 0
    return count


@kernel
def _sort_by_owner(ids: Array, parts: int, ptr: Array) -> Array:
    """`ptr` comes as zeros, and gets each partition's offset in the result."""
    for i in range(len(ids)):
        ptr[place(ids[i], parts)[0] + 2] += 1
    for part in range(parts):
        ptr[part + 2] += ptr[part + 1]
    order = np.empty(len(ids), np.int64)
    for i in range(len(ids)):
        part = place(ids[i], parts)[0]
        order[ptr[part + 1]] = i
        ptr[part + 1] += 1
    return order
