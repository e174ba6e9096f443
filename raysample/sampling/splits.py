"""Choosing edges by a mask or a time range: as labels, or as the only ones that a view shows."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from raysample.kernels import book, csc, pairs, random
from raysample.kernels.jit import Array
from raysample.sampling.partitions import LocalPartitions, Partitions, ask_all
from raysample.store.edges import sort_by_column
from raysample.store.partition import Partition
from raysample.store.schema import EdgeType, Schema


class TimeRange(NamedTuple):
    """The times in (after, latest], as keys. An edge's is the latest of its own and its ends'."""

    after: int
    latest: int


# Edges of one type: a bit for each edge id, a time range, or None for all that the graph shows.
Choice = Array | TimeRange | None


def has_times(schema: Schema, edge_type: EdgeType) -> bool:
    """Whether a `TimeRange` can choose among its edges."""
    return edge_type.timed or schema.ends(edge_type.key)[1].timed


def _times(partition: Partition, edge_type: EdgeType) -> list[Array]:
    """Each edge's own time and its ends', as far as they have any, in no fixed order."""
    found = [partition.get(edge_type, name) for name in ("time", "earliest")]
    if (dst := partition.schema.ends(edge_type.key)[1]).timed:
        degrees = np.diff(partition.arrays[f"{edge_type.id}/colptr"])
        found.append(np.repeat(partition.arrays[f"{dst.id}/time"], degrees))
    return [own for own in found if own is not None]


def _chosen(partition: Partition, edge_type: EdgeType, choice: Choice) -> Array:
    if choice is None:
        return ~partition.hidden(edge_type)
    if isinstance(choice, TimeRange):
        time = reduce(np.maximum, _times(partition, edge_type))
        return (time > choice.after) & (time <= choice.latest)
    ids = partition.arrays[f"{edge_type.id}/edges"][:, 1]
    return (choice[ids >> 3] >> (ids & 7).astype(np.uint8) & 1).view(np.bool_)


def _list_chosen(local: LocalPartitions, edge_type: EdgeType, choice: Choice) -> list[Array]:
    partition = local.only
    edges = partition.edge_list(edge_type, _chosen(partition, edge_type, choice))
    found, nodes = [edges["id"], edges["src"], edges["dst"]], partition.nodes(edge_type)
    if choice is None and len((added := partition.added(edge_type, nodes)).values):
        more = added.values[:, 1], added.values[:, 0], np.repeat(nodes, added.sizes)
        return [np.concatenate(both) for both in zip(found, more)]
    return found


def _count_shown(local: LocalPartitions, edge_type: EdgeType) -> int:
    added = local.only.added(edge_type, local.only.nodes(edge_type))
    return int(np.count_nonzero(~local.only.hidden(edge_type))) + len(added.values)


def count_edges(partitions: Partitions, edge_type: EdgeType) -> int:
    """How many edges a view shows."""
    return sum(ask_all(partitions, _count_shown, edge_type))


def list_edges(partitions: Partitions, edge_type: EdgeType, choice: Choice) -> list[Array]:
    """The ids, sources and destinations of the chosen edges, in the order of their ids.

    A mask or a range chooses among all edges, also those that a view hides.
    """
    found = ask_all(partitions, _list_chosen, edge_type, partitions.share(choice))
    ids, src, dst = (np.concatenate(column) for column in zip(*found))
    if 8 * len(ids) <= edge_type.count:
        order = np.argsort(ids)
    else:  # a counting sort
        order = np.full(ids.max() + 1, -1, ids.dtype)
        order[ids] = np.arange(len(ids), dtype=ids.dtype)
        order = order[order >= 0]
    return [ids[order], src[order], dst[order]]


def _codes(
    partition: Partition, edge_type: EdgeType, ends: Array, by_time: bool, keep: Any
) -> Array:
    """What tells edges of one column apart: the other end and, `by_time`, their own time. That is
    not stored apart, but its sum with both ends' times is the same in either direction."""
    ends = ends.astype(np.int64)
    if not by_time:
        return ends
    total = reduce(np.add, (own[keep] for own in _times(partition, edge_type)))
    return random.fold_each(random.fold_each(ends, ends), total.copy())


def _held_out(
    local: LocalPartitions, edge_type: EdgeType, choice: Choice, by_time: bool
) -> tuple[Array, Array]:
    """The destination and code that the reverse of each edge that is not chosen would have."""
    keep = ~_chosen(local.only, edge_type, choice)
    edges = local.only.edge_list(edge_type, keep)
    return edges["src"], _codes(local.only, edge_type, edges["dst"], by_time, keep)


def _hidden_bits(
    local: LocalPartitions,
    edge_type: EdgeType,
    choice: Choice,
    held_out: list[tuple[bool, Array, Array]],
) -> Array:
    partition = local.only
    hidden = partition.hidden(edge_type) | ~_chosen(partition, edge_type, choice)
    colptr, edges = (partition.arrays[f"{edge_type.id}/{name}"] for name in ("colptr", "edges"))
    for by_time, dst, codes in held_out:
        ptr, places = sort_by_column(dst, dst, partition.parts, len(colptr) - 1, colptr.dtype)
        listed = codes[places[:, 1]]
        csc.sort_columns(ptr, places, listed)
        own = _codes(partition, edge_type, edges[:, 0], by_time, slice(None))
        pairs.mark_listed(colptr, own, ptr, listed, hidden)
    return np.packbits(hidden, bitorder="little")


def restrict(partitions: Partitions, choices: dict[str, Choice]) -> Partitions:
    """Hide the edges that are not chosen, and their reverses. `choices` is by edge type id.

    Where both types have their own times, only a reverse at the same time is hidden.
    """
    schema, parts = partitions.schema, range(partitions.parts)
    shared = {id_: partitions.share(choice) for id_, choice in choices.items()}
    arrays: list[dict[str, Array]] = [{} for _ in parts]
    split = [t for t in schema.edge_types if t.id in choices]
    reverses = {t.id: {own.id for own in schema.reverses(t.key)} for t in split}
    for edge_type in schema.edge_types:
        held_out: dict[int, list[tuple[bool, Array, Array]]] = {part: [] for part in parts}
        for other in (t for t in split if edge_type.id in reverses[t.id]):
            by_time = edge_type.own_time and other.own_time
            found = ask_all(partitions, _held_out, other, shared[other.id], by_time)
            dst, codes = (np.concatenate(column) for column in zip(*found))
            for part, own in book.split(dst, partitions.parts).items():
                held_out[part].append((by_time, dst[own], codes[own]))
        questions = {part: (edge_type, shared.get(edge_type.id), held_out[part]) for part in parts}
        bits = partitions.ask(_hidden_bits, questions)
        if any(own.any() for own in bits.values()):
            for part in parts:
                arrays[part][f"{edge_type.id}/hidden"] = bits[part]
    return partitions.extended(arrays)
