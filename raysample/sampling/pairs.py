"""Asking the partitions about pairs of nodes: whether an edge joins them, and which."""

import numpy as np

from raysample.kernels import book
from raysample.kernels.jit import Array
from raysample.sampling.draws import NO_PLACES, NO_TIMES
from raysample.sampling.partitions import LocalPartitions, Partitions
from raysample.store.schema import EdgeType


def _by_owner(
    partitions: Partitions, edge_type: EdgeType, dst: Array
) -> tuple[dict[int, Array], dict[int, Array]]:
    """For each partition, the positions of its destinations, and their places as in a `Query`."""
    node_type = partitions.schema.ends(edge_type.key)[1]
    (places,) = partitions.places([(node_type.id, dst)])
    shares = book.split(places, partitions.parts)
    return shares, {p: places[at] if node_type.is_placed else NO_PLACES for p, at in shares.items()}


def are_linked(
    partitions: Partitions, edge_type: EdgeType, src: Array, dst: Array, latest: Array | None = None
) -> Array:
    """Whether each pair has a visible edge. `latest` holds a time's key for each, to stop at."""
    src, dst = (ends.astype(partitions.schema.index_dtype) for ends in (src, dst))
    (shares, places), questions = _by_owner(partitions, edge_type, dst), {}
    for part, asked in shares.items():
        until = latest[asked] if latest is not None and edge_type.timed else NO_TIMES
        questions[part] = edge_type.key, src[asked], dst[asked], places[part], until
    linked = np.zeros(len(src), np.bool_)
    for part, answer in partitions.ask(_are_linked, questions).items():
        linked[shares[part]] = answer
    return linked


def _are_linked(local: LocalPartitions, key: tuple[str, str, str], *question: Array) -> Array:
    return local.columns.are_linked(local.schema.edge_type(key), *question)


def edges_between(
    partitions: Partitions, edge_type: EdgeType, src: Array, dst: Array
) -> tuple[Array, Array]:
    """Every stored edge of these pairs, also if a view hides it: its pair's position, its id."""
    src, dst = (ends.astype(partitions.schema.index_dtype) for ends in (src, dst))
    shares, places = _by_owner(partitions, edge_type, dst)
    questions = {p: (edge_type.key, src[at], dst[at], places[p]) for p, at in shares.items()}
    positions, ids = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for part, found in partitions.ask(_edges_between, questions).items():
        positions.append(shares[part][found[:, 0]])
        ids.append(found[:, 1])
    return np.concatenate(positions), np.concatenate(ids)


def _edges_between(local: LocalPartitions, key: tuple[str, str, str], *question: Array) -> Array:
    return local.columns.edges_between(local.schema.edge_type(key), *question)
