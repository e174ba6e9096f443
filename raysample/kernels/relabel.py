"""From global node ids to positions in a mini-batch, adding the nodes that are new.

Both kernels work on a group of mini-batches, with rows and `ends` as in `frontier`:
- `known`, `known_ptr`: the nodes so far. They are copied to `nodes`, `nodes_ptr`, and the new ones
  follow them. With `grow` false there are no new ones: unknown ids become -1.
- `ids`: the sources that the frontier drew, which become positions in place.

Their table is never cleared. An entry holds `base + position`, and `base` rises past every entry
in use before the next row starts, so an entry below it is free. It is indexed by id, or it is a
hash table of (~id, entry) pairs; as ~id is negative, the two uses can take turns.
"""

import numpy as np

from raysample.kernels.frontier import SOURCE
from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import AHEAD, address, prefetch
from raysample.kernels.random import GOLDEN

# A table indexed by id beats hashing while it fits the cache, or is not much larger than a row's.
DIRECT_NODES, DIRECT_FACTOR = 1 << 18, 64
_DIRECT_TREE_NODES = 1 << 16  # a tree's own hash table stays in a nearer cache
ROOMY_SLOTS = 1 << 16


@inline
def _home(id_: int, bits: int) -> int:
    """Where the search for an id starts in a hash table of 2**bits pairs."""
    return np.int64(np.uint64(id_ * GOLDEN) >> np.uint64(64 - bits))  # type: ignore[return-value]


@inline
def _find(table: Array, bits: int, base: int, id_: int) -> int:
    """The index of the entry for an id, which is free if the id is unknown."""
    slot = _home(id_, bits)
    while (table[np.uint64(2 * slot + 1)] >= base) & (table[np.uint64(2 * slot)] != ~id_):
        slot = (slot + 1) & ((1 << bits) - 1)
    table[np.uint64(2 * slot)] = ~id_
    return 2 * slot + 1


@inline
def table_bits(entries: int) -> int:
    """A hash table of 2**bits slots is at most a third full, and a twelfth while it is small."""
    bits = 4
    while 1 << bits < max(3 * entries, min(12 * entries, ROOMY_SLOTS)):
        bits += 1
    return bits


@inline
def _entry(table: Array, direct: bool, bits: int, base: int, ids: Array, i: int) -> np.uint64:
    if i + AHEAD < len(ids):
        ahead = ids[i + AHEAD] if direct else 2 * _home(ids[i + AHEAD], bits)
        prefetch(address(table) + ahead * table.itemsize)
    return np.uint64(ids[i] if direct else _find(table, bits, base, ids[i]))


@inline
def _enter(table: Array, direct: bool, bits: int, base: int, known: Array) -> None:
    for i in range(len(known)):
        at = _entry(table, direct, bits, base, known, i)
        table[at] = base + i if table[at] < base else table[at]  # a repeated seed keeps its first


@inline
def _positions(
    table: Array, direct: bool, bits: int, base: int, ids: Array, nodes: Array, count: int
) -> int:
    """Returns the number of `nodes`, which grow from `count` unless they are empty."""
    for i in range(0 if len(nodes) else len(ids)):
        ids[i] = max(table[_entry(table, direct, bits, base, ids, i)] - base, -1)
    for i in range(len(ids) if len(nodes) else 0):  # without a branch, which would often be missed
        at = _entry(table, direct, bits, base, ids, i)
        position = np.int64(min(np.uint64(table[at] - base), np.uint64(count)))
        table[at], nodes[np.uint64(count)], ids[i] = base + position, ids[i], position
        count += position == count
    return count


