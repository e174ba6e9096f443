"""Writing a file with its checksums: one for the whole, and a table with one for each piece."""

from typing import Any

import numpy as np
import xxhash

from raysample.kernels import pages
from raysample.kernels.jit import Array
from raysample.kernels.memory import LINE
from raysample.kernels.pages import PIECE

LEAST_WITH_TABLE = 1 << 18  # bytes. A smaller file is checked as a whole.


class CheckedOutput:
    def __init__(self, stream: Any) -> None:
        self._stream, self._digest = stream, xxhash.xxh3_64()
        self._waiting = bytearray()  # the last bytes, whose pieces have no checksums yet
        self._sums: list[Array] = []
        self.size = 0

    @property
    def checksum(self) -> str:
        return self._digest.hexdigest()

    def write(self, content: bytes | memoryview) -> None:
        if len(content) >= LEAST_WITH_TABLE + PIECE:  # most of it needs no copy
            first = -self.size % PIECE
            last = len(content) - (len(content) - first) % PIECE
            self._add_sums(self._waiting + content[:first], self.size - len(self._waiting))
            self._add_sums(content[first:last], self.size + first)
            self._waiting = bytearray(content[last:])
        else:
            self._waiting += content
        self._put(content)
        if len(self._waiting) >= LEAST_WITH_TABLE:
            whole = len(self._waiting) - len(self._waiting) % PIECE
            self._add_sums(self._waiting[:whole], self.size - len(self._waiting))
            del self._waiting[:whole]

    def finish(self) -> int:
        """Returns the table's offset, or 0 if the file has none."""
        if not self._sums:
            self._put(bytes(0 if self.size else LINE))  # an empty file cannot be mapped
            return 0
        offset = self.size
        self._add_sums(self._waiting, offset - len(self._waiting))
        self._put(np.concatenate(self._sums).tobytes())
        return offset

    def _add_sums(self, content: bytes | bytearray | memoryview, offset: int) -> None:
        words = np.frombuffer(content, np.int64)
        words.flags.writeable = False  # as a map is, so that one compilation serves both
        pieces = np.arange(-(-len(content) // PIECE))
        self._sums.append(pages.checksums(words, pieces, offset // PIECE))

    def _put(self, content: bytes | memoryview) -> None:
        self._stream.write(content)
        self._digest.update(content)
        self.size += len(content)
