"""The locality order, and where it puts each node for some number of partitions."""

import importlib
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from raysample.kernels import book, ragged
from raysample.kernels.jit import Array
from raysample.locality.source import Source
from raysample.store import waiting
from raysample.store.schema import Column, EdgeType, NodeType, Schema, Table, integers_up_to

_EVEN_ENOUGH = 1.1  # the largest partition over the mean, if partitions end where regions do
_DIRECTORY_BYTES = 12  # for each node: its place, its id, and its position in the order
_SMALL_ROW = 16  # bytes. Looking up such a row's place would cost more than fetching it.


class Order(NamedTuple):
    """The vertices are the nodes of all types, one type after another."""

    vertices: Array  # in the order
    regions: Array  # the offsets of the regions among them


class Placement(NamedTuple):
    """Where the nodes of one type lie."""

    places: Array  # by id
    members: list[Array]  # each partition's ids, by row
    positions: list[Array]  # theirs in the order, if there is one


def _attribute_bytes(table: Table) -> int:
    return sum(column.stored_size for column in table.columns.values())


def keeps_attributes_near(edge_type: EdgeType) -> bool:
    """Whether its attributes lie with the edges, in a store with an order."""
    return _attribute_bytes(edge_type) > _SMALL_ROW


def vertex_sizes(source: Source, schema: Schema) -> Array:
    """int64: about how many bytes each vertex brings to its partition, with its in-edges."""
    index = schema.index_dtype.itemsize
    sizes = {
        t.id: np.full(t.count, _DIRECTORY_BYTES + _attribute_bytes(t) + 8 * t.timed, np.int64)
        for t in schema.node_types
    }
    for t in schema.edge_types:
        per_edge = 2 * index + 8 * t.timed + 16 * t.weighted
        per_edge += _attribute_bytes(t) if keeps_attributes_near(t) else 0
        sizes[schema.ends(t.key)[1].id] += index + np.int64(per_edge) * source.degrees(t)
    return np.concatenate(list(sizes.values()))


def find(source: Source, sizes: Array, scratch: Path) -> Order:
    # Only they need METIS, whose import would swallow a Ctrl-C, or abort the process at one. No
    # thread but the main one is interrupted.
    with waiting.threads("raysample_import", 1) as (pool,):
        pool.submit(importlib.import_module, "raysample.locality.regions").result()
    from raysample.locality import adjacency, regions

    count = regions.count_for(int(sizes.sum()))
    cutter = regions.Cutter(count, scratch, source.progress)
    found = cutter.regions(*adjacency.of_store(source, sizes, scratch))
    vertices = np.argsort(found, kind="stable").astype(integers_up_to(len(sizes)))
    return Order(vertices, ragged.offsets(np.bincount(found, minlength=count)))


def stored(source: Source) -> Order:
    """The order that a store has."""
    schema, firsts = source.schema, ragged.offsets(source.schema.node_counts)
    positions = np.empty(firsts[-1], integers_up_to(firsts[-1]))
    for node_type, first in zip(schema.node_types, firsts):
        name = f"{node_type.id}/order"
        for ids, arrays in source.rows(node_type, {name: Column("int64")}, "Reading the order"):
            positions[ids + first] = arrays[name]
    # A node that was appended shares a neighbor's position.
    vertices = np.argsort(positions, kind="stable").astype(positions.dtype)
    inner = np.searchsorted(positions[vertices], np.array(schema.regions[1:-1], positions.dtype))
    return Order(vertices, np.array([0, *inner, len(vertices)]))


def _bounds(order: Order, sizes: Array, parts: int) -> Array:
    """The offsets of the partitions in the order. A cut through a region cuts many edges."""
    bytes_before = ragged.offsets(sizes[order.vertices])
    mean, numbers = bytes_before[-1] / parts, np.arange(parts + 1)
    bounds = order.regions[np.rint(numbers * (len(order.regions) - 1) / parts).astype(np.int64)]
    if np.diff(bytes_before[bounds]).max() <= _EVEN_ENOUGH * mean:
        return bounds
    return np.append(np.searchsorted(bytes_before, numbers[:-1] * mean), len(sizes))


def in_order(schema: Schema, order: Order, sizes: Array, parts: int) -> dict[str, Placement]:
    """By node type id. Each partition is a stretch of the order."""
    bounds, firsts, found = _bounds(order, sizes, parts), ragged.offsets(schema.node_counts), {}
    for node_type, (first, end) in zip(schema.node_types, pairwise(firsts.tolist())):
        is_its = (order.vertices >= first) & (order.vertices < end)
        positions = np.flatnonzero(is_its).astype(order.vertices.dtype)
        ids = (order.vertices[positions] - first).astype(schema.index_dtype)
        splits = np.searchsorted(positions, bounds[1:-1].astype(positions.dtype))
        members = np.split(ids, splits)
        places = np.empty(len(ids), integers_up_to(max(map(len, members)) * parts))
        for part, some in enumerate(members):
            places[some] = book.ids_at(part, np.arange(len(some)), parts)
        found[node_type.id] = Placement(places, members, np.split(positions, splits))
    return found


def by_id(schema: Schema, node_type: NodeType, parts: int) -> Placement:
    ids = np.arange(node_type.count, dtype=schema.index_dtype)
    return Placement(ids, [ids[book.owned(part, parts)] for part in range(parts)], [])
