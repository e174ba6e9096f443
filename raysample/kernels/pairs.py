"""Finding pairs of nodes: among a batch's labels, and among a partition's edges."""

import numpy as np

from raysample.kernels.augment import drops_edge
from raysample.kernels.columns import EDGES, HIDDEN, PART, START, STOP
from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import LINE, load, prefetch

_FILTER = 1 << 16
_COLUMNS_AHEAD = 8


@inline
def is_hidden(bits: int, edge: int) -> bool:
    """Whether a view, with its bits at this address, hides an edge."""
    return bits != 0 and load(bits + (edge >> 3), np.uint8) >> (edge & 7) & 1 == 1


@inline
def are_hidden(bits: int, first: int) -> bool:
    """Whether it hides all 64 edges from a multiple of 64 on, as a time range does in a hub."""
    return bits != 0 and load(bits + (first >> 3), np.int64) == -1


@kernel
def equal_ranges(known: Array, known_ptr: Array, ids: Array, ids_ptr: Array, spans: Array) -> None:
    """For each id, the range of its equals in its row of `known`, whose rows are sorted."""
    maybe = np.zeros(_FILTER, np.bool_)  # most ids have no equal, and skip the search
    for b in range(len(known_ptr) - 1):
        own = known[known_ptr[b] : known_ptr[b + 1]]
        for id_ in own:
            maybe[id_ & (_FILTER - 1)] = True
        for i in range(ids_ptr[b], ids_ptr[b + 1]):
            spans[i, 0] = spans[i, 1] = 0
            if maybe[ids[i] & (_FILTER - 1)]:
                spans[i, 0] = known_ptr[b] + first_at_least(own, ids[i])
                spans[i, 1] = known_ptr[b] + first_at_least(own, ids[i] + 1)
        for id_ in own:
            maybe[id_ & (_FILTER - 1)] = False


@inline
def first_at_least(values: Array, limit: int) -> int:
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if values[middle] < limit else (low, middle)
    return low


@kernel
def are_linked(table: Array, spans: Array, rules: Array, sources: Array, linked: Array) -> None:
    """Whether each span has a visible edge from `sources[i]`."""
    stride = 2 * sources.itemsize
    for i in range(len(spans)):
        if i + _COLUMNS_AHEAD < len(spans):
            part, start, stop = spans[i + _COLUMNS_AHEAD]
            first = table[part, EDGES] + start * stride
            for line in range(first, first + min((stop - start) * stride, 4 * LINE), LINE):
                prefetch(line)
        edges, hidden = table[spans[i, PART], EDGES], table[spans[i, PART], HIDDEN]
        linked[i] = False
        for edge in range(spans[i, START], spans[i, STOP]):
            if load(edges + edge * stride, sources) == sources[i] and not is_hidden(hidden, edge):
                edge_id = load(edges + edge * stride + sources.itemsize, sources)
                if not drops_edge(rules, 0, sources[i], edge_id):
                    linked[i] = True
                    break


@kernel
def edges_between(table: Array, spans: Array, sources: Array, found: Array) -> int:
    """Count the edges from `sources[i]` in each span. As far as `found` has room, write to it
    `i` and the id of each."""
    stride, count = 2 * sources.itemsize, 0
    for i in range(len(spans)):
        edges = table[spans[i, PART], EDGES]
        for edge in range(spans[i, START], spans[i, STOP]):
            if load(edges + edge * stride, sources) == sources[i]:
                if count < len(found):
                    found[count, 0] = i
                    found[count, 1] = load(edges + edge * stride + sources.itemsize, sources)
                count += 1
    return count


@kernel
def mark_listed(colptr: Array, keys: Array, listed_ptr: Array, listed: Array, marks: Array) -> None:
    """Mark each edge whose key is among those listed, in order, for its column."""
    for column in range(len(colptr) - 1):
        own = listed[listed_ptr[column] : listed_ptr[column + 1]]
        for edge in range(colptr[column], colptr[column + 1] if len(own) else 0):
            marks[edge] |= own[min(first_at_least(own, keys[edge]), len(own) - 1)] == keys[edge]


@kernel
def lower_first_times(ids: Array, times: Array, start: int, first: Array) -> None:
    """Lower `first[id - start]` to the time beside each id that `first` covers."""
    for i in range(len(ids)):
        if 0 <= ids[i] - start < len(first):
            first[ids[i] - start] = min(first[ids[i] - start], times[i])
