"""Passes over an undirected graph that group its vertices.

No result depends on the order of a vertex's neighbors, which differs with a store's partitions.
"""

from typing import NamedTuple

import numpy as np

from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import AHEAD, LINE, address, prefetch, prefetch_far
from raysample.kernels.random import fold

_VERTICES_AHEAD = 3


class Adjacency(NamedTuple):
    """Vertex `v` has `degrees[v]` neighbors, from `starts[v]` on. Each edge stands at both ends."""

    starts: Array  # int64 [vertices]
    degrees: Array  # int64 [vertices]
    neighbors: Array  # index [entries]
    weights: Array  # index [entries], or empty if all are 1
    sizes: Array  # int64 [vertices]: the bytes that each stands for


@inline
def _first_entries(graph: Adjacency, vertex: int) -> tuple[int, int]:
    return graph.starts[vertex], graph.starts[vertex] + min(graph.degrees[vertex], AHEAD)


@inline
def _look_ahead(graph: Adjacency, vertices: Array, i: int, labels: Array) -> None:
    """Start loading what the next vertices will need, each step from the last one's result."""
    if i + 3 * _VERTICES_AHEAD >= len(vertices):
        return
    prefetch(address(graph.starts) + 8 * vertices[i + 3 * _VERTICES_AHEAD])
    prefetch(address(graph.degrees) + 8 * vertices[i + 3 * _VERTICES_AHEAD])
    size, vertex = graph.neighbors.itemsize, vertices[i + 2 * _VERTICES_AHEAD]
    for offset in range(0, min(graph.degrees[vertex], AHEAD) * size + LINE, LINE):
        prefetch(address(graph.neighbors) + size * graph.starts[vertex] + offset)
    vertex = vertices[i + _VERTICES_AHEAD]
    prefetch(address(graph.sizes) + 8 * vertex)
    prefetch(address(labels) + labels.itemsize * vertex)
    for entry in range(*_first_entries(graph, vertex)):
        prefetch_far(address(labels) + labels.itemsize * graph.neighbors[entry])


@inline
def _vote(
    graph: Adjacency, vertex: int, labels: Array, votes: Array, seen: Array, found: int
) -> int:
    """Add up the edges of a vertex by their other ends' labels. `seen` lists the `found` labels
    that have votes; the result is their new number."""
    for entry in range(graph.starts[vertex], graph.starts[vertex] + graph.degrees[vertex]):
        if graph.neighbors[entry] != vertex:
            label = labels[graph.neighbors[entry]]
            seen[found] = label
            found += votes[label] == 0  # without a branch, so that the reads overlap
            votes[label] += graph.weights[entry] if len(graph.weights) else 1
    return found


@kernel
def propagate(
    graph: Adjacency,
    vertices: Array,
    most: int,
    labels: Array,
    loads: Array,
    votes: Array,
    seen: Array,
) -> int:
    """Move each vertex to the cluster that it has most edges to, among those that then have at most
    `most` bytes. Returns how many moved. `votes` is zero before and after."""
    moved = 0
    for i, vertex in enumerate(vertices):
        _look_ahead(graph, vertices, i, labels)
        if i + 1 < len(vertices):
            for entry in range(*_first_entries(graph, vertices[i + 1])):
                prefetch(address(votes) + 8 * labels[graph.neighbors[entry]])
                prefetch(address(loads) + 8 * labels[graph.neighbors[entry]])
        found = _vote(graph, vertex, labels, votes, seen, 0)
        old, size = labels[vertex], graph.sizes[vertex]
        best, best_votes = old, votes[old]
        for label in seen[:found]:
            count, votes[label] = votes[label], 0
            if count == best_votes and best != old:
                is_better = fold(vertex, label) > fold(vertex, best)
            else:
                is_better = count > best_votes
            if is_better and loads[label] + size <= most:
                best, best_votes = label, count
        loads[old] -= size
        loads[best] += size
        labels[vertex], moved = best, moved + (best != old)
    return moved


