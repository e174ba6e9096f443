"""A hop's frontier on its way to the partitions, and its edges on their way into batches.

A frontier is ragged: batch `b` has the nodes at its positions `first[b]` to `last[b]`. The node
at index `i` of the frontier drew the edges from `run_ptr[i]` to `run_ptr[i + 1]`.
"""

import numpy as np

from raysample.kernels.jit import Array, kernel
from raysample.kernels.random import fold


@kernel
def cut(values: Array, ptr: Array, first: Array, out_ptr: Array, out: Array) -> None:
    """Copy each batch's frontier out of its nodes, or out of their trees."""
    for b in range(len(first)):
        source, target = values[ptr[b] + first[b] :], out[out_ptr[b] : out_ptr[b + 1]]
        for i in range(len(target)):
            target[i] = source[i]


@kernel
def frontier_ptr(first: Array, last: Array) -> Array:
    ptr = np.zeros(len(first) + 1, np.int64)
    for b in range(len(first)):
        ptr[b + 1] = ptr[b] + last[b] - first[b]
    return ptr


@kernel
def draw_keys(batch_keys: Array, stream: int, ptr: Array, keys: Array) -> None:
    """Key each draw by its batch, its hop and edge type (`stream`), and its frontier position."""
    for b in range(len(batch_keys)):
        key, target = fold(batch_keys[b], stream), keys[ptr[b] : ptr[b + 1]]
        for i in range(len(target)):
            target[i] = fold(key, i)


@kernel
def write_edges(
    rows: Array,
    row_starts: Array,
    edge_ids: Array,
    run_ptr: Array,
    ptr: Array,
    first: Array,
    edge_index: Array,
    e_id: Array,
    out_ptr: Array,
    written: Array,
) -> None:
    """Append one hop to each batch's `e_id` and flattened `edge_index`; `written` keeps count."""
    for b in range(len(first)):
        start, size = run_ptr[ptr[b]], run_ptr[ptr[b + 1]] - run_ptr[ptr[b]]
        own_rows, own_ids = rows[row_starts[b] :], edge_ids[start:]
        row, ids = edge_index[2 * out_ptr[b] + written[b] :], e_id[out_ptr[b] + written[b] :]
        col = edge_index[out_ptr[b] + out_ptr[b + 1] + written[b] :]
        for j in range(size):
            row[j] = own_rows[j]
        for j in range(size):
            ids[j] = own_ids[j]
        for i in range(ptr[b], ptr[b + 1]):
            at, stop, column = run_ptr[i] - start, run_ptr[i + 1] - start, first[b] + i - ptr[b]
            if stop - at <= 16 and at + 16 <= size:  # a fixed length is a few vector stores,
                run = col[np.uint64(at) :]  # and the next run overwrites the excess
                for j in range(16):
                    run[j] = column
            else:
                col[at:stop] = column
        written[b] += size


@kernel
def drop_unknown(rows: Array, edge_ids: Array, run_ptr: Array) -> int:
    """Remove the edges whose row is -1, in place, and return how many are left."""
    kept = start = 0
    for i in range(1, len(run_ptr)):
        for j in range(start, run_ptr[i]):
            rows[kept], edge_ids[kept] = rows[j], edge_ids[j]
            kept += rows[j] >= 0
        start, run_ptr[i] = run_ptr[i], kept
    return kept


@kernel
def distinct_pairs(row: Array, col: Array, num_rows: int, num_cols: int) -> Array:
    """The position of the first of each distinct (col, row) pair, in the order of the pairs."""
    order, before = np.arange(len(row)), np.empty(len(row), np.int64)
    for ends, count in ((row, num_rows), (col, num_cols)):
        order, before = before, order
        cursors = np.zeros(count + 1, np.int64)
        for i in range(len(ends)):
            cursors[ends[i] + 1] += 1
        for end in range(count):
            cursors[end + 1] += cursors[end]
        for i in before:
            order[cursors[ends[i]]] = i
            cursors[ends[i]] += 1
    kept, last_row, last_col = 0, -1, -1
    for i in order:
        order[kept] = i
        kept += (row[i] != last_row) | (col[i] != last_col)
        last_row, last_col = row[i], col[i]
    return order[:kept]
