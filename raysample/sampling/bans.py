"""The labelled pairs that each mini-batch must not see as edges."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from raysample.kernels import buffers, pairs
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, stack_named
from raysample.sampling.draws import Banned
from raysample.store.schema import Schema


@dataclass(frozen=True)
class Bans:
    """Pairs sorted by (edge type, batch, destination, source)."""

    types: Array  # bool [edge types]: which ones hide pairs
    destinations: Ragged
    sources: Array

    @classmethod
    def of(cls, schema: Schema, hidden: Mapping[str, tuple[Ragged, ...]]) -> "Bans":
        """From each batch's sources and destinations, by the ids of some edge types."""
        ids = [t.id for t in schema.edge_types]
        src, dst = (stack_named({k: v[end] for k, v in hidden.items()}, ids) for end in (0, 1))
        order = np.lexsort((src.values, dst.values, dst.row_of_each()))
        types = np.array([id_ in hidden for id_ in ids])
        return cls(types, Ragged(dst.values[order], dst.ptr), src.values[order])

    def at(self, frontier: Ragged) -> Banned:
        spans = buffers.empty((len(frontier.values), 2), np.int64)
        pairs.equal_ranges(*self.destinations, *frontier, spans)
        return Banned(self.types, spans, self.sources)
