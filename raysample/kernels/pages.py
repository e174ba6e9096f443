"""The pieces of a mapped file: which ones a read will touch, their checksums, and fetching them."""

import numpy as np
from numba import types

from raysample.kernels.jit import Array, kernel
from raysample.kernels.random import fold

PIECE = 4096  # bytes

_WORDS = PIECE // 8
_madvise = types.ExternalFunction("madvise", types.int32(types.int64, types.int64, types.int32))


@kernel
def checksums(words: Array, pieces: Array, first: int) -> Array:
    """Those of some pieces of `words`, which starts with the file's piece number `first`."""
    sums = np.empty(len(pieces), np.int64)
    for i in range(len(pieces)):
        piece = words[pieces[i] * _WORDS : (pieces[i] + 1) * _WORDS]
        start, total = (first + pieces[i]) * _WORDS, 0
        for j in range(len(piece)):
            total += fold(piece[j], start + j)
        sums[i] = total
    return sums


@kernel
def spanned(offset: int, width: int, starts: Array, stops: Array, skipped: Array) -> Array:
    """The pieces that hold some ranges of the rows that begin at `offset`, maybe with repeats.
    `skipped` marks pieces to leave out, or is empty."""
    found = []
    for i in range(len(starts)):
        if starts[i] < stops[i]:
            first, end = offset + starts[i] * width, offset + stops[i] * width
            for piece in range(first // PIECE, (end - 1) // PIECE + 1):
                if not (len(skipped) and skipped[piece]):
                    found.append(piece)
    return np.array(found, np.int64)


@kernel
def advise(base: int, pieces: Array, page: int, advice: int) -> None:
    """Give the system advice on the sorted pieces of a map. It heeds only a short run at a time."""
    start = 0
    for i in range(1, len(pieces) + 1):
        if i == len(pieces) or pieces[i] != pieces[i - 1] + 1 or i - start == 32:
            first = (base + pieces[start] * PIECE) & -page
            _madvise(first, base + (pieces[i - 1] + 1) * PIECE - first, np.int32(advice))
            start = i
