"""The last pass: one partition's spilled rows become its file."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raysample.ingest import pieces
from raysample.ingest.attributes import Encoding
from raysample.ingest.chunks import read_batch
from raysample.ingest.routing import Spill
from raysample.ingest.staging import Nodes
from raysample.kernels import book
from raysample.kernels.jit import Array
from raysample.store.edges import EdgeList, build_columns
from raysample.store.manifest import File
from raysample.store.schema import EdgeType, Schema, Table
from raysample.store.tally import Tally, tally_node_times
from raysample.store.writer import Draft


@dataclass(frozen=True)
class Assembler:
    """The dicts go by the tables' ids."""

    draft: Draft
    schema: Schema
    parts: int
    nodes: dict[str, Nodes]
    encodings: dict[str, Encoding]
    attributes: dict[str, list[Spill]]
    edges: dict[str, list[Spill]]  # in the order of the edges' ids

    def write(self, part: int) -> tuple[File, list[Tally]]:
        tallies: list[Tally] = []
        return self.draft.write(f"part-{part}", self._arrays(part, tallies)), tallies

    def _arrays(self, part: int, tallies: list[Tally]) -> Iterator[tuple[str, Array]]:
        """One table at a time, so that only one is in memory."""
        for edge_type in self.schema.edge_types:
            yield from self._columns(edge_type, part, tallies).items()
        for node_type in self.schema.node_types:
            nodes = self.nodes[node_type.id]
            if node_type.key_column:
                yield f"{node_type.id}/keys", nodes.numbering.stored_keys(part, self.parts)
            if nodes.time_keys is not None:
                keys = np.ascontiguousarray(nodes.time_keys[book.owned(part, self.parts)])
                ids = book.ids_at(part, np.arange(len(keys)), self.parts)
                tallies.append(tally_node_times(node_type.id, ids, keys))
                yield f"{node_type.id}/time", keys
        for table in self.schema.tables:
            yield from self._attributes(table, part).items()

    def _columns(self, edge_type: EdgeType, part: int, tallies: list[Tally]) -> dict[str, Array]:
        edges = self.edge_list(edge_type, part)
        arrays, tally = build_columns(self.schema, edge_type, edges, part, self.parts)
        tallies.append(tally)
        return arrays

    def edge_list(self, edge_type: EdgeType, part: int) -> EdgeList:
        spills, sources = self.edges[edge_type.id], self.schema.ends(edge_type.key)[0]
        index, count = self.schema.index_dtype, sum(int(spill.counts[part]) for spill in spills)
        found = {name: np.empty(count, index) for name in ("src", "dst", "ids")}
        for name, is_there, dtype in (
            ("own_time", edge_type.own_time, np.int64),
            ("src_time", sources.timed, np.int64),
            ("weight", edge_type.weighted, np.float64),
        ):
            if is_there:
                found[name] = np.empty(count, dtype)
        done = 0
        for batch in _batches(spills, part):
            for name, values in found.items():
                values[done : done + len(batch)] = np.asarray(batch[name])
            done += len(batch)
        return EdgeList(**found)

    def _attributes(self, table: Table, part: int) -> dict[str, Array]:
        count = book.num_owned(table.count, part, self.parts)
        found = {
            name: np.empty((count, *column.shape), (column.narrow or column).dtype)
            for name, column in table.columns.items()
        }
        for ids, attributes in self.encoded(table, part):
            rows = book.rows_of(ids, self.parts)
            for name, values in attributes.items():
                found[name][rows] = values
        return {table.column_array(name): values for name, values in found.items()}

    def encoded(self, table: Table, part: int) -> Iterator[tuple[Array, dict[str, Array]]]:
        """Some ids at a time, with their attributes."""
        width = sum(math.prod(column.shape) for column in table.columns.values())
        step = max(pieces.CHUNK_VALUES // max(width, 1), 1)  # lists grow when they are encoded
        for whole in _batches(self.attributes.get(table.id, []), part):
            for batch in (whole.slice(start, step) for start in range(0, len(whole), step)):
                yield np.asarray(batch["id"]), dict(self.encodings[table.id].encode(batch))


def _batches(spills: list[Spill], part: int) -> Iterator[pa.RecordBatch]:
    return (read_batch(spill.file, part) for spill in spills if spill.counts[part])
