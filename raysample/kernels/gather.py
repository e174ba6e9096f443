"""Copying attribute rows out of the partitions' tables."""

import numpy as np

from raysample.kernels.book import place
from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import (
    AHEAD,
    LINE,
    address,
    copy,
    copy_line,
    fence,
    prefetch,
    prefetch_far,
    stream_line,
)

_STREAM_FROM = 8 << 20  # an output of this many bytes would not stay in the cache anyway
_BYTES_AHEAD = 16384
_ROW_START = 1024  # bytes of a row to prefetch; the processor follows a longer one by itself


@inline
def _row_address(tables: Array, id_: int, width: int) -> int:
    part, row = place(id_, len(tables))
    return tables[part] + row * width


@inline
def _gather_narrow(tables: Array, ids: Array, width: int, target: int) -> None:
    for i in range(len(ids)):
        if i + AHEAD < len(ids):
            prefetch(_row_address(tables, ids[i + AHEAD], width))
        copy(target + i * width, _row_address(tables, ids[i], width), width)


@kernel
def gather(tables: Array, ids: Array, width: int, keep: Array, target: int) -> None:
    """Copy the `width`-byte rows `ids` to the address `target`, with only the bits of any `keep`.

    `keep` is int64, and at least as wide as a row.
    `tables` holds the address of each partition's rows. Addresses spare a compilation per dtype.
    """
    # A width that the compiler knows makes the copy one instruction.
    if width == 1 and not len(keep):
        return _gather_narrow(tables, ids, 1, target)
    if width == 4 and not len(keep):
        return _gather_narrow(tables, ids, 4, target)
    if width == 8 and not len(keep):
        return _gather_narrow(tables, ids, 8, target)
    ahead = min(max(_BYTES_AHEAD // max(width, 1), 2), 2 * AHEAD)
    streaming = len(ids) * width >= _STREAM_FROM and target % LINE == 0 and width >= LINE
    # Rows end within a line. Its first `staged` bytes wait at `stage` for the next row's.
    room, ones = np.empty(3 * LINE, np.uint8), np.full(LINE, 255, np.uint8)
    stage, staged, masked = address(room) + LINE, 0, np.empty(len(keep), np.int64)
    # A row's byte `n` has its mask at `mask + n * step`.
    mask, step = (address(keep), 1) if len(keep) else (address(ones), 0)
    for i in range(len(ids)):
        if i + ahead < len(ids):
            start = _row_address(tables, ids[i + ahead], width)
            for line in range(start & -LINE, start + min(width, _ROW_START), LINE):
                prefetch_far(line)
        source = _row_address(tables, ids[i], width)
        if not streaming:
            if len(keep):
                copy(address(masked), source, width)
                for j in range(len(keep)):
                    masked[j] &= keep[j]
                source = address(masked)
            copy(target + i * width, source, width)
            continue
        copy_line(stage + staged, source, mask)
        stream_line(target, stage, address(ones))
        done, target = LINE - staged, target + LINE
        while done + LINE <= width:
            stream_line(target, source + done, mask + done * step)
            done, target = done + LINE, target + LINE
        staged, last = width - done, width - LINE
        copy_line(stage + staged - LINE, source + last, mask + last * step)
    copy(target, address(room) + LINE, staged)
    fence()
    return None
