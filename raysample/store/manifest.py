"""The manifest: a store's schema, and where each partition's arrays are."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import PurePosixPath

import msgspec
import numpy as np
import xxhash
from msgspec import Struct
from msgspec.structs import replace
from pyarrow import fs

from raysample.kernels import book
from raysample.store.checks import checked_count
from raysample.store.location import Location
from raysample.store.schema import Schema

MANIFEST = "manifest.json"
FORMAT, VERSION = "raysample-graph", 2
_FEATURES = (
    "locality",
    "compression",
    "appends",
)  # that a store of format 2 may need its reader to know
MAX_PARTITIONS = 4096


class StoreError(ValueError):
    """A store is missing, damaged, too new, or in the way.

    Examples:
        >>> try:
        ...     raysample.open_graph("absent")
        ... except raysample.StoreError as error:
        ...     print(error)
        There is no store at '...absent': the path does not exist
    """


class DamageError(StoreError):
    """A file of the partition `part` fails its checksum."""

    def __init__(self, store: str, path: str, part: int) -> None:
        super().__init__(store, path, part)
        self.path, self.part = path, part

    def __str__(self) -> str:
        store, path, part = self.args
        return f"Partition {part} of '{store}' is damaged: {path} fails its checksum"


class ArrayEntry(Struct, frozen=True, array_like=True):
    offset: int
    dtype: str  # NumPy's name, with the byte order
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class File(Struct, frozen=True, omit_defaults=True):
    path: str  # from the store's folder
    size: int
    checksum: str  # XXH3, 64 bits
    arrays: dict[str, ArrayEntry]
    piece_checksums: int = 0  # the offset of their table, if there is one


class Version(Struct, frozen=True, kw_only=True):
    number: int
    created: str  # ISO 8601, in UTC
    action: str  # what made it
    num_nodes: int
    num_edges: int
    new_nodes: dict[str, int]  # by type: so many of the last ids came with it
    size: int  # the bytes of its files
    new_size: int  # of those that it did not take over
    folders: tuple[str, ...]  # that hold them
    manifest: str = ""  # where its manifest is kept, once there is a later one

    @property
    def key(self) -> tuple[int, str]:
        """Tells it from that version of another store."""
        return self.number, _checksum(self.folders)


class Manifest(Struct, frozen=True):
    schema: Schema
    partitions: tuple[tuple[File, ...], ...]
    book: str = book.SCHEME
    cut: int | None = None  # the edges whose ends lie in different partitions, if they were counted
    history: tuple[Version, ...] = ()  # the versions that the store has; its own is the last
    inputs: tuple[str, ...] = ()  # fingerprints of the edge files that went into it

    @property
    def version(self) -> Version:
        return self.history[-1]

    def as_version(
        self,
        number: int,
        action: str,
        created: datetime,
        new_folder: str = "",
        new_nodes: dict[str, int] | None = None,
    ) -> Version:
        """By default, all nodes and files are new."""
        files = [file for some in self.partitions for file in some]
        counts = {node_type.key: node_type.count for node_type in self.schema.node_types}
        return Version(
            number=number,
            created=created.astimezone(UTC).isoformat(timespec="seconds"),
            action=action,
            num_nodes=sum(counts.values()),
            num_edges=sum(edge_type.count for edge_type in self.schema.edge_types),
            new_nodes=counts if new_nodes is None else new_nodes,
            size=sum(file.size for file in files),
            new_size=sum(file.size for file in files if file.path.startswith(new_folder)),
            folders=tuple(sorted({file.path.split("/")[0] for file in files})),
        )

    def only(self, part: int) -> "Manifest":
        """Without the other partitions' files, and the other versions."""
        kept = tuple(files if index == part else () for index, files in enumerate(self.partitions))
        return Manifest(self.schema, kept, history=self.history[-1:])

    def partition_bytes(self) -> list[int]:
        return [sum(file.size for file in files) for files in self.partitions]


