"""The nodes that may stand in for one end of a link, and drawing among them.

Nodes are ranked by their time or, lacking one, by that of their first edge. The candidates at a
given time are then the first so many of a ranking, or the last so many. Each run of `CHUNK` ids is
ranked on its own and served by one partition, so that no process holds an array over all nodes and
the partition count leaves no trace.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from raysample.kernels import pairs
from raysample.kernels.jit import Array
from raysample.sampling.partitions import LocalPartitions, Partitions, read_rows
from raysample.store import times
from raysample.store.schema import EdgeType, NodeType

CHUNK = 1 << 22


class _Chunk(NamedTuple):
    ids: Array  # by rank, without the nodes of weight 0
    times: Array  # keys, by rank
    first: Array  # keys, by id
    weights: Array | None  # by rank
    sums: Array | None  # [2, ranks + 1]: running weights from the front, and from the back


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
    rule: Literal["any", "exists", "same history"]
    chunks: tuple[Any, ...]  # shared `_Chunk`s; none if any node is as likely as any other

    @classmethod
    def rank(
        cls, partitions: Partitions, node_type: NodeType, temporal: bool, weights: Array | None
    ) -> "Candidates":
        touching = [t for t in partitions.schema.edge_types if node_type.key in t.key[::2]]
        timed = [edge_type for edge_type in touching if edge_type.timed]
        rule: Any = "any"
        if temporal and (node_type.timed or timed):
            rule = "exists" if node_type.timed else "same history"
        chunks = []
        for start in (
            range(0, node_type.count, CHUNK) if rule != "any" or weights is not None else ()
        ):
            ids = np.arange(
                start, min(start + CHUNK, node_type.count), dtype=partitions.schema.index_dtype
            )
            first = np.full(len(ids), times.NEVER)
            if rule == "exists":
                first = read_rows(partitions, f"{node_type.id}/time", ids)
            for part in range(partitions.parts) if rule == "same history" else ():
                question = node_type.key, timed, start, len(ids)
                np.minimum(first, partitions.ask(_first_times, {part: question})[part], out=first)
            chunks.append(
                partitions.share(_rank(ids, first, None if weights is None else weights[ids]))
            )
        return cls(node_type.count, rule, tuple(chunks))

    def pools(self, partitions: Partitions, nodes: Array, at: Array | None) -> Pools:
        """Who may stand in for each of `nodes`, at the times `at`."""
        if not self.chunks:
            counts = np.full((len(nodes), 1), self.count)
            return Pools(np.zeros(len(nodes), np.bool_), counts, counts.astype(np.float64))
        latest = np.full(len(nodes), times.NEVER)
        if self.rule != "any" and at is not None and partitions.schema.times:
            latest = times.visible_key(at, partitions.schema, self.rule == "same history")
        chunk_of, from_back = nodes // CHUNK, np.zeros(len(nodes), np.bool_)
        questions = {c: (latest, nodes[chunk_of == c] % CHUNK) for c in range(len(self.chunks))}
        answers = self._ask(partitions, _measure, questions)
        for c, (_, _, first) in answers.items() if self.rule == "same history" else ():
            from_back[chunk_of == c] = first > latest[chunk_of == c]
        counts, masses = (
            np.stack([np.where(from_back, own[k][1], own[k][0]) for own in answers.values()], 1)
            for k in (0, 1)
        )
        return Pools(from_back, counts, masses)

    def draw(self, partitions: Partitions, pools: Pools, fractions: Array) -> Array:
        """One node from each pool, none of which is empty."""
        chunk_of, share = np.zeros(len(fractions), np.int64), fractions
        if len(self.chunks) > 1:
            ends = np.cumsum(pools.masses, 1)
            mass = np.minimum(fractions * ends[:, -1], np.nextafter(ends[:, -1], 0))
            chunk_of = (ends <= mass[:, None]).sum(1)
            own = np.arange(len(mass)), chunk_of
            share = np.clip(1 - (ends[own] - mass) / pools.masses[own], 0, 1)
        counts = pools.counts[np.arange(len(share)), chunk_of]
        if not self.chunks:
            return _uniform_rank(share, counts)
        return self._by_chunk(partitions, _draw, chunk_of, pools.from_back, counts, share)[0]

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
        answers = partitions.ask(_on_chunks, requests)
        found = {c: answer for p, own in served.items() for c, answer in zip(own, answers[p])}
        return dict(sorted(found.items()))


def _rank(ids: Array, first: Array, weights: Array | None) -> _Chunk:
    order = np.argsort(first, kind="stable")
    if weights is None:
        return _Chunk(ids[order], first[order], first, None, None)
    order = order[weights[order] > 0]
    sums = np.zeros((2, len(order) + 1))
    np.cumsum([weights[order], weights[order[::-1]]], 1, out=sums[:, 1:])
    return _Chunk(ids[order], first[order], first, weights[order], sums)


def _first_times(
    local: LocalPartitions, node_key: str, edge_types: list[EdgeType], start: int, size: int
) -> Array:
    first, partition = np.full(size, times.NEVER), local.only
    for edge_type in edge_types:
        edges = partition.edge_list(edge_type, ~partition.hidden(edge_type))
        for end, key in zip(("src", "dst"), edge_type.key[::2]):
            if key == node_key:
                pairs.lower_first_times(edges[end], edges["time"], start, first)
    return first


def _on_chunks(
    _: LocalPartitions, function: Callable[..., Any], questions: list[tuple], *chunks: _Chunk
) -> list[Any]:
    return [function(chunk, *question) for chunk, question in zip(chunks, questions)]


def _measure(chunk: _Chunk, latest: Array, rows: Array) -> tuple[Array, Array, Array]:
    before = np.searchsorted(chunk.times, latest, "right")
    counts = np.stack([before, len(chunk.ids) - before])
    masses = counts * 1.0 if chunk.sums is None else np.take_along_axis(chunk.sums, counts, 1)
    return counts, masses, chunk.first[rows]


def _uniform_rank(fractions: Array, counts: Array) -> Array:
    return np.minimum((fractions * counts).astype(np.int64), counts - 1)


def _draw(chunk: _Chunk, from_back: Array, counts: Array, fractions: Array) -> tuple[Array, Any]:
    ranks = _uniform_rank(fractions, counts)
    for side, sums in enumerate(() if chunk.sums is None else chunk.sums):
        own = from_back == side
        found = np.searchsorted(sums, fractions[own] * sums[counts[own]], "right")
        ranks[own] = np.minimum(found, counts[own]) - 1
    return _at_rank(chunk, from_back, ranks)


def _at_rank(chunk: _Chunk, from_back: Array, ranks: Array) -> tuple[Array, Any]:
    ranks = np.where(from_back, ~ranks, ranks)
    return chunk.ids[ranks], 1.0 if chunk.weights is None else chunk.weights[ranks]
