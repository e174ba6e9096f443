"""The second pass: each chunk's keys become ids, and its rows are split among the partitions."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raysample.ingest import pieces
from raysample.ingest.chunks import Chunk, write_batches
from raysample.ingest.npy import NpyFile
from raysample.ingest.numbers import matrix
from raysample.ingest.staging import Nodes, time_keys_of
from raysample.kernels import book, hashes
from raysample.kernels.jit import Array
from raysample.store.location import Location
from raysample.store.schema import TimeKind

_NOT_ATTRIBUTES = ("key", "src", "dst", "references", "position")


class Spill(NamedTuple):
    """A file with one batch of rows for each partition."""

    file: Location
    counts: Array


class Routed(NamedTuple):
    """What becomes of a chunk of edges."""

    edges: Spill
    attributes: Spill | None
    backward: Spill | None = None  # the edges turned round: mirrors, or those of the `rev_` type
    mirror_attributes: Spill | None = None
    asymmetry: int = 0  # adds up to 0, modulo 2**64, if the edges hold both directions


@dataclass(frozen=True)
class Spiller:
    scratch: Location
    parts: int
    index_dtype: np.dtype[Any]

    def spill(self, columns: dict[str, Any], by: str) -> Spill:
        """Give each row to the partition that owns its id in the column `by`."""
        batch, none = pa.record_batch(columns), np.empty(0, np.int64)
        if self.parts == 1:
            return Spill(write_batches(self.scratch, batch.schema, [batch]), np.array([len(batch)]))
        owned = book.split(columns[by], self.parts)
        rows = [owned.get(part, none) for part in range(self.parts)]
        file = write_batches(self.scratch, batch.schema, map(batch.take, rows))
        return Spill(file, np.array([len(own) for own in rows]))

    def indices(self, ids: Array) -> Array:
        return ids.astype(self.index_dtype, copy=False)


def _attributes(columns: dict[str, pa.Array]) -> dict[str, Any]:
    return {k: values for k, values in columns.items() if k.split("/")[0] not in _NOT_ATTRIBUTES}


@dataclass(frozen=True)
class NodeRouter:
    spiller: Spiller
    nodes: Nodes
    npy: NpyFile | None

    def route(self, item: tuple[Chunk, int]) -> list[Spill]:
        """`item` has the chunk and the number of rows read before it."""
        chunk, before = item
        columns = chunk.rows(skip_bad=False).columns
        ids = self.spiller.indices(self.nodes.numbering.ids(columns["key"]))
        found = _attributes(columns)
        if self.nodes.time_keys is not None:
            found["time"] = self.nodes.time_keys[ids]
        if self.npy is None:
            return [self.spiller.spill(found | {"id": ids}, "id")]
        spills, step = [], max(2 * pieces.CHUNK_VALUES // self.npy.width, 1)
        for start in range(0, len(ids), step):  # a narrow table may go with a wide matrix
            own = slice(start, start + step)
            rows = before + np.asarray(columns["position"][own])
            floats = self.npy.features(int(rows[0]), int(rows[-1]) + 1)
            floats = floats if len(floats) == len(rows) else floats[rows - rows[0]]
            some = {name: values[own] for name, values in (found | {"id": ids}).items()}
            spills.append(self.spiller.spill(some | {"npy": matrix(floats)}, "id"))
        return spills


@dataclass(frozen=True)
class EdgeRouter:
    spiller: Spiller
    ends: tuple[Nodes, Nodes]
    names: tuple[str, ...]  # of the ends' columns
    time_kind: TimeKind | None
    mirrored: bool
    has_reverse: bool

    def route(self, item: tuple[Chunk, int, int]) -> Routed:
        """`item` has the chunk, the id of its first edge, and that of its first mirror."""
        chunk, first, first_mirror = item
        rows, spiller = chunk.rows(skip_bad=False), self.spiller
        src, dst = (
            spiller.indices(nodes.ids(rows, column, name))
            for nodes, column, name in zip(self.ends, ("src", "dst"), self.names)
        )
        found = _attributes(rows.columns)
        if "time" in found and self.time_kind:
            found["time"] = pa.array(time_keys_of(found["time"], self.time_kind))
        edges, attributes = self._spill(src, dst, first, found, self.ends[0])
        if self.has_reverse:
            backward, _ = self._spill(dst, src, first, found, self.ends[1], is_reverse=True)
            return Routed(edges, attributes, backward)
        if not self.mirrored:
            return Routed(edges, attributes)
        as_given, reversed_ = hashes.hash_pairs(src, dst)
        asymmetry = as_given - reversed_
        if chunk.loops:  # a loop is its own mirror
            keep = src != dst
            src, dst, found = src[keep], dst[keep], {k: v.filter(keep) for k, v in found.items()}
        mirrors = self._spill(dst, src, first_mirror, found, self.ends[0])
        return Routed(edges, attributes, *mirrors, asymmetry)

    def _spill(
        self,
        src: Array,
        dst: Array,
        first: int,
        attributes: dict[str, Any],
        sources: Nodes,
        is_reverse: bool = False,
    ) -> tuple[Spill, Spill | None]:
        ids = np.arange(first, first + len(src), dtype=src.dtype)
        edges = {"src": src, "dst": dst, "ids": ids}
        if "time" in attributes:
            edges["own_time"] = attributes["time"]
        if sources.time_keys is not None:
            edges["src_time"] = sources.time_keys[src]
        if "weight" in attributes:
            edges["weight"] = attributes["weight"]
        by_dst = self.spiller.spill(edges, "dst")
        if is_reverse or not attributes:  # a reverse type has the same ids, and so the same rows
            return by_dst, None
        return by_dst, self.spiller.spill(attributes | {"id": ids}, "id")
