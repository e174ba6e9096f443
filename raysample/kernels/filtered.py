"""Choosing among the edges that a filter leaves, uniformly or by weight. Arguments are named as in
`choose`."""

from typing import NamedTuple

import numpy as np

from raysample.kernels.augment import drops_edge
from raysample.kernels.choose import choose_all, fetched
from raysample.kernels.columns import (
    EARLIEST,
    EDGES,
    HIDDEN,
    PART,
    START,
    STOP,
    WEIGHT,
    WEIGHT_SUM,
)
from raysample.kernels.jit import Array, inline
from raysample.kernels.memory import LINE, address, load, prefetch, select
from raysample.kernels.pairs import are_hidden, is_hidden
from raysample.kernels.random import below, fraction

_COLUMNS_AHEAD = 6
# Differences of running sums are trusted down to this share of the column's weight.
_RESOLUTION = 2.0**-20


@inline
def edge_address(edge: int, column: tuple[int, int, int], stride: int) -> int:
    """The address of an edge. Those that a view adds count on from the end of the span."""
    edges, stop, added = column
    return edges + edge * stride if edge < stop else added + (edge - stop) * stride


@inline
def is_visible(
    edge: int, column: tuple[int, int, int], limits: tuple[int, ...], rules: Array, banned: Array
) -> bool:
    """The one edge filter: a split, the window, weight 0, a view's rules and labelled pairs."""
    hidden, earliest, after, weight, low, high = limits
    stored, record = edge < column[1], edge_address(edge, column, 2 * banned.itemsize)
    if stored and is_hidden(hidden, edge):
        return False
    if earliest and load(earliest + 8 * edge, np.int64) <= after:
        return False
    if weight and load(weight + 8 * edge, np.float64) == 0:
        return False
    kept = True
    if len(rules) and stored:
        kept = not drops_edge(
            rules, 0, load(record, banned), load(record + banned.itemsize, banned)
        )
    if low == high:
        return kept
    # Negative entries stand for single edges, as `~id`; the others for all edges from a source.
    source = ~load(record + banned.itemsize, banned) if banned[low] < 0 else load(record, banned)
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if banned[middle] <= source else (low, middle)
    return kept and banned[low] != source


@inline
def _draw_weighted(
    weight: int, pool: Array, size: int, key: int, replace: bool, tree: Array, chosen: Array
) -> None:
    """Fill `chosen` from `pool[:size]`. A tree of sums stays exact as heavy edges leave it."""
    for j in range(size):
        tree[size + j] = load(weight + 8 * pool[j], np.float64)
    for node in range(size - 1, 0, -1):
        tree[node] = tree[2 * node] + tree[2 * node + 1]
    for j in range(len(chosen)):
        mass, node = fraction(key, ~j) * tree[1], 1
        while node < size:
            right = (mass >= tree[2 * node]) & (tree[2 * node + 1] > 0)
            mass -= tree[2 * node] * right
            node = 2 * node + right
        chosen[j] = pool[node - size]
        if not replace:
            tree[node] = 0
            while node > 1:
                node >>= 1
                tree[node] = tree[2 * node] + tree[2 * node + 1]


class Scratch(NamedTuple):
    """Room for one column's draws. `taken` is all false between columns."""

    taken: Array  # bool [longest column]
    pool: Array  # int64 [longest column]
    tree: Array  # float64 [twice that]


@inline
def _prefetch_column(
    partition: Array, span: Array, fanout: int, weighted: bool, reads_edges: bool, stride: int
) -> None:
    start, stop = span[START], span[STOP]
    if partition[HIDDEN]:
        prefetch(partition[HIDDEN] + (start >> 3))
    if reads_edges:
        first = partition[EDGES] + start * stride
        for line in range(first & -LINE, first + min((stop - start) * stride, 8 * LINE), LINE):
            prefetch(line)
    if weighted:
        prefetch(partition[WEIGHT] + 8 * start)
        sums = partition[WEIGHT_SUM if _is_worth_rejecting(stop - start, fanout) else WEIGHT]
        at, last = sums + 8 * start, sums + 8 * (stop - 1)
        step = max((last - at) >> 4, LINE)
        while at < last:
            prefetch(at)
            at += step
        prefetch(last)


@inline
def _is_worth_rejecting(size: int, fanout: int) -> bool:
    return size > fanout + (fanout >> 1)


@inline
def _edge_at_mass(sums: int, start: int, stop: int, mass: float) -> int:
    """The first edge whose running sum is above `mass`."""
    edge, size = start, stop - start
    while size > 1:
        half = size >> 1
        edge = select(load(sums + 8 * (edge + half), np.float64) <= mass, edge + half, edge)
        size -= half
    return edge + (load(sums + 8 * edge, np.float64) <= mass)


