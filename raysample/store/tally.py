"""What a schema learns from its partitions: mirrors, degrees, the time range and a fingerprint."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from raysample.kernels import hashes
from raysample.kernels.jit import Array
from raysample.store.manifest import File, Manifest
from raysample.store.schema import Schema
from raysample.store.times import ALWAYS, NEVER


@dataclass(frozen=True)
class Tally:
    """What one partition adds to the schema for one table. Hashes add up over partitions."""

    table: str
    content: int
    forward: int = 0
    backward: int = 0
    max_degree: int = 0
    first: int = NEVER
    last: int = ALWAYS
    cut: int = 0  # edges whose sources another partition owns


def tally_node_times(table: str, ids: Array, keys: Array) -> Tally:
    first, last = int(keys.min(initial=NEVER)), int(keys.max(initial=ALWAYS))
    return Tally(table, hashes.hash_pairs(ids.astype(np.int64), keys)[0], first=first, last=last)


def manifest_of(schema: Schema, written: Sequence[tuple[File, list[Tally]]]) -> Manifest:
    """Given each partition's file and tallies."""
    tallies = [tally for _, some in written for tally in some]
    files = tuple((file,) for file, _ in written)
    return Manifest(complete(schema, tallies), files, cut=sum(tally.cut for tally in tallies))


def complete(schema: Schema, tallies: Iterable[Tally]) -> Schema:
    """Add the mirrors, degrees, time range and fingerprint, given all partitions' tallies."""
    by_table: dict[str, list[Tally]] = {table.id: [] for table in schema.tables}
    for tally in tallies:
        by_table[tally.table].append(tally)

    def totals(field: str) -> dict[str, int]:
        return {id_: sum(getattr(t, field) for t in own) % 2**64 for id_, own in by_table.items()}

    forward, backward, content = totals("forward"), totals("backward"), totals("content")
    edge_types = tuple(
        replace(
            own,
            max_degree=max(tally.max_degree for tally in by_table[own.id]),
            mirrors=tuple(
                other.id
                for other in schema.edge_types
                if own.count and other.key[::-2] == own.key[::2]
                if backward[other.id] == forward[own.id]
            ),
        )
        for own in schema.edge_types
    )
    times = schema.times
    timed = [tally for own in by_table.values() for tally in own if tally.first <= tally.last]
    if times and timed:
        times = replace(times, first=min(t.first for t in timed), last=max(t.last for t in timed))
    identity = repr([(table.key, table.count, content[table.id]) for table in schema.tables])
    fingerprint = hashlib.blake2b(identity.encode(), digest_size=8).hexdigest()
    return replace(schema, edge_types=edge_types, times=times, fingerprint=fingerprint)
