"""All partitions of a graph behind one interface, and its form within one process."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, Self

import numpy as np

from raysample.kernels import book, buffers
from raysample.kernels.jit import Array
from raysample.kernels.ragged import offsets
from raysample.sampling import hubs
from raysample.sampling.directories import Directories
from raysample.sampling.draws import Columns, Drawn, Query
from raysample.sampling.rows import Rows, RowSource, Shards, Wanted
from raysample.store import narrow
from raysample.store.location import Location
from raysample.store.manifest import Manifest, Version
from raysample.store.mapping import Opening
from raysample.store.partition import Partition, fetch_partition, link_files, map_partition
from raysample.store.reading import read_whole
from raysample.store.schema import ARROW, Column, Direction

KERNELS = ("numba", "pyg-lib")


class Partitions(RowSource, Protocol):
    """The partitions, here or behind actors. Each method asks them all at once."""

    parts: int
    kernel: str
    is_served: bool

    @property
    def version(self) -> Version | None:
        """None if they do not come from a store."""

    @property
    def needs_calls(self) -> bool:
        """Whether a hop waits for actors."""

    def refreshed(self) -> "Partitions":
        """Those of the store's latest version."""

    def draw(self, query: Query) -> Drawn:
        """Sample one hop."""

    def places(self, wanted: Sequence[tuple[str, Array]]) -> list[Array]:
        """For each table's id and some of its ids: their places, as int64. For a table without a
        directory these are the ids, as given."""

    def ask(self, function: Callable[..., Any], arguments: Mapping[int, tuple]) -> dict[int, Any]:
        """Run `function(local, *arguments[p])` where partition `p` is; `local` holds only `p`."""

    def consult(
        self, function: Callable[..., Any], arguments: Mapping[int, tuple]
    ) -> dict[int, Any]:
        """`ask`, for a look at some rows: a partition on this node answers in this process."""

    def share(self, value: Any) -> Any:
        """A handle on a large value, to stand in its place among the arguments of `ask`."""

    def extended(self, arrays: Sequence[dict[str, Array]]) -> "Partitions":
        """The same partitions with further arrays for each, in place of any earlier ones."""

    def with_rules(self, rules: dict[str, Array]) -> "Partitions":
        """The same partitions with an augmented view's rules, in place of any earlier ones."""

    def close(self) -> None: ...


