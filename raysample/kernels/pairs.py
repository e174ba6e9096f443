"""Finding pairs of nodes: among a batch's labels, and among a partition's edges."""

import numpy as np

from raysample.kernels.augment import drops_edge
from raysample.kernels.columns import EDGES, HIDDEN, PART, START, STOP
from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.keys import slot_of
from raysample.kernels.memory import LINE, load, prefetch

_COLUMNS_AHEAD = 8
_MANY_PAIRS = 16
_NO_EDGE = 2**62


@inline
def is_hidden(bits: int, edge: int) -> bool:
    """Whether a view, with its bits at this address, hides an edge."""
    return bits != 0 and load(bits + (edge >> 3), np.uint8) >> (edge & 7) & 1 == 1


@inline
def are_hidden(bits: int, first: int) -> bool:
    """Whether it hides all 64 edges from a multiple of 64 on, as a time range does in a hub."""
    return bits != 0 and load(bits + (first >> 3), np.int64) == -1


@kernel
def group_sources(numbers: Array, sources: Array, count: int, grouped: Array) -> Array:
    """Write the sources that stand beside each of `count` numbers to a sorted run of `grouped`.
    Returns the runs' offsets."""
    ptr = np.zeros(count + 2, np.int64)
    for number in numbers:
        ptr[np.uint64(number + 2)] += 1
    for run in range(count):
        ptr[run + 2] += ptr[run + 1]
    for i in range(len(numbers)):  # a run's end moves up from its start
        end = np.uint64(numbers[i] + 1)
        grouped[np.uint64(ptr[end])] = sources[i]
        ptr[end] += 1
    for run in range(count):
        _sort(grouped[ptr[run] : ptr[run + 1]])
    return ptr[:-1]


@inline
def _sort(values: Array) -> None:
    """Shell's sort. Numba's own takes seconds to compile, and allocates for each short run."""
    gap = len(values)
    while gap > 1:
        gap = max(gap * 5 // 11, 1)
        for i in range(gap, len(values)):
            value, at = values[i], i
            while at >= gap and values[at - gap] > value:
                values[at], at = values[at - gap], at - gap
            values[at] = value


@kernel
def spans_of_runs(positions: Array, ptr: Array, firsts: Array, runs: Array, spans: Array) -> None:
    """For each of a row's positions, the range of the run number `firsts[row] + position`, given
    the offsets of the `runs`. The position -1 gets an empty range."""
    for row in range(len(ptr) - 1):
        for i in range(np.uint64(ptr[row]), np.uint64(ptr[row + 1])):
            end = np.uint64(firsts[row] + positions[i] + 1)
            spans[i, 0], spans[i, 1] = runs[end - np.uint64(positions[i] >= 0)], runs[end]


@inline
def first_at_least(values: Array, limit: int) -> int:
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if values[middle] < limit else (low, middle)
    return low


@inline
def _shows(hidden: int, rules: Array, edge: int, record: int, like: Array) -> bool:
    """Whether a view shows the edge whose (source, id) lie at the address `record`."""
    source, edge_id = load(record, like), load(record + like.itemsize, like)
    return not is_hidden(hidden, edge) and not drops_edge(rules, 0, source, edge_id)


@kernel
def are_linked(table: Array, spans: Array, rules: Array, sources: Array, linked: Array) -> None:
    """Set `linked[i]` where span `i` has a visible edge from `sources[i]`."""
    stride = 2 * sources.itemsize
    for i in range(len(spans)):
        if i + _COLUMNS_AHEAD < len(spans):
            part, start, stop = spans[i + _COLUMNS_AHEAD]
            first = table[part, EDGES] + start * stride
            for line in range(first, first + min((stop - start) * stride, 4 * LINE), LINE):
                prefetch(line)
        edges, hidden = table[spans[i, PART], EDGES], table[spans[i, PART], HIDDEN]
        for edge in range(spans[i, START], spans[i, STOP]):
            record = edges + edge * stride
            if load(record, sources) == sources[i] and _shows(hidden, rules, edge, record, sources):
                linked[i] = True
                break


@kernel
def settle_shared_columns(
    table: Array,
    spans: Array,
    rules: Array,
    sources: Array,
    ptr: Array,
    order: Array,
    linked: Array,
) -> None:
    """`are_linked` for the columns that many pairs ask about, with one pass over each. Their spans
    are emptied. Row `c` of (`order`, `ptr`) lists the pairs of one column."""
    room, stride = np.empty((0, 2), np.int64), 2 * sources.itemsize
    for column in range(len(ptr) - 1):
        asked = order[ptr[column] : ptr[column + 1]]
        if len(asked) < _MANY_PAIRS:
            continue
        size = 4
        while size < 2 * len(asked):
            size *= 2
        if size > len(room):
            room = np.empty((size, 2), np.int64)
        slots = room[:size]  # each source, and the position of its first visible edge
        slots[:] = -1
        part, start, stop = spans[asked[0], PART], spans[asked[0], START], 0
        for i in asked:
            slot, stop = slot_of(sources[i], slots), max(stop, spans[i, STOP])
            slots[slot, 0], slots[slot, 1] = sources[i], _NO_EDGE
        for edge in range(start, stop):
            record = table[part, EDGES] + edge * stride
            slot = slot_of(load(record, sources), slots)
            if slots[slot, 1] == _NO_EDGE and _shows(
                table[part, HIDDEN], rules, edge, record, sources
            ):
                slots[slot, 1] = edge
        for i in asked:
            linked[i] = slots[slot_of(sources[i], slots), 1] < spans[i, STOP]
            spans[i, STOP] = spans[i, START]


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
def fill_slots(
    slots: Array, src: Array, dst: Array, ok: Array, own_src: Array, own_dst: Array, found: Array
) -> None:
    """Give each slot its first pair that is `ok`, other than the one that it holds. Pair `i` is
    for `slots[i]`, and the last three arrays go by slot."""
    for i in range(len(slots)):
        slot = np.uint64(slots[i])
        if ok[i] & ~found[slot] & ((src[i] != own_src[slot]) | (dst[i] != own_dst[slot])):
            own_src[slot], own_dst[slot], found[slot] = src[i], dst[i], True


@kernel
def lower_first_times(ids: Array, times: Array, start: int, first: Array) -> None:
    """Lower `first[id - start]` to the time beside each id that `first` covers."""
    for i in range(len(ids)):
        if 0 <= ids[i] - start < len(first):
            first[ids[i] - start] = min(first[ids[i] - start], times[i])
