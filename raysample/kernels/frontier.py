"""A hop's frontier on its way to the partitions, and its edges on their way into batches.

A group's nodes are ragged, with a row for each node type and, within that, each batch. A frontier
has a row for each edge type and batch, which is cut from the row of the type's destinations from
position `first[row]` on. `ends` is int64 [edge types, 2]: the numbers of each one's node types.
The node at index `i` of the frontier drew the edges from `run_ptr[i]` to `run_ptr[i + 1]`.
"""

import numpy as np

from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.random import fold

SOURCE, DESTINATION = range(2)


@inline
def _node_row(ends: Array, row: int, batches: int) -> int:
    return ends[row // batches, DESTINATION] * batches + row % batches


@kernel
def frontier_ptr(
    ends: Array, batches: int, fanouts: Array, nodes_ptr: Array, first: Array
) -> Array:
    """The offsets of a frontier, which has no nodes where the fan-out is 0."""
    ptr = np.zeros(len(ends) * batches + 1, np.int64)
    for row in range(len(ptr) - 1):
        own = _node_row(ends, row, batches)
        size = nodes_ptr[own + 1] - nodes_ptr[own] - first[own]
        ptr[row + 1] = ptr[row] + size * (fanouts[row // batches] != 0)
    return ptr


@kernel
def cut(ends: Array, values: Array, nodes_ptr: Array, first: Array, ptr: Array, out: Array) -> None:
    """Copy the frontier out of the nodes, or out of their trees."""
    for row in range(len(ptr) - 1):
        own = _node_row(ends, row, (len(ptr) - 1) // len(ends))
        source, target = values[nodes_ptr[own] + first[own] :], out[ptr[row] : ptr[row + 1]]
        for i in range(len(target)):
            target[i] = source[i]


@kernel
def draw_keys(batch_keys: Array, hop: int, ptr: Array, keys: Array) -> None:
    """Key each draw by its batch, its hop and edge type, and its position in the frontier."""
    batches = len(batch_keys)
    for row in range(len(ptr) - 1):
        key = fold(batch_keys[row % batches], hop * ((len(ptr) - 1) // batches) + row // batches)
        target = keys[ptr[row] : ptr[row + 1]]
        for i in range(len(target)):
            target[i] = fold(key, i)


@kernel
def edges_ptr(run_ptr: Array, ptr: Array) -> Array:
    """The offsets of the edges that each row of a frontier drew."""
    out = np.empty(len(ptr), np.int64)
    for row in range(len(ptr)):
        out[row] = run_ptr[ptr[row]]
    return out


@kernel
def times_of(times: Array, choices: Array, ptr: Array, trees: Array, out: Array) -> None:
    """Each frontier node's time: its tree's, in the row of `times` that its edge type chooses."""
    batches = (len(ptr) - 1) // len(choices)
    for t in range(len(choices)):
        own = times[choices[t]]
        for i in range(np.uint64(ptr[t * batches]), np.uint64(ptr[(t + 1) * batches])):
            out[i] = own[np.uint64(trees[i])]


@inline
def _fill_runs(run_ptr: Array, column: int, width: int, col: Array) -> None:
    """A fixed width is a few vector stores, and the next run overwrites the excess."""
    for i in range(len(run_ptr) - 1):
        at, stop = run_ptr[i] - run_ptr[0], run_ptr[i + 1] - run_ptr[0]
        if (stop - at <= width) & (at + width <= len(col)):
            for j in range(width):
                col[np.uint64(at + j)] = column + i
        else:
            for j in range(at, stop):
                col[np.uint64(j)] = column + i


@kernel
def write_edges(
    ends: Array,
    first: Array,
    ptr: Array,
    run_ptr: Array,
    rows: Array,
    edge_ids: Array,
    out_ptr: Array,
    written: Array,
    edge_index: Array,
    e_id: Array,
) -> None:
    """Append one hop to each row's `e_id` and flattened `edge_index`; `written` keeps count."""
    for row in range(len(ptr) - 1):
        runs = run_ptr[ptr[row] : ptr[row + 1] + 1]
        own_rows, own_ids = rows[runs[0] : runs[-1]], edge_ids[runs[0] : runs[-1]]
        at, size = out_ptr[row] + written[row], len(own_rows)
        sources, ids = edge_index[out_ptr[row] + at :], e_id[at:]
        for j in range(size):
            sources[j] = own_rows[j]
        for j in range(size):
            ids[j] = own_ids[j]
        col = edge_index[out_ptr[row + 1] + at :][:size]
        column = first[_node_row(ends, row, (len(ptr) - 1) // len(ends))]
        if size < 2 * len(runs):
            _fill_runs(runs, column, 4, col)
        elif size < 6 * len(runs):
            _fill_runs(runs, column, 8, col)
        else:
            _fill_runs(runs, column, 16, col)
        written[row] += size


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