@inline
def _draw_by_rejection(
    partition: Array,
    start: int,
    stop: int,
    key: int,
    fanout: int,
    replace: bool,
    weighted: bool,
    column: tuple[int, int, int],
    limits: tuple[int, ...],
    rules: Array,
    banned: Array,
    taken: Array,
    chosen: Array,
) -> int:
    """Draw from the whole span, in rounds, while that pays. Returns how many draws stood."""
    sums, floor, mass = partition[WEIGHT_SUM], 0.0, 0.0
    if weighted:
        floor = load(sums + 8 * start, np.float64) - load(partition[WEIGHT] + 8 * start, np.float64)
        ceiling = load(sums + 8 * (stop - 1), np.float64)
        mass = ceiling - floor
        if not mass > _RESOLUTION * ceiling:
            return 0
    hidden, earliest, _, _, low, high = limits
    shows_all = hidden == 0 and earliest == 0 and len(rules) == 0 and low == high
    count, tries, most_tries = 0, 0, min(4 * fanout + 16, 2 * (stop - start))
    while count < fanout and tries < most_tries:
        first = count
        for j in range(first, fanout):
            if weighted:
                at_mass = floor + fraction(key, tries + j - first) * mass
                chosen[np.uint64(j)] = _edge_at_mass(sums, start, stop, at_mass)
            else:
                chosen[np.uint64(j)] = start + below(key, tries + j - first, stop - start)
        for j in range(first, fanout):  # without a branch on the outcome, which would be missed
            edge = chosen[np.uint64(j)]
            if edge < stop:
                stands = not taken[np.uint64(edge - start)]
                if not shows_all:
                    stands &= is_visible(edge, column, limits, rules, banned)
                taken[np.uint64(edge - start)] |= stands & (not replace)
                chosen[np.uint64(count)] = edge
                count += stands
        tries += fanout - first
    return count


@inline
def _list_untaken(
    start: int,
    stop: int,
    column: tuple[int, int, int],
    limits: tuple[int, ...],
    rules: Array,
    banned: Array,
    taken: Array,
    pool: Array,
) -> int:
    """Fill `pool` from its end with the last visible edges that are not taken. Returns how many."""
    size, edge = 0, stop - 1
    while edge >= start and size < len(pool):
        if edge & 63 == 63 and edge < column[1] and are_hidden(limits[0], edge - 63):
            edge -= 64
            continue
        pool[np.uint64(len(pool) - 1 - size)] = edge
        is_free = not taken[np.uint64(edge - start)]
        size += is_free & is_visible(edge, column, limits, rules, banned)
        edge -= 1
    return size


@inline
def _draw_listed(
    left: Array, missing: int, key: int, replace: bool, weight: int, tree: Array, chosen: Array
) -> int:
    """Draw `missing` edges from a list, or all if that is negative. Returns their number."""
    if missing < 0 or len(left) == 0 or (len(left) <= missing and not replace):
        for j in range(len(left)):
            chosen[j] = left[j]
        return len(left)
    if weight:
        _draw_weighted(weight, left, len(left), key, replace, tree, chosen[:missing])
        return missing
    for j in range(missing):
        remaining = len(left) if replace else len(left) - j
        pick = np.uint64(below(key, ~j, remaining))
        chosen[j] = left[pick]
        if not replace:
            left[pick] = left[np.uint64(remaining - 1)]
    return missing


@inline
def choose_filtered(
    table: Array,
    spans: Array,
    keys: Array,
    fanout: int,
    replace: bool,
    last: bool,
    weighted: bool,
    after: Array,
    ban_spans: Array,
    banned: Array,
    rules: Array,
    added_ptr: Array,
    added: Array,
    scratch: Scratch,
    picks: Array,
    ptr: Array,
) -> None:
    """Choose among the visible edges of each span, uniformly or by weight.

    It draws from the whole span and rejects what is hidden or taken; when that stops paying, it
    lists what is left and draws from the list. Either way each draw has the exact distribution.
    `after` (the window's start) and `ban_spans` (each node's range of the sorted sources in
    `banned`) have one row for each span, or none. `added_ptr` (the offsets of the edges in `added`,
    which a view's `rules` add) is empty with weights and times.
    """
    (taken, pool, tree), stride, out = scratch, 2 * banned.itemsize, 0
    for i in range(-_COLUMNS_AHEAD, len(spans)):
        if i + _COLUMNS_AHEAD < len(spans):
            ahead = spans[i + _COLUMNS_AHEAD]
            _prefetch_column(table[ahead[PART]], ahead, fanout, weighted, len(rules) > 0, stride)
        if i < 0:
            continue
        partition, start, stop = table[spans[i, PART]], spans[i, START], spans[i, STOP]
        hidden, weight = partition[HIDDEN], partition[WEIGHT] if weighted else 0
        earliest, since = (partition[EARLIEST], after[i]) if len(after) else (0, 0)
        low, high = (ban_spans[i, 0], ban_spans[i, 1]) if len(ban_spans) else (0, 0)
        column = partition[EDGES], stop, 0
        if len(added_ptr):
            column = partition[EDGES], stop, address(added) + added_ptr[i] * stride
            stop += added_ptr[i + 1] - added_ptr[i]
        key, chosen, count = keys[i], picks[out:], 0
        is_plain = (hidden | weight | earliest | len(rules) | high - low) == 0
        if is_plain & (stop - start <= fanout) & (not replace):  # as most in a sparse graph are
            out += choose_all(partition[EDGES] + start * stride, stop - start, stride, chosen)
            ptr[i + 1] = ptr[0] + out
            continue

        if fanout > 0 and not last and _is_worth_rejecting(stop - start, fanout):
            limits = hidden, earliest, since, 0, low, high  # running sums skip weight 0
            count = _draw_by_rejection(
                partition, start, stop, key, fanout, replace, weighted,
                column, limits, rules, banned, taken, chosen,
            )  # fmt: skip
        rejection_count = count
        if fanout < 0 or count < fanout:
            limits = hidden, earliest, since, weight, low, high
            most = min(fanout, stop - start) if last and fanout >= 0 else stop - start
            size = _list_untaken(start, stop, column, limits, rules, banned, taken, pool[:most])
            left = pool[most - size : most]
            count += _draw_listed(left, fanout - count, key, replace, weight, tree, chosen[count:])

        for j in range(rejection_count):
            taken[np.uint64(chosen[j] - start)] = False
        for j in range(count):
            chosen[j] = fetched(edge_address(chosen[j], column, stride))
        out += count
        ptr[i + 1] = ptr[0] + out
