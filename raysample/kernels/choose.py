"""Choosing edges in columns. A fan-out of -1 takes every edge.

Both kernels write the edges' addresses to `picks` and start loading them. `ptr` counts on from its
first value to where each column's picks end. `taken` covers the longest column, and is all false
before and after.
"""

import numpy as np

from raysample.kernels.augment import drops_edge
from raysample.kernels.columns import (
    EARLIEST,
    EDGES,
    HIDDEN,
    PART,
    START,
    STOP,
    WEIGHT,
    WEIGHT_SUM,
    search_in_step,
)
from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import LINE, address, load, prefetch, prefetch_far
from raysample.kernels.pairs import are_hidden, is_hidden
from raysample.kernels.random import below, fraction

_COLUMNS_AHEAD = 6
# Differences of running sums are trusted down to this share of the column's weight.
_RESOLUTION = 2.0**-20


@inline
def _fetched(at: int) -> int:
    prefetch_far(at)
    return at


@inline
def choose_plain(
    table: Array,
    spans: Array,
    keys: Array,
    fanout: int,
    replace: bool,
    last: bool,
    stride: int,
    taken: Array,
    picks: Array,
    ptr: Array,
) -> None:
    """Choose uniformly among all edges of each span. An edge takes `stride` bytes."""
    out = 0
    for i in range(len(spans)):
        size = spans[i, STOP] - spans[i, START]
        if last and fanout >= 0:
            size = min(size, fanout)
        first = table[spans[i, PART], EDGES] + (spans[i, STOP] - size) * stride
        key, chosen = keys[i], picks[out:]
        if fanout < 0 or size == 0 or (size <= fanout and not replace):
            for j in range(size):
                chosen[j] = _fetched(first + j * stride)
            out += size
        elif replace:
            for j in range(fanout):
                chosen[j] = _fetched(first + below(key, j, size) * stride)
            out += fanout
        else:  # Floyd's algorithm
            for j in range(fanout):
                top = size - fanout + j
                pick = below(key, j, top + 1)
                pick += (top - pick) * taken[np.uint64(pick)]
                taken[np.uint64(pick)] = True
                chosen[j] = pick
            for j in range(fanout):
                taken[np.uint64(chosen[j])] = False
                chosen[j] = _fetched(first + chosen[j] * stride)
            out += fanout
        ptr[i + 1] = ptr[0] + out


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


@kernel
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
    taken: Array,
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
    pool, tree = np.empty(len(taken), np.int64), np.empty(2 * len(taken) * weighted, np.float64)
    room = max(min(fanout, len(picks)), 0)
    at, sizes, masses = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
    mass_bits = masses.view(np.int64)  # floats that are not negative sort like their bits
    stride = 2 * banned.itemsize
    out = 0
    for i in range(len(spans)):
        if i + _COLUMNS_AHEAD < len(spans):
            part, start, stop = spans[i + _COLUMNS_AHEAD]
            prefetch(table[part, HIDDEN] + (start >> 3) if table[part, HIDDEN] else address(ptr))
            if len(rules):
                first = table[part, EDGES] + start * stride
                for line in range(first, first + min((stop - start) * stride, 8 * LINE), LINE):
                    prefetch(line)
            if weighted:
                sums = table[part, WEIGHT if stop - start <= fanout else WEIGHT_SUM]
                step = max((stop - start) // 16, LINE // 8)
                for edge in range(start - 1, stop + step - 1, step):
                    prefetch(sums + 8 * min(edge, stop - 1))
        part, start, stop = spans[i, PART], spans[i, START], spans[i, STOP]
        low, high = (ban_spans[i, 0], ban_spans[i, 1]) if len(ban_spans) else (0, 0)
        earliest, since = (table[part, EARLIEST], after[i]) if len(after) else (0, 0)
        hidden, column = table[part, HIDDEN], (table[part, EDGES], stop, 0)
        if len(added_ptr):
            column = table[part, EDGES], stop, address(added) + added_ptr[i] * stride
            stop += added_ptr[i + 1] - added_ptr[i]
        weight, sums = table[part, WEIGHT] * weighted, table[part, WEIGHT_SUM]
        key, chosen, count = keys[i], picks[out:], 0

        if fanout > 0 and not last and stop - start > fanout + (fanout >> 1):
            limits = hidden, earliest, since, 0, low, high  # running sums skip weight 0
            floor = ceiling = 0.0
            if weighted:
                floor = load(sums + 8 * start, np.float64) - load(weight + 8 * start, np.float64)
                ceiling = load(sums + 8 * (stop - 1), np.float64)
            tries, most_tries = 0, min(4 * fanout + 16, 2 * (stop - start))
            trusted = not weighted or ceiling - floor > _RESOLUTION * ceiling
            while trusted and count < fanout and tries < most_tries:
                missing = fanout - count
                if weighted:
                    for j in range(missing):
                        at[j], sizes[j] = sums + 8 * start, stop - start
                        masses[j] = floor + fraction(key, tries + j) * (ceiling - floor)
                    search_in_step(at, sizes, mass_bits, missing)
                for j in range(missing):
                    if weighted:
                        edge = (at[j] - sums) >> 3
                    else:
                        edge = start + below(key, tries + j, stop - start)
                    is_free = edge < stop and not taken[edge - start]
                    if is_free and is_visible(edge, column, limits, rules, banned):
                        taken[edge - start] = not replace
                        chosen[count] = edge
                        count += 1
                tries += missing
        rejection_count = count

        if fanout < 0 or count < fanout:
            limits = hidden, earliest, since, weight, low, high
            most = min(fanout, stop - start) if last and fanout >= 0 else stop - start
            size, edge = 0, stop - 1
            while edge >= start and size < most:  # from the end, so that `last` stops early
                if edge & 63 == 63 and edge < column[1] and are_hidden(hidden, edge - 63):
                    edge -= 64
                    continue
                pool[most - 1 - size] = edge
                size += not taken[edge - start] and is_visible(edge, column, limits, rules, banned)
                edge -= 1
            left, missing = pool[most - size : most], fanout - count
            if fanout < 0 or size == 0 or (size <= missing and not replace):
                missing = size
                for j in range(size):
                    chosen[count + j] = left[j]
            elif weighted:
                _draw_weighted(weight, left, size, key, replace, tree, chosen[count:fanout])
            else:
                for j in range(missing):
                    remaining = size if replace else size - j
                    pick = below(key, ~j, remaining)
                    chosen[count + j] = left[pick]
                    if not replace:
                        left[pick] = left[remaining - 1]
            count += missing

        for j in range(rejection_count):
            taken[chosen[j] - start] = False
        for j in range(count):
            chosen[j] = _fetched(edge_address(chosen[j], column, stride))
        out += count
        ptr[i + 1] = ptr[0] + out
