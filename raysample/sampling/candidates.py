"""The nodes that may stand in for one end of a link, and drawing among them.

Nodes are ranked by their time or, lacking one, by that of their first edge. The candidates at a
given time are then the first so many of a ranking, or the last so many. Each run of `CHUNK` ids is
ranked on its own and served by one partition, so that no process holds an array over all nodes and
the partition count leaves no trace. A large store holds its ranking; a view's takes a pass.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from raysample.kernels import pairs
from raysample.kernels.jit import Array
from raysample.sampling.partitions import LocalPartitions, Partitions, read_rows
from raysample.store import times
from raysample.store.mapping import Stored
from raysample.store.partition import Partition
from raysample.store.runs import runs
from raysample.store.schema import EdgeType, NodeType, Schema

CHUNK = 1 << 22


Rule = Literal["any", "exists", "same history"]


class _Chunk(NamedTuple):
    ids: Stored  # by rank, without the nodes of weight 0
    times: Stored  # keys, by rank
    first: Stored  # keys, by id
    weights: Array | None = None  # by rank
    sums: Array | None = None  # [2, ranks + 1]: running weights from the front, and from the back


_STORED = _Chunk._fields[:3]


class Pools(NamedTuple):
    """Sets of candidates: for each set and chunk, a count from the ranking's front or back."""

    from_back: Array  # bool [sets]
    counts: Array  # int64 [sets, chunks]
    masses: Array  # float64 [sets, chunks]

    def take(self, sets: Array) -> "Pools":
        return Pools(*(array.take(sets, 0) for array in self))


