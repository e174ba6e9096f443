"""The parts of an input that one task reads, and those of them that have typed columns."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raysample.ingest.database import database
from raysample.ingest.npy import NpyFile
from raysample.ingest.records import reading
from raysample.ingest.rows import Rows
from raysample.store.location import Location

CHUNK_VALUES = 1 << 23  # held at a time by a task, whatever the size of its input
_STRING_WORDS = 8  # what to expect of a string, which a dictionary stores only once

type Map = Callable[..., Iterator[Any]]  # `map`, or one that works on several threads


class Piece(Protocol):
    @property
    def file(self) -> Location | str: ...

    @property
    def names(self) -> Sequence[str]: ...

    def read(self, columns: Sequence[str], skip_bad: bool, run: Map = map) -> Iterator[Rows]: ...


@dataclass(frozen=True)
class RowGroups:
    """A stretch of a Parquet file."""

    file: Location
    names: Sequence[str]
    groups: list[int]
    first_row: int

    def read(self, columns: Sequence[str], skip_bad: bool, run: Map = map) -> Iterator[Rows]:
        with reading(self.file), self.file.filesystem.open_input_file(self.file.path) as stream:
            parquet = pq.ParquetFile(stream, buffer_size=1 << 22, pre_buffer=False)
            group = parquet.metadata.row_group(self.groups[0])
            leaves = [
                leaf
                for leaf in map(group.column, range(group.num_columns))
                if leaf.path_in_schema in columns or leaf.path_in_schema.split(".")[0] in columns
            ]
            values = sum(
                max(
                    leaf.num_values * (_STRING_WORDS if leaf.physical_type == "BYTE_ARRAY" else 1),
                    leaf.total_uncompressed_size // 8,
                )
                for leaf in leaves
            )
            size = max(CHUNK_VALUES * group.num_rows // max(values, group.num_rows), 1)
            batches = parquet.iter_batches(size, self.groups, list(columns), use_threads=False)
            if int96 := [leaf.path_in_schema for leaf in leaves if leaf.physical_type == "INT96"]:
                coarse = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
                times = coarse.iter_batches(size, self.groups, int96)
                batches = map(_unwrapped, batches, times, strict=True)
            yield from _numbered(batches, self.file, self.first_row, skip_bad)


def _unwrapped(batch: pa.RecordBatch, microseconds: pa.RecordBatch) -> pa.RecordBatch:
    """Spark's INT96 times wrap round in nanoseconds where they lie outside 1678 to 2262."""
    for name, times in zip(microseconds.column_names, microseconds.columns):
        if pc.not_equal(pc.year(times), pc.year(batch[name])).true_count:
            batch = batch.set_column(batch.schema.get_field_index(name), name, times)
    return batch


@dataclass(frozen=True)
class InMemory:
    """An Arrow table or a Ray dataset. Only the process that has it reads it."""

    file: str
    names: Sequence[str]
    table: Any

    def read(self, columns: Sequence[str], skip_bad: bool, run: Map = map) -> Iterator[Rows]:
        tables = [self.table]
        if not isinstance(self.table, pa.Table):
            dataset = self.table.copy(self.table, _deep_copy=True)  # with a context of its own
            dataset.context.execution_options.preserve_order = True  # edge ids are row numbers
            tables = dataset.iter_batches(batch_size=None, batch_format="pyarrow")
        batches = (batch for table in tables if len(table) for batch in _slices(table, columns))
        return _numbered(batches, self.file, 0, skip_bad)


@dataclass(frozen=True)
class NpyRows:
    file: Location
    names: Sequence[str]
    npy: NpyFile
    rows: range

    def read(self, columns: Sequence[str], skip_bad: bool, run: Map = map) -> Iterator[Rows]:
        values = self.npy.read(self.rows.start, self.rows.stop)
        batch = pa.record_batch(list(values.T), names=self.names).select(columns)
        return _numbered(iter([batch]), self.file, self.rows.start, skip_bad)


@dataclass(frozen=True)
class KeyRange:
    """The nodes that a file gives only by their count."""

    keys: range
    step: int = CHUNK_VALUES
    file: str = "the nodes"
    names: Sequence[str] = ("id",)

    def read(self, columns: Sequence[str], skip_bad: bool, run: Map = map) -> Iterator[Rows]:
        for start in self.keys[:: self.step]:
            keys = np.arange(start, min(start + self.step, self.keys.stop))
            yield Rows("node", keys, {"id": pa.array(keys)}, skip_bad)


@dataclass(frozen=True)
class Widened:
    """A piece with columns that it does not store: one value for all its rows, from a folder's
    name, or the range that pandas keeps in place of an index."""

    piece: Piece
    added: dict[str, pa.Scalar | range]

    @property
    def file(self) -> Location | str:
        return self.piece.file

    @property
    def names(self) -> Sequence[str]:
        return [*self.piece.names, *self.added]

    def read(self, columns: Sequence[str], skip_bad: bool, run: Map = map) -> Iterator[Rows]:
        stored = list(itertools.filterfalse(self.added.__contains__, columns))
        for rows in self.piece.read(stored, skip_bad, run):
            for name in self.added.keys() & columns:
                if isinstance(value := self.added[name], range):
                    rows.columns[name] = pa.array(value.start + value.step * (rows.numbers - 1))
                else:
                    rows.columns[name] = pa.repeat(value, len(rows.numbers))
            yield rows


def _slices(table: pa.Table, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    table = table.select(list(columns))
    size = max(8 * CHUNK_VALUES * len(table) // max(table.nbytes, len(table)), 1)
    for start in range(0, len(table), size):
        yield from table.slice(start, min(size, len(table) - start)).combine_chunks().to_batches()


def _numbered(
    batches: Iterator[pa.RecordBatch], file: Location | str, done: int, skip_bad: bool
) -> Iterator[Rows]:
    for batch in batches:
        numbers = np.arange(done + 1, done + 1 + len(batch))
        columns = dict(zip(batch.column_names, map(plain, batch.columns)))
        yield Rows(f"{file}, row", numbers, columns, skip_bad)
        done += len(batch)


def plain(values: pa.Array) -> pa.Array:
    """Without the encodings that do not change the values. A UUID is its usual text."""
    if values.type == pa.uuid():
        with database(given=pa.table({"key": values})) as connection:
            text = connection.sql("SELECT key::VARCHAR FROM given").to_arrow_table()
        return plain(text.column(0).combine_chunks())
    if isinstance(values, pa.ExtensionArray):
        return plain(values.storage)
    if pa.types.is_dictionary(values.type):
        return plain(values.dictionary_decode())
    if values.type in (pa.large_string(), pa.string_view(), pa.null()):
        return values.cast(pa.string())
    return values
