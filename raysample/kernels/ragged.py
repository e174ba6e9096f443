"""Rows of different lengths in one array, which is how a group of mini-batches is held."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from raysample.kernels import buffers
from raysample.kernels.jit import Array, kernel

Name = TypeVar("Name")


class Ragged(NamedTuple):
    """Row `i` is `values[ptr[i]:ptr[i + 1]]`. This is also the layout of an Arrow list."""

    values: Array
    ptr: Array  # int64 [rows + 1]

    @classmethod
    def of(cls, rows: Sequence[Array]) -> "Ragged":
        return cls(np.concatenate(rows), offsets([len(row) for row in rows]))

    @classmethod
    def of_row(cls, row: Array) -> "Ragged":
        return cls(row, _even_offsets(1, len(row)))

    @classmethod
    def of_matrix(cls, matrix: Array) -> "Ragged":
        return cls(matrix.ravel(), _even_offsets(*matrix.shape))

    @property
    def sizes(self) -> Array:
        return self.ptr[1:] - self.ptr[:-1]

    def row(self, i: int) -> Array:
        return self.values[self.ptr[i] : self.ptr[i + 1]]

    def rows(self, start: int, stop: int) -> "Ragged":
        if stop - start + 1 == len(self.ptr):
            return self
        ptr = self.ptr[start : stop + 1]
        return Ragged(self.values[ptr[0] : ptr[-1]], ptr - ptr[0])

    def pick(self, table: Array) -> "Ragged":
        """The entries of `table` that the values point to."""
        return Ragged(table.take(self.values, 0), self.ptr)

    def place_of_each(self) -> Array:
        """The position of each value within its row."""
        return _count_up(self.ptr, 0, 1)

    def row_of_each(self) -> Array:
        """The row that each value is in."""
        return _count_up(self.ptr, 1, 0)


def num_rows(columns: Mapping[Any, Ragged]) -> int:
    """Of columns that all have equally many."""
    return len(next(iter(columns.values())).ptr) - 1


def slice_rows(columns: Mapping[Name, Ragged], start: int, stop: int) -> dict[Name, Ragged]:
    return {name: column.rows(start, stop) for name, column in columns.items()}


def offsets(sizes: Sequence[int] | Array) -> Array:
    ptr = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=ptr[1:])  # `np.cumsum`, without its Python
    return ptr


@lru_cache(maxsize=64)
def _even_offsets(rows: int, size: int) -> Array:
    return np.arange(rows + 1) * size


def stack(pieces: Sequence[Ragged]) -> Ragged:
    """The rows of each piece in turn."""
    if len(pieces) == 1:
        return pieces[0]
    sizes = np.concatenate([piece.sizes for piece in pieces])
    return Ragged(np.concatenate([piece.values for piece in pieces]), offsets(sizes))


def stack_named(pieces: Mapping[str, Ragged], names: Sequence[str]) -> Ragged:
    """`stack` in the order of `names`, with as many empty rows for each piece that is missing."""
    if len(pieces) < len(names):
        like = next(iter(pieces.values()))
        pieces = dict.fromkeys(names, Ragged(like.values[:0], like.ptr * 0)) | dict(pieces)
    return stack([pieces[name] for name in names])


def join(pieces: Sequence[Ragged], dtype: Any) -> Ragged:
    """Concatenate row by row: row `i` holds row `i` of each piece in turn."""
    ptr = pieces[0].ptr
    for piece in pieces[1:]:
        ptr = ptr + piece.ptr
    values, cursors = buffers.empty(ptr[-1], dtype), ptr[:-1].copy()
    for piece in pieces:
        _append(piece.values, piece.ptr, values, cursors)
    return Ragged(values, ptr)


@kernel
def _count_up(ptr: Array, per_row: int, per_place: int) -> Array:
    out = np.empty(ptr[-1] - ptr[0], np.int64)
    for row in range(len(ptr) - 1):
        target = out[ptr[row] - ptr[0] : ptr[row + 1] - ptr[0]]
        for place in range(len(target)):
            target[place] = row * per_row + place * per_place
    return out


@kernel
def _append(values: Array, ptr: Array, out: Array, cursors: Array) -> None:
    for i in range(len(cursors)):
        source, target = values[ptr[i] : ptr[i + 1]], out[cursors[i] :]
        for j in range(len(source)):
            target[j] = source[j]
        cursors[i] += len(source)


@kernel
def copy_values(values: Array, out: Array) -> None:
    for i in range(len(values)):
        out[i] = values[i]


@kernel
def pick_values(values: Array, positions: Array, out: Array) -> None:
    """`np.take`, which would first widen the positions, and keep the values' dtype."""
    for i in range(len(positions)):
        out[i] = values[np.uint64(positions[i])]


@kernel
def row_sizes(ptr: Array) -> Array:
    sizes = np.empty(len(ptr) - 1, np.int64)
    for row in range(len(sizes)):
        sizes[row] = ptr[row + 1] - ptr[row]
    return sizes


@kernel
def note_sizes(ptr: Array, before: Array, counts: Array, column: int) -> None:
    """Write by how much each row exceeds its size `before` into a column of `counts`."""
    for row in range(len(counts)):
        counts[row, column] = ptr[row + 1] - ptr[row] - before[row]


@kernel
def offsets_of_sums(counts: Array) -> Array:
    ptr = np.zeros(len(counts) + 1, np.int64)
    for row in range(len(counts)):
        ptr[row + 1] = ptr[row]
        for count in counts[row]:
            ptr[row + 1] += count
    return ptr


@kernel
def scatter_sizes(ptr: Array, rows: Array, out_ptr: Array) -> None:
    """Put the size of row `i` where row `rows[i]` of another ragged array will end."""
    for i in range(len(rows)):
        out_ptr[np.uint64(rows[i] + 1)] = ptr[i + 1] - ptr[i]


@kernel
def add_up(ptr: Array) -> None:
    """Turn such sizes into offsets, in a third of the time that `np.cumsum` takes."""
    total = ptr[0] = 0
    for i in range(1, len(ptr)):
        total = ptr[i] = total + ptr[i]


@kernel
def scatter_runs(values: Array, ptr: Array, rows: Array, out: Array, out_ptr: Array) -> None:
    """Copy row `i` of a ragged array to row `rows[i]` of another, which has room for it."""
    for i in range(len(rows)):
        source, target = np.uint64(ptr[i]), np.uint64(out_ptr[rows[i]])
        for j in range(np.uint64(ptr[i + 1] - ptr[i])):
            out[target + np.uint64(j)] = values[source + np.uint64(j)]
