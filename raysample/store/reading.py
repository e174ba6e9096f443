"""Reading a store's files as streams, and checking them against the manifest."""

from collections.abc import Iterator

import numpy as np
import xxhash
from pyarrow import fs

from raysample.kernels import pages
from raysample.kernels.jit import Array
from raysample.kernels.pages import PIECE
from raysample.store.location import Location
from raysample.store.manifest import (
    ArrayEntry,
    DamageError,
    File,
    Manifest,
    StoreError,
    read_manifest,
)

_CHUNK = 1 << 24  # bytes


def read_whole(store: Location, version: int | None = None) -> Manifest:
    """The manifest of a store whose files are all there."""
    manifest = read_manifest(store, version)
    for part, files in enumerate(manifest.partitions):
        check_files(store, files, part)
    return manifest


def check_files(store: Location, files: tuple[File, ...], part: int) -> None:
    """Refuse a partition with a missing or cut-off file."""
    for file, info in zip(files, store.files.get_file_info([(store / f.path).path for f in files])):
        if info.type != fs.FileType.File:
            raise StoreError(f"Partition {part} of '{store}' is missing its file {file.path}")
        if info.size != file.size:
            raise StoreError(
                f"Partition {part} of '{store}' is cut off or damaged: {file.path} has "
                f"{info.size} bytes, not {file.size}"
            )


def verify_checksums(store: Location, manifest: Manifest) -> None:
    """Read every file, and refuse the first whose content has changed."""
    for part, files in enumerate(manifest.partitions):
        check_files(store, files, part)
        for file in files:
            verify_file(store, file, part)


def verify_file(store: Location, file: File, part: int) -> None:
    for _ in checked_chunks(store, file, part):
        pass


def checked_chunks(store: Location, file: File, part: int) -> Iterator[bytes]:
    """A file's content. If that has changed, an error follows the last chunk."""
    digest = xxhash.xxh3_64()
    with store.files.open_input_stream((store / file.path).path) as stream:
        while chunk := stream.read(_CHUNK):
            digest.update(chunk)
            yield chunk
    if digest.hexdigest() != file.checksum:
        raise DamageError(str(store), file.path, part)


def read_array(store: Location, file: File, name: str, part: int) -> Array:
    """One of a file's arrays, checked, without mapping or keeping the others."""
    entry, read = file.arrays[name], _from_its_pieces if file.piece_checksums else _from_whole_file
    return read(store, file, entry, part).view(entry.dtype).reshape(entry.shape)


def _from_its_pieces(store: Location, file: File, entry: ArrayEntry, part: int) -> Array:
    start = entry.offset - entry.offset % PIECE
    stop = min(-(-(entry.offset + entry.size) // PIECE) * PIECE, file.piece_checksums)
    with store.files.open_input_file((store / file.path).path) as stream:
        words = np.frombuffer(stream.read_at(stop - start, start), np.int64)
        pieces = np.arange(-(-(stop - start) // PIECE))
        sums = stream.read_at(8 * len(pieces), file.piece_checksums + 8 * start // PIECE)
    if pages.checksums(words, pieces, start // PIECE).tobytes() != sums:
        raise DamageError(str(store), file.path, part)
    return words.view(np.uint8)[entry.offset - start :][: entry.size]


def _from_whole_file(store: Location, file: File, entry: ArrayEntry, part: int) -> Array:
    content, start = bytearray(), 0
    for chunk in checked_chunks(store, file, part):
        content += chunk[max(entry.offset - start, 0) : max(entry.offset + entry.size - start, 0)]
        start += len(chunk)
    return np.frombuffer(content, np.uint8)
