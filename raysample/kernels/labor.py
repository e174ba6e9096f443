"""Layer-neighbor sampling, in which nodes that have one key draw the same neighbors.

A source's random number follows from the key and its id. An edge is taken if that number is below
its chance, `min(1, weight / cutoff)`, where the cutoff is its column's. Without weights each edge
weighs 1. Arguments are named as in `hop` and `filtered`.
"""

import numpy as np

from raysample.kernels.columns import (
    EARLIEST,
    EDGES,
    HIDDEN,
    PART,
    START,
    STOP,
    WEIGHT,
    most_picks,
    read_edges,
)
from raysample.kernels.filtered import edge_address, is_visible
from raysample.kernels.hop import (
    BY_EARLIEST,
    BY_WEIGHT,
    END_OF_RULES,
    FIRST_RULE,
    IS_TIMED,
    NUM_SOURCES,
    Filters,
    find_spans,
)
from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import LINE, address, load, prefetch_far
from raysample.kernels.random import fraction

_COLUMNS_AHEAD, _LINES_AHEAD = 8, 12


@inline
def _cutoff(shares: Array, fanout: int) -> float:
    """For weights that add up to 1: where their mean varies as a uniform sample's would.

    That is the root of `sum(max(0, share * (cutoff - share))) = 1 / fanout - 1 / edges`. The left
    side is convex, so Newton's method descends to it, and is done once no further share is capped.
    """
    cutoff, uncapped = np.inf, len(shares) + 1
    while True:
        count, total, squares = 0, 0.0, 0.0
        for share in shares:
            if share < cutoff:
                count, total, squares = count + 1, total + share, squares + share * share
        if not 0 < count < uncapped:
            return cutoff
        cutoff, uncapped = (1 / fanout - 1 / len(shares) + squares) / total, count


@inline
def _take_plain(first: int, size: int, key: int, fanout: int, like: Array, picks: Array) -> int:
    """From the `size` edges at the address `first`. Returns how many it took."""
    chance, count = fanout / size if fanout >= 0 else 1.0, np.uint64(0)
    for j in range(size):  # without a branch, which would often be missed
        picks[count] = at = first + j * 2 * like.itemsize
        count += np.uint64(fraction(key, load(at, like)) < chance)
    return np.int64(count)  # type: ignore[return-value]


@inline
def _take_listed(key: int, fanout: int, like: Array, picks: Array, weights: Array) -> int:
    """Thin out `picks`. Each weight that stays becomes its share of all, over its chance."""
    total, count = 0.0, 0
    for weight in weights:
        total += weight
    for j in range(len(weights)):
        weights[j] /= total
    cutoff = _cutoff(weights, fanout) if 0 < fanout < len(picks) else 0.0
    for j in range(len(picks) if fanout else 0):
        if fraction(key, load(picks[j], like)) * cutoff <= weights[j]:
            picks[count], weights[count] = picks[j], max(weights[j], cutoff)
            count += 1
    return count


@inline
def _list_visible(
    partition: Array,
    span: Array,
    way: int,
    after: int,
    rules: Array,
    added: Array,
    no_bans: Array,
    picks: Array,
    weights: Array,
) -> int:
    """The addresses and weights of a column's visible edges. Returns their number."""
    weight = partition[WEIGHT] if way & BY_WEIGHT else 0
    earliest = partition[EARLIEST] if way & BY_EARLIEST else 0
    column = partition[EDGES], span[STOP], address(added)
    limits, size = (partition[HIDDEN], earliest, after, weight, 0, 0), 0
    for edge in range(span[START], span[STOP] + len(added)):
        if is_visible(edge, column, limits, rules, no_bans):
            picks[size] = edge_address(edge, column, 2 * no_bans.itemsize)
            weights[size] = load(weight + 8 * edge, np.float64) if weight else 1.0
            size += 1
    return size


@kernel
def draw_shared(
    tables: Array,
    types: Array,
    rules: Array,
    fanouts: Array,
    nodes: Array,
    nodes_ptr: Array,
    places: Array,
    keys: Array,
    latest: Array,
    after: Array,
    filters: Filters | None,
    ptr: Array,
    edges: Array,
    norms: Array,
) -> int:
    """As `draw_edges`. With `norms` as factors, a mean over a node's edges is unbiased."""
    rows, stride = (len(nodes_ptr) - 1) // len(types), 2 * edges.itemsize
    total = ptr[0] = 0
    for t in range(len(types)):
        table, fanout = tables[t], fanouts[t]
        start, stop = nodes_ptr[t * rows], nodes_ptr[(t + 1) * rows]
        its_rules = rules[types[t, FIRST_RULE] : types[t, END_OF_RULES]]
        timed_stop = stop if types[t, IS_TIMED] else start
        spans, until, since = (
            np.empty((stop - start, 3), np.int64),
            latest[start:timed_stop],
            after[start:timed_stop],
        )
        if not find_spans(
            table, its_rules, nodes[start:stop], places[start:stop], until, since, spans
        ):
            return ~t
        way = 0 if filters is None else filters.ways[t]
        added_ptr = ptr[:0] if filters is None else filters.added_ptr[start : stop + 1]
        _, longest = most_picks(spans, added_ptr, fanout, False)
        picks, weights = np.empty(longest, np.int64), np.empty(longest if way else 0)

        for i in range(len(spans)):
            if i + _COLUMNS_AHEAD < len(spans):
                ahead = spans[i + _COLUMNS_AHEAD]
                first = table[ahead[PART], EDGES] + ahead[START] * stride
                length = min((ahead[STOP] - ahead[START]) * stride, _LINES_AHEAD * LINE)
                for line in range(first & -LINE, first + length, LINE):
                    prefetch_far(line)
            span, key, count = spans[i], keys[start + i], 0
            size = span[STOP] - span[START]
            if not way:
                first = table[span[PART], EDGES] + span[START] * stride
                count = _take_plain(first, size, key, fanout, nodes, picks)
            elif filters is not None:
                low, high = (added_ptr[i], added_ptr[i + 1]) if len(added_ptr) else (0, 0)
                size = _list_visible(
                    table[span[PART]], span, way, since[i] if len(since) else 0, its_rules,
                    filters.added[low:high], filters.banned, picks, weights,
                )  # fmt: skip
                count = _take_listed(key, fanout, nodes, picks[:size], weights[:size])
            end = ptr[start + i + 1] = total + count
            if end <= len(norms):
                if not read_edges(
                    picks, edges[0, total:end], edges[1, total:end], types[t, NUM_SOURCES]
                ):
                    return ~t
                expected = size if fanout < 0 else min(size, fanout)
                for j in range(count):
                    norms[total + j] = count * weights[j] if way else count / expected
            total = end
    return total
