"""Adding rows to a partition's attributes and keys as a further segment, without writing the old
ones again. Once there are many, the last few become one."""

from typing import Any

import numpy as np
import pyarrow as pa

from raysample.kernels.jit import Array
from raysample.store.mapping import Stored
from raysample.store.partition import pack_values, unpack_values

MOST = 12  # of one array; each is a file to map


def appended(stored: Stored, rows: Any) -> tuple[int, Array]:
    """How many of an array's segments stay, the first always among them; and the next one."""
    is_packed, segments = isinstance(rows, pa.Array), stored.segments
    kept = len(segments)
    if kept >= MOST:
        # A segment is written again only with about as many newer rows, so each row seldom is.
        sizes = [segment.unchecked.nbytes for segment in segments]
        kept, taken = kept - 1, sizes[-1] + rows.nbytes
        while kept > 1 and sizes[kept - 1] <= taken:
            kept, taken = kept - 1, taken + sizes[kept - 1]
    merged = [segment.whole() for segment in segments[kept:]]
    if is_packed:
        return kept, pack_values(pa.concat_arrays([*map(unpack_values, merged), rows]))
    return kept, np.concatenate([*merged, rows]) if merged else rows
