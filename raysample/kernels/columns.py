"""Finding the frontier's columns, and reading the edges that were chosen in them.

`table` is int64 [partitions, FIELDS]: for one edge type, where each partition's arrays start.
`spans` is int64 [frontier, 3]: each node's partition, and its range of that partition's edges.
"""

import numpy as np

from raysample.kernels.book import place
from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import AHEAD, load, prefetch

# The fields of a table. An array that does not exist has the address 0.
COLPTR, EDGES, TIME, EARLIEST, WEIGHT, WEIGHT_SUM, HIDDEN, NUM_EDGES, FIELDS = range(9)
PART, START, STOP = range(3)

_TILE = 64  # searches that advance in step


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


@inline
def search_in_step(at: Array, size: Array, limit: Array, count: int) -> None:
    """Move each address `at[j]` past those of its `size[j]` sorted int64s that are <= `limit[j]`.

    One binary search waits for each of its reads; here the searches' reads overlap.
    """
    longest = 0
    for j in range(count):
        longest = max(longest, size[j])
        prefetch(at[j] + 8 * (size[j] >> 1))
    while longest > 1:
        for j in range(count):
            half = size[j] >> 1
            at[j] += 8 * half * (load(at[j] + 8 * half, np.int64) <= limit[j])
            size[j] -= half
            prefetch(at[j] + 8 * (size[j] >> 1))
        longest -= longest >> 1
    for j in range(count):
        at[j] += 8 * (load(at[j], np.int64) <= limit[j])


@kernel
def narrow(table: Array, spans: Array, times: Array, side: int) -> None:
    """Move the START or STOP of each span to its first edge that is later than `times[i]`."""
    at, size = np.empty(_TILE, np.int64), np.empty(_TILE, np.int64)
    limit, entry = np.empty(_TILE, np.int64), np.empty(_TILE, np.int64)
    i = 0
    while i < len(spans):
        count = 0
        while i < len(spans) and count < _TILE:
            at[count] = table[spans[i, PART], TIME] + 8 * spans[i, START]
            size[count], limit[count], entry[count] = spans[i, STOP] - spans[i, START], times[i], i
            count += size[count] > 0
            i += 1
        search_in_step(at, size, limit, count)
        for j in range(count):
            spans[entry[j], side] = (at[j] - table[spans[entry[j], PART], TIME]) >> 3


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
