"""Attribute rows that are within this process's reach, ready to be copied into batches."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from raysample.kernels import book, buffers
from raysample.kernels.buffers import Allocate
from raysample.kernels.gather import gather
from raysample.kernels.jit import Array
from raysample.kernels.ragged import offsets
from raysample.store.mapping import Guards, Stored
from raysample.store.partition import unpack_values
from raysample.store.schema import Schema

_ALL = np.empty(0, np.int64)
_GUESSES = 1024  # of a row's segment, for each partition


class Wanted(NamedTuple):
    """Rows `ids` of some arrays of one table."""

    table: str
    arrays: dict[str, bool]  # whether each holds packed Python values
    ids: Array


class Shards:
    """One array's pieces, split by the partition book. A piece that no id needs may be None."""

    def __init__(self, pieces: Sequence[Stored | None], packed: bool) -> None:
        self._segments: tuple[Array, Array, int] | None = None  # if any piece has several
        if most := max(len(piece.later) if piece else 0 for piece in pieces):
            pieces, self._segments = _segments_as_pieces(pieces, most + 1, packed)
        is_guarded = not packed and any(piece and piece.guard for piece in pieces)
        self._packed, self._guards = packed, Guards(pieces) if is_guarded else None
        arrays = [None if piece is None else piece.unchecked for piece in pieces]
        self._pieces: list[Any] = arrays
        if packed:
            self._pieces = [None if one is None else unpack_values(one.whole()) for one in pieces]
        self._addresses = np.array([0 if a is None else a.ctypes.data for a in arrays], np.int64)
        like = next(array for array in arrays if array is not None)
        self._shape, self._dtype = like.shape[1:], like.dtype
        self._width = math.prod(self._shape) * like.itemsize

    def prepare(self, ids: Array) -> None:
        """Have the disk read the rows side by side, and check them. `take` does this too."""
        if self._guards and self._guards.unsettled:
            self._guards.before(self._among_pieces(ids))

    def _among_pieces(self, ids: Array) -> Array:
        if self._segments is None:
            return ids
        book.among_segments(ids, *self._segments, found := buffers.empty(len(ids), np.int64))
        return found

    def take(
        self, ids: Array, allocate: Allocate = buffers.empty, kept: Array | None = None
    ) -> Any:
        """The rows, as an array or, for Python values, a list. `kept` says which of a row's values
        are not to be zeroed."""
        if self._packed:
            return self.take_arrow(ids).to_pylist()
        self.prepare(ids)
        ids = self._among_pieces(ids)
        out = allocate((len(ids), *self._shape), self._dtype)
        keep = _ALL
        if kept is not None:
            keep = np.zeros(-(-self._width // 8), np.int64)
            keep.view(np.int8)[: self._width] -= kept.repeat(out.itemsize)
        gather(self._addresses, ids, self._width, keep, out.ctypes.data)
        return out

    def take_arrow(self, ids: Array) -> pa.Array:
        """The rows of a column of Python values."""
        parts, ids = len(self._pieces), self._among_pieces(ids)
        shares = book.split(ids, parts)
        if not shares:
            return next(piece for piece in self._pieces if piece is not None)[:0]
        found = [self._pieces[p].take(book.rows_of(ids[own], parts)) for p, own in shares.items()]
        return pa.concat_arrays(found).take(np.argsort(np.concatenate(list(shares.values()))))


def _segments_as_pieces(
    pieces: Sequence[Stored | None], most: int, packed: bool
) -> tuple[list[Stored | None], tuple[Array, Array, int]]:
    """`most` for each partition, and the tables for `book.among_segments`."""
    flat: list[Stored | None] = []
    starts, last = np.full((len(pieces), most + 1), np.iinfo(np.int64).max), 0
    for part, segments in enumerate(piece.segments if piece else () for piece in pieces):
        flat += [*segments, *[None] * (most - len(segments))]
        rows = [len(unpack_values(s.whole()) if packed else s.unchecked) for s in segments[:-1]]
        starts[part, : len(rows) + 1], last = offsets(rows), max(last, sum(rows))
    shift = (last // _GUESSES).bit_length()
    firsts = np.arange(_GUESSES + 1) << shift
    guesses = np.array([row.searchsorted(firsts, "right") - 1 for row in starts], np.uint8)
    return flat, (starts, guesses, shift)


class Rows(NamedTuple):
    """The answer to a `Wanted`: its `i`-th row is `shards[array].take(places[i:i + 1])`."""

    shards: dict[str, Shards]
    places: Array
    local: int  # rows that are read from this machine's partitions
    remote: int = 0  # rows that came from actors
    cached: int = 0  # rows that the machine's cache spared them


class RowSource(Protocol):
    """Where attributes are: in a graph's partitions, or in a user's own arrays."""

    @property
    def schema(self) -> Schema: ...

    def fetch(self, wanted: Sequence[Wanted]) -> list[Rows]:
        """Bring attribute rows within reach."""


class WholeArrays(NamedTuple):
    """Attributes in this process's memory, each in one piece."""

    schema: Schema
    arrays: dict[str, Array]

    def fetch(self, wanted: Sequence[Wanted]) -> list[Rows]:
        return [
            Rows({n: Shards([Stored(self.arrays[n])], False) for n in arrays}, ids, len(ids))
            for _, arrays, ids in wanted
        ]