@kernel
def join_loners(graph: Adjacency, most: int, labels: Array, loads: Array) -> None:
    """Group the vertices that stayed alone with others that lie beside the same cluster, or beside
    none. Otherwise the leaves of a hub would keep the graph from shrinking."""
    collectors = np.full(len(labels) + 1, -1, labels.dtype)
    for vertex in range(len(labels)):
        label, size = labels[vertex], graph.sizes[vertex]
        if loads[label] != size:
            continue
        beside, heaviest = len(labels), 0
        for entry in range(graph.starts[vertex], graph.starts[vertex] + graph.degrees[vertex]):
            other = labels[graph.neighbors[entry]]
            weight = graph.weights[entry] if len(graph.weights) else 1
            if other != label and (weight > heaviest or (weight == heaviest and other < beside)):
                beside, heaviest = other, weight
        collector = collectors[beside]
        if collector >= 0 and loads[collector] + size <= most:
            labels[vertex], loads[label] = collector, 0
            loads[collector] += size
        else:
            collectors[beside] = label


@kernel
def contract(
    graph: Adjacency,
    members: Array,
    labels: Array,
    votes: Array,
    degrees: Array,
    neighbors: Array,
    weights: Array,
) -> int:
    """List the edges between clusters, for whole clusters whose `members` are sorted by label.
    Returns the number of entries. `votes` is zero before and after."""
    total = found = 0
    for i, vertex in enumerate(members):
        _look_ahead(graph, members, i, labels)
        found = _vote(graph, vertex, labels, votes, neighbors[total:], found)
        cluster = labels[vertex]
        if i + 1 < len(members) and labels[members[i + 1]] == cluster:
            continue
        first = total
        for entry in range(first, first + found):
            other = neighbors[entry]
            neighbors[total], weights[total], votes[other] = other, votes[other], 0
            total += other != cluster
        degrees[cluster], found = total - first, 0
    return total


@kernel
def refine(graph: Adjacency, vertices: Array, most: int, regions: Array, loads: Array) -> int:
    """Move each vertex to the region where its edges cross the fewest levels of the regions' tree,
    among those that then have at most `most` bytes. Returns how many moved."""
    leaves, moved = len(loads), 0
    votes, seen = np.zeros(leaves, np.int64), np.empty(leaves + 1, np.int64)
    below = np.zeros(2 * leaves, np.int64)  # the votes under each branch of the tree, as a heap
    for i, vertex in enumerate(vertices):
        _look_ahead(graph, vertices, i, regions)
        found = _vote(graph, vertex, regions, votes, seen, 0)
        old, size = int(regions[vertex]), graph.sizes[vertex]
        best = old
        if 2 * votes[old] < _sum_at(votes, seen[:found]):  # with half of them, none is better
            for region in seen[:found]:
                _add_to_path(below, leaves + region, votes[region])
            best_score = _sum_of_path(below, leaves + old)
            for region in seen[:found]:
                score = _sum_of_path(below, leaves + region)
                is_better = score > best_score or (score == best_score and old != best > region)
                if is_better and loads[region] + size <= most:
                    best, best_score = region, score
            for region in seen[:found]:
                _add_to_path(below, leaves + region, -votes[region])
        for region in seen[:found]:
            votes[region] = 0
        loads[old] -= size
        loads[best] += size
        regions[vertex], moved = best, moved + (best != old)
    return moved


@inline
def _sum_at(values: Array, positions: Array) -> int:
    total = 0
    for position in positions:
        total += values[position]
    return total


@inline
def _add_to_path(heap: Array, branch: int, amount: int) -> None:
    while branch > 1:
        heap[branch] += amount
        branch >>= 1


@inline
def _sum_of_path(heap: Array, branch: int) -> int:
    total = 0
    while branch > 1:
        total += heap[branch]
        branch >>= 1
    return total
