"""Cutting a graph into regions of equal bytes, with few edges between them.

The regions are the leaves of a tree of bisections, numbered from left to right. So any run of them
is a good partition, whatever the number of partitions. Label propagation shrinks the graph until
METIS can bisect it in memory, and on the way back single vertices move to where they fit better.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pymetis
import scipy.sparse

from raysample.kernels import clusters, ragged
from raysample.kernels.clusters import Adjacency
from raysample.kernels.jit import Array
from raysample.locality import adjacency
from raysample.store.progress import Progress

METIS_ENTRIES = 1 << 21  # with vertices, in a graph that METIS gets whole
_REGION_BYTES, _FEWEST_LEVELS, _MOST_LEVELS = 32 << 20, 6, 10
_CLUSTER_ROUNDS, _REFINE_ROUNDS = 5, 4
_SETTLED = 0.002  # a round that moves no more than this share of the vertices is the last
_SLACK = 1.08  # of a region's bytes, over the mean
_STEP = 1 << 19  # vertices, between two updates of the progress bar
_METIS_SUM = 1 << 29  # of its weights, which may be 32 bits wide


def count_for(total_bytes: int) -> int:
    """How many regions a graph gets."""
    levels = (max(total_bytes - 1, 0) // _REGION_BYTES).bit_length()
    return 1 << min(max(levels, _FEWEST_LEVELS), _MOST_LEVELS)


@dataclass(frozen=True)
class Cutter:
    count: int  # of regions
    scratch: Path
    progress: Progress

    def regions(self, graph: Adjacency, visits: Array) -> Array:
        """int16: each vertex's region."""
        regions = None
        if len(graph.neighbors) + len(visits) > METIS_ENTRIES:
            labels, count = self._clusters(graph, visits)
            if count < 0.9 * len(visits):
                regions = self.regions(*adjacency.contracted(graph, labels, count, self.scratch))
                regions = regions[labels]
        if regions is None:
            regions = self._bisected(graph)
        loads = adjacency.sums_by(regions, graph.sizes, self.count)
        most = int(_SLACK * graph.sizes.sum() / self.count)
        self._repeat(
            lambda vertices: clusters.refine(graph, vertices, most, regions, loads),
            visits, _REFINE_ROUNDS, "Refining regions",
        )  # fmt: skip
        return regions

    def _clusters(self, graph: Adjacency, visits: Array) -> tuple[Array, int]:
        """Each vertex's cluster, numbered from 0, and their number."""
        labels, loads = np.arange(len(visits), dtype=visits.dtype), graph.sizes.copy()
        votes, seen = np.zeros(len(visits), np.int64), np.empty(len(visits) + 1, visits.dtype)
        most = int(graph.sizes.sum()) // (2 * self.count)
        move = partial(
            clusters.propagate, graph, most=most, labels=labels, loads=loads, votes=votes, seen=seen
        )
        self._repeat(move, visits, _CLUSTER_ROUNDS, "Finding clusters")
        del move, votes, seen
        clusters.join_loners(graph, most, labels, loads)
        numbers = np.cumsum(loads > 0, dtype=labels.dtype)
        return numbers[labels] - 1, int(numbers[-1])

    def _repeat(self, move: Callable[[Array], int], visits: Array, rounds: int, title: str) -> None:
        starts = range(0, len(visits), _STEP)

        def steps() -> Iterator[None]:
            for _ in range(rounds):
                moved = 0
                for start in starts:
                    moved += move(visits[start : start + _STEP])
                    yield
                if moved <= _SETTLED * len(visits):
                    return

        for _ in self.progress.track(steps(), title, rounds * len(starts)):
            pass

    def _bisected(self, graph: Adjacency) -> Array:
        matrix, sizes = _matrix(graph), _scaled(graph.sizes)
        regions = np.zeros(len(sizes), np.int16)
        branches = [(np.arange(len(sizes)), matrix, self.count)]
        for _ in self.progress.track(range(self.count - 1), "Bisecting"):
            vertices, matrix, leaves = branches.pop()
            is_right = _halves(matrix, sizes[vertices])
            regions[vertices[is_right]] += leaves // 2
            for side in (is_right, ~is_right) if leaves > 2 else ():
                branches.append((vertices[side], matrix[side][:, side], leaves // 2))
        return regions


def _scaled(weights: Array) -> Array:
    return -(-weights // (int(weights.sum()) // _METIS_SUM + 1))


def _matrix(graph: Adjacency) -> scipy.sparse.csr_array:
    """Sorted, without loops and repeats, as METIS takes it."""
    count, ptr = len(graph.sizes), ragged.offsets(graph.degrees)
    entries = np.arange(ptr[-1]) + np.repeat(graph.starts - ptr[:-1], graph.degrees)
    rows, columns = np.repeat(np.arange(count), graph.degrees), graph.neighbors[entries]
    weights = graph.weights[entries] if len(graph.weights) else np.ones(len(rows), np.int64)
    weights = weights.astype(np.int64) * (rows != columns)
    matrix = scipy.sparse.csr_array((weights, (rows, columns)), (count, count))
    matrix = matrix + matrix.T  # two types may share one mirror, and METIS trusts in symmetry
    matrix.eliminate_zeros()
    matrix.sort_indices()
    matrix.data = _scaled(matrix.data)
    return matrix


def _halves(matrix: scipy.sparse.csr_array, sizes: Array) -> Array:
    """Whether each vertex goes to the right."""
    if not matrix.nnz:
        return 2 * np.cumsum(sizes) - sizes > sizes.sum()
    tries = min(max(METIS_ENTRIES // (matrix.nnz + len(sizes)), 1), 4)
    found = pymetis.part_graph(
        2,
        pymetis.CSRAdjacency(matrix.indptr, matrix.indices),
        vweights=sizes,
        eweights=matrix.data,
        options=pymetis.Options(ncuts=tries, ufactor=5, seed=0),
    )
    return np.array(found.vertex_part, np.bool_)
