"""The labelled links that each mini-batch must not see as edges."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raysample.kernels import buffers, pairs
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, offsets
from raysample.sampling.draws import Banned
from raysample.sampling.pairs import edges_between
from raysample.sampling.partitions import Partitions, read_rows
from raysample.sampling.relations import Inverses, merged
from raysample.store.schema import EdgeType


class Hiding(NamedTuple):
    """An edge type that hides a batch's links."""

    edge_type: EdgeType
    flipped: bool  # it holds them turned round
    by_relation: bool  # only the edges that have the link's relation
    inverses: Inverses  # or one of its inverses


@dataclass(frozen=True)
class Bans:
    """Entries sorted by (edge type, batch, destination, source)."""

    types: Array  # bool [edge types]: which ones hide links
    destinations: Ragged
    sources: Array  # in a type that hides by relation: `~id` of each hidden edge

    @classmethod
    def of(
        cls,
        partitions: Partitions,
        hidings: Sequence[Hiding],
        src: Ragged,
        dst: Ragged,
        relations: Array | None,
    ) -> "Bans":
        """From each batch's links. `relations` runs beside their ends."""
        schema, batches, batch_of = partitions.schema, len(src.ptr) - 1, src.row_of_each()
        by_edge = {hiding.edge_type.id for hiding in hidings if hiding.by_relation}
        ids, entries = [edge_type.id for edge_type in schema.edge_types], []
        for edge_type, flipped, by_relation, inverses in hidings:
            sources, targets = (dst.values, src.values) if flipped else (src.values, dst.values)
            rows = batch_of + ids.index(edge_type.id) * batches
            if edge_type.id in by_edge:
                links, edges = edges_between(partitions, edge_type, sources, targets)
                if by_relation and relations is not None:
                    array = edge_type.column_array(edge_type.RELATIONS)
                    there = read_rows(partitions, array, edges).ravel()
                    is_link = merged(there, inverses) == merged(relations[links], inverses)
                    links, edges = links[is_link], edges[is_link]
                sources, targets, rows = ~edges, targets[links], rows[links]
            entries.append((sources, targets, rows))
        sources, targets, rows = (
            np.concatenate(column, dtype=schema.index_dtype) for column in zip(*entries)
        )
        order = np.lexsort((sources, targets, rows))
        ptr = offsets(np.bincount(rows, minlength=len(ids) * batches))
        hiding_ids = {hiding.edge_type.id for hiding in hidings}
        types = np.array([id_ in hiding_ids for id_ in ids])
        return cls(types, Ragged(targets[order], ptr), sources[order])

    def at(self, frontier: Ragged) -> Banned:
        spans = buffers.empty((len(frontier.values), 2), np.int64)
        pairs.equal_ranges(*self.destinations, *frontier, spans)
        return Banned(self.types, spans, self.sources)
