"""Out-edges: finding each pair's first one, and turning sampled ones back the right way round.

A batch's edges are flattened as in `edge_index`: the sources, and then the destinations.
"""

from typing import NamedTuple

import numpy as np

from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import AHEAD, address, multiply_high, prefetch
from raysample.kernels.random import fold
from raysample.kernels.relabel import table_bits


class Sampled(NamedTuple):
    """One batch's edges of one type."""

    src: Array
    dst: Array
    ids: Array
    counts: Array  # int64 [hops]


@kernel
def mark_firsts(colptr: Array, edges: Array, last_column: Array, is_first: Array) -> None:
    """Mark each column's first edge to each node. `last_column` has a -1 for every node."""
    for column in range(len(colptr) - 1):
        for i in range(colptr[column], colptr[column + 1]):
            if i + AHEAD < len(edges):
                prefetch(address(last_column) + edges[i + AHEAD, 0] * last_column.itemsize)
            is_first[i] = last_column[edges[i, 0]] != column
            last_column[edges[i, 0]] = column


@kernel
def swap_ends(edge_index: Array, ptr: Array) -> None:
    """Turn every batch's edges round, in place."""
    for batch in range(len(ptr) - 1):
        middle = (ptr[batch] + ptr[batch + 1]) // 2
        src, dst = edge_index[ptr[batch] : middle], edge_index[middle : ptr[batch + 1]]
        for i in range(len(src)):
            src[i], dst[i] = dst[i], src[i]


@inline
def _slot(table: Array, kept: Sampled, src: int, dst: int, id_: int) -> int:
    """The slot of an edge, which is free if the edge has not been kept."""
    slot = multiply_high(fold(id_, src), len(table))
    while table[slot] >= 0:
        at = table[slot] >> 1
        if kept.ids[at] == id_ and kept.src[at] == src and kept.dst[at] == dst:
            break
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def merge_directions(
    inward: Sampled, outward: Sampled, expanded_src: int, expanded_dst: int, kept: Sampled
) -> int:
    """Write to `kept`, hop by hop, the in-edges and then the out-edges. Returns their number.

    An edge that its other end has drawn before is left out. That takes a look-up only if both ends
    have drawn, as the first `expanded_src` and `expanded_dst` nodes have. The table holds
    `2 * position + side` for such edges.
    """
    sides, doubtful = (inward, outward), 0
    for edges in sides:
        for i in range(len(edges.ids)):
            doubtful += (edges.src[i] < expanded_src) & (edges.dst[i] < expanded_dst)
    table, starts, count = np.full(1 << table_bits(doubtful), -1), np.zeros(2, np.int64), 0
    for hop in range(len(kept.counts)):
        before = count
        for side in range(2):
            edges = sides[side]
            for i in range(starts[side], starts[side] + edges.counts[hop]):
                src, dst, id_ = edges.src[i], edges.dst[i], edges.ids[i]
                if (src < expanded_src) & (dst < expanded_dst):
                    slot = _slot(table, kept, src, dst, id_)
                    if table[slot] >= 0 and table[slot] & 1 != side:
                        continue
                    table[slot] = 2 * count + side
                kept.src[count], kept.dst[count], kept.ids[count] = src, dst, id_
                count += 1
            starts[side] += edges.counts[hop]
        kept.counts[hop] = count - before
    return count
