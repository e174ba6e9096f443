"""Augmented views as seeded rules, which cost no memory and are the same in every partition.

An edge type's rules are the rows (KIND, KEY, AMOUNT, BOUND) of an int64 array, in the order in
which they apply. A rule that drops has a `threshold` as its AMOUNT. One that adds has the number
of new edges, and the number of source nodes as its BOUND.
"""

import numpy as np

from raysample.kernels.columns import START, STOP
from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.random import below, fold, shuffled

KIND, KEY, AMOUNT, BOUND = range(4)
DROP_EDGES, DROP_SOURCES, DROP_DESTINATIONS, ADD_EDGES = range(4)

# New edges are dealt evenly to random groups of this many columns, and at random within a group.
# So their total is exact, yet a column finds its own without looking at the others'.
_GROUP = 8


def threshold(probability: float) -> int:
    return round(probability * 2**32)


@inline
def is_drawn(key: int, number: int, limit: int) -> bool:
    return fold(key, number) & 0xFFFFFFFF < limit


@inline
def drops_edge(rules: Array, first: int, source: int, edge_id: int) -> bool:
    """Whether a rule from `first` on drops the edge or its source."""
    dropped = False
    for r in range(first, len(rules)):
        if rules[r, KIND] <= DROP_SOURCES:
            number = source if rules[r, KIND] == DROP_SOURCES else edge_id
            dropped |= is_drawn(rules[r, KEY], number, rules[r, AMOUNT])
    return dropped


@inline
def _drops_column(rules: Array, first: int, node: int) -> bool:
    dropped = False
    for r in range(first, len(rules)):
        if rules[r, KIND] == DROP_DESTINATIONS:
            dropped |= is_drawn(rules[r, KEY], node, rules[r, AMOUNT])
    return dropped


@inline
def empty_dropped_columns(rules: Array, nodes: Array, spans: Array) -> None:
    for i in range(len(spans)):
        if _drops_column(rules, 0, nodes[i]):
            spans[i, STOP] = spans[i, START]


@kernel
def mark_dropped(rules: Array, edges: Array, dst: Array, hidden: Array) -> None:
    """Mark the (source, id) pairs that the rules drop."""
    for i in range(len(dst)):
        hidden[i] |= drops_edge(rules, 0, edges[i, 0], edges[i, 1]) | _drops_column(
            rules, 0, dst[i]
        )


@kernel
def added_edges(rules: Array, nodes: Array, num_dst: int, first_id: int, ptr: Array) -> Array:
    """Each node's new in-edges, as (source, id) pairs. Ids go on from `first_id`. `ptr` comes as
    zeros, and gets their offsets."""
    edges = np.empty((len(nodes), 2), nodes.dtype)
    for i in range(len(nodes)):
        count, base = ptr[i], first_id
        for r in range(len(rules)):
            if rules[r, KIND] != ADD_EDGES:
                continue
            key, total = rules[r, KEY], rules[r, AMOUNT]
            rank = shuffled(fold(key, -2), nodes[i], num_dst)
            low = rank - rank % _GROUP
            high = min(low + _GROUP, num_dst)
            start = int(low * (total / num_dst))
            stop = total if high == num_dst else int(high * (total / num_dst))
            if count + stop - start > len(edges):
                edges = np.concatenate((edges, np.empty((count + stop - start, 2), nodes.dtype)))
            for j in range(start, start if _drops_column(rules, r + 1, nodes[i]) else stop):
                if low + below(key, 2 * j, high - low) == rank:
                    source = below(key, 2 * j + 1, rules[r, BOUND])
                    edges[count, 0], edges[count, 1] = source, base + j
                    count += not drops_edge(rules, r + 1, source, base + j)
            base += total
        ptr[i + 1] = count
    return edges[: ptr[-1]]


@kernel
def are_drawn(key: int, numbers: Array, limit: int) -> Array:
    out = np.empty(len(numbers), np.bool_)
    for i in range(len(numbers)):
        out[i] = is_drawn(key, numbers[i], limit)
    return out


@kernel
def drawn_edges(edges: Array, limit: int) -> Array:
    """The positions of the (source, id) pairs whose ids are drawn, without an array over all."""
    positions = []
    for i in range(len(edges)):
        if is_drawn(0, edges[i, 1], limit):
            positions.append(i)
    return np.array(positions, np.int64)


@kernel
def erase_values(key: int, ids: Array, limit: int, rows: Array) -> None:
    """Zero single values of the nodes' rows, which are viewed as integers."""
    for i in range(len(ids)):
        own, row = fold(key, ids[i]), rows[i]
        for j in range(len(row)):
            row[j] *= not is_drawn(own, j, limit)
