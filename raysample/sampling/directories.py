"""From ids to places, in a store with a locality order whose partitions are all mapped."""

from collections.abc import Sequence

import numpy as np

from raysample.kernels import buffers, directory
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.sampling.draws import Query
from raysample.store.manifest import StoreError, damage
from raysample.store.mapping import Guards
from raysample.store.partition import Partition


def damaged_places() -> StoreError:
    return damage("The store's places")


class Directories:
    def __init__(self, partitions: Sequence[Partition]) -> None:
        self._partitions = partitions  # the tables only borrow their memory
        schema, parts = partitions[0].schema, partitions[0].parts
        self._by_table: dict[str, Array] = {}
        self._guards: dict[str, Guards] = {}
        for table in (table for table in schema.tables if table.is_placed):
            pieces = [partition.stored[f"{table.id}/places"] for partition in partitions]
            sizes = zip((piece.unchecked for piece in pieces), table.rows_by_partition)
            rows = [(piece.ctypes.data, piece.itemsize, count) for piece, count in sizes]
            self._by_table[table.id] = np.array([rows], np.int64)
            self._guards[table.id] = Guards(pieces)
        ends = [schema.ends(t.key)[1].id for t in schema.edge_types] if schema.is_ordered else []
        tables = [self._by_table[id_] for id_ in ends]
        self.of_destinations = np.array(tables, np.int64).reshape(len(ends), parts, 3)
        self._ends, self._is_settled = [self._guards[id_] for id_ in ends], False

    @property
    def is_settled(self) -> bool:
        """Whether `of_destinations` may be read without a word to any guard."""
        self._is_settled = self._is_settled or not any(one.unsettled for one in self._ends)
        return self._is_settled

    def look_up(self, table_id: str, ids: Array) -> Array:
        if (table := self._by_table.get(table_id)) is None:
            return ids
        if (guards := self._guards[table_id]).unsettled:
            guards.before(ids)
        return _places(table, Ragged.of_row(ids))

    def of_frontier(self, query: Query) -> Array:
        if not self.is_settled:
            for guards, entries in zip(self._ends, query.entries()):
                guards.before(query.nodes.values[entries])
        return _places(self.of_destinations, query.nodes)


def _places(directories: Array, ids: Ragged) -> Array:
    places = buffers.empty(len(ids.values), np.int64)
    if not directory.look_up(directories, ids.values, ids.ptr, places):
        raise damaged_places()
    return places