@dataclass(frozen=True)
class Candidates:
    count: int
    rule: Rule
    # Shared `_Chunk`s, or the names of stored ones. None if any node is as likely as any other.
    chunks: tuple[Any, ...]

    @classmethod
    def rank(
        cls,
        partitions: Partitions,
        node_type: NodeType,
        weights: Array | None,
        *,
        temporal: bool,
        is_view: bool,
    ) -> "Candidates":
        rule = temporal_rule(partitions.schema, node_type) if temporal else "any"
        if rule == "any" and weights is None:
            return cls(node_type.count, rule, ())
        is_stored = rule == "exists" or (rule == "same history" and not is_view)
        if is_stored:
            question = (f"{_chunk_name(node_type, 0)}/first",)
            is_stored = partitions.ask(LocalPartitions.has, {0: question})[0]
        chunks = []
        for number, start in enumerate(range(0, node_type.count, CHUNK)):
            name, stop = _chunk_name(node_type, number), min(start + CHUNK, node_type.count)
            if is_stored and weights is None:
                chunks.append(name)
                continue
            ids = np.arange(start, stop, dtype=partitions.schema.index_dtype)
            if is_stored:
                part = number % partitions.parts
                first = partitions.ask(LocalPartitions.array, {part: (f"{name}/first",)})[part]
            else:
                first = _first_times(partitions, node_type, rule, ids)
            chunk = _rank(ids, first, None if weights is None else weights[start:stop])
            chunks.append(partitions.share(chunk))
        return cls(node_type.count, rule, tuple(chunks))

    def pools(self, partitions: Partitions, nodes: Array, at: Array | None) -> Pools:
        """Who may stand in for each of `nodes`, at the times `at`."""
        if not self.chunks:
            counts = np.full((len(nodes), 1), self.count)
            return Pools(np.zeros(len(nodes), np.bool_), counts, counts.astype(np.float64))
        if self.rule != "any" and at is not None and partitions.schema.times:
            latest = times.visible_key(at, partitions.schema, self.rule == "same history")
        else:
            latest = np.full(len(nodes), times.NEVER)
        chunk_of, from_back = nodes // CHUNK, np.zeros(len(nodes), np.bool_)
        in_chunk = [chunk_of == c for c in range(len(self.chunks))]
        questions = {c: (latest, nodes[own] - c * CHUNK) for c, own in enumerate(in_chunk)}
        answers = self._ask(partitions, _measure, questions)
        for c, (_, _, first) in answers.items() if self.rule == "same history" else ():
            from_back[in_chunk[c]] = first > latest[in_chunk[c]]
        counts = np.empty((len(nodes), len(answers)), np.int64)
        masses = np.empty(counts.shape)
        for c, (both_counts, both_masses, _) in answers.items():
            counts[:, c] = np.where(from_back, both_counts[1], both_counts[0])
            masses[:, c] = np.where(from_back, both_masses[1], both_masses[0])
        return Pools(from_back, counts, masses)

    def draw(self, partitions: Partitions, pools: Pools, sets: Array, fractions: Array) -> Array:
        """One node from each of some `sets` of the pools, none of which is empty."""
        if not self.chunks:
            return _uniform_rank(fractions, self.count)
        if len(self.chunks) == 1:
            question = pools.from_back.take(sets), pools.counts.take(sets), fractions
            ids: Array = self._ask(partitions, _draw, {0: question})[0][0]
            return ids
        from_back, counts, masses = pools.take(sets)
        ends = np.cumsum(masses, 1)
        mass = np.minimum(fractions * ends[:, -1], np.nextafter(ends[:, -1], 0))
        chunk_of = (ends <= mass[:, None]).sum(1)
        own = np.arange(len(mass)), chunk_of
        share = np.clip(1 - (ends[own] - mass) / masses[own], 0, 1)
        return self._by_chunk(partitions, _draw, chunk_of, from_back, counts[own], share)[0]

    def member(self, partitions: Partitions, pools: Pools, numbers: Array) -> tuple[Array, Array]:
        """The node with the given number in each pool, and its weight."""
        if not self.chunks:
            return numbers, np.ones(len(numbers))
        starts = np.cumsum(pools.counts, 1) - pools.counts
        chunk_of = (starts <= numbers[:, None]).sum(1) - 1
        ranks = numbers - starts[np.arange(len(numbers)), chunk_of]
        return self._by_chunk(partitions, _at_rank, chunk_of, pools.from_back, ranks)

    def _by_chunk(
        self, partitions: Partitions, function: Callable[..., Any], chunk_of: Array, *arrays: Array
    ) -> tuple[Array, Array]:
        entries = {c: np.flatnonzero(chunk_of == c) for c in range(len(self.chunks))}
        questions = {c: tuple(a[own] for a in arrays) for c, own in entries.items() if len(own)}
        ids, weights = np.empty(len(chunk_of), np.int64), np.empty(len(chunk_of))
        for c, answer in self._ask(partitions, function, questions).items():
            ids[entries[c]], weights[entries[c]] = answer
        return ids, weights

    def _ask(
        self, partitions: Partitions, function: Callable[..., Any], questions: dict[int, tuple]
    ) -> dict[int, Any]:
        """Run `function(chunk, *question)` on the partition that serves each chunk."""
        served: dict[int, list[int]] = {}
        for c in questions:
            served.setdefault(c % partitions.parts, []).append(c)
        requests = {
            part: (function, [questions[c] for c in own], *(self.chunks[c] for c in own))
            for part, own in served.items()
        }
        answers = partitions.consult(_on_chunks, requests)
        found = {c: answer for p, own in served.items() for c, answer in zip(own, answers[p])}
        return dict(sorted(found.items()))


def timed_edges(schema: Schema, node_type: NodeType) -> list[EdgeType]:
    return [t for t in schema.edge_types if t.timed and node_type.key in t.key[::2]]


def temporal_rule(schema: Schema, node_type: NodeType) -> Rule:
    if node_type.timed:
        return "exists"
    return "same history" if timed_edges(schema, node_type) else "any"


def _chunk_name(node_type: NodeType, number: int) -> str:
    return f"{node_type.id}/ranking/{number}"


def ranking(partition: Partition, node_type: NodeType, first: Array) -> Iterator[tuple[str, Array]]:
    """The arrays of the chunks that a partition stores, given all nodes' first times."""
    starts = list(enumerate(range(0, node_type.count, CHUNK)))
    for number, start in starts[partition.index :: partition.parts]:
        some = first[start : start + CHUNK]
        ids = np.arange(start, start + len(some), dtype=partition.schema.index_dtype)
        chunk = _rank(ids, some, None)
        for name in _STORED:
            yield f"{_chunk_name(node_type, number)}/{name}", getattr(chunk, name).whole()


