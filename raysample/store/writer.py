"""Writing a version of a store, so that a crash at any point leaves the last one whole.

Files go into a new `data-*` folder. Replacing the manifest publishes them in one step. A folder
that no version names is what a killed writer left, and is removed.
"""

import contextlib
import re
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice

import numpy as np
from filelock import FileLock, Timeout
from msgspec.structs import replace
from pyarrow import fs

from raysample.kernels.jit import Array
from raysample.kernels.memory import LINE
from raysample.store import commits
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
    Version,
    decode,
    encode,
    read_manifest,
)
from raysample.store.reading import check_files
from raysample.store.waiting import stop_if_called_off

_FOLDER = re.compile(r"data-[0-9a-f]{16}")
_OURS, _LOCK = ".raysample-", ".raysample-lock"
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
    base: str = ""  # the stamp of the manifest that it is to replace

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
            commits.sync(self.store / path)
        return File(path, output.size, output.checksum, entries, table)

    def write_any(self, name: str, arrays: Iterable[tuple[str, Array]]) -> tuple[File, ...]:
        """As `write`, but without a file if there are no arrays."""
        arrays = iter(arrays)
        first = list(islice(arrays, 1))
        return (self.write(name, chain(iter(first), arrays)),) if first else ()

    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        """A local folder: inside the draft, unless the store is remote."""
        beside = (self.store / self.folder).path if self.store.is_local else None
        return tempfile.TemporaryDirectory(prefix="raysample-", dir=beside)

    def publish(
        self, manifest: Manifest, action: str = "write", new_nodes: dict[str, int] | None = None
    ) -> Manifest:
        """As the store's next version."""
        for part, files in enumerate(manifest.partitions):
            check_files(self.store, files, part)
        earlier = self._archive()
        number = earlier[-1].number + 1 if earlier else 1
        version = manifest.as_version(number, action, datetime.now(UTC), self.folder, new_nodes)
        self.commit(manifest := replace(manifest, history=(*earlier, version)))
        return manifest

    def _archive(self) -> tuple[Version, ...]:
        """Keep the published manifest in this folder. Returns the versions so far."""
        text = commits.published_text(self.store)
        try:
            *earlier, last = decode(self.store, text, (self.store / MANIFEST).info().mtime).history
        except StoreError:  # there is none, or a damaged store is being replaced
            return ()
        (self.store / (path := f"{self.folder}/version-{last.number}.json")).write(text)
        commits.sync(self.store / path)
        return *earlier, replace(last, manifest=path)

    def commit(self, manifest: Manifest) -> None:
        (pending := self.store / self.folder / MANIFEST).write(text := encode(manifest))
        for location in (pending, self.store / self.folder, self.store):
            commits.sync(location)
        # Any other writer with a folder among these has lost.
        _remove_unpublished(self.store, commits.commit(self.store, pending, self.base), text)


def _remove_unpublished(store: Location, names: Iterable[str], published: bytes) -> None:
    for name in names:
        if _FOLDER.fullmatch(name) and name.encode() not in published:
            with contextlib.suppress(OSError):  # NFS keeps files that a reader has open
                store.files.delete_dir((store / name).path)


def _chunks(array: Array) -> Iterator[memoryview]:
    rows = np.atleast_1d(array)
    step = max(_CHUNK * len(rows) // max(rows.nbytes, 1), 1)
    for start in range(0, len(rows) if rows.size else 0, step):
        yield np.ascontiguousarray(rows[start : start + step]).reshape(-1).view(np.uint8).data


def _check_target(store: Location, overwrite: bool) -> bytes:
    """Returns the published manifest."""
    if store.info().type == fs.FileType.File:
        raise StoreError(f"'{store}' is a file, not a store; it is never replaced")
    published = commits.published_text(store)
    if re.match(rb'\s*\{\s*"format":\s*"%b"' % FORMAT.encode(), published):
        if not overwrite:
            raise StoreError(
                f"The store '{store}' already exists. To replace it, pass overwrite=True "
                "(--overwrite on the command line); to add to it, see append_graph (--append)."
            )
    elif any(not _FOLDER.fullmatch(name) and not name.startswith(_OURS) for name in store.names()):
        raise StoreError(f"'{store}' holds files and is not a store; it is never replaced")
    return published


@contextlib.contextmanager
def drafting(store: Location, overwrite: bool) -> Iterator[Draft]:
    """A draft of the store's next version, removed again if it is not published."""
    published, is_new = _check_target(store, overwrite), store.info().type == fs.FileType.NotFound
    with contextlib.ExitStack() as stack:
        if store.is_local:
            store.files.create_dir(store.path)
            try:
                stack.enter_context(FileLock((store / _LOCK).path, timeout=0))
            except Timeout:
                raise StoreError(f"Another process is writing to '{store}'") from None
            published = _check_target(store, overwrite)
            if _is_readable(store, published):  # what a killed writer left may fill the disk
                _remove_unpublished(store, store.names(), published)
        draft = Draft(store, f"data-{secrets.token_hex(8)}", base=commits.stamp(published))
        store.files.create_dir((store / draft.folder).path)
        try:
            yield draft
        except (OSError, StoreError) as error:
            if not store.is_local and _is_overtaken(draft):  # the winner has removed its files
                raise commits.overtaken(store) from error
            raise
        finally:
            with contextlib.suppress(OSError):
                _clean_up(draft, is_new)


def _is_readable(store: Location, published: bytes) -> bool:
    """Only a sound manifest, or none at all, tells which folders are in use."""
    with contextlib.suppress(StoreError):
        return not published or bool(decode(store, published, None))
    return False


def _is_overtaken(draft: Draft) -> bool:
    published = commits.published_text(draft.store)
    return commits.stamp(published) != draft.base and draft.folder.encode() not in published


def _clean_up(draft: Draft, is_new: bool) -> None:
    store, published = draft.store, commits.published_text(draft.store)
    if draft.folder.encode() not in published:
        is_alone = is_new and set(store.names()) <= {draft.folder, _LOCK}
        store.files.delete_dir((store if is_alone else store / draft.folder).path)


@contextlib.contextmanager
def revising(store: Location) -> Iterator[tuple[Draft, Manifest]]:
    """A draft, with the latest version, from which it starts."""
    read_manifest(store)  # so that a missing store is named as such
    with drafting(store, overwrite=True) as draft:
        yield draft, read_manifest(store)
