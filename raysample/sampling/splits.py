"""Choosing edges by a mask or a time range: as labels, or as the only ones that a view shows."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from raysample.kernels import book, csc, pairs, random
from raysample.kernels.jit import Array
from raysample.sampling.partitions import LocalPartitions, Partitions, ask_all, read_rows
from raysample.sampling.relations import Inverses, merged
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


def _times(partition: Partition, edge_type: EdgeType, *names: str) -> list[Array]:
    """These arrays of times, and that of each edge's destination, as far as they exist."""
    found = [partition.get(edge_type, name) for name in names]
    if (dst := partition.schema.ends(edge_type.key)[1]).timed:
        degrees = np.diff(partition.arrays[f"{edge_type.id}/colptr"])
        found.append(np.repeat(partition.arrays[f"{dst.id}/time"], degrees))
    return [times for times in found if times is not None]


def _chosen(partition: Partition, edge_type: EdgeType, choice: Choice) -> Array:
    if choice is None:
        return ~partition.hidden(edge_type)
    if isinstance(choice, TimeRange):
        time = reduce(np.maximum, _times(partition, edge_type, "time"))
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


class Echo(NamedTuple):
    """A type in which a view hides the edges that stand for another type's held-out ones."""

    held_out: EdgeType
    edge_type: EdgeType
    flipped: bool  # they stand there turned round
    by_time: bool  # only an edge at the same time does
    by_relation: bool  # only an edge with the same relation does
    inverses: Inverses  # or with one of its inverses


def _codes(
    partition: Partition,
    edge_type: EdgeType,
    keep: Array | slice,
    ends: Array,
    echo: Echo,
    relations: Array | None,
) -> Array:
    """What tells the kept edges of one column apart: the other end, and maybe time and relation.

    An edge's own time is not stored apart, but its sum with both ends' is the same either way.
    """
    codes = ends.astype(np.int64)
    marks = []
    if echo.by_time:
        every = _times(partition, edge_type, "time", "earliest")
        marks.append(reduce(np.add, (times[keep] for times in every)))
    if echo.by_relation and relations is not None:
        ids = partition.arrays[f"{edge_type.id}/edges"][keep, 1]
        marks.append(merged(relations[ids], echo.inverses))
    for mark in marks:
        codes = random.fold_each(random.fold_each(codes, codes), mark.astype(np.int64))
    return codes


def _held_out(
    local: LocalPartitions, echo: Echo, choice: Choice, relations: Array | None
) -> tuple[Array, Array]:
    """The destination and the code that the echo of each edge that is not chosen would have."""
    keep = ~_chosen(local.only, echo.held_out, choice)
    edges = local.only.edge_list(echo.held_out, keep)
    src, dst = (edges["dst"], edges["src"]) if echo.flipped else (edges["src"], edges["dst"])
    return dst, _codes(local.only, echo.held_out, keep, src, echo, relations)


def _hidden_bits(
    local: LocalPartitions,
    edge_type: EdgeType,
    choice: Choice,
    relations: Array | None,
    held_out: list[tuple[Echo, Array, Array]],
) -> Array:
    partition = local.only
    hidden = partition.hidden(edge_type) | ~_chosen(partition, edge_type, choice)
    colptr, edges = (partition.arrays[f"{edge_type.id}/{name}"] for name in ("colptr", "edges"))
    for echo, places, codes in held_out:
        ptr, order = sort_by_column(places, places, partition.parts, len(colptr) - 1, colptr.dtype)
        listed = codes[order[:, 1]]
        csc.sort_columns(ptr, order, listed)
        stored = _codes(partition, edge_type, slice(None), edges[:, 0], echo, relations)
        pairs.mark_listed(colptr, stored, ptr, listed, hidden)
    return np.packbits(hidden, bitorder="little")


def restrict(partitions: Partitions, choices: dict[str, Choice], echoes: list[Echo]) -> Partitions:
    """Hide the edges that are not chosen, and their echoes. `choices` is by edge type id."""
    parts = range(partitions.parts)
    shared = {id_: partitions.share(choice) for id_, choice in choices.items()}
    with_relations = {
        edge_type.id: edge_type
        for echo in echoes
        if echo.by_relation
        for edge_type in (echo.held_out, echo.edge_type)
    }
    relations = {
        id_: partitions.share(
            read_rows(partitions, t.column_array(t.RELATIONS), np.arange(t.count)).ravel()
        )
        for id_, t in with_relations.items()
    }
    arrays: list[dict[str, Array]] = [{} for _ in parts]
    for edge_type in partitions.schema.edge_types:
        held_out: dict[int, list[tuple[Echo, Array, Array]]] = {part: [] for part in parts}
        for echo in (echo for echo in echoes if echo.edge_type == edge_type):
            split = echo.held_out.id
            split_relations = relations[split] if echo.by_relation else None
            found = ask_all(partitions, _held_out, echo, shared[split], split_relations)
            dst, codes = (np.concatenate(column) for column in zip(*found))
            (places,) = partitions.places([(partitions.schema.ends(edge_type.key)[1].id, dst)])
            for part, entries in book.split(places, partitions.parts).items():
                held_out[part].append((echo, places[entries], codes[entries]))
        question = edge_type, shared.get(edge_type.id), relations.get(edge_type.id)
        bits = partitions.ask(_hidden_bits, {part: (*question, held_out[part]) for part in parts})
        if any(some.any() for some in bits.values()):
            for part in parts:
                arrays[part][f"{edge_type.id}/hidden"] = bits[part]
    return partitions.extended(arrays)
