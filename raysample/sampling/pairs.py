"""Asking the partitions about pairs of nodes: whether an edge joins them, and which."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from raysample.kernels import book, pairs
from raysample.kernels.columns import START, narrow
from raysample.kernels.jit import Array
from raysample.sampling.draws import NO_PLACES, NO_TIMES
from raysample.sampling.partitions import LocalPartitions, Partitions
from raysample.store.schema import EdgeType


class Links(NamedTuple):
    src: Array
    dst: Array  # -1 where a source has no positive
    times: Array | None

    def take(self, entries: Array) -> "Links":
        times = None if self.times is None else self.times[entries]
        return Links(self.src[entries], self.dst[entries], times)


def _ask_owners(
    partitions: Partitions,
    function: Callable[..., Array],
    edge_type: EdgeType,
    src: Array,
    dst: Array,
    *more: Array,
) -> list[tuple[Array | slice, Array]]:
    """`function(local, type id, src, dst, places, *more)` for the pairs that each partition owns,
    with their positions. `places` is as in a `Query`. Local partitions answer as one."""
    node_type = partitions.schema.ends(edge_type.key)[1]
    dtype = partitions.schema.index_dtype
    src, dst = src.astype(dtype), dst.astype(dtype)
    (places,) = partitions.places([(node_type.id, dst)])
    arrays = src, dst, places if node_type.is_placed else NO_PLACES, *more
    if isinstance(partitions, LocalPartitions):
        return [(slice(None), function(partitions, edge_type.id, *arrays))]
    shares = book.split(places, partitions.parts)
    questions = {
        part: (edge_type.id, *(array[at] if len(array) else array for array in arrays))
        for part, at in shares.items()
    }
    return [
        (shares[part], answer) for part, answer in partitions.consult(function, questions).items()
    ]


def are_linked(
    partitions: Partitions, edge_type: EdgeType, src: Array, dst: Array, latest: Array | None = None
) -> Array:
    """Whether each pair has a visible edge. `latest` holds a time's key for each, to stop at."""
    until = latest if latest is not None and edge_type.timed else NO_TIMES
    linked = np.zeros(len(src), np.bool_)
    for positions, answer in _ask_owners(partitions, _are_linked, edge_type, src, dst, until):
        linked[positions] = answer
    return linked


def _are_linked(local: LocalPartitions, type_id: str, *question: Array) -> Array:
    return local.columns.are_linked(local.schema.edge_type_with_id(type_id), *question)


def are_linked_within(
    partitions: Partitions, edge_type: EdgeType, src: Array, dst: Array, after: Array, latest: Array
) -> Array:
    """Whether each pair has a visible edge whose time's key is in (after, latest]."""
    linked = np.zeros(len(src), np.bool_)
    answers = _ask_owners(partitions, _are_linked_within, edge_type, src, dst, after, latest)
    for positions, answer in answers:
        linked[positions] = answer
    return linked


def _are_linked_within(
    local: LocalPartitions,
    type_id: str,
    src: Array,
    dst: Array,
    places: Array,
    after: Array,
    latest: Array,
) -> Array:
    edge_type, tables = local.schema.edge_type_with_id(type_id), local.columns.arrays[0]
    table, rules = tables[local.schema.edge_numbers[type_id]], local.columns.rules[type_id]
    spans = local.columns.spans(edge_type, dst, places, latest, rules)
    narrow(table, spans, after, START)
    pairs.are_linked(table, spans, rules, src, linked := np.zeros(len(src), np.bool_))
    return linked


def edges_between(
    partitions: Partitions, edge_type: EdgeType, src: Array, dst: Array
) -> tuple[Array, Array]:
    """Every stored edge of these pairs, also if a view hides it: its pair's position, its id."""
    positions, ids = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for asked, found in _ask_owners(partitions, _edges_between, edge_type, src, dst):
        positions.append(np.arange(len(src))[asked][found[:, 0]])
        ids.append(found[:, 1])
    return np.concatenate(positions), np.concatenate(ids)


def _edges_between(local: LocalPartitions, type_id: str, *question: Array) -> Array:
    return local.columns.edges_between(local.schema.edge_type_with_id(type_id), *question)