def _rank(ids: Array, first: Array, weights: Array | None) -> _Chunk:
    order = np.argsort(first, kind="stable")
    if weights is None:
        return _Chunk(Stored(ids[order]), Stored(first[order]), Stored(first))
    order = order[weights[order] > 0]
    sums = np.zeros((2, len(order) + 1))
    np.cumsum([weights[order], weights[order[::-1]]], 1, out=sums[:, 1:])
    return _Chunk(Stored(ids[order]), Stored(first[order]), Stored(first), weights[order], sums)


def lower_first_times(partition: Partition, node_type: NodeType, start: int, first: Array) -> None:
    """Lower the times of the nodes from `start` on to what one partition knows of them."""
    if node_type.timed:
        keys = partition.array(f"{node_type.id}/time")
        pairs.lower_first_times(partition.ids(node_type), keys, start, first)
        return
    for edge_type in timed_edges(partition.schema, node_type):
        for run in runs(partition, edge_type):
            keys = np.where(run.hidden(), times.NEVER, run.get("time"))  # type: ignore[arg-type]
            for end, key in zip(("src", "dst"), edge_type.key[::2]):
                if key == node_type.key:
                    pairs.lower_first_times(getattr(run, end).copy(), keys, start, first)


def _first_times(partitions: Partitions, node_type: NodeType, rule: Rule, ids: Array) -> Array:
    """For a run of ids, where the store does not hold them."""
    if rule == "exists":
        return np.asarray(read_rows(partitions, f"{node_type.id}/time", ids))
    first = np.full(len(ids), times.NEVER)
    for part in range(partitions.parts) if rule == "same history" else ():
        question = node_type, int(ids[0]), len(ids)
        np.minimum(first, partitions.ask(_first_times_in, {part: question})[part], out=first)
    return first


def _first_times_in(local: LocalPartitions, node_type: NodeType, start: int, size: int) -> Array:
    lower_first_times(local.only, node_type, start, first := np.full(size, times.NEVER))
    return first


def _on_chunks(
    local: LocalPartitions, function: Callable[..., Any], questions: list[tuple], *chunks: Any
) -> list[Any]:
    def found(chunk: _Chunk | str) -> _Chunk:
        if isinstance(chunk, str):
            ids, keys, first = (local.only.stored[f"{chunk}/{name}"] for name in _STORED)
            return _Chunk(ids, keys, first)
        return chunk

    return [function(found(chunk), *question) for chunk, question in zip(chunks, questions)]


def _measure(chunk: _Chunk, latest: Array, rows: Array) -> tuple[Array, Array, Array]:
    before = chunk.times.search(latest, "right")
    counts = np.array([before, len(chunk.ids.unchecked) - before])
    masses = counts * 1.0 if chunk.sums is None else np.take_along_axis(chunk.sums, counts, 1)
    return counts, masses, chunk.first.take(rows)


def _uniform_rank(fractions: Array, counts: Array | int) -> Array:
    return np.minimum((fractions * counts).astype(np.int64), counts - 1)


def _draw(chunk: _Chunk, from_back: Array, counts: Array, fractions: Array) -> tuple[Array, Any]:
    ranks = _uniform_rank(fractions, counts)
    for side, sums in enumerate(() if chunk.sums is None else chunk.sums):
        own = from_back == side
        found = np.searchsorted(sums, fractions[own] * sums[counts[own]], "right")
        ranks[own] = np.minimum(found, counts[own]) - 1
    return _at_rank(chunk, from_back, ranks)


def _at_rank(chunk: _Chunk, from_back: Array, ranks: Array) -> tuple[Array, Any]:
    ranks = np.where(from_back, len(chunk.ids.unchecked) - 1 - ranks, ranks)
    return chunk.ids.take(ranks), 1.0 if chunk.weights is None else chunk.weights[ranks]
