"""A cache's index: which rows it holds, and how often each row has been read.

Each place belongs to one set of slots, and there replaces the row that was read least. Reads are
counted for all rows, cached or not, in a count-min sketch.
"""

from typing import NamedTuple

import numpy as np

from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.random import below

MOST_READS = 0xFFFF


class Index(NamedTuple):
    tags: Array  # int64 [sets, ways]: the place in each slot plus 1, or 0 for none
    slot_reads: Array  # uint16 [sets, ways]
    counters: Array  # uint16


@inline
def _spread(place: int, size: int, salt: int) -> int:
    """A number below `size`. No two of the first `size` places get the same one."""
    return (place + below(salt, place // size, size)) % size


@kernel
def find(index: Index, places: Array, reads: Array, slots: Array, totals: Array) -> None:
    """Count so many `reads` of distinct places. Each gets its slot or -1, and its total."""
    tags, slot_reads, counters = index
    for i, place in enumerate(places):
        first = _spread(place, len(counters), 0)
        second = first if place < len(counters) else _spread(place, len(counters), 1)
        totals[i] = min(min(counters[first], counters[second]) + reads[i], MOST_READS)
        counters[first] = max(counters[first], totals[i])
        counters[second] = max(counters[second], totals[i])
        number, slots[i] = _spread(place, len(tags), 2), -1
        for way in range(tags.shape[1]):
            if tags[number, way] == place + 1:
                slots[i], slot_reads[number, way] = number * tags.shape[1] + way, totals[i]


@kernel
def claim(index: Index, places: Array, totals: Array, slots: Array, is_trial: bool) -> None:
    """Give each place a slot whose row was read less, or else -1. With the most read places first,
    no slot is given twice. A trial leaves the index as it was."""
    tags, slot_reads, _ = index
    old_reads = np.empty(len(places), np.uint16)
    for i, place in enumerate(places):
        number, least, is_held = _spread(place, len(tags), 2), 0, False
        for way in range(tags.shape[1]):
            is_held |= tags[number, way] == place + 1
            if _worth(index, number, way) < _worth(index, number, least):
                least = way
        slots[i] = -1
        if not is_held and slot_reads[number, least] < totals[i]:
            slots[i], old_reads[i] = number * tags.shape[1] + least, slot_reads[number, least]
            slot_reads[number, least] = totals[i]
            if not is_trial:
                tags[number, least] = place + 1
    for i in range(len(places) if is_trial else 0):
        if slots[i] >= 0:
            slot_reads[slots[i] // tags.shape[1], slots[i] % tags.shape[1]] = old_reads[i]


@inline
def _worth(index: Index, number: int, way: int) -> int:
    """An empty slot goes before one whose reads have been forgotten."""
    return 2 * int(index.slot_reads[number, way]) + int(index.tags[number, way] != 0)
