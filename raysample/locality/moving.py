"""Moving a store's rows and edges to their new places, by way of scratch files."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from raysample.kernels import book, ragged
from raysample.kernels.jit import Array
from raysample.locality.order import Placement, keeps_attributes_near
from raysample.locality.source import Source
from raysample.locality.spill import Spill
from raysample.store import narrow
from raysample.store.partition import EDGE_ARRAYS
from raysample.store.schema import Column, EdgeType, NodeType, Schema, integers_up_to


@dataclass
class Move:
    """Its dicts go by the tables' ids."""

    source: Source
    schema: Schema  # the new one, which says what is compressed and whether there is an order
    parts: int
    nodes: dict[str, Placement]
    scratch: Path
    cut: int = field(default=0, init=False)  # edges between two partitions
    _spills: list[Spill] = field(default_factory=list, init=False)
    _degrees: dict[str, Spill] = field(default_factory=dict, init=False)
    _directories: dict[str, Array] = field(default_factory=dict, init=False)
    _tensors: dict[str, Array] = field(default_factory=dict, init=False)

    def spill(self) -> Schema:
        """Read the source. Returns the new schema, with where the rows lie."""
        rows: dict[str, list[int]] = {}
        for node_type in self.schema.node_types:
            placement = self.nodes[node_type.id]
            self._spill_rows(node_type, placement.places)
            if self.schema.is_ordered:
                self._directories[node_type.id] = placement.places
                rows[node_type.id] = [len(ids) for ids in placement.members]
        for edge_type in self.schema.edge_types:
            counts = self._spill_edges(edge_type)
            self._spill_rows(edge_type, self._directories.get(edge_type.id))
            if edge_type.id in self._directories:
                rows[edge_type.id] = counts
        first = next(self.source.partitions("Reading constants"))
        for table in (*self.schema.tables, self.schema.graph):
            self._tensors |= {
                n: first.array(n).copy() for n in map(table.tensor_array, table.tensors)
            }
        return self.schema.with_tables(
            replace(t, rows_by_partition=tuple(rows.get(t.id, ()))) for t in self.schema.tables
        )

    def _new_spill(self, name: str) -> Spill:
        return Spill(self.scratch / name, self.parts)

    def _spill_rows(self, table: NodeType | EdgeType, places: Array | None) -> None:
        """Without `places`, rows go by their ids."""
        old = self.source.schema.by_id[table.id]
        forms = {table.column_array(name): column for name, column in table.columns.items()}
        to_narrow = [
            table.column_array(name)
            for name, column in table.columns.items()
            if column.narrow and not old.columns[name].narrow
        ]
        if isinstance(table, NodeType) and table.key_column:
            forms[f"{table.id}/keys"] = table.key_column
        if isinstance(table, NodeType) and table.timed:
            forms[f"{table.id}/time"] = Column("int64")
        if not forms:
            return
        self._spills.append(spill := self._new_spill(f"{table.id}-rows"))
        for ids, arrays in self.source.rows(old, forms, "Moving attributes"):
            arrays |= {name: narrow.narrowed(arrays[name], forms[name]) for name in to_narrow}
            spill.add(np.ascontiguousarray(ids) if places is None else places[ids], arrays)

    def _spill_edges(self, edge_type: EdgeType) -> list[int]:
        """Whole columns move, so each keeps its order. Returns each partition's edge count."""
        sources, targets = (self.nodes[end.id] for end in self.schema.ends(edge_type.key))
        firsts, counts = self._spill_degrees(edge_type, targets)
        dtype, directory = integers_up_to(max(counts) * self.parts), None
        if self.schema.is_ordered and keeps_attributes_near(edge_type):
            path, size = self.scratch / f"{edge_type.id}-places", max(edge_type.count, 1)
            directory = np.memmap(path, dtype, "w+", shape=size)[: edge_type.count]
            self._directories[edge_type.id] = directory
        self._spills.append(spill := self._new_spill(f"{edge_type.id}-edges"))
        names = [f"{edge_type.id}/{name}" for name in EDGE_ARRAYS]
        for partition, edges, nodes, degrees in self.source.edges(edge_type, "Moving edges"):
            arrays = {n: partition.array(n)[edges] for n in names if n in partition.stored}
            pairs, owners = (
                arrays[f"{edge_type.id}/edges"],
                book.owners_of(targets.places[nodes], self.parts),
            )
            # What a column's edges would have as places if it began at the stretch's start.
            shifts = book.ids_at(owners, firsts[nodes] - ragged.offsets(degrees)[:-1], self.parts)
            places = (np.repeat(shifts, degrees) + np.arange(len(pairs)) * self.parts).astype(dtype)
            spill.add(places, arrays)
            self.cut += book.count_apart(sources.places.take(pairs[:, 0]), places, self.parts)
            if directory is not None:
                directory[pairs[:, 1]] = places
        return counts

    def _spill_degrees(self, edge_type: EdgeType, targets: Placement) -> tuple[Array, list[int]]:
        """Returns where each node's column will start, and each partition's edge count."""
        degrees, counts = self.source.degrees(edge_type), []
        self._degrees[edge_type.id] = spill = self._new_spill(f"{edge_type.id}-degrees")
        spill.add(targets.places, {"degrees": degrees})
        firsts = np.empty_like(degrees)
        for ids in targets.members:
            colptr = ragged.offsets(degrees[ids])
            firsts[ids] = colptr[:-1]
            counts.append(int(colptr[-1]))
        return firsts, counts

    def arrays(self, part: int) -> Iterator[tuple[str, Array]]:
        """A new partition's arrays, with only one table's in memory at a time."""
        for id_, spill in self._degrees.items():
            colptr = ragged.offsets(spill.assembled(part)["degrees"])
            yield f"{id_}/colptr", colptr.astype(self.schema.index_dtype)
        for spill in self._spills:
            yield from spill.assembled(part).items()
        for id_, places in self._directories.items():
            yield f"{id_}/places", places[book.owned(part, self.parts)]
        for id_, placement in self.nodes.items() if self.schema.is_ordered else ():
            yield f"{id_}/ids", placement.members[part]
            yield f"{id_}/order", placement.positions[part]
        yield from self._tensors.items() if part == 0 else ()
