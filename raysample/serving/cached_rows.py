"""The cached attribute rows of one node type."""

from typing import NamedTuple

import numpy as np

from raysample.kernels.jit import Array


class CachedRows(NamedTuple):
    """Rows of one node type in id order. A bit for each node tells which, and where."""

    bits: Array  # uint64
    ranks: Array  # int64: the set bits before each word
    arrays: dict[str, Array]

    @classmethod
    def of(cls, chosen: Array, arrays: dict[str, Array]) -> CachedRows:
        bits = np.packbits(np.pad(chosen, (0, -len(chosen) % 64)), bitorder="little").view("<u8")
        counts = np.bitwise_count(bits).astype(np.int64)
        return cls(bits, np.cumsum(counts) - counts, arrays)

    def find(self, ids: Array) -> tuple[Array, Array]:
        """Whether each id is cached, and the rows of those that are."""
        words = self.bits.take(ids >> 6) << (63 - (ids & 63)).astype(np.uint64)
        held = words >= 1 << 63
        return held, self.ranks.take(ids[held] >> 6) + np.bitwise_count(words[held]) - 1
