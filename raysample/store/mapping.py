"""Mapped files, of which nothing is used before it is checked.

A small store is checked in full when it is opened. In a large one each array has a guard, which a
reader tells what it is about to read. The guard asks the disk for those pages together, and checks
the ones that are new. Once much of an array has been read, it checks the rest and steps aside.
"""

import contextlib
import ctypes
import mmap
import os
import resource
import secrets
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from raysample.kernels import book, pages
from raysample.kernels.jit import Array
from raysample.kernels.pages import PIECE
from raysample.store import capacity
from raysample.store.location import Location
from raysample.store.manifest import ArrayEntry, DamageError, File, Manifest

SMALL_STORE = 1 << 26  # bytes
SMALL_ARRAY = 1 << 16  # bytes, which are checked at once
LONG_CHECK = 1 << 28  # bytes of a file without piecewise checksums, too many to wait for
_MUCH = 0.25  # of an array's pieces
_MOST_AT_ONCE = 1 << 30  # bytes that are checked without being needed
_HASHED_AT_ONCE = 1 << 24  # bytes
_COLD_SECONDS = 2.0
_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL)  # only Linux has them
_COLLAPSE = 25  # Linux's MADV_COLLAPSE, which Python does not name
LEAST_HUGE = 1 << 21  # bytes in a huge page
_COLLAPSED_AT_ONCE = 1 << 25  # bytes

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


@dataclass(frozen=True)
class Opening:
    """One opening of some partitions. A process that is sent it again, as a worker is with each
    task, remembers what it has checked."""

    store: Location
    size: int  # bytes
    size_without_attributes: int
    token: str = field(default_factory=secrets.token_hex)

    @classmethod
    def of(cls, store: Location, manifest: Manifest, indices: Sequence[int]) -> "Opening":
        files = [file for index in indices for file in manifest.partitions[index]]
        size = sum(file.size for file in files)
        attributes = (e.size for f in files for name, e in f.arrays.items() if _is_attribute(name))
        return cls(store, size, size - sum(attributes))

    def stays_in_memory(self, array: str) -> bool:
        """Edges are read so often that they stay, even while attributes come and go."""
        size = self.size if _is_attribute(array) else self.size_without_attributes
        return size < capacity.MEMORY // 2


def _is_attribute(array: str) -> bool:
    return array.split("/")[1] == "columns"


