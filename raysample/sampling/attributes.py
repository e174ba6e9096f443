"""The attributes that go with a block's nodes and edges."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from raysample.kernels import buffers
from raysample.kernels.buffers import Allocate
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.sampling.augmentation import FEATURES, Augmentation
from raysample.sampling.block import Block
from raysample.sampling.rows import Rows, RowSource, Wanted
from raysample.store import narrow
from raysample.store.schema import ARROW, NodeType, Table


def id_field(table: Table) -> str:
    return "n_id" if isinstance(table, NodeType) else "e_id"


class Lookup(NamedTuple):
    """Which stored rows some ids stand for. Padding and added edges have none, and get zeros."""

    origins: list[Array]  # as `Augmentation.origins`; the last holds the rows to read
    blank: Array | None  # bool
    view: Augmentation | None

    @classmethod
    def of(cls, table: Table, ids: Array, view: Augmentation | None) -> "Lookup":
        unsigned, blank = ids.view(f"u{ids.itemsize}"), None
        if len(ids) and unsigned.max() >= table.count:
            blank = unsigned >= table.count
            ids = np.where(blank, 0, ids)
        view = view if table.count else None
        return cls(view.origins(table.id, table.count, ids) if view else [ids], blank, view)

    def kept(self, table: Table, shape: tuple[int, ...]) -> Array | None:
        """Which values of any row the view keeps. A gather zeroes the others in passing."""
        return self.view.kept_columns(table.id, math.prod(shape)) if self.view else None

    def erase(self, table: Table, own: slice, rows: Array) -> None:
        if self.view:
            self.view.erase(table.id, [ids[own] for ids in self.origins], rows)
        if self.blank is not None:
            rows[self.blank[own]] = 0


class Fetched(NamedTuple):
    """Some columns of one table, for all batches of a block."""

    table: Table
    names: list[str]
    lookup: Lookup
    ptr: Array
    rows: Rows

    @property
    def stored_size(self) -> int:
        """The bytes that were read or sent for each row."""
        return sum(self.table.columns[name].stored_size for name in self.names)


@dataclass(frozen=True)
class Attributes:
    source: RowSource
    tables: tuple[Table, ...]  # with only the columns to read
    augmentation: Augmentation = field(default_factory=Augmentation)

    def view_of(self, table: Table, name: str) -> Augmentation | None:
        """The view, if it changes this attribute."""
        is_feature = name in FEATURES and isinstance(table, NodeType)
        view = self.augmentation
        return view if is_feature and view.steps and view.changes_features else None

    def size(self, counts: Mapping[str, int]) -> int:
        """The bytes in so many rows of each table."""
        return sum(
            counts.get(t.id, 0) * sum(c.row_size for c in t.columns.values()) for t in self.tables
        )

    def fetch(self, block: Block, skip: Container[tuple[str, str]] = ()) -> list[Fetched]:
        """Bring the block's rows within reach, but for the attributes in `skip`."""
        groups, wanted = [], []
        for table in self.tables:
            if not table.columns or (ids := block.get((table.id, id_field(table)))) is None:
                continue
            kinds: dict[tuple[Augmentation | None, bool], list[str]] = {}
            for name in (name for name in table.columns if (table.id, name) not in skip):
                packed = table.columns[name].dtype == ARROW
                kinds.setdefault((self.view_of(table, name), packed), []).append(name)
            for (view, packed), names in kinds.items():
                lookup = Lookup.of(table, ids.values, view)
                arrays = {table.column_array(n): packed for n in names}
                groups.append((table, names, lookup, ids.ptr))
                wanted.append(
                    Wanted(
                        table.id, arrays, lookup.origins[-1][: len(ids.values) * bool(table.count)]
                    )
                )
        return [Fetched(*group, rows) for group, rows in zip(groups, self.source.fetch(wanted))]

    def read(self, block: Block) -> Block:
        """The attributes as further columns for the block."""
        return take(self.fetch(block), 0, None)


def take(
    fetched: list[Fetched],
    start: int,
    stop: int | None,
    allocate: Allocate = buffers.empty,
    keep_narrow: bool = False,
) -> Block:
    """Copy out the rows of some batches. Python values come as an Arrow array. With `keep_narrow`,
    compressed rows that need no change stay as they are stored."""
    columns = {}
    for table, names, lookup, ptr, rows in fetched:
        ptr = ptr[start : None if stop is None else stop + 1]
        entries = slice(ptr[0], ptr[-1])
        places, is_unchanged = rows.places[entries], lookup.view is None and lookup.blank is None
        for name in names:
            shards, column = rows.shards[table.column_array(name)], table.columns[name]
            values: Any
            if column.dtype == ARROW:
                values = shards.take_arrow(places)
                if lookup.blank is not None:
                    positions = np.arange(ptr[-1] - ptr[0])
                    values = values.take(np.ma.array(positions, mask=lookup.blank[entries]))
            else:
                kept = lookup.kept(table, column.shape)
                if column.narrow is None or (keep_narrow and is_unchanged):
                    values = shards.take(places, allocate, kept)
                else:
                    values = narrow.widened(shards.take(places), column, allocate)
                    if kept is not None:
                        values.reshape(len(values), len(kept))[:, ~kept] = 0
                if not table.count:
                    values = np.zeros((ptr[-1] - ptr[0], *values.shape[1:]), values.dtype)
                lookup.erase(table, entries, values)
            columns[table.id, name] = Ragged(values, ptr - ptr[0])
    return columns
