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


class Table:
    """Lends the table with which `relabel` numbers at most `most` nodes in each of `calls`."""

    def __init__(self, counts: Array, dtype: np.dtype, most: int, calls: int = 1) -> None:
        direct = min(max(counts.tolist()), max(DIRECT_NODES, DIRECT_FACTOR * most))
        size = max(direct, 12 * most, 2 * ROOMY_SLOTS) + 1  # pages that no batch reaches are free
        bits = 32 if dtype.itemsize == 4 and most * calls < 2**30 else 64
        self._idle = buffers.keep().tables[bits]
        try:
            table = self._idle.pop()
        except IndexError:
            table = ()
        if len(table) < size or table.item(-1) + most * calls >= (1 << bits - 1) - 1:
            table = np.zeros(size + size // 2, f"int{bits}")
        self._table: Array = table

    def __enter__(self) -> Array:
        return self._table

    def __exit__(self, *_: object) -> None:
        self._idle.append(self._table)


def number(counts: Array, ends: Array, known: Ragged, ids: Ragged, grow: bool = True) -> Ragged:
    """Turn `ids` into positions among `known` and the new nodes, which the result lists too.

    The rows are those of `kernels.frontier`, and the graph has `counts` nodes of each type.
    """
    nodes, ptr = room(known, len(ids.values) * grow)
    with Table(counts, nodes.dtype, len(nodes)) as table:
        relabel(table, counts, ends, *known, *ids, grow, nodes, ptr)
    return Ragged(nodes[: ptr[-1]], ptr)


def number_row(count: int, known: Array, ids: Array, grow: bool = True) -> Array:
    """`number`, for one batch's nodes of one type."""
    rows = Ragged.of_row(known), Ragged.of_row(ids)
    return number(np.array([count]), _ONE_TYPE, *rows, grow).values


def distinct(ids: Array, count: int) -> tuple[Array, Array]:
    """The distinct ids in order of appearance, and the position of each id among them."""
    found, positions = distinct_in_rows(Ragged.of_row(ids), count)
    return found.values, positions


def distinct_in_rows(ids: Ragged, count: int) -> tuple[Ragged, Array]:
    """`distinct` for each row on its own."""
    positions = Ragged(ids.values.copy(), ids.ptr)
    nothing = Ragged(positions.values[:0], np.zeros(len(ids.ptr), np.int64))
    return number(np.array([count]), _ONE_TYPE, nothing, positions), positions.values


def positions_in_rows(ids: Ragged, known: Ragged, count: int) -> Array:
    """The position of each id in its row of `known`, or -1."""
    positions = buffers.empty(len(ids.values), known.values.dtype)
    positions[:] = ids.values
    number(np.array([count]), _ONE_TYPE, known, Ragged(positions, ids.ptr), grow=False)
    return positions