@kernel
def relabel(
    table: Array,
    counts: Array,
    ends: Array,
    known: Array,
    known_ptr: Array,
    ids: Array,
    ids_ptr: Array,
    grow: bool,
    nodes: Array,
    nodes_ptr: Array,
) -> None:
    """Relabel batches whose seeds share their nodes. The table's last place keeps the base."""
    batches, nodes_ptr[0], base = (len(known_ptr) - 1) // len(counts), 0, table[-1] + 1
    for row in range(len(known_ptr) - 1):
        node_type, b = row // batches, row % batches
        old, out = known[known_ptr[row] : known_ptr[row + 1]], nodes[nodes_ptr[row] :]
        count, drawn = len(old), 0
        for i in range(count):
            out[i] = old[i]
        for t in range(len(ends)):
            if ends[t, SOURCE] == node_type:
                drawn += ids_ptr[t * batches + b + 1] - ids_ptr[t * batches + b]
        most, out = count + drawn * grow, out[: len(out) * grow]
        direct = counts[node_type] <= max(DIRECT_NODES, DIRECT_FACTOR * most)
        bits = table_bits(most)
        _enter(table, direct, bits, base, old[: count * (drawn > 0)])
        for t in range(len(ends)):
            if ends[t, SOURCE] == node_type:
                new = ids[ids_ptr[t * batches + b] : ids_ptr[t * batches + b + 1]]
                if direct:  # a constant, so that each loop is compiled for one kind of table
                    count = _positions(table, True, bits, base, new, out, count)
                else:
                    count = _positions(table, False, bits, base, new, out, count)
        nodes_ptr[row + 1] = nodes_ptr[row] + count
        base += count
    table[-1] = base - 1


@inline
def _link(trees: Array, start: int, stop: int, head: Array, following: Array) -> None:
    """Chain the positions in [start, stop) that have the same tree, in order."""
    for i in range(stop - 1, start - 1, -1):
        following[i], head[trees[i]] = head[trees[i]], i


@kernel
def relabel_trees(
    counts: Array,
    ends: Array,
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

    Run `r` is `ids[run_ptr[r]:run_ptr[r + 1]]` and belongs to the tree `run_trees[r]`. Each row
    of the frontier has the runs from `runs_ptr[row]`, and batch `b` the trees from `trees_ptr[b]`.
    """
    batches, num_trees = len(trees_ptr) - 1, trees_ptr[-1]
    sizes, heads = np.empty(num_trees, np.int64), np.empty((2, num_trees), np.int64)
    next_known, next_run = np.empty(len(known), np.int64), np.empty(len(run_trees), np.int64)
    table, base, nodes_ptr[0] = np.zeros(0, np.int64), 1, 0
    for row in range(len(known_ptr) - 1):
        node_type, b = row // batches, row % batches
        start, count = known_ptr[row], known_ptr[row + 1] - known_ptr[row]
        out, out_trees = nodes[nodes_ptr[row] :], node_trees[nodes_ptr[row] :]
        for tree in range(trees_ptr[b], trees_ptr[b + 1]):
            sizes[tree], heads[0, tree], heads[1, tree] = 0, -1, -1
        for i in range(count):
            out[i], out_trees[i] = known[start + i], known_trees[start + i]
            sizes[known_trees[start + i]] += 1
        _link(known_trees, start, start + count, heads[0], next_known)
        for t in range(len(ends) - 1, -1, -1):
            if ends[t, SOURCE] == node_type:
                first, stop = runs_ptr[t * batches + b], runs_ptr[t * batches + b + 1]
                _link(run_trees, first, stop, heads[1], next_run)
                for run in range(first, stop * grow):
                    sizes[run_trees[run]] += run_ptr[run + 1] - run_ptr[run]
        direct = counts[node_type] <= min(_DIRECT_TREE_NODES, 4 * len(ids))  # to be worth zeroing
        for tree in range(trees_ptr[b], trees_ptr[b + 1]):
            bits, i, run = table_bits(sizes[tree]), heads[0, tree], heads[1, tree]
            if (size := counts[node_type] if direct else 2 << bits) > len(table):
                table = np.zeros(size, np.int64)
            while i >= 0 and run >= 0:
                table[known[i] if direct else _find(table, bits, base, known[i])] = base + i - start
                i = next_known[i]
            while run >= 0:
                for j in range(np.uint64(run_ptr[run]), np.uint64(run_ptr[run + 1])):
                    at = np.uint64(ids[j] if direct else _find(table, bits, base, ids[j]))
                    if not grow:
                        ids[j] = max(table[at] - base, -1)
                        continue
                    position = np.int64(min(np.uint64(table[at] - base), np.uint64(count)))
                    out[np.uint64(count)], out_trees[np.uint64(count)] = ids[j], tree
                    table[at], ids[j] = base + position, position
                    count += position == count
                run = next_run[run]
            base += count
        nodes_ptr[row + 1] = nodes_ptr[row] + count
