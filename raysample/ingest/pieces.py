"""The parts of an input that one task reads: a text file, some row groups, rows in memory."""

import contextlib
import lzma
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raysample.ingest.layout import Layout, could_be_row, doubtful_comment
from raysample.ingest.records import Records, open_text, read_records
from raysample.ingest.rows import InputError, Rows
from raysample.store.location import Location

CHUNK_VALUES = 1 << 23  # held at a time by a task, whatever the size of its input
_STRING_WORDS = 8  # what to expect of a string, which a dictionary stores only once
_NULLS = pa.array(["", "\\N"])


class Piece(Protocol):
    @property
    def names(self) -> Sequence[str]: ...

    def read(self, columns: Sequence[str], skip_bad: bool) -> Iterator[Rows]: ...


def unique_names(names: Sequence[str]) -> list[str]:
    """Columns without a name of their own are told apart by their position."""
    counts = Counter(names)
    return [
        str(at) if not name else name if counts[name] == 1 else f"{name}#{at}"
        for at, name in enumerate(names, 1)
    ]


@contextlib.contextmanager
def reading(file: Location) -> Iterator[None]:
    """Name the file in the errors of the libraries that read it."""
    try:
        yield
    except (
        OSError,
        EOFError,
        lzma.LZMAError,
        pa.ArrowInvalid,
        pa.ArrowNotImplementedError,
    ) as error:
        raise InputError(f"'{file}' cannot be read: {error}") from None


@dataclass(frozen=True)
class TextFile:
    file: Location
    names: Sequence[str]
    layout: Layout
    encoding: str
    comments_are_sure: bool

    def read(self, columns: Sequence[str], skip_bad: bool) -> Iterator[Rows]:
        with reading(self.file), open_text(self.file, self.encoding) as text:
            for records in read_records(text, self.file, self.layout.dialect, self.layout.skip):
                yield self._rows(records, columns, skip_bad)

    def _rows(self, records: Records, columns: Sequence[str], skip_bad: bool) -> Rows:
        width, dialect = self.layout.width, self.layout.dialect
        for number, line in () if self.comments_are_sure else records.comments:
            if could_be_row(line, dialect, width):
                raise doubtful_comment(self.file, number, line)
        offsets, fields = np.asarray(records.fields.offsets), records.fields.values
        sizes, positions = np.diff(offsets), {name: at for at, name in enumerate(self.names)}

        def column(at: int) -> pa.Array:
            values = pc.utf8_trim_whitespace(
                fields.take(pa.array(offsets[:-1] + at, mask=sizes <= at))
            )
            is_null = pc.is_in(values, _NULLS)
            return pc.if_else(is_null, None, values) if is_null.true_count else values

        found = {name: column(positions[name]) for name in columns}
        rows = Rows(f"{self.file}, line", records.lines, found, skip_bad, is_text=True)
        if (header := self.layout.header) and any(map(str.isalpha, "".join(header))):
            repeats = np.ones(len(sizes), np.bool_)
            for at, name in enumerate(header):
                if name and repeats.any():
                    values = found[self.names[at]] if self.names[at] in found else column(at)
                    spellings = pa.array([name, "\ufeff" + name, f'\ufeff"{name}"'])
                    repeats &= np.asarray(pc.is_in(values, spellings))
            rows.reject(repeats, "the row repeats the header, as where files were joined")
        if (sizes > width).any():
            extra = pc.binary_join(pc.list_slice(records.fields, width), "")
            rows.reject(
                pc.not_equal(pc.utf8_trim_whitespace(extra), ""),
                f"the row has more than {width} fields",
                pc.binary_join(records.fields, dialect.delimiter),
            )
        rows.note(records.lines[sizes < width], "short rows, whose missing fields are null")
        rows.note(np.array([number for number, _ in records.comments]), "comment lines among rows")
        return rows


@dataclass(frozen=True)
class RowGroups:
    file: Location
    names: Sequence[str]
    groups: list[int]
    first_row: int
    ranges: dict[str, range] = field(default_factory=dict)  # columns that are not stored

    def read(self, columns: Sequence[str], skip_bad: bool) -> Iterator[Rows]:
        with reading(self.file), self.file.filesystem.open_input_file(self.file.path) as stream:
            parquet = pq.ParquetFile(stream, buffer_size=1 << 22, pre_buffer=False)
            group = parquet.metadata.row_group(self.groups[0])
            values = sum(
                max(
                    leaf.num_values * (_STRING_WORDS if leaf.physical_type == "BYTE_ARRAY" else 1),
                    leaf.total_uncompressed_size // 8,
                )
                for leaf in map(group.column, range(group.num_columns))
                if leaf.path_in_schema in columns or leaf.path_in_schema.split(".")[0] in columns
            )
            size = max(CHUNK_VALUES * group.num_rows // max(values, group.num_rows), 1)
            stored = [name for name in columns if name not in self.ranges]
            batches = parquet.iter_batches(size, self.groups, stored, use_threads=False)
            for rows in _numbered(batches, stored, f"{self.file}, row", self.first_row, skip_bad):
                for name in self.ranges.keys() & columns:
                    own = self.ranges[name]
                    rows.columns[name] = pa.array(own.start + own.step * (rows.numbers - 1))
                yield rows


@dataclass(frozen=True)
class InMemory:
    """An Arrow table or a Ray dataset. Only the process that has it reads it."""

    title: str
    names: Sequence[str]
    table: Any

    def read(self, columns: Sequence[str], skip_bad: bool) -> Iterator[Rows]:
        tables = [self.table]
        if not isinstance(self.table, pa.Table):
            dataset = self.table.copy(self.table, _deep_copy=True)  # with a context of its own
            dataset.context.execution_options.preserve_order = True  # edge ids are row numbers
            tables = dataset.iter_batches(batch_size=None, batch_format="pyarrow")
        batches = (batch for table in tables if len(table) for batch in _slices(table, columns))
        return _numbered(batches, columns, f"{self.title}, row", 0, skip_bad)


@dataclass(frozen=True)
class KeyRange:
    """The nodes that a file gives only by their count."""

    keys: range
    step: int = CHUNK_VALUES
    names: Sequence[str] = ("id",)

    def read(self, columns: Sequence[str], skip_bad: bool) -> Iterator[Rows]:
        for start in self.keys[:: self.step]:
            keys = np.arange(start, min(start + self.step, self.keys.stop))
            yield Rows("node", keys, {"id": pa.array(keys)}, skip_bad)


def _slices(table: pa.Table, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    table = table.select(list(columns))
    size = max(8 * CHUNK_VALUES * len(table) // max(table.nbytes, len(table)), 1)
    for start in range(0, len(table), size):
        yield from table.slice(start, size).combine_chunks().to_batches()


def _numbered(
    batches: Iterator[pa.RecordBatch], columns: Sequence[str], place: str, done: int, skip_bad: bool
) -> Iterator[Rows]:
    for batch in batches:
        numbers = np.arange(done + 1, done + 1 + len(batch))
        yield Rows(place, numbers, {name: _plain(batch[name]) for name in columns}, skip_bad)
        done += len(batch)


def _plain(values: pa.Array) -> pa.Array:
    """Without the encodings that do not change the values."""
    if isinstance(values, pa.ExtensionArray):
        return _plain(values.storage)
    if pa.types.is_dictionary(values.type):
        return _plain(values.dictionary_decode())
    if values.type in (pa.large_string(), pa.string_view(), pa.null()):
        return values.cast(pa.string())
    return values