class LocalPartitions:
    """Partitions in this process's memory: all of them, or the one that an actor holds."""

    is_served = needs_calls = False

    def __init__(self, held: Sequence[Partition], kernel: str = "numba") -> None:
        self.schema, self.parts, self.kernel = held[0].schema, held[0].parts, kernel
        self._held, self._extra = held, [dict[str, Array]() for _ in held]
        self._rules: dict[str, Array] = {}
        self._store: tuple[Any, ...] | None = None  # the arguments of `open`
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        self._pool = buffers.keep()
        self._forget()

    def _forget(self) -> None:
        self._columns: Columns | None = None
        self._directories: Directories | None = None
        self._shards: dict[str, Shards] = {}
        self._alone: dict[int, LocalPartitions] = {}
        self.computed: dict[Any, Any] = {}  # indexes that the store lacks; pyg-lib's edges

    @classmethod
    def open(
        cls,
        store: Location,
        manifest: Manifest,
        indices: Sequence[int],
        kernel: str = "numba",
        copy: Location | None = None,
        opening: Opening | None = None,
        earlier_copy: Location | None = None,
    ) -> Self:
        """Map some partitions. Those of a remote store are first copied to local disk: to the
        folder `copy`, or to one that lasts as long as the partitions. An `earlier_copy` may hold
        some of the files."""
        temporary = None
        if not store.is_local:
            if copy is None or not copy.children():
                temporary = tempfile.TemporaryDirectory(prefix="raysample-")
                copy = Location.of(temporary.name)
            if earlier_copy is not None:
                link_files(earlier_copy, manifest, copy)
            for index in indices:
                fetch_partition(store, manifest, index, copy)
        opening = opening or Opening.of(store, manifest, indices)
        opened = cls([map_partition(copy or store, manifest, i, opening) for i in indices], kernel)
        opened._store = store, manifest, indices, kernel, copy, opening
        opened._temporary = temporary
        return opened

    @property
    def version(self) -> Version | None:
        return self._store[1].version if self._store else None

    def refreshed(self) -> "LocalPartitions":
        assert self._store is not None
        store, _, _, kernel, copy, _ = self._store
        manifest = read_whole(store)
        return self.open(
            store, manifest, range(len(manifest.partitions)), kernel, earlier_copy=copy
        )

    @property
    def held(self) -> list[Partition]:
        if not self._held:
            raise ValueError("The graph is closed")
        if not self._rules and not any(self._extra):
            return list(self._held)
        return [one.extended(extra | self._rules) for one, extra in zip(self._held, self._extra)]

    @property
    def only(self) -> Partition:
        """The partition that `ask` addressed."""
        (partition,) = self.held
        return partition

    def array(self, name: str) -> Array | None:
        return self.only.array(name) if self.has(name) else None

    def take(self, name: str, rows: Array) -> Array:
        return self.only.stored[name].take(rows)

    def has(self, name: str) -> bool:
        return name in self.only.stored

    @property
    def columns(self) -> Columns:
        self._columns = self._columns or Columns(self.held)
        return self._columns

    @property
    def directories(self) -> Directories:
        self._directories = self._directories or Directories(self.held)
        return self._directories

    def shards(self, name: str, packed: bool) -> Shards:
        if (found := self._shards.get(name)) is None:
            pieces = {partition.index: partition.stored[name] for partition in self.held}
            found = self._shards[name] = Shards([pieces.get(p) for p in range(self.parts)], packed)
        return found

    def facing(self, direction: Direction) -> "LocalPartitions":
        """With the edge types that are followed in a direction."""
        if direction == "forward":
            return self
        if direction not in self.computed:
            held = [replace(one, schema=self.schema.facing(direction)) for one in self.held]
            self.computed[direction] = LocalPartitions(held, self.kernel)
        found: LocalPartitions = self.computed[direction]
        return found

    def draw(self, query: Query) -> Drawn:
        if query.direction != "forward":
            return self.facing(query.direction).draw(query._replace(direction="forward"))
        if self.schema.is_ordered and not len(query.places):  # an actor is told them
            query = query._replace(places=self.directories.of_frontier(query))
        if self.kernel == "pyg-lib":
            from raysample.sampling import pyg_lib

            return pyg_lib.draw(self.held, self.computed, query)
        if query.sieve:
            return hubs.draw_sifted(self.columns, self.held, query)
        return self.columns.draw(query)

    def places(self, wanted: Sequence[tuple[str, Array]]) -> list[Array]:
        if not self.schema.is_ordered:
            return [ids for _, ids in wanted]
        return [self.directories.look_up(*one) for one in wanted]

    def fetch(self, wanted: Sequence[Wanted]) -> list[Rows]:
        found = self.places([(one.table, one.ids) for one in wanted])
        return [
            Rows(
                {n: self.shards(n, packed) for n, packed in one.arrays.items()}, places, len(places)
            )
            for one, places in zip(wanted, found)
        ]

    def ask(self, function: Callable[..., Any], arguments: Mapping[int, tuple]) -> dict[int, Any]:
        if not self._alone:
            self._alone = {p.index: LocalPartitions([p], self.kernel) for p in self.held}
        return {part: function(self._alone[part], *own) for part, own in arguments.items()}

    consult = ask

    def share(self, value: Any) -> Any:
        return value

    def extended(self, arrays: Sequence[dict[str, Array]]) -> "LocalPartitions":
        return self._changed(_extra=list(arrays))

    def with_rules(self, rules: dict[str, Array]) -> "LocalPartitions":
        return self._changed(_rules=rules)

    def _changed(self, **changes: Any) -> "LocalPartitions":
        other = object.__new__(LocalPartitions)
        other.__dict__ = self.__dict__ | changes
        other._forget()
        return other

    def close(self) -> None:
        self._held, self._temporary = [], None
        self._forget()

    def __reduce__(self) -> tuple[Any, ...]:
        """A store travels as its path. Addresses mean nothing elsewhere, so no cache travels."""
        held = () if self._store and self.held else self._held
        return _restore, (self._store, held, self.kernel, self._extra, self._rules)


def _restore(
    store: Any, held: Sequence[Partition], kernel: str, extra: Any, rules: dict[str, Array]
) -> LocalPartitions:
    whole = LocalPartitions.open(*store) if store else LocalPartitions(held, kernel)
    return whole.extended(extra).with_rules(rules)


def ask_all(partitions: Partitions, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Put the same question to every partition."""
    return list(
        partitions.ask(function, dict.fromkeys(range(partitions.parts), arguments)).values()
    )


def with_places(partitions: Partitions, query: Query) -> Query:
    if not (schema := partitions.schema).is_ordered:
        return query
    by_type = zip(schema.followed(query.direction), query.entries())
    nodes = [(schema.node_type(t.key[2]).id, query.nodes.values[at]) for (t, _), at in by_type]
    return query._replace(places=np.concatenate(partitions.places(nodes)))


def stored_index(partitions: Partitions, name: str) -> Array | None:
    """All partitions' rows of a small array, if the store has it."""
    pieces = ask_all(partitions, LocalPartitions.array, name)
    return None if pieces[0] is None else np.concatenate(pieces)


def read_rows(partitions: RowSource, array: str, ids: Array, column: Column | None = None) -> Any:
    """Rows `ids` of one array. One of Python values or a compressed one needs its `column`."""
    wanted = Wanted(array.split("/")[0], {array: bool(column and column.dtype == ARROW)}, ids)
    (rows,) = partitions.fetch([wanted])
    values = rows.shards[array].take(rows.places)
    return narrow.widened(values, column) if column and column.narrow else values


def nodes_in_order(partitions: Partitions, type_id: str, positions: Array) -> Array:
    """The partitions' rows, one after another, are the type's nodes in the order."""
    ptr = offsets(partitions.schema.by_id[type_id].rows_by_partition)
    owners, ids = np.searchsorted(ptr, positions, "right") - 1, np.empty_like(positions)
    shares = book.split(owners, partitions.parts)
    questions = {part: (f"{type_id}/ids", positions[at] - ptr[part]) for part, at in shares.items()}
    for part, found in partitions.ask(LocalPartitions.take, questions).items():
        ids[shares[part]] = found
    return ids
