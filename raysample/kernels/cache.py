"""A cache's index: which rows it holds, and how often each row has been read.

Each place belongs to one set of slots, and there replaces the row that was read least. Reads are
counted for all rows, cached or not, in a count-min sketch.
"""

from typing import NamedTuple

import numpy as np

from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import AHEAD, LINE, address, prefetch
from raysample.kernels.random import below

MOST_READS = 0xFFFF
WELCOME, UNWELCOME = -1, -2  # in place of a slot: whether a row would now get one


class Index(NamedTuple):
    tags: Array  # int64 [sets, ways]: the place in each slot plus 1, or 0 for none
    slot_reads: Array  # uint16 [sets, ways]
    counters: Array  # uint16


@kernel
def _spread(places: Array, size: int, salt: int) -> Array:
    """For each place a number below `size`. No two of the first `size` places get the same one."""
    numbers = np.empty(len(places), np.int64)
    for i, place in enumerate(places):
        lap = int(np.int64(np.uint64(place) // np.uint64(size)))
        number = place - lap * size + (below(salt, lap, size) if lap else 0)
        numbers[i] = number - size if number >= size else number
    return numbers


@inline
def _prefetch_set(index: Index, sets: Array, i: int) -> None:
    if i + AHEAD // 2 < len(sets):
        first = sets[i + AHEAD // 2] * index.tags.shape[1]
        prefetch(address(index.slot_reads) + 2 * first)
        for offset in range(0, 8 * index.tags.shape[1] + LINE, LINE):
            prefetch(address(index.tags) + 8 * first + offset)


@kernel
def count(counters: Array, places: Array, reads: Array, totals: Array) -> None:
    """Note so many `reads` of distinct places, and fill in their `totals`."""
    firsts, seconds = _spread(places, len(counters), 0), _spread(places, len(counters), 1)
    for i in range(len(places)):
        if i + AHEAD < len(places):
            prefetch(address(counters) + 2 * firsts[i + AHEAD])
            prefetch(address(counters) + 2 * seconds[i + AHEAD])
        first, second = firsts[i], seconds[i]
        totals[i] = min(min(counters[first], counters[second]) + reads[i], MOST_READS)
        counters[first] = max(counters[first], totals[i])
        counters[second] = max(counters[second], totals[i])


@kernel
def find(index: Index, places: Array, totals: Array, slots: Array) -> None:
    """Fill in each place's slot, or `WELCOME` or `UNWELCOME`."""
    tags, slot_reads, _ = index
    sets, ways = _spread(places, len(tags), 2), tags.shape[1]
    for i, number in enumerate(sets):
        _prefetch_set(index, sets, i)
        found, least = -1, MOST_READS
        for way in range(ways):
            found = way if tags[number, way] == places[i] + 1 else found
            least = min(least, slot_reads[number, way])
        if found >= 0:
            slots[i], slot_reads[number, found] = number * ways + found, totals[i]
        else:
            slots[i] = WELCOME if totals[i] > least else UNWELCOME


@kernel
def claim(index: Index, places: Array, totals: Array, slots: Array) -> None:
    """Give each place a slot whose row was read less, or else `UNWELCOME`. With the most read
    places first, no slot is given twice."""
    tags, slot_reads, _ = index
    sets, ways = _spread(places, len(tags), 2), tags.shape[1]
    for i, number in enumerate(sets):
        _prefetch_set(index, sets, i)
        victim, least, is_held = 0, 4 * MOST_READS, False
        for way in range(ways):
            is_held |= tags[number, way] == places[i] + 1
            worth = 2 * slot_reads[number, way] + (
                tags[number, way] != 0
            )  # an empty one goes first
            victim, least = (way, worth) if worth < least else (victim, least)
        slots[i] = UNWELCOME
        if not is_held and slot_reads[number, victim] < totals[i]:
            slots[i] = number * ways + victim
            tags[number, victim], slot_reads[number, victim] = places[i] + 1, totals[i]
