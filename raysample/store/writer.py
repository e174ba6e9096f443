"""Writing a store, so that a crash at any point leaves the old one or none.

Files go into a new `data-*` folder. Replacing the manifest publishes them in one step; only then
are the folders that it does not name removed.
"""

import contextlib
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from filelock import FileLock, Timeout
from pyarrow import fs

from raysample.kernels.jit import Array
from raysample.kernels.memory import LINE
from raysample.store.checksums import CheckedOutput
from raysample.store.location import Location
from raysample.store.manifest import (
    FORMAT,
    MANIFEST,
    MAX_PARTITIONS,
    ArrayEntry,
    File,
    Manifest,
    StoreError,
    check_files,
    encode,
)
from raysample.store.waiting import stop_if_called_off

_FOLDER = re.compile(r"data-[0-9a-f]{16}")
_LOCK = ".raysample-lock"
_CHUNK = 1 << 25  # bytes copied at a time from an array that is not contiguous
_PARTITION_BYTES = 1 << 30


def choose_partitions(requested: int | None, num_bytes: int) -> int:
    """The user's partition count, or one that keeps each near a gigabyte."""
    if requested is None:
        return min(max(-(-num_bytes // _PARTITION_BYTES), 1), MAX_PARTITIONS)
    if not isinstance(requested, int | np.integer) or not 1 <= requested <= MAX_PARTITIONS:
        raise ValueError(
            f"'num_partitions' must be an integer from 1 to {MAX_PARTITIONS} (got {requested!r})"
        )
    return int(requested)


@dataclass(frozen=True)
class Draft:
    """Files that are not published yet. Other processes may write them too."""

    store: Location
    folder: str
    is_scratch: bool = False  # its files will not be published, so they need not reach the disk

    def write(self, name: str, arrays: Iterable[tuple[str, Array]]) -> File:
        """Write arrays one after the other, each starting on a cache line."""
        path = f"{self.folder}/{name}.bin"
        entries = {}
        with self.store.files.open_output_stream((self.store / path).path) as stream:
            output = CheckedOutput(stream)
            for key, array in arrays:
                entry = entries[key] = ArrayEntry(output.size, array.dtype.str, array.shape)
                for chunk in _chunks(array):
                    stop_if_called_off()
                    output.write(chunk)
                output.write(bytes(LINE - entry.size % LINE))
            table = output.finish()
        if not self.is_scratch:
            _sync(self.store / path)
        return File(path, output.size, output.checksum, entries, table)

    def publish(self, manifest: Manifest) -> Manifest:
        for part, files in enumerate(manifest.partitions):
            check_files(self.store, files, part)
        filesystem, pending = self.store.files, self.store / self.folder / MANIFEST
        with filesystem.open_output_stream(pending.path) as stream:
            stream.write(encode(manifest))
        for location in (pending, self.store / self.folder, self.store):
            _sync(location)
        filesystem.move(pending.path, (self.store / MANIFEST).path)
        _sync(self.store)
        _remove_unpublished(self.store)
        return manifest


def _remove_unpublished(store: Location) -> None:
    published = _published_text(store)
    for child in store.children():
        if _FOLDER.fullmatch(child.base_name) and child.base_name.encode() not in published:
            with contextlib.suppress(OSError):  # NFS keeps files that a reader has open
                store.files.delete_dir(child.path)


def _chunks(array: Array) -> Iterator[memoryview]:
    rows = np.atleast_1d(array)
    step = max(_CHUNK * len(rows) // max(rows.nbytes, 1), 1)
    for start in range(0, len(rows) if rows.size else 0, step):
        yield np.ascontiguousarray(rows[start : start + step]).reshape(-1).view(np.uint8).data


def _sync(location: Location) -> None:
    if location.is_local:
        descriptor = os.open(location.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _published_text(store: Location) -> bytes:
    if (store / MANIFEST).info().type != fs.FileType.File:
        return b""
    with store.files.open_input_stream((store / MANIFEST).path) as stream:
        return bytes(stream.read())


def _check_target(store: Location, overwrite: bool) -> None:
    if store.info().type == fs.FileType.File:
        raise StoreError(f"'{store}' is a file, not a store; it is never replaced")
    if re.match(rb'\s*\{\s*"format":\s*"%b"' % FORMAT.encode(), _published_text(store)):
        if not overwrite:
            raise StoreError(
                f"The store '{store}' already exists. To replace it, pass overwrite=True "
                "(--overwrite on the command line)."
            )
    elif any(not _FOLDER.fullmatch(c.base_name) and c.base_name != _LOCK for c in store.children()):
        raise StoreError(f"'{store}' holds files and is not a store; it is never replaced")


@contextlib.contextmanager
def drafting(store: Location, overwrite: bool) -> Iterator[Draft]:
    """A draft of `store`, removed again if it is not published. One writer at a time."""
    _check_target(store, overwrite)
    is_new = store.info().type == fs.FileType.NotFound
    draft = Draft(store, f"data-{secrets.token_hex(8)}")
    with contextlib.ExitStack() as stack:
        if store.is_local:
            store.files.create_dir(store.path)
            try:
                stack.enter_context(FileLock((store / _LOCK).path, timeout=0))
            except Timeout:
                raise StoreError(f"Another process is writing to '{store}'") from None
            _check_target(store, overwrite)
            _remove_unpublished(store)  # what a killed writer left may be what fills the disk
        store.files.create_dir((store / draft.folder).path)
        try:
            yield draft
        finally:
            with contextlib.suppress(OSError):
                published = _published_text(store)
                if draft.folder.encode() not in published:
                    unused = store if is_new and not published else store / draft.folder
                    store.files.delete_dir(unused.path)
