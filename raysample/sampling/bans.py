"""The labelled links that each mini-batch must not see as edges."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raysample.kernels import buffers, pairs
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.sampling import numbering
from raysample.sampling.draws import Banned
from raysample.sampling.pairs import edges_between
from raysample.sampling.partitions import Partitions, read_rows
from raysample.sampling.relations import Inverses, merged
from raysample.store.schema import Direction, EdgeType


class Hiding(NamedTuple):
    """An edge type that hides a batch's links."""

    edge_type: EdgeType
    flipped: bool  # it holds them turned round
    by_relation: bool  # only the edges that have the link's relation
    inverses: Inverses  # or one of its inverses


class Labelled(NamedTuple):
    """Each batch's links of one type, and where they are to be hidden."""

    hidings: Sequence[Hiding]
    src: Ragged
    dst: Ragged
    relations: Array | None  # beside their ends


@dataclass(frozen=True)
class Bans:
    types: Array  # bool [edge types]: which ones hide links
    num_nodes: int  # of the largest type
    destinations: Ragged  # distinct, in a row for each edge type and batch
    # A sorted row for each destination. In a type that hides by relation: `~id` of each edge.
    sources: Ragged

    @classmethod
    def of(
        cls, partitions: Partitions, labelled: Sequence[Labelled], direction: Direction
    ) -> "Bans":
        """For the edge types that are followed in that direction."""
        schema, batches = partitions.schema, len(labelled[0].src.ptr) - 1
        hidings = [(links, hiding) for links in labelled for hiding in links.hidings]
        by_edge = {hiding.edge_type.id for _, hiding in hidings if hiding.by_relation}
        followed, entries = schema.followed(direction), []
        types = np.zeros(len(followed), np.bool_)
        for links, hiding in hidings:
            ends = links.src.values, links.dst.values
            src, dst = ends[::-1] if hiding.flipped else ends
            batch_of, edges = links.src.row_of_each(), None
            if hiding.edge_type.id in by_edge:
                found, edges = _edges(partitions, hiding, src, dst, links.relations)
                src, dst, batch_of = src[found], dst[found], batch_of[found]
            for number, (shown, stored) in enumerate(followed):
                if stored.id == hiding.edge_type.id:
                    far, near = (src, dst) if shown is stored else (dst, src)
                    banned = far if edges is None else ~edges
                    entries.append((banned, near, batch_of + number * batches))
                    types[number] = True
        sources, targets, rows = (
            np.concatenate(column, dtype=schema.index_dtype) for column in zip(*entries)
        )
        order = rows.argsort(kind="stable")  # which is quick for a few sorted stretches
        sources, targets, rows = sources.take(order), targets.take(order), rows.take(order)
        ptr = rows.searchsorted(np.arange(len(followed) * batches + 1, dtype=rows.dtype))
        num_nodes = max(node_type.count for node_type in schema.node_types)
        destinations, positions = numbering.distinct_in_rows(Ragged(targets, ptr), num_nodes)
        numbers, grouped = destinations.ptr.take(rows) + positions, np.empty_like(sources)
        runs = pairs.group_sources(numbers, sources, len(destinations.values), grouped)
        return cls(types, num_nodes, destinations, Ragged(grouped, runs))

    def at(self, frontier: Ragged) -> Banned:
        positions = numbering.positions_in_rows(frontier, self.destinations, self.num_nodes)
        spans = buffers.empty((len(positions), 2), np.int64)
        pairs.spans_of_runs(positions, frontier.ptr, self.destinations.ptr, self.sources.ptr, spans)
        return Banned(self.types, spans, self.sources.values)


def _edges(
    partitions: Partitions, hiding: Hiding, src: Array, dst: Array, relations: Array | None
) -> tuple[Array, Array]:
    """For each edge that stands for one of the links: the link's position, and the edge's id."""
    edge_type, _, by_relation, inverses = hiding
    links, edges = edges_between(partitions, edge_type, src, dst)
    if not by_relation or relations is None:
        return links, edges
    there = read_rows(partitions, edge_type.column_array(edge_type.RELATIONS), edges).ravel()
    is_link = merged(there, inverses) == merged(relations[links], inverses)
    return links[is_link], edges[is_link]
