"""A store as one undirected graph, and its coarser forms. Their edges lie in scratch files.

The vertices are the nodes of all types, one type after another.
"""

from pathlib import Path
from typing import Any

import numpy as np

from raysample.kernels import book, clusters, ragged
from raysample.kernels.clusters import Adjacency
from raysample.kernels.jit import Array, default_threads
from raysample.locality.source import STRETCH_EDGES, Source, stretches
from raysample.locality.spill import Spill, for_each_vertex, stored_copy
from raysample.store.edges import sort_by_column
from raysample.store.schema import integers_up_to

WINDOW_ENTRIES = 1 << 24  # that are sorted in memory at once
_WINDOW_VERTICES = 1 << 22


def of_store(source: Source, sizes: Array, scratch: Path) -> tuple[Adjacency, Array]:
    """The graph, and an order in which to visit its vertices."""
    schema, dtype = source.schema, integers_up_to(len(sizes))
    entries = sum(t.count * (1 if t.mirrors else 2) for t in schema.edge_types)
    # The partition book deals out the vertices.
    windows = max(-(-entries // WINDOW_ENTRIES), -(-len(sizes) // _WINDOW_VERTICES), 1)
    spill, firsts = Spill(scratch / "pairs", windows), ragged.offsets(schema.node_counts)
    for edge_type, ends in zip(schema.edge_types, schema.end_numbers):
        first_src, first_dst = firsts[ends].astype(dtype)
        for partition, edges, nodes, degrees in source.edges(edge_type, "Reading edges"):
            src = partition.array(f"{edge_type.id}/edges")[edges, 0].astype(dtype) + first_src
            dst = np.repeat(nodes.astype(dtype) + first_dst, degrees)
            spill.add(dst, {"neighbors": src})
            if not edge_type.mirrors:  # or they bring the other direction
                spill.add(src, {"neighbors": dst})

    starts, degrees = (for_each_vertex(len(sizes), np.int64, scratch) for _ in range(2))
    visits = for_each_vertex(len(sizes), dtype, scratch)
    with (path := scratch / "neighbors").open("wb") as file:
        done = visited = 0
        for window in source.progress.track(range(windows), "Sorting edges"):
            vertices = np.arange(window, len(sizes), windows, dtype=dtype)
            colptr, neighbors = _sorted(spill, window, len(vertices), dtype)
            owned = book.owned(window, windows)
            starts[owned], degrees[owned] = colptr[:-1].astype(np.int64) + done, np.diff(colptr)
            visits[visited:][: len(vertices)] = vertices[_leaves_first(degrees[owned])]
            done, visited = done + len(neighbors), visited + len(vertices)
            file.write(neighbors)
    no_weights = np.empty(0, integers_up_to(entries))  # of a type that holds any sum of them
    return Adjacency(starts, degrees, _mapped(path, dtype), no_weights, sizes), visits


def _sorted(spill: Spill, window: int, count: int, dtype: Any) -> tuple[Array, Array]:
    rows, neighbors = np.empty((2, spill.count(window)), dtype)
    done = 0
    for some_rows, arrays in spill.pieces(window):
        at = slice(done, done := done + len(some_rows))
        rows[at], neighbors[at] = some_rows, arrays["neighbors"]
    wide = np.promote_types(dtype, integers_up_to(len(rows)))
    colptr, pairs = sort_by_column(neighbors, rows, 1, count, wide, default_threads())
    return colptr, pairs[:, 0].astype(dtype)


def contracted(
    graph: Adjacency, labels: Array, count: int, scratch: Path
) -> tuple[Adjacency, Array]:
    """The graph of `count` clusters, and an order in which to visit them."""
    dtype, weight_dtype = graph.neighbors.dtype, graph.weights.dtype
    member_ptr, pairs = sort_by_column(labels, labels, 1, count, dtype)
    members = np.ascontiguousarray(pairs[:, 1])
    del pairs
    entry_ptr, sizes = (
        ragged.offsets(sums_by(labels, graph.degrees, count)),
        sums_by(labels, graph.sizes, count),
    )
    degrees, votes = np.zeros((2, count), np.int64)
    paths = [scratch / f"{name}-{count}" for name in ("neighbors", "weights")]
    with paths[0].open("wb") as neighbors_file, paths[1].open("wb") as weights_file:
        for some in stretches(entry_ptr, STRETCH_EDGES):
            room = np.minimum(np.diff(entry_ptr[some.start : some.stop + 1]), count).sum() + 1
            neighbors, weights = np.empty(room, dtype), np.empty(room, weight_dtype)
            vertices = members[member_ptr[some.start] : member_ptr[some.stop]]
            total = clusters.contract(graph, vertices, labels, votes, degrees, neighbors, weights)
            neighbors_file.write(neighbors[:total])
            weights_file.write(weights[:total])
    ptr, sizes = ragged.offsets(degrees), stored_copy(sizes, scratch)
    degrees, ptr = stored_copy(degrees, scratch), stored_copy(ptr, scratch)
    coarse = Adjacency(
        ptr[:-1], degrees, _mapped(paths[0], dtype), _mapped(paths[1], weight_dtype), sizes
    )
    visits = [some.start + _leaves_first(degrees[some]) for some in stretches(ptr, WINDOW_ENTRIES)]
    return coarse, np.concatenate(visits).astype(dtype)


def sums_by(labels: Array, values: Array, count: int) -> Array:
    """As `np.bincount`, which would copy both."""
    np.add.at(sums := np.zeros(count, np.int64), labels, values)
    return sums


def _leaves_first(degrees: Array) -> Array:
    """So that the hubs do not draw everything to themselves."""
    return np.argsort(degrees, kind="stable")


def _mapped(path: Path, dtype: Any) -> Array:
    """Writable, as an empty array is, so that Numba compiles one kernel for both."""
    return np.asarray(np.memmap(path, dtype, "r+")) if path.stat().st_size else np.empty(0, dtype)
