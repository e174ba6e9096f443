"""Making a view: hiding the edges that are not chosen, and those that stand for them elsewhere."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from raysample.kernels import book, keys, random
from raysample.kernels.computed import Computed
from raysample.kernels.jit import Array
from raysample.sampling.partitions import LocalPartitions, Partitions, read_rows
from raysample.sampling.relations import Inverses, merged
from raysample.sampling.splits import Choice, TimeRange, ask_runs, is_chosen, times_of
from raysample.store.runs import Run, runs
from raysample.store.schema import EdgeType

_PARTITIONS_AT_ONCE = 16


class Echo(NamedTuple):
    """A type in which a view hides the edges that stand for another type's held-out ones."""

    held_out: EdgeType
    edge_type: EdgeType
    flipped: bool  # they stand there turned round
    by_time: bool  # only an edge at the same time does
    by_relation: bool  # only an edge with the same relation does
    inverses: Inverses  # or with one of its inverses


def restrict(partitions: Partitions, choices: dict[str, Choice], echoes: list[Echo]) -> Partitions:
    """Hide the edges that are not chosen, and their echoes. `choices` is by edge type id."""
    echoes = [echo for echo in echoes if not _is_out_of_range_anyway(echo, choices)]
    shared = {id_: partitions.share(choice) for id_, choice in choices.items()}
    with_relations = {t.id: t for e in echoes if e.by_relation for t in (e.held_out, e.edge_type)}
    relations = {i: partitions.share(_relations(partitions, t)) for i, t in with_relations.items()}
    parts = range(partitions.parts)
    arrays: list[dict[str, Array]] = [{} for _ in parts]
    for edge_type in partitions.schema.edge_types:
        own_echoes = [echo for echo in echoes if echo.edge_type == edge_type]
        held_out = [
            _codes_by_owner(partitions, e, shared[e.held_out.id], relations.get(e.held_out.id))
            for e in own_echoes
        ]
        question = edge_type, shared.get(edge_type.id), relations.get(edge_type.id), own_echoes
        bits: dict[int, Array] = {}
        for first in parts[::_PARTITIONS_AT_ONCE]:
            some = parts[first : first + _PARTITIONS_AT_ONCE]
            questions = {p: (*question, [codes.pop(p) for codes in held_out]) for p in some}
            bits |= partitions.ask(_hidden_bits, questions)
        if any(some_bits.any() for some_bits in bits.values()):
            for part in parts:
                arrays[part][f"{edge_type.id}/hidden"] = bits[part]
    return partitions.extended(arrays)


def _is_out_of_range_anyway(echo: Echo, choices: dict[str, Choice]) -> bool:
    ranges = [choices.get(edge_type.id) for edge_type in (echo.held_out, echo.edge_type)]
    return (
        echo.by_time
        and all(isinstance(one, TimeRange) for one in ranges)
        and ranges[0] == ranges[1]
    )


def _relations(partitions: Partitions, edge_type: EdgeType) -> Array:
    """Each edge's, in as few bytes as they fit."""
    name = edge_type.column_array(edge_type.RELATIONS)

    def read(ids: Array) -> Array:
        values = read_rows(partitions, name, ids).ravel()
        ends = int(values.min(initial=0)), int(values.max(initial=0))
        return values.astype(np.min_scalar_type(-1 - max(map(abs, ends))))

    return np.concatenate(list(Computed(edge_type.count, read).stretches()))


def _codes(run: Run, kept: Any, flipped: bool, echo: Echo, relations: Array | None) -> Array:
    """A hash of what tells edges apart: their ends, and maybe their time and relation.

    An edge's own time is not stored apart, but its sum with both ends' is the same either way.
    """
    marks = [run.dst[kept], run.src[kept]] if flipped else [run.src[kept], run.dst[kept]]
    if echo.by_time:
        marks.append(reduce(np.add, (times[kept] for times in times_of(run, "time", "earliest"))))
    if echo.by_relation and relations is not None:
        marks.append(merged(relations[run.ids[kept]].astype(np.int64), echo.inverses))
    codes = np.zeros(len(marks[0]), np.int64)
    for mark in marks:
        codes = random.fold_each(codes, mark.astype(np.int64))
    return codes


def _held_out(run: Run, echo: Echo, choice: Choice, relations: Array | None) -> tuple[Array, Array]:
    """The destination and the code that the echo of each edge that is not chosen would have."""
    kept = np.flatnonzero(~is_chosen(run, choice))
    dst = (run.src if echo.flipped else run.dst)[kept]
    return dst, _codes(run, kept, echo.flipped, echo, relations)


def _codes_by_owner(
    partitions: Partitions, echo: Echo, choice: Any, relations: Any
) -> dict[int, list[Array]]:
    """For each partition, the codes of the edges that it is to hide, in pieces."""
    found: dict[int, list[Array]] = {part: [] for part in range(partitions.parts)}
    node_type = partitions.schema.ends(echo.edge_type.key)[1]
    for dst, codes in ask_runs(partitions, echo.held_out, _held_out, echo, choice, relations):
        (places,) = partitions.places([(node_type.id, dst)])
        for part, positions in book.split(places, partitions.parts).items():
            found[part].append(codes[positions])
    return found


def _hidden_bits(
    local: LocalPartitions,
    edge_type: EdgeType,
    choice: Choice,
    relations: Array | None,
    echoes: Sequence[Echo],
    held_out: Sequence[list[Array]],
) -> Array:
    sets = [(echo, keys.set_of(pieces)) for echo, pieces in zip(echoes, held_out) if pieces]
    bits = []
    for run in runs(local.only, edge_type):
        hidden = run.hidden() | ~is_chosen(run, choice)
        for echo, listed in sets:
            keys.mark_members(_codes(run, slice(None), False, echo, relations), listed, hidden)
        bits.append(np.packbits(hidden, bitorder="little"))
    return np.concatenate(bits)
