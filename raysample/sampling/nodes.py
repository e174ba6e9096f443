"""The nodes of one type that a group of mini-batches has reached so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raysample.kernels import buffers, frontier, ragged
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.kernels.relabel import relabel, relabel_trees
from raysample.sampling.draws import Drawn

# A table indexed by id beats hashing while it fits the cache, or is not much larger than a batch's.
_DIRECT_NODES, _DIRECT_FACTOR = 1 << 18, 64


class Frontier(NamedTuple):
    """Each batch's nodes from position `first[b]` on."""

    nodes: Ragged
    first: Array  # int64 [batches]
    trees: Array | None  # for each node, in disjoint sampling


@dataclass
class Reached:
    """In disjoint sampling each seed grows a tree; trees are numbered through the group."""

    count: int  # of the type's nodes in the graph
    nodes: Ragged
    trees: Array | None = None  # int32, for each node
    trees_ptr: Array | None = None  # int64 [batches + 1]: each batch's range of trees

    def frontier(self, first: Array, last: Array) -> Frontier:
        ptr = frontier.frontier_ptr(first, last)

        def cut(values: Array) -> Array:
            out = buffers.empty(ptr[-1], values.dtype)
            frontier.cut(values, self.nodes.ptr, first, ptr, out)
            return out

        trees = None if self.trees is None else cut(self.trees)
        return Frontier(Ragged(cut(self.nodes.values), ptr), first, trees)

    def add(self, hops: Sequence[tuple[Frontier, Drawn]], grow: bool) -> Ragged:
        """Take in the sources of some edge types. Returns their positions, batch by batch."""
        pieces = [Ragged(drawn.sources, drawn.ptr[front.nodes.ptr]) for front, drawn in hops]
        ids = ragged.join(pieces, pieces[0].values.dtype) if len(pieces) > 1 else pieces[0]
        if self.trees is None or self.trees_ptr is None:
            self.nodes = number(self.nodes, ids, self.count, grow)
            return ids
        runs = [
            Ragged(front.trees, front.nodes.ptr) for front, _ in hops if front.trees is not None
        ]
        run_trees, run_ptr = runs[0], hops[0][1].ptr
        if len(hops) > 1:
            sizes = [Ragged(np.diff(drawn.ptr), front.nodes.ptr) for front, drawn in hops]
            run_trees = ragged.join(runs, np.int32)
            run_ptr = ragged.offsets(ragged.join(sizes, np.int64).values)
        nodes, ptr = _room(self.nodes, ids, grow)
        trees = buffers.empty(len(nodes), np.int32)
        relabel_trees(
            *self.nodes, self.trees, ids.values, run_ptr, *run_trees, self.trees_ptr,
            grow, nodes, ptr, trees,
        )  # fmt: skip
        self.nodes, self.trees = Ragged(nodes[: ptr[-1]], ptr), trees[: ptr[-1]]
        return ids


def _room(known: Ragged, ids: Ragged, grow: bool) -> Ragged:
    size = len(known.values) + len(ids.values) * grow + 1  # the kernels write one place ahead
    return Ragged(buffers.empty(size, known.values.dtype), np.empty_like(known.ptr))


def number(known: Ragged, ids: Ragged, count: int, grow: bool = True) -> Ragged:
    """Turn `ids` into positions among `known` and the new nodes, which the result lists too."""
    nodes, ptr = _room(known, ids, grow)
    direct = count <= max(_DIRECT_NODES, _DIRECT_FACTOR * len(nodes) // len(ptr))
    size = count if direct else 12 * int((known.sizes + ids.sizes * grow).max()) + 32
    dtype = np.dtype(np.int32 if max(count, 2 * len(nodes)) < 2**31 else np.int64)
    idle = buffers.keep().tables[direct, dtype]
    try:
        table, base = idle.pop()
    except IndexError:
        table, base = nodes[:0], 1
    if len(table) < size or base + len(nodes) >= 1 << 8 * dtype.itemsize - 1:
        table, base = np.zeros(size if direct else 2 * size, dtype), 1
    idle.append((table, relabel(table, direct, base, *known, *ids, grow, nodes, ptr)))
    return Ragged(nodes[: ptr[-1]], ptr)


def distinct(ids: Array, count: int) -> tuple[Array, Array]:
    """The distinct ids in order of appearance, and the position of each id among them."""
    positions = Ragged(ids.copy(), np.array([0, len(ids)]))
    nodes = number(Ragged(positions.values[:0], np.zeros(2, np.int64)), positions, count)
    return nodes.values, positions.values
