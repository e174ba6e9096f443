"""One partition's arrays, read through memory maps."""

import contextlib
import mmap
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import fs

from raysample.kernels import augment, book
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.store.location import Location
from raysample.store.manifest import Manifest, check_files
from raysample.store.schema import EdgeType, NodeType, Schema

EDGE_ARRAYS = ("edges", "time", "earliest", "weight", "weight_sum")  # with a row for each edge


@dataclass(frozen=True)
class Partition:
    """`docs/store.md` lists the arrays. A split adds `<edge type>/hidden`, one bit an edge, and an
    augmented view `<edge type>/rules`."""

    schema: Schema
    index: int
    parts: int
    arrays: dict[str, Array]

    def extended(self, arrays: dict[str, Array]) -> "Partition":
        return replace(self, arrays=self.arrays | arrays)

    def get(self, edge_type: EdgeType, name: str) -> Array | None:
        return self.arrays.get(f"{edge_type.id}/{name}")

    def rules(self, edge_type: EdgeType) -> Array:
        return np.array(self.arrays.get(f"{edge_type.id}/rules", ()), np.int64).reshape(-1, 4)

    def added(self, edge_type: EdgeType, nodes: Array) -> Ragged:
        """The (source, id) of each node's in-edges that rules add."""
        rules = self.get(edge_type, "rules")
        if rules is None or augment.ADD_EDGES not in rules[:, augment.KIND]:
            return Ragged(np.empty((0, 2), nodes.dtype), np.zeros(len(nodes) + 1, np.int64))
        num_dst = self.schema.ends(edge_type.key)[1].count
        ptr, edges = augment.added_edges(self.rules(edge_type), nodes, num_dst, edge_type.count)
        return Ragged(edges, ptr)

    def ids(self, table: NodeType | EdgeType, rows: Array | None = None) -> Array:
        """The ids of some of the rows that it holds of a table, or of all."""
        if table.is_placed:
            ids = placed_ids(table, self.arrays.__getitem__)
            return ids if rows is None else ids[rows]
        if rows is None:
            count = book.num_owned(table.count, self.index, self.parts)
            rows = np.arange(count, dtype=self.schema.index_dtype)
        return book.ids_at(self.index, rows, self.parts)

    def nodes(self, edge_type: EdgeType, columns: Array | None = None) -> Array:
        """The node of each of some columns, or of all."""
        return self.ids(self.schema.ends(edge_type.key)[1], columns)

    def _destinations(self, edge_type: EdgeType) -> Array:
        return np.repeat(self.nodes(edge_type), np.diff(self.arrays[f"{edge_type.id}/colptr"]))

    def hidden(self, edge_type: EdgeType) -> Array:
        """Whether a view hides each edge, in column order."""
        edges, bits = self.arrays[f"{edge_type.id}/edges"], self.get(edge_type, "hidden")
        hidden = np.zeros(len(edges), np.bool_)
        if bits is not None:
            hidden = np.unpackbits(bits, count=len(edges), bitorder="little").view(np.bool_)
        if len(rules := self.rules(edge_type)):
            augment.mark_dropped(rules, edges, self._destinations(edge_type), hidden)
        return hidden

    def edge_list(self, edge_type: EdgeType, keep: Array) -> dict[str, Array]:
        """`src`, `dst`, `id` and any `time` of the edges where `keep` is true."""
        edges = self.arrays[f"{edge_type.id}/edges"]
        found = {"src": edges[:, 0], "dst": self._destinations(edge_type), "id": edges[:, 1]}
        if (time := self.get(edge_type, "time")) is not None:
            found["time"] = time
        return {name: values[keep] for name, values in found.items()}


def placed_ids(table: NodeType | EdgeType, array: Callable[[str], Array]) -> Array:
    """The ids of a placed table's rows in one partition, whose arrays `array` gives by name."""
    if isinstance(table, NodeType):
        return array(f"{table.id}/ids")
    return array(f"{table.id}/edges")[:, 1]


def map_partition(store: Location, manifest: Manifest, index: int) -> Partition:
    """Map a partition of a local store."""
    check_files(store, manifest.partitions[index], index)
    arrays = {}
    for file in manifest.partitions[index]:
        with Path((store / file.path).path).open("rb") as stream:
            memory = mmap.mmap(stream.fileno(), file.size, access=mmap.ACCESS_READ)
        with contextlib.suppress(AttributeError, OSError):  # only Linux has huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
        for name, entry in file.arrays.items():
            content = np.frombuffer(memory, np.uint8, entry.size, entry.offset)
            arrays[name] = content.view(entry.dtype).reshape(entry.shape)
    return Partition(manifest.schema, index, len(manifest.partitions), arrays)


def fetch_partition(store: Location, manifest: Manifest, index: int, folder: Location) -> None:
    """Copy to a local folder those of a partition's files that it lacks."""
    for file in manifest.partitions[index]:
        if (target := Path((folder / file.path).path)).exists():
            continue
        check_files(store, (file,), index)
        target.parent.mkdir(parents=True, exist_ok=True)
        fs.copy_files(
            (store / file.path).path,
            partial := f"{target}.partial",
            source_filesystem=store.filesystem,
            destination_filesystem=folder.filesystem,
            chunk_size=1 << 24,
        )
        Path(partial).replace(target)


def pack_values(values: pa.Array) -> Array:
    """A column of Python values as the bytes of an Arrow stream."""
    sink, batch = pa.BufferOutputStream(), pa.record_batch([values], ["values"])
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)


def unpack_values(content: Array) -> Any:
    return pa.ipc.open_stream(pa.py_buffer(content)).read_next_batch().column(0)
