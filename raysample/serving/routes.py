"""Where each wanted row comes from: a mapped partition, the machine's cache, or an actor."""

from collections.abc import Mapping

import numpy as np

from raysample.kernels import book, cache
from raysample.kernels.jit import Array
from raysample.sampling.rows import Rows, Shards, Wanted
from raysample.serving.shelves import Held, Kind, Offer, Request
from raysample.store.mapping import Stored
from raysample.store.partition import Partition
from raysample.store.schema import NodeType, Table, integers_up_to


class Route:
    """For one `Wanted`, whose `i`-th row lies at `places[positions[i]]`. The places are distinct.

    Each gets a code: its place among the sources, of which the cache is the one after the last
    partition, and an actor's answer stands for its partition.
    """

    def __init__(
        self,
        wanted: Wanted,
        table: Table,
        places: Array,
        positions: Array,
        mapped: Mapping[int, Partition],
        parts: int,
    ) -> None:
        self._wanted, self._table, self._positions = wanted, table, positions
        self._places = places.astype(integers_up_to(table.num_places), copy=False)
        self._mapped, self._parts = mapped, parts
        self._codes = np.empty(len(places), np.int64)
        self._held: Held | None = None
        shares = book.split(self._places, parts)
        for part in shares.keys() & mapped.keys():
            self._assign(shares[part], part, book.rows_of(self._places[shares[part]], parts))
        remote = [entries for part, entries in shares.items() if part not in mapped]
        self._remote = self._missed = np.concatenate([np.empty(0, np.int64), *remote])

    def _assign(self, entries: Array, source: int, rows: Array) -> None:
        self._codes[entries] = book.ids_at(source, rows.astype(np.int64), self._parts + 1)

    @property
    def row_size(self) -> int:
        """The bytes of the wanted attributes in a row, or 0 if they have no fixed size."""
        table, arrays = self._table, self._wanted.arrays
        columns = (c for name, c in table.columns.items() if table.column_array(name) in arrays)
        return 0 if any(arrays.values()) else sum(column.stored_size for column in columns)

    def _kind(self) -> Kind:
        return Kind(tuple(sorted(self._wanted.arrays)), self.row_size, self._table.num_places)

    def cache_request(self) -> Request | None:
        """Only nodes are read again and again."""
        if not (isinstance(self._table, NodeType) and self.row_size and len(self._remote)):
            return None
        reads = np.bincount(self._positions)[self._remote].clip(max=cache.MOST_READS)
        return Request(self._kind(), self._places[self._remote], reads.astype(np.uint16))

    def take_from_cache(self, held: Held) -> None:
        self._held, self._missed = held, np.delete(self._remote, held.positions)
        self._assign(self._remote[held.positions], self._parts, np.arange(len(held.positions)))

    def questions(self) -> dict[int, Wanted]:
        """What to ask each actor. Their ids are places."""
        shares = book.split(self._places[self._missed], self._parts)
        if not len(self._places) and not self._mapped:  # its answer still tells dtypes and shapes
            shares = {0: self._missed}
        found = {}
        for part, chosen in shares.items():
            self._assign(entries := self._missed[chosen], part, np.arange(len(chosen)))
            found[part] = self._wanted._replace(ids=self._places[entries])
        return found

    def rows(self, answers: Mapping[int, dict[str, Array]]) -> Rows:
        def piece(source: int, name: str) -> Stored | None:
            if source in self._mapped:
                return self._mapped[source].stored[name]
            cached = self._held.arrays if self._held else {}
            arrays = cached if source == self._parts else answers.get(source, {})
            return Stored(arrays[name]) if name in arrays else None

        shards = {
            name: Shards([piece(source, name) for source in range(self._parts + 1)], packed)
            for name, packed in self._wanted.arrays.items()
        }
        local, remote = len(self._places) - len(self._remote), len(self._missed)
        return Rows(
            shards, self._codes.take(self._positions), local, remote, len(self._remote) - remote
        )

    def offer(self, rows: Rows) -> Offer | None:
        """Those of the fetched rows that the cache would rather hold."""
        if self._held is None or not len(entries := self._remote[self._held.welcome]):
            return None
        arrays = {name: shards.take(self._codes[entries]) for name, shards in rows.shards.items()}
        return Offer(self._kind(), self._places[entries], self._held.totals, arrays)
