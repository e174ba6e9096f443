"""The hop loop, in the rows that `frontier` describes.

It runs as Python, where its `source` may ask actors, and its arrays come from the pool. For one
small batch Python would take longer than the sampling, so `walk_plain` is the same code, compiled.
"""

from typing import Any, NamedTuple

import numpy as np

from raysample.kernels import buffers, directory, frontier
from raysample.kernels.hop import draw_edges
from raysample.kernels.jit import Array, compiled_form, either, kernel
from raysample.kernels.ragged import Ragged, copy_values, note_sizes, offsets_of_sums, row_sizes
from raysample.kernels.relabel import relabel


class Drawn(NamedTuple):
    """Node `i` of a frontier drew the edges from `ptr[i]` to `ptr[i + 1]`."""

    ptr: Array  # int64 [n + 1]
    sources: Array  # index
    edge_ids: Array  # index


class Step(NamedTuple):
    """A frontier's place and offsets, and what it drew, with positions for sources."""

    first: Array
    ptr: Array
    drawn: Drawn


class Plain(NamedTuple):
    """A source without times, filters or trees: arguments of `draw_edges` and `relabel`."""

    tables: Array
    types: Array
    rules: Array
    directories: Array  # of each edge type's destinations; none without a locality order
    replace: bool
    table: Array
    counts: Array
    room: int  # for nodes and a hop's edges
    # bool [1]: the batch outgrew that room, or the store is damaged. An exception would leak the
    # kernel's arrays.
    gave_up: Array


def admit(source: Any, size: int) -> None:
    """Let the source refuse a frontier of that size, before its memory is taken."""
    source.admit(size)


@compiled_form(admit)
def _admit_plain(source: Plain, size: int) -> None:
    """`_expand_plain` keeps the batch small."""


def expand(
    source: Any,
    ends: Array,
    fanouts: Array,
    known: Ragged,
    first: Array,
    front: Ragged,
    keys: Array,
) -> tuple[Drawn, Ragged]:
    """Draw for a frontier and number the sources. Returns the draws, and the nodes after them."""
    return source.expand(fanouts, known, first, front, keys)


@compiled_form(expand)
def _expand_plain(
    source: Plain,
    ends: Array,
    fanouts: Array,
    known: Ragged,
    first: Array,
    front: Ragged,
    keys: Array,
) -> tuple[Drawn, Ragged]:
    most, room, dtype, no_times = 0, source.room - len(known.values), known.values.dtype, keys[:0]
    for fanout in fanouts:
        most = max(most, min(fanout, room) * len(keys) if fanout >= 0 else room)
    ptr, edges = np.empty(len(keys) + 1, np.int64), np.empty((2, min(most, room)), dtype)
    is_ordered = len(source.directories) > 0
    places = np.empty(len(keys) if is_ordered else 0, np.int64)
    total = -1
    if not is_ordered or directory.look_up(source.directories, front.values, front.ptr, places):
        total = draw_edges(
            source.tables, source.types, source.rules, fanouts, front.values, front.ptr, places,
            keys, no_times, no_times, source.replace, False, None, None, ptr, edges,
        )  # fmt: skip
    if not 0 <= total <= room:  # no node is added, so the later hops have nothing to do
        source.gave_up[0], total = True, 0
        for i in range(len(ptr)):
            ptr[i] = 0
    nodes = np.empty(len(known.values) + total + 1, dtype)
    nodes_ptr = np.empty(len(known.ptr), np.int64)
    drawn = Drawn(ptr, edges[0, :total], edges[1, :total])
    relabel(
        source.table, source.counts, ends, known.values, known.ptr,
        drawn.sources, frontier.edges_ptr(ptr, front.ptr), True, nodes, nodes_ptr,
    )  # fmt: skip
    return drawn, Ragged(nodes[: nodes_ptr[-1]], nodes_ptr)