def encode(manifest: Manifest) -> bytes:
    """A store that needs nothing of format 2 has format 1, which more releases can read."""
    body, schema = msgspec.to_builtins(manifest), manifest.schema
    is_compressed = any(column.narrow for t in schema.tables for column in t.columns.values())
    names = [[name for file in files for name in file.arrays] for files in manifest.partitions]
    is_appended = any(len(set(some)) < len(some) for some in names) or any(
        t.earlier_mirrors or (t.is_placed and f"{t.id}/ids" in names[0]) for t in schema.edge_types
    )
    uses = schema.is_ordered, is_compressed, is_appended
    needs = [name for name, is_used in zip(_FEATURES, uses) if is_used]
    if needs:
        body["needs"] = needs
    header = {"format": FORMAT, "version": VERSION if needs else 1, "checksum": _checksum(body)}
    return json.dumps(header | {"store": body}).encode()


def _checksum(body: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(body).encode())


def read_manifest(store: Location, version: int | None = None) -> Manifest:
    """By default, that of the latest version."""
    if (info := (store / MANIFEST).info()).type != fs.FileType.File:
        if store.info().type == fs.FileType.NotFound:
            raise StoreError(f"There is no store at '{store}': the path does not exist")
        raise StoreError(f"'{store}' is not a store: it has no {MANIFEST}")
    latest = decode(store, (store / MANIFEST).read(), info.mtime)
    return latest if version is None else read_version(store, latest, version)


def read_version(store: Location, latest: Manifest, number: int) -> Manifest:
    versions = {version.number: version for version in latest.history}
    if checked_count(number, "version", 1) not in versions:
        numbers = list(versions) if len(versions) < 10 else f"{min(versions)} to {max(versions)}"
        fate = ", since it was pruned" if number < latest.version.number else ""
        raise StoreError(f"'{store}' has no version {number}{fate}: it has {numbers}")
    if number == latest.version.number:
        return latest
    try:
        text = (store / versions[number].manifest).read()
    except FileNotFoundError:
        raise StoreError(f"'{store}' is missing its file {versions[number].manifest}") from None
    return replace(decode(store, text, None), history=(versions[number],))


def decode(store: Location, text: bytes, modified: datetime | None) -> Manifest:
    """A manifest without a history, as 0.2.0 wrote it, is version 1."""
    damaged = f"The {MANIFEST} of '{store}' is cut off or damaged"
    try:
        document = json.loads(text)
    except ValueError as error:
        raise StoreError(f"{damaged}: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise StoreError(f"'{store}' is not a store: its {MANIFEST} belongs to another program")
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise StoreError(
            f"'{store}' has format version {version}, which is newer than this raysample reads "
            f"({VERSION}). Upgrade raysample."
        )
    if version not in (1, VERSION) or document.get("checksum") != _checksum(document.get("store")):
        raise StoreError(f"{damaged}: its checksum does not match")
    if unknown := [name for name in document["store"].get("needs", ()) if name not in _FEATURES]:
        raise StoreError(f"'{store}' needs {unknown}, which this release lacks. Upgrade raysample.")
    try:
        manifest = msgspec.convert(document["store"], Manifest)
    except msgspec.ValidationError as error:
        raise StoreError(f"{damaged}: {error}") from None
    if manifest.book != book.SCHEME:
        raise StoreError(f"'{store}' is partitioned by {manifest.book!r}. Upgrade raysample.")
    paths = [file.path for files in manifest.partitions for file in files]
    paths += [path for one in manifest.history for path in (one.manifest, *one.folders)]
    for path in map(PurePosixPath, paths):
        if path.is_absolute() or ".." in path.parts:
            raise StoreError(f"{damaged}: '{path}' lies outside the store")
    if manifest.history:
        return manifest
    first = manifest.as_version(1, "write", modified or datetime.now(UTC))
    return replace(manifest, history=(first,))


def without_arrays(files: tuple[File, ...], kept: Mapping[str, int]) -> tuple[File, ...]:
    """A partition's files, with only so many of the first segments of some arrays."""
    seen, found = Counter[str](), []
    for file in files:
        seen.update(iter(file.arrays))
        arrays = {n: entry for n, entry in file.arrays.items() if seen[n] <= kept.get(n, math.inf)}
        found += [replace(file, arrays=arrays)] if arrays else []
    return tuple(found)


def damage(what: str) -> StoreError:
    return StoreError(f"{what} are damaged; `raysample info --verify` names the file")
