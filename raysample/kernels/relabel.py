"""From global node ids to positions in a mini-batch, adding the nodes that are new.

Both kernels work on a group of mini-batches and one node type:
- `known`, `known_ptr`: each batch's nodes so far. They are copied to `nodes`, `nodes_ptr`, and
  the new ones follow them. With `grow` false there are no new ones: unknown ids become -1.
- `ids`, `ids_ptr`: each batch's sampled sources, which become positions in place.

Their table is never cleared. An entry holds `base + position`, and `base` rises past every entry
in use before the next batch starts, so an entry below it is free. They return the next base.
"""

import numpy as np

from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import AHEAD, address, prefetch
from raysample.kernels.random import GOLDEN


@inline
def _home(id_: int, bits: int) -> int:
    """Where the search for an id starts in a hash table of 2**bits (id, entry) pairs."""
    return np.int64(np.uint64(id_ * GOLDEN) >> np.uint64(64 - bits))  # type: ignore[return-value]


@inline
def _find(table: Array, bits: int, base: int, id_: int) -> int:
    """The index of the entry for an id, which is free if the id is unknown."""
    slot = _home(id_, bits)
    while (table[np.uint64(2 * slot + 1)] >= base) & (table[np.uint64(2 * slot)] != id_):
        slot = (slot + 1) & ((1 << bits) - 1)
    table[np.uint64(2 * slot)] = id_
    return 2 * slot + 1


@inline
def table_bits(entries: int) -> int:
    """A hash table of 2**bits slots is at most a third full."""
    bits = 4
    while 1 << bits < 3 * entries:
        bits += 1
    return bits


@inline
def _entry(table: Array, direct: bool, bits: int, base: int, ids: Array, i: int) -> np.uint64:
    if i + AHEAD < len(ids):
        ahead = ids[i + AHEAD] if direct else 2 * _home(ids[i + AHEAD], bits)
        prefetch(address(table) + ahead * table.itemsize)
    return np.uint64(ids[i] if direct else _find(table, bits, base, ids[i]))


@inline
def _relabel_batch(
    table: Array, direct: bool, base: int, known: Array, ids: Array, grow: bool, nodes: Array
) -> int:
    count, bits = len(known), table_bits(len(known) + len(ids) * grow)
    for i in range(count):
        nodes[i] = known[i]
    if len(ids) == 0:
        return count
    for i in range(count):
        at = _entry(table, direct, bits, base, known, i)
        table[at] = base + i if table[at] < base else table[at]  # a repeated seed keeps its first
    if not grow:
        for i in range(len(ids)):
            ids[i] = max(table[_entry(table, direct, bits, base, ids, i)] - base, -1)
        return count
    for i in range(len(ids)):  # without a branch: a third of them would be mispredicted
        at = _entry(table, direct, bits, base, ids, i)
        position = np.int64(min(np.uint64(table[at] - base), np.uint64(count)))
        table[at], nodes[np.uint64(count)], ids[i] = base + position, ids[i], position
        count += position == count
    return count


@kernel
def relabel(
    table: Array,
    direct: bool,
    base: int,
    known: Array,
    known_ptr: Array,
    ids: Array,
    ids_ptr: Array,
    grow: bool,
    nodes: Array,
    nodes_ptr: Array,
) -> int:
    """Relabel batches whose seeds share their nodes. A `direct` table is indexed by id."""
    nodes_ptr[0] = 0
    for b in range(len(known_ptr) - 1):
        old, new = known[known_ptr[b] : known_ptr[b + 1]], ids[ids_ptr[b] : ids_ptr[b + 1]]
        if direct:
            count = _relabel_batch(table, True, base, old, new, grow, nodes[nodes_ptr[b] :])
        else:
            count = _relabel_batch(table, False, base, old, new, grow, nodes[nodes_ptr[b] :])
        nodes_ptr[b + 1] = nodes_ptr[b] + count
        base += count
    return base


@inline
def _link(trees: Array, start: int, stop: int, head: Array, following: Array) -> None:
    """Chain the positions in [start, stop) that have the same tree, in order."""
    for i in range(stop - 1, start - 1, -1):
        following[i], head[trees[i]] = head[trees[i]], i


@kernel
def relabel_trees(
    known: Array,
    known_ptr: Array,
    known_trees: Array,
    ids: Array,
    run_ptr: Array,
    run_trees: Array,
    runs_ptr: Array,
    trees_ptr: Array,
    grow: bool,
    nodes: Array,
    nodes_ptr: Array,
    node_trees: Array,
) -> None:
    """Relabel disjoint samples, one seed's tree at a time, so that the table stays in cache.

    Run `r` is `ids[run_ptr[r]:run_ptr[r + 1]]` and belongs to the tree `run_trees[r]`. Batch `b`
    has the runs from `runs_ptr[b]` and the trees from `trees_ptr[b]`.
    """
    num_trees = trees_ptr[-1]
    sizes = np.zeros(num_trees, np.int64)
    for i in range(len(known)):
        sizes[known_trees[i]] += 1
    for run in range(len(run_trees) * grow):
        sizes[run_trees[run]] += run_ptr[run + 1] - run_ptr[run]
    largest = 0
    for tree in range(num_trees):
        largest = max(largest, sizes[tree])
    table, base = np.zeros(2 << table_bits(4 * largest), np.int64), 1
    first_known, next_known = np.full(num_trees, -1), np.empty(len(known), np.int64)
    first_run, next_run = np.full(num_trees, -1), np.empty(len(run_trees), np.int64)
    _link(known_trees, 0, len(known), first_known, next_known)
    _link(run_trees, 0, len(run_trees), first_run, next_run)

    nodes_ptr[0] = 0
    for b in range(len(known_ptr) - 1):
        out, out_trees = nodes[nodes_ptr[b] :], node_trees[nodes_ptr[b] :]
        start, count = known_ptr[b], known_ptr[b + 1] - known_ptr[b]
        for i in range(count):
            out[i], out_trees[i] = known[start + i], known_trees[start + i]
        for tree in range(trees_ptr[b], trees_ptr[b + 1]):
            bits, i, run = table_bits(4 * sizes[tree]), first_known[tree], first_run[tree]
            while i >= 0 and run >= 0:
                table[_find(table, bits, base, known[i])] = base + i - start
                i = next_known[i]
            while run >= 0:
                for j in range(np.uint64(run_ptr[run]), np.uint64(run_ptr[run + 1])):
                    at = np.uint64(_find(table, bits, base, ids[j]))
                    if not grow:
                        ids[j] = max(table[at] - base, -1)
                        continue
                    position = np.int64(min(np.uint64(table[at] - base), np.uint64(count)))
                    out[np.uint64(count)], out_trees[np.uint64(count)] = ids[j], tree
                    table[at], ids[j] = base + position, position
                    count += position == count
                run = next_run[run]
            base += count
        nodes_ptr[b + 1] = nodes_ptr[b] + count
