"""Finding where the rows of a store with a locality order lie.

A row's *place* is `row * P + partition`, so the partition book splits places as it splits ids. A
table's *directory* gives the place of each id, and is itself split by the book. Kernels get it as
int64 [partitions, 3]: each piece's address, the bytes of one place, and the partition's rows.
"""

import numpy as np

from raysample.kernels.book import place
from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import AHEAD, load, prefetch_far

PIECE, ITEM_SIZE, ROWS = range(3)


@inline
def _entry(directory: Array, id_: int) -> int:
    part, row = place(id_, len(directory))
    return int(directory[part, PIECE] + row * directory[part, ITEM_SIZE])


@kernel
def are_within(places: Array, rows: Array) -> bool:
    """Whether each place is that of a row, given how many each partition has."""
    sure = np.uint64(rows.min() * len(rows))
    for i in range(len(places)):
        if np.uint64(np.int64(places[i])) >= sure:
            part, row = place(places[i], len(rows))
            if places[i] < 0 or row >= rows[part]:
                return False
    return True


@kernel
def look_up(directories: Array, ids: Array, ptr: Array, places: Array) -> bool:
    """Fill `places` for `ids`, whose offsets `ptr` have equally many rows for each directory.
    False means that one is damaged."""
    rows = (len(ptr) - 1) // len(directories)
    for number, directory in enumerate(directories):
        start, stop = ptr[number * rows], ptr[(number + 1) * rows]
        is_wide = directory[0, ITEM_SIZE] == 8
        for i in range(start, stop):
            if i + 2 * AHEAD < stop:
                prefetch_far(_entry(directory, ids[i + 2 * AHEAD]))
            entry = _entry(directory, ids[i])
            places[i] = load(entry, np.int64) if is_wide else load(entry, np.int32)
        if not are_within(places[start:stop], directory[:, ROWS]):
            return False
    return True
