"""Merging a batch's edges with reversed ones, in time that is linear in their number.

Edges are flattened as in `edge_index`. A record is (source, destination, position), where the
positions of the reversed edges count on from those of the others.
"""

import numpy as np

from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.ragged import add_up


@inline
def _sort_by(end: int, records: Array, cursors: Array, out: Array) -> None:
    """A stable counting sort. `cursors` is one longer than the end's nodes are many."""
    cursors[:] = 0
    for i in range(len(records)):
        cursors[np.uint64(records[i, end] + 1)] += 1
    add_up(cursors)
    for i in range(len(records)):
        node = np.uint64(records[i, end])
        at = np.uint64(cursors[node])
        out[at, 0], out[at, 1], out[at, 2] = records[i, 0], records[i, 1], records[i, 2]
        cursors[node] += 1


@kernel
def merge(
    own: Array, other: Array, num_src: int, num_dst: int, scratch: Array, cursors: Array
) -> int:
    """Put the first record of each distinct pair into `scratch[0]`, by destination and source.

    `scratch` is [2, edges of both, 3]. Returns the number of pairs.
    """
    records, count, others = scratch[0], len(own) // 2, len(other) // 2
    for i in range(count):
        records[i, 0], records[i, 1], records[i, 2] = own[i], own[count + i], i
    for i in range(others):
        at = np.uint64(count + i)
        records[at, 0], records[at, 1], records[at, 2] = other[others + i], other[i], at
    _sort_by(0, records, cursors[: num_src + 1], scratch[1])
    _sort_by(1, scratch[1], cursors[: num_dst + 1], records)
    kept, last_src, last_dst = np.uint64(0), -1, -1
    for i in range(len(records)):
        src, dst = records[i, 0], records[i, 1]
        records[kept, 0], records[kept, 1], records[kept, 2] = src, dst, records[i, 2]
        kept += np.uint64((src != last_src) | (dst != last_dst))
        last_src, last_dst = src, dst
    return np.int64(kept)  # type: ignore[return-value]


@kernel
def write_merged(records: Array, ids: Array, edge_index: Array, e_id: Array) -> None:
    """Unless `ids` is empty, a reversed edge is one of the others, whose id it takes."""
    destinations = edge_index[len(records) :]
    for i in range(len(records)):
        edge_index[i], destinations[i] = records[i, 0], records[i, 1]
    for i in range(len(records) if len(ids) else 0):
        e_id[i] = ids[np.uint64(records[i, 2] - len(ids) * (records[i, 2] >= len(ids)))]