class _Findings:
    """What this process knows of one file."""

    def __init__(self, size: int) -> None:
        self.is_checked = np.zeros(-(-size // PIECE), np.bool_)  # by piece
        self.is_damaged = False
        # The check of the whole file, as far as it has come.
        self.digest, self.hashed, self.lock = xxhash.xxh3_64(), 0, threading.Lock()


@lru_cache(maxsize=1 << 14)
def _findings(token: str, path: str, size: int) -> _Findings:
    return _Findings(size)


_in_background = threading.Lock()  # one file at a time


def _check_while_mapped(reference: "weakref.ref[MappedFile]") -> None:
    with _in_background:
        while (file := reference()) is not None and file.hash_on():
            del file


_collapsing = threading.Lock()  # one array at a time


def _collapse_while_mapped(reference: "weakref.ref[MappedFile]", offset: int, size: int) -> None:
    with _collapsing:
        for start in range(offset - offset % _COLLAPSED_AT_ONCE, offset + size, _COLLAPSED_AT_ONCE):
            if (file := reference()) is None:
                return
            first, end = max(start, offset), min(start + _COLLAPSED_AT_ONCE, offset + size)
            file.advise(first, end - first, _COLLAPSE)
            del file


class MappedFile:
    def __init__(self, opening: Opening, folder: Location, file: File, part: int) -> None:
        self._opening, self._file, self._part = opening, file, part
        self._path = (folder / file.path).path
        self.findings = _findings(opening.token, self._path, file.size)
        with pa.memory_map(self._path) as stream:  # the map outlives the descriptor
            self._content = np.frombuffer(stream.read_buffer(), np.uint8)
        self._content.flags.writeable = False
        self._is_small, self._is_checked_in_background = opening.size <= SMALL_STORE, False
        self.advise(0, file.size, _HUGE_PAGES if self._is_small else mmap.MADV_RANDOM)
        if self._is_small:
            self._check_whole()

    def array(self, name: str) -> "Stored":
        entry = self._file.arrays[name]
        values = self._content[entry.offset :][: entry.size].view(entry.dtype).reshape(entry.shape)
        if self._is_small or not entry.size:
            return Stored(values)
        return Stored(values, Guard(self, entry, self._opening.stays_in_memory(name)))

    def advise(self, offset: int, size: int, advice: int) -> None:
        start = offset - offset % mmap.PAGESIZE
        _madvise(self._content.ctypes.data + start, offset + size - start, advice)

    def move_to_huge_pages(self, offset: int, size: int) -> None:
        """In the background, and where the system can. Pages that were read one by one stay small,
        and then most random reads also miss the processor's table of addresses."""
        if sys.platform == "linux" and size >= LEAST_HUGE:
            arguments = weakref.ref(self), offset, size
            threading.Thread(None, _collapse_while_mapped, "pages", arguments, daemon=True).start()

    def ask_for(self, pieces: Array) -> None:
        """Have the disk read these sorted pieces, and their checksums, side by side."""
        if self._file.piece_checksums:
            new = pieces[~self.findings.is_checked[pieces]]
            pieces = np.append(pieces, np.unique((self._file.piece_checksums + 8 * new) // PIECE))
        pages.advise(self._content.ctypes.data, pieces, mmap.PAGESIZE, mmap.MADV_WILLNEED)

    def check(self, pieces: Array) -> None:
        if not (table := self._file.piece_checksums):
            return self._check_without_table()
        if not len(pieces := pieces[~self.findings.is_checked[pieces]]):
            return None
        with contextlib.suppress(FileNotFoundError):  # a map keeps a file that was removed
            if os.stat(self._path).st_size < self._file.size:  # noqa: PTH116
                raise self._damage()  # since reading past its end would be a crash
        words, expected = (bytes_.view(np.int64) for bytes_ in np.split(self._content, [table]))
        if (pages.checksums(words, pieces, 0) != expected[pieces]).any():
            raise self._damage()
        self.findings.is_checked[pieces] = True
        return None

    def _check_without_table(self) -> None:
        if self._file.size < LONG_CHECK:
            self._check_whole()
        elif self.findings.is_damaged:
            raise self._damage()
        elif not self._is_checked_in_background and self.findings.hashed < self._file.size:
            self._is_checked_in_background = True
            threading.Thread(
                None, _check_while_mapped, None, [weakref.ref(self)], daemon=True
            ).start()

    def _check_whole(self) -> None:
        while self.hash_on():
            pass
        if self.findings.is_damaged:
            raise self._damage()

    def hash_on(self) -> bool:
        """Take the check of the whole file one step on. Returns whether there is more to do."""
        findings = self.findings
        with findings.lock:
            if findings.hashed < self._file.size:
                chunk = self._content[findings.hashed :][:_HASHED_AT_ONCE]
                self.advise(findings.hashed, len(chunk), mmap.MADV_NORMAL)
                findings.digest.update(chunk)
                if findings.hashed + len(chunk) == self._file.size:
                    findings.is_damaged = findings.digest.hexdigest() != self._file.checksum
                    findings.is_checked[:] = not findings.is_damaged
                findings.hashed += len(chunk)
            return findings.hashed < self._file.size

    def _damage(self) -> DamageError:
        return DamageError(str(self._opening.store), self._file.path, self._part)


class _Disk:
    """Tells whether this process has lately waited for a disk."""

    def __init__(self) -> None:
        self._reads, self._last_read = 0, -_COLD_SECONDS

    def is_in_use(self) -> bool:
        usage, now = resource.getrusage(resource.RUSAGE_SELF), time.monotonic()
        if (reads := usage.ru_inblock + usage.ru_majflt) != self._reads:
            self._reads, self._last_read = reads, now
        return now - self._last_read < _COLD_SECONDS


_disk = _Disk()


class Guard:
    """Of one array. Once it `is_settled`, readers need not tell it anything."""

    def __init__(self, file: MappedFile, entry: ArrayEntry, stays_in_memory: bool) -> None:
        self._file, self._entry = file, entry
        self.size, self.stays_in_memory = entry.size, stays_in_memory
        self._pieces = slice(entry.offset // PIECE, -(-(entry.offset + entry.size) // PIECE))
        self._asked = 0  # pieces, since they were last counted
        self._advice = mmap.MADV_RANDOM
        self._is_checked = self.is_settled = False

    def before_all(self) -> None:
        if self.size > SMALL_ARRAY:
            self._advise(mmap.MADV_NORMAL)
        if not self._is_checked:
            is_checked = self._file.findings.is_checked[self._pieces]
            if self.stays_in_memory and self.size > SMALL_ARRAY:
                self._file.advise(self._entry.offset, self.size, _HUGE_PAGES)
            self._file.check(self._pieces.start + np.flatnonzero(~is_checked))
            self._is_checked = bool(is_checked.all())
            self.is_settled = self._is_checked and self.stays_in_memory

    def settle(self) -> None:
        """`before_all`, for an array that is read at random."""
        was_settled = self.is_settled
        self.before_all()
        if self.is_settled and not was_settled:
            self._file.move_to_huge_pages(self._entry.offset, self.size)

    def before(self, starts: Array, stops: Array) -> None:
        """Make some ranges of rows ready to be read."""
        if self.is_settled:
            return
        if self.size <= SMALL_ARRAY or self._is_mostly_checked():
            self.settle()
            return
        self._advise(mmap.MADV_RANDOM)
        skipped = self._file.findings.is_checked[: 0 if _disk.is_in_use() else None]
        width = self.size // self._entry.shape[0]
        starts, stops = (np.array(rows, np.int64) for rows in (starts, stops))
        pieces = pages.spanned(self._entry.offset, width, starts, stops, skipped)
        if len(pieces):
            pieces.sort()
            pieces = pieces[np.append(True, pieces[1:] != pieces[:-1])]
            self._file.ask_for(pieces)
            self._file.check(pieces)
        self._asked += len(starts) + len(pieces)

    def _is_mostly_checked(self) -> bool:
        """Counting is a pass over the flags, so it waits until the reads have cost as much."""
        is_checked = self._file.findings.is_checked[self._pieces]
        if not self.stays_in_memory or 1000 * self._asked < len(is_checked):
            return False
        self._asked, count = 0, np.count_nonzero(is_checked)
        is_much = count >= _MUCH * len(is_checked)
        return bool(is_much and (len(is_checked) - count) * PIECE <= _MOST_AT_ONCE)

    def _advise(self, advice: int) -> None:
        if advice != self._advice:
            self._advice = advice
            self._file.advise(self._entry.offset, self.size, advice)


class Stored(NamedTuple):
    """An array with its guard, if it needs one."""

    unchecked: Array
    guard: Guard | None = None
    later: tuple["Stored", ...] = ()  # the segments that appends have added to attributes and keys

    @property
    def segments(self) -> tuple["Stored", ...]:
        return Stored(self.unchecked, self.guard), *self.later

    def followed_by(self, segment: "Stored") -> "Stored":
        return self._replace(later=(*self.later, segment))

    def whole(self) -> Array:
        if self.later:
            return np.concatenate([segment.whole() for segment in self.segments])
        if self.guard and not self.guard.is_settled:
            self.guard.before_all()
        return self.unchecked

    def take(self, rows: Array) -> Array:
        if self.guard:
            self.guard.before(rows, rows + 1)
        return self.unchecked.take(rows, 0)

    def search(self, values: Array, side: Literal["left", "right"]) -> Array:
        """`np.searchsorted`. If the two entries around an answer are sound, so is the answer."""
        found = self.unchecked.searchsorted(values, side)
        if self.guard:
            self.guard.before(np.maximum(found - 1, 0), np.minimum(found + 1, len(self.unchecked)))
        return found


class Guards:
    """Those of one array's pieces, which the partition book splits."""

    def __init__(self, pieces: Sequence[Stored | None]) -> None:
        self._parts = len(pieces)
        guards = {part: one.guard for part, one in enumerate(pieces) if one and one.guard}
        self.unsettled = {part: guard for part, guard in guards.items() if not guard.is_settled}
        self._size = sum(guard.size for guard in guards.values())

    def before(self, places: Array) -> None:
        """Make the rows at these places ready to be read."""
        for part, positions in book.split(places, self._parts).items():
            if guard := self.unsettled.get(part):
                rows = book.rows_of(places.take(positions), self._parts)
                guard.before(rows, rows + 1)
                if guard.is_settled:
                    self.unsettled.pop(part, None)
        # A few pieces that are seldom read would keep up the cost of telling the guards.
        left = self.unsettled.copy()
        if sum(guard.size for guard in left.values()) <= min(self._size // 2, _MOST_AT_ONCE):
            for part, guard in left.items():
                if guard.stays_in_memory:
                    guard.settle()
                if guard.is_settled:
                    self.unsettled.pop(part, None)