@either
def step(
    source: Any,
    ends: Array,
    batch_keys: Array,
    hop: int,
    fanouts: Array,
    known: Ragged,
    first: Array,
) -> tuple[Step, Ragged]:
    """Expand the nodes of each row from position `first[row]` on."""
    ptr = frontier.frontier_ptr(ends, len(batch_keys), fanouts, known.ptr, first)
    admit(source, ptr[-1])
    front, keys = buffers.empty(ptr[-1], known.values.dtype), buffers.empty(ptr[-1], np.int64)
    frontier.cut(ends, known.values, known.ptr, first, ptr, front)
    frontier.draw_keys(batch_keys, hop, ptr, keys)
    drawn, nodes = expand(source, ends, fanouts, known, first, Ragged(front, ptr), keys)
    return Step(first, ptr, drawn), nodes


@either
def hops(
    source: Any, ends: Array, batch_keys: Array, fanouts: Array, nodes: Ragged, revisit: bool
) -> tuple[Ragged, Array, list[Step]]:
    """The nodes; for each row, how many of them the seeds and each hop brought; and the steps."""
    first, steps = np.zeros(len(nodes.ptr) - 1, np.int64), []
    counts = np.empty((len(first), len(fanouts) + 1), np.int64)
    note_sizes(nodes.ptr, first, counts, 0)
    for hop in range(len(fanouts)):
        before = row_sizes(nodes.ptr)
        taken, nodes = step(source, ends, batch_keys, hop, fanouts[hop], nodes, first)
        steps.append(taken)
        note_sizes(nodes.ptr, before, counts, hop + 1)
        first = first if revisit else before
    return nodes, counts, steps


@either
def edge_counts(rows: int, steps: list[Step]) -> Array:
    """For each of the edges' rows, how many each step drew."""
    counts, nothing = np.empty((rows, len(steps)), np.int64), np.zeros(rows, np.int64)
    for number, taken in enumerate(steps):
        note_sizes(frontier.edges_ptr(taken.drawn.ptr, taken.ptr), nothing, counts, number)
    return counts


@either
def write_steps(ends: Array, steps: list[Step], ptr: Array, edge_index: Array, e_id: Array) -> None:
    """Fill all rows' `e_id`, whose offsets are `ptr`, and their flattened `edge_index`."""
    written = np.zeros(len(ptr) - 1, np.int64)
    for first, front_ptr, (run_ptr, rows, edge_ids) in steps:
        frontier.write_edges(
            ends, first, front_ptr, run_ptr, rows, edge_ids, ptr, written, edge_index, e_id
        )


@kernel
def walk_plain(
    tables: Array,
    types: Array,
    rules: Array,
    directories: Array,
    counts: Array,
    ends: Array,
    fanouts: Array,
    replace: bool,
    table: Array,
    room: int,
    key: Array,
    seed_type: int,
    seeds: Array,
) -> Array:
    """One batch, whose nodes and last hop's edges together must be no more than `room`.

    Returns the node counts, the edge counts, `n_id`, `edge_index` and `e_id` in one int64 array,
    each for one type after another. It is empty if the batch is larger, or the store is damaged.
    """
    seeds_ptr, gave_up = np.zeros(len(counts) + 1, np.int64), np.zeros(1, np.bool_)
    seeds_ptr[seed_type + 1 :] = len(seeds)
    source = Plain(tables, types, rules, directories, replace, table, counts, room, gave_up)
    nodes, by_hop, steps = hops(source, ends, key, fanouts, Ragged(seeds, seeds_ptr), False)
    if gave_up[0]:
        return np.empty(0, np.int64)
    drawn = edge_counts(len(ends), steps)
    ptr, first_node = offsets_of_sums(drawn), by_hop.size + drawn.size
    first_edge = first_node + len(nodes.values)
    first_id = first_edge + 2 * ptr[-1]
    flat = np.empty(first_id + ptr[-1], np.int64)
    copy_values(by_hop.ravel(), flat)
    copy_values(drawn.ravel(), flat[by_hop.size :])
    copy_values(nodes.values, flat[first_node:])
    write_steps(ends, steps, ptr, flat[first_edge:first_id], flat[first_id:])
    return flat
