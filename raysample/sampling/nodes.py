"""Numbering the nodes that a group of mini-batches reaches, in order of appearance."""

import numpy as np

from raysample.kernels import buffers
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.kernels.relabel import DIRECT_FACTOR, DIRECT_NODES, ROOMY_SLOTS, relabel

_ONE_TYPE = np.zeros((1, 2), np.int64)


def room(known: Ragged, new: int) -> Ragged:
    """For the nodes after a hop. The kernels write one place ahead."""
    values = buffers.empty(len(known.values) + new + 1, known.values.dtype)
    return Ragged(values, np.empty(len(known.ptr), np.int64))


def number(counts: Array, ends: Array, known: Ragged, ids: Ragged, grow: bool = True) -> Ragged:
    """Turn `ids` into positions among `known` and the new nodes, which the result lists too.

    The rows are those of `kernels.frontier`, and the graph has `counts` nodes of each type.
    """
    nodes, ptr = room(known, len(ids.values) * grow)
    direct = min(max(counts.tolist()), max(DIRECT_NODES, DIRECT_FACTOR * len(nodes)))
    size = max(direct, 12 * len(nodes), 2 * ROOMY_SLOTS)  # pages that no batch reaches cost nothing
    bits = 32 if nodes.itemsize == 4 and len(nodes) < 2**30 else 64
    idle = buffers.keep().tables[bits]
    try:
        table, base = idle.pop()
    except IndexError:
        table, base = nodes[:0], 1
    if len(table) < size or base + len(nodes) >= 1 << bits - 1:
        table, base = np.zeros(size + size // 2, f"int{bits}"), 1
    idle.append((table, relabel(table, base, counts, ends, *known, *ids, grow, nodes, ptr)))
    return Ragged(nodes[: ptr[-1]], ptr)


def distinct(ids: Array, count: int) -> tuple[Array, Array]:
    """The distinct ids in order of appearance, and the position of each id among them."""
    positions = Ragged(ids.copy(), np.array([0, len(ids)]))
    nothing = Ragged(positions.values[:0], np.zeros(2, np.int64))
    return number(np.array([count]), _ONE_TYPE, nothing, positions).values, positions.values
