"""The parts of an input that one task reads, and those of them that have typed columns."""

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
type Batches = Iterator[pa.RecordBatch]


class Piece(Protocol):
    def read(self, columns: Sequence[str], skip_bad: bool, run: Map) -> Iterator[Rows]: ...


@dataclass(frozen=True)
class Typed:
    """A piece that is no text. `batches` is one of the functions below, given all but `columns`."""

    place: str  # as in `Rows`
    batches: Callable[[Sequence[str]], Batches]
    rows_before: int = 0

    def read(self, columns: Sequence[str], skip_bad: bool, run: Map) -> Iterator[Rows]:
        first = self.rows_before + 1
        for batch in self.batches(columns):
            found = dict(zip(batch.column_names, map(plain, batch.columns)))
            yield Rows(self.place, np.arange(first, first + len(batch)), found, skip_bad)
            first += len(batch)


def row_groups(file: Location, groups: list[int], columns: Sequence[str]) -> Batches:
    """A stretch of a Parquet file."""
    with reading(file), file.filesystem.open_input_file(file.path) as stream:
        parquet = pq.ParquetFile(stream, buffer_size=1 << 22, pre_buffer=False)
        group = parquet.metadata.row_group(groups[0])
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
        batches = parquet.iter_batches(size, groups, list(columns), use_threads=False)
        if int96 := [leaf.path_in_schema for leaf in leaves if leaf.physical_type == "INT96"]:
            coarse = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
            times = coarse.iter_batches(size, groups, int96)
            batches = map(_unwrapped, batches, times, strict=True)
        yield from batches


def _unwrapped(batch: pa.RecordBatch, microseconds: pa.RecordBatch) -> pa.RecordBatch:
    """Spark's INT96 times wrap round in nanoseconds where they lie outside 1678 to 2262."""
    for name, times in zip(microseconds.column_names, microseconds.columns):
        if pc.not_equal(pc.year(times), pc.year(batch[name])).true_count:
            batch = batch.set_column(batch.schema.get_field_index(name), name, times)
    return batch


def slices(table: pa.Table, columns: Sequence[str]) -> Batches:
    table = table.select(list(columns))
    size = max(8 * CHUNK_VALUES * len(table) // max(table.nbytes, len(table)), 1)
    for start in range(0, len(table), size):
        yield from table.slice(start, min(size, len(table) - start)).combine_chunks().to_batches()


def ray_blocks(dataset: Any, columns: Sequence[str]) -> Batches:
    dataset = dataset.copy(dataset, _deep_copy=True)  # with a context of its own
    dataset.context.execution_options.preserve_order = True  # edge ids are row numbers
    for table in filter(len, dataset.iter_batches(batch_size=None, batch_format="pyarrow")):
        yield from slices(table, columns)


def npy_rows(npy: NpyFile, names: Sequence[str], rows: range, columns: Sequence[str]) -> Batches:
    yield pa.record_batch(list(npy.read(rows.start, rows.stop).T), names=names).select(columns)


def key_range(keys: range, step: int, columns: Sequence[str]) -> Batches:
    """The nodes that a file gives only by their count."""
    for start in keys[::step]:
        yield pa.record_batch([np.arange(start, min(start + step, keys.stop))], names=columns)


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
