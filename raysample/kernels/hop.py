"""One hop's draws for all edge types, in tiles of the frontier whose passes stay in cache.

`tables` is int64 [edge types, partitions, FIELDS], as in `columns`. `types` is int64
[edge types, 4], and `rules` holds all types' rules, as in `augment`, one type after another.
"""

from typing import NamedTuple

import numpy as np

from raysample.kernels.augment import empty_dropped_columns
from raysample.kernels.choose import SPARE_PICKS, choose_plain
from raysample.kernels.columns import START, STOP, locate, most_picks, narrow, read_edges
from raysample.kernels.filtered import Scratch, choose_filtered
from raysample.kernels.jit import Array, either, kernel
from raysample.kernels.sieve import Sieve, sift

NUM_SOURCES, IS_TIMED, FIRST_RULE, END_OF_RULES = range(4)
# How a type's edges are chosen: bits that add up.
FILTERED, BY_WEIGHT, BY_EARLIEST = 1, 2, 4

_SIFTED_AT_ONCE = 1 << 14  # edges, which stay in cache; unless one node has more
_TILE = 256


class Filters(NamedTuple):
    """See `choose_filtered`. The spans and offsets cover the whole frontier, or are empty."""

    ways: Array  # int64 [edge types]
    ban_spans: Array
    banned: Array
    added_ptr: Array
    added: Array


@kernel
def find_spans(
    table: Array,
    rules: Array,
    nodes: Array,
    places: Array,
    latest: Array,
    after: Array,
    spans: Array,
) -> bool:
    """The in-edges of the first `len(spans)` nodes whose time is in (after, latest], as far as
    those are not empty. False means that the store is damaged."""
    if not locate(table, nodes, places, spans):
        return False
    if len(rules):
        empty_dropped_columns(rules, nodes, spans)
    for side in range(2):
        times = after if side else latest
        if len(times):
            narrow(table, spans, times, START if side else STOP)
    return True


@either
def _scratch(longest: int, is_filtered: bool) -> Scratch:
    listed = longest if is_filtered else 0
    return Scratch(np.zeros(longest, np.bool_), np.empty(listed, np.int64), np.empty(2 * listed))


@kernel
def draw_edges(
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
    replace: bool,
    last: bool,
    filters: Filters | None,
    sieve: Sieve | None,
    ptr: Array,
    edges: Array,
) -> int:
    """Write the sources and ids of each node's edges to the two rows of `edges`, from `ptr[i]` on.

    `nodes_ptr` has equally many rows for each type. Returns the number of edges. If that is more
    than `edges` has room for, it is only a bound, and the call must be repeated with such room;
    with a `sieve`, it is a guess. A negative number `~t` means that type `t` is damaged.
    """
    tile, picks = np.empty((_TILE, 3), np.int64), np.empty(0, np.int64)
    scratch, rows = _scratch(0, False), (len(nodes_ptr) - 1) // len(types)
    stride = 2 * edges.itemsize
    total = ptr[0] = 0
    for t in range(len(types)):
        table, fanout, end = tables[t], fanouts[t], nodes_ptr[(t + 1) * rows]
        own_rules = rules[types[t, FIRST_RULE] : types[t, END_OF_RULES]]
        is_timed = len(latest) > 0 and types[t, IS_TIMED] != 0
        stop, size = nodes_ptr[t * rows], _TILE
        while stop < end:
            start, stop, size = stop, min(stop + size, end), _TILE
            spans, ends = tile[: stop - start], ptr[start : stop + 1]
            until, since = latest[start : stop * is_timed], after[start : stop * is_timed]
            if not find_spans(
                table, own_rules, nodes[start:end], places[start:end], until, since, spans
            ):
                return ~t
            added_ptr = ends[:0] if filters is None else filters.added_ptr[start : stop + 1]
            most, longest = most_picks(spans, added_ptr, fanout, replace)
            if sieve is not None and most > _SIFTED_AT_ONCE and stop - start > 1:
                stop, size = start, (stop - start) // 2
                continue
            if total + most > edges.shape[1]:
                total += most
                if sieve is not None:
                    return 4 * total
                continue
            if most + SPARE_PICKS > len(picks):
                picks = np.empty(2 * most + SPARE_PICKS, np.int64)
            if longest > len(scratch.taken):
                scratch = _scratch(2 * longest, filters is not None)
            own_keys, is_last, way = keys[start:stop], last and types[t, IS_TIMED] != 0, 0
            if filters is not None:
                way = filters.ways[t]
                if way:
                    choose_filtered(
                        table, spans, own_keys, fanout, replace, is_last, way & BY_WEIGHT != 0,
                        since[: len(since) * (way & BY_EARLIEST != 0)],
                        filters.ban_spans[start:stop], filters.banned, own_rules,
                        added_ptr, filters.added, scratch, picks, ends,
                    )  # fmt: skip
            if not way:
                choose_plain(
                    table, spans, own_keys, fanout, replace, is_last, stride, scratch.taken, picks,
                    ends,
                )  # fmt: skip
            sources, edge_ids = edges[0, total : ptr[stop]], edges[1, total : ptr[stop]]
            if not read_edges(picks, sources, edge_ids, types[t, NUM_SOURCES]):
                return ~t
            if sieve is not None:
                sift(sieve, nodes_ptr, start, own_keys, ends, edges)
            total = ptr[stop]
    return total
