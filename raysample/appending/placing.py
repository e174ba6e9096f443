"""Where new nodes and edges will lie: after each partition's rows, and near their neighbors."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from raysample.appending.additions import Addition
from raysample.kernels import book
from raysample.kernels.jit import Array
from raysample.kernels.ragged import offsets
from raysample.sampling.partitions import LocalPartitions, read_rows
from raysample.store.schema import NodeType

_ROUNDS = 3  # in which new nodes follow other new nodes
# A partition takes twice its share of the new nodes, or else grows by a tenth at most.
_MOST_SHARE, _MOST_GROWTH = 2, 0.1


class Placed(NamedTuple):
    """A table's new rows, in the order of their ids."""

    places: Array
    positions: Array | None = None  # of nodes in the locality order: each has a neighbor's


def place_all(stored: LocalPartitions, added: Mapping[str, Addition]) -> dict[str, Placed]:
    """By table id."""
    schema = stored.schema
    placed = {t.id: Placed(t.count + np.arange(added[t.id].count)) for t in schema.tables}
    if schema.is_ordered:
        placed |= _near_neighbors(stored, added)
    for edge_type in (t for t in schema.edge_types if t.is_placed):
        dst = places_of(stored, placed, schema.ends(edge_type.key)[1], added[edge_type.id].ends[1])
        owners = book.owners_of(dst, stored.parts)
        placed[edge_type.id] = Placed(_next_places(owners, edge_type.rows_by_partition))
    return placed


def places_of(
    stored: LocalPartitions, placed: Mapping[str, Placed], node_type: NodeType, ids: Array
) -> Array:
    """Of old and new nodes."""
    places, is_old = np.empty(len(ids), np.int64), ids < node_type.count
    places[is_old] = stored.places([(node_type.id, ids[is_old])])[0]
    places[~is_old] = placed[node_type.id].places[ids[~is_old] - node_type.count]
    return places


def _next_places(owners: Array, rows_by_partition: Sequence[int]) -> Array:
    places, parts = np.empty(len(owners), np.int64), len(rows_by_partition)
    for part, positions in book.split(owners, parts).items():
        rows = rows_by_partition[part] + np.arange(len(positions))
        places[positions] = book.ids_at(part, rows, parts)
    return places


def _near_neighbors(stored: LocalPartitions, added: Mapping[str, Addition]) -> dict[str, Placed]:
    """The new nodes of all types are numbered one type after another, as vertices."""
    types, parts = stored.schema.node_types, stored.parts
    bounds = offsets([added[t.id].count for t in types])
    first_vertex = {t.id: first - t.count for t, first in zip(types, bounds)}  # of id 0
    owners, positions = np.full(bounds[-1], -1), np.zeros(bounds[-1], np.int64)

    votes, among_new = [np.empty((3, 0), np.int64)], [np.empty((2, 0), np.int64)]
    for node_type, ids, other_type, others in _neighbors_of_new(stored, added):
        vertices, is_old = first_vertex[node_type.id] + ids, others < other_type.count
        (places,) = stored.places([(other_type.id, others[is_old])])
        there = read_rows(stored, f"{other_type.id}/order", others[is_old])
        votes.append(np.stack([vertices[is_old], book.owners_of(places, parts), there]))
        among_new.append(np.stack([vertices, first_vertex[other_type.id] + others])[:, ~is_old])
    _follow_most(np.concatenate(votes, 1), parts, owners, positions)
    vertices, others = np.concatenate(among_new, 1)
    for _ in range(_ROUNDS):
        ballots = np.stack([vertices, owners[others], positions[others]])
        _follow_most(
            ballots[:, (owners[vertices] < 0) & (owners[others] >= 0)], parts, owners, positions
        )

    _even_out(owners, np.sum([t.rows_by_partition for t in types], 0))
    return {
        t.id: Placed(_next_places(owners[start:stop], t.rows_by_partition), positions[start:stop])
        for t, start, stop in zip(types, bounds, bounds[1:])
    }


def _neighbors_of_new(
    stored: LocalPartitions, added: Mapping[str, Addition]
) -> Iterator[tuple[NodeType, Array, NodeType, Array]]:
    """New nodes with their type, and beside each one of its neighbors."""
    for edge_type in stored.schema.edge_types:
        both = list(zip(stored.schema.ends(edge_type.key), added[edge_type.id].ends))
        for (node_type, ids), (other_type, others) in (both, both[::-1]):
            is_new = ids >= node_type.count
            yield (
                node_type,
                ids[is_new].astype(np.int64),
                other_type,
                others[is_new].astype(np.int64),
            )


def _follow_most(votes: Array, parts: int, owners: Array, positions: Array) -> None:
    """`votes` has the rows: a vertex, and a neighbor's partition and position."""
    codes = votes[0] * parts + votes[1]
    _, examples, counts = np.unique(codes, return_index=True, return_counts=True)
    ranked = examples[np.lexsort((-counts, votes[0, examples]))]
    vertices, firsts = np.unique(votes[0, ranked], return_index=True)
    owners[vertices], positions[vertices] = votes[1:, ranked[firsts]]


def _even_out(owners: Array, rows: Array) -> None:
    """Deal out the vertices that have no partition, or whose partition has had enough."""
    parts, placed = len(rows), np.flatnonzero(owners >= 0)
    most = np.maximum(np.ceil(_MOST_SHARE * len(owners) / parts), _MOST_GROWTH * rows).astype(int)
    for part, entries in book.split(owners[placed], parts).items():
        owners[placed[entries[most[part] :]]] = -1
    is_left = owners < 0
    emptiest_first = np.argsort(
        rows + np.bincount(owners[~is_left], minlength=parts), kind="stable"
    )
    owners[is_left] = np.resize(emptiest_first, np.count_nonzero(is_left))
