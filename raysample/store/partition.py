"""One partition's arrays, read through memory maps."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raysample.kernels import augment, book
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.store.location import Location
from raysample.store.manifest import File, Manifest
from raysample.store.mapping import MappedFile, Opening, Stored
from raysample.store.reading import check_files, checked_chunks, read_array
from raysample.store.schema import EdgeType, NodeType, Schema

EDGE_ARRAYS = ("edges", "time", "earliest", "weight", "weight_sum")  # with a row for each edge


@dataclass(frozen=True)
class Partition:
    """`docs/store.md` lists the arrays. A split adds `<edge type>/hidden`, one bit an edge, and an
    augmented view `<edge type>/rules`."""

    schema: Schema
    index: int
    parts: int
    stored: Mapping[str, Stored]

    def extended(self, arrays: dict[str, Array]) -> "Partition":
        more = {name: Stored(values) for name, values in arrays.items()}
        return replace(self, stored={**self.stored, **more})

    def array(self, name: str) -> Array:
        """Checked as a whole. For some of its rows, `stored` is cheaper."""
        return self.stored[name].whole()

    def get(self, edge_type: EdgeType, name: str) -> Array | None:
        found = self.stored.get(f"{edge_type.id}/{name}")
        return None if found is None else found.whole()

    def values(self, name: str) -> pa.Array:
        """All of an array of Python values."""
        segments = [unpack_values(segment.whole()) for segment in self.stored[name].segments]
        return pa.concat_arrays(segments) if len(segments) > 1 else segments[0]

    def num_rows(self, table: NodeType | EdgeType) -> int:
        if table.is_placed:
            return table.rows_by_partition[self.index]
        return book.num_owned(table.count, self.index, self.parts)

    def num_edges(self, edge_type: EdgeType) -> int:
        return len(self.stored[f"{edge_type.id}/edges"].unchecked)

    def rules(self, edge_type: EdgeType) -> Array:
        rules = self.get(edge_type, "rules")
        return np.array(() if rules is None else rules, np.int64).reshape(-1, 4)

    def adds_edges(self, edge_type: EdgeType) -> bool:
        return augment.ADD_EDGES in self.rules(edge_type)[:, augment.KIND]

    def added(self, edge_type: EdgeType, nodes: Array) -> Ragged:
        """The (source, id) of each node's in-edges that rules add."""
        ptr = np.zeros(len(nodes) + 1, np.int64)
        if not self.adds_edges(edge_type):
            return Ragged(np.empty((0, 2), nodes.dtype), ptr)
        num_dst = self.schema.ends(edge_type.key)[1].count
        edges = augment.added_edges(self.rules(edge_type), nodes, num_dst, edge_type.count, ptr)
        return Ragged(edges, ptr)

    def ids(self, table: NodeType | EdgeType, rows: Array | None = None) -> Array:
        """The ids of some of the rows that it holds of a table, or of all."""
        if table.is_placed:
            # An edge's attributes lie as the edges do, until an append puts others among them.
            has_ids = f"{table.id}/ids" in self.stored
            stored = self.stored[f"{table.id}/ids" if has_ids else f"{table.id}/edges"]
            found = stored.whole() if rows is None else stored.take(rows)
            return found if has_ids else found[:, 1]
        if rows is None:
            rows = np.arange(self.num_rows(table), dtype=self.schema.index_dtype)
        return book.ids_at(self.index, rows, self.parts)

    def nodes(self, edge_type: EdgeType, columns: Array | None = None) -> Array:
        """The node of each of some columns, or of all."""
        return self.ids(self.schema.ends(edge_type.key)[1], columns)


def map_partition(folder: Location, manifest: Manifest, index: int, opening: Opening) -> Partition:
    """Map a partition from a local folder: the store's own, or a copy."""
    check_files(folder, manifest.partitions[index], index)
    stored: dict[str, Stored] = {}
    for file in manifest.partitions[index]:
        mapped = MappedFile(opening, folder, file, index)
        for name in file.arrays:
            segment = mapped.array(name)
            stored[name] = stored[name].followed_by(segment) if name in stored else segment
    return Partition(manifest.schema, index, len(manifest.partitions), stored)


class _Fetched(Mapping[str, Stored]):
    """A partition's arrays on another file system. Each is read when it is first used."""

    def __init__(self, store: Location, files: tuple[File, ...], index: int) -> None:
        self._files, self._read = files, partial(read_array, store, part=index)
        self._arrays: dict[str, Stored | None] = {n: None for file in files for n in file.arrays}

    def __getitem__(self, name: str) -> Stored:
        if (found := self._arrays[name]) is None:
            segments = (Stored(self._read(f, name)) for f in self._files if name in f.arrays)
            found = self._arrays[name] = reduce(Stored.followed_by, segments)
        return found

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


def visitor(store: Location, manifest: Manifest) -> Callable[[int], Partition]:
    """For a writer that takes one partition after another, and reads only some of its arrays."""
    parts = len(manifest.partitions)
    if store.is_local:
        opening = Opening.of(store, manifest, range(parts))
        return lambda index: map_partition(store, manifest, index, opening)
    return lambda index: Partition(
        manifest.schema, index, parts, _Fetched(store, manifest.partitions[index], index)
    )


def fetch_partition(store: Location, manifest: Manifest, index: int, folder: Location) -> None:
    """Copy to a local folder those of a partition's files that it lacks, and check them."""
    for file in manifest.partitions[index]:
        if (target := Path((folder / file.path).path)).exists():
            continue
        check_files(store, (file,), index)
        target.parent.mkdir(parents=True, exist_ok=True)
        with (unfinished := target.with_suffix(".partial")).open("wb") as stream:
            stream.writelines(checked_chunks(store, file, index))
        unfinished.replace(target)


def link_files(earlier: Location, manifest: Manifest, folder: Location) -> None:
    """Give a new copy the files that it shares with an earlier one."""
    for file in (file for files in manifest.partitions for file in files):
        (target := Path((folder / file.path).path)).parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError):
            target.hardlink_to((earlier / file.path).path)


def pack_values(values: pa.Array) -> Array:
    """A column of Python values as the bytes of an Arrow stream."""
    sink, batch = pa.BufferOutputStream(), pa.record_batch([values], ["values"])
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)


def unpack_values(content: Array) -> Any:
    return pa.ipc.open_stream(pa.py_buffer(content)).read_next_batch().column(0)
