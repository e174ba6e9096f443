"""Finding the frontier's columns, and reading the edges that were chosen in them.

`table` is int64 [partitions, FIELDS]: for one edge type, where each partition's arrays start.
`spans` is int64 [frontier, 3]: each node's partition, and its range of that partition's edges.
"""

import numpy as np

from raysample.kernels.book import place
from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import AHEAD, load, prefetch, prefetch_far, select

# The fields of a table. An array that does not exist has the address 0.
COLPTR, EDGES, TIME, EARLIEST, WEIGHT, WEIGHT_SUM, HIDDEN, NUM_EDGES, FIELDS = range(9)
PART, START, STOP = range(3)

_TILE = 256  # searches that advance in step


@inline
def _column(nodes: Array, places: Array, i: int, parts: int) -> tuple[int, int]:
    return place(places[i] if len(places) else nodes[i], parts)


@inline
def locate(table: Array, nodes: Array, places: Array, spans: Array) -> bool:
    """Fill `spans` with the first nodes' columns. `places` runs beside `nodes`, or is empty in a
    store without a locality order. False means that the store is damaged."""
    size, sound = nodes.itemsize, True
    for i in range(len(spans)):
        if i + AHEAD < len(nodes):
            part, row = _column(nodes, places, i + AHEAD, len(table))
            prefetch(table[part, COLPTR] + row * size)
        part, row = _column(nodes, places, i, len(table))
        at = table[part, COLPTR] + row * size
        start, stop = load(at, nodes), load(at + size, nodes)
        spans[i, PART], spans[i, START], spans[i, STOP] = part, start, stop
        sound &= (start >= 0) & (start <= stop) & (stop <= table[part, NUM_EDGES])
    return sound


@kernel
def narrow(table: Array, spans: Array, times: Array, side: int) -> None:
    """Move the START or STOP of each span to its first edge that is later than `times[i]`.

    One binary search waits for each of its reads. Here many advance in turn, so the reads overlap.
    """
    at, size = np.empty(_TILE, np.int64), np.empty(_TILE, np.int64)
    unfinished = np.empty(_TILE, np.uint64)
    for first in range(0, len(spans), _TILE):
        tile, limits, count = spans[first : first + _TILE], times[first:], np.uint64(0)
        for i in range(len(tile)):
            at[i] = table[tile[i, PART], TIME] + 8 * tile[i, START]
            size[i], unfinished[count] = tile[i, STOP] - tile[i, START], i
            count += np.uint64(size[i] > 1)
            prefetch_far(at[i] + 8 * (size[i] >> 1))
        while count:
            searches, count = unfinished[:count], np.uint64(0)
            for i in searches:
                half = size[i] >> 1
                middle = at[i] + 8 * half
                at[i] = select(load(middle, np.int64) <= limits[i], middle, at[i])
                size[i] -= half
                prefetch_far(at[i] + 8 * (size[i] >> 1))
                unfinished[count] = i
                count += np.uint64(size[i] > 1)
        for i in range(len(tile)):
            if size[i]:
                end = at[i] + 8 * (load(at[i], np.int64) <= limits[i])
                tile[i, side] = (end - table[tile[i, PART], TIME]) >> 3


@inline
def most_picks(spans: Array, added_ptr: Array, fanout: int, replace: bool) -> tuple[int, int]:
    """How many edges the spans and any added ones can give in all, and the most in one column."""
    total = longest = 0
    for i in range(len(spans)):
        size = spans[i, STOP] - spans[i, START]
        if size < 0:  # never; without an exit the loop is compiled to gathers, five times as slow
            break
        size += added_ptr[i + 1] - added_ptr[i] if len(added_ptr) else 0
        longest = max(longest, size)
        total += size if fanout < 0 else fanout * (size > 0) if replace else min(size, fanout)
    return total, longest


@inline
def read_edges(picks: Array, sources: Array, edge_ids: Array, num_sources: int) -> bool:
    """Read the edges at the first addresses in `picks`. False means that the store is damaged."""
    largest = np.uint64(0)
    for i in range(len(sources)):
        sources[i], edge_ids[i] = (
            load(picks[i], sources),
            load(picks[i] + sources.itemsize, sources),
        )
        largest = max(largest, np.uint64(np.int64(sources[i])))
    return len(sources) == 0 or bool(largest < np.uint64(num_sources))
