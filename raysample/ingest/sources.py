"""Opening a file or a table in memory: its columns, and the pieces in which it can be read."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import structs

from raysample.ingest import pieces
from raysample.ingest.banners import NO_BANNER, Banner
from raysample.ingest.folders import File
from raysample.ingest.layout import Layout, find_layout
from raysample.ingest.npy import NpyFile
from raysample.ingest.pieces import Map, Piece, Typed
from raysample.ingest.records import open_bytes, reading
from raysample.ingest.rows import InputError, Rows
from raysample.ingest.spec import EdgeTable, TableSpec
from raysample.ingest.text import JSON_START, JsonLines, TextFile
from raysample.store.location import Location

_OTHER_FORMATS = {  # by how a file starts
    rb"PK\x03\x04": "a zip archive or a spreadsheet",
    rb"\x1f\x8b": "compressed, though its name does not end in .gz",
    rb"<\?xml": "XML",
    rb"\s*(\[\s*\{|\{\s*\n)\s*\"": "one JSON document",
}


@dataclass(frozen=True)
class Source:
    title: str
    stored: Sequence[str]  # the names of the columns in its pieces
    pieces: Sequence[Piece]
    num_rows: int | None = None  # where that is known before reading
    layout: Layout | None = None  # of delimited text
    index: Sequence[str] = ()  # the columns that were a data frame's named index
    # Further columns: one value from a folder's name, or a range that pandas keeps as an index
    added: dict[str, pa.Scalar | range] = field(default_factory=dict)
    file: Location | None = None
    size: int = 0  # in bytes

    @property
    def names(self) -> list[str]:
        return [*self.stored, *self.added]

    @property
    def banner(self) -> Banner:
        return self.layout.banner if self.layout else NO_BANNER

    @property
    def is_text(self) -> bool:
        return not isinstance(self.pieces[0], Typed)

    def rows(self, names: Sequence[str], skip_bad: bool, run: Map = map) -> Iterator[Rows]:
        stored = [name for name in dict.fromkeys(names) if name not in self.added]
        for rows in (rows for piece in self.pieces for rows in piece.read(stored, skip_bad, run)):
            for name in self.added.keys() & names:
                if isinstance(value := self.added[name], range):
                    rows.columns[name] = pa.array(value.start + value.step * (rows.numbers - 1))
                else:
                    rows.columns[name] = pa.repeat(value, len(rows.numbers))
            yield rows

    def first_values(self, names: Sequence[str]) -> dict[str, pa.Array]:
        found = (rows.columns for rows in self.rows(names, skip_bad=True) if len(rows.numbers))
        return next(found, dict.fromkeys(names, pa.array([], pa.string())))


def open_file(
    file: File, spec: TableSpec, asked: Collection[str], earlier: Layout | None
) -> Source:
    """`asked` has the names that the user expects of the columns. A text file without a header has
    the columns of the table's first file, whose layout is `earlier`."""
    source = _by_format(file.location, spec, asked, earlier)
    added = {name: value for name, value in file.columns.items() if name not in source.names}
    return replace(source, added=source.added | added, file=file.location, size=file.size)


def _by_format(
    file: Location, spec: TableSpec, asked: Collection[str], earlier: Layout | None
) -> Source:
    with reading(file):
        with open_bytes(file) as stream:
            start = stream.read(1024).removeprefix(b"\xef\xbb\xbf")
        if start.startswith(b"PAR1\x15") or file.name.lower().endswith(".parquet"):
            return _parquet(file)
    if start.startswith(b"\x93NUMPY"):
        return _array(file, spec)
    if re.match(JSON_START, start):
        objects = JsonLines.open(file, spec.encoding)
        return Source(str(file), objects.names, [objects])
    for pattern, kind in _OTHER_FORMATS.items():
        if re.match(pattern, start):
            raise InputError(
                f"'{file}' is {kind}; a table must be text, JSON lines, Parquet or .npy"
            )
    if re.match(rb"(?i)%+ ?MatrixMarket", start):  # whose layout is fixed
        spec = structs.replace(spec, skip_lines=0, comments=None)
    return _text(file, spec, asked, earlier)


def in_memory(table: Any) -> Source:
    """An Arrow table, a data frame or a Ray dataset. Only the process that has it reads it."""
    if hasattr(table, "to_arrow_refs"):
        piece = Typed("the Ray dataset, row", partial(pieces.ray_blocks, table))
        return Source("the Ray dataset", table.columns() or [], [piece])
    if not hasattr(table, "__arrow_c_stream__"):
        raise TypeError(
            f"A table must be a path, an Arrow table or a Ray dataset (got {type(table).__name__})"
        )
    table = pa.table(table)
    piece = Typed("the Arrow table, row", partial(pieces.slices, table))
    source = Source("the Arrow table", table.column_names, [piece], len(table), size=table.nbytes)
    return _with_index(source, table.schema)


def _with_index(source: Source, schema: pa.Schema) -> Source:
    """With a data frame's named index, which pandas stores as a column or as a range."""
    levels = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        str(level["name"]): range(level["start"], level["stop"], level["step"])
        for level in levels
        if isinstance(level, dict) and level["name"] not in (None, *schema.names)
    }
    # The metadata outlives a filter on the rows, after which the range is not theirs.
    ranges = {name: keys for name, keys in ranges.items() if len(keys) == source.num_rows}
    stored = [name for name in levels if name in schema.names and not name.startswith("__")]
    return replace(source, added=ranges, index=[*stored, *ranges])


def _parquet(file: Location) -> Source:
    metadata = pq.read_metadata(file.path, filesystem=file.filesystem)
    schema, done, size = metadata.schema.to_arrow_schema(), 0, 0
    runs: dict[int, list[int]] = {}  # of row groups, by the number of rows before each
    for at in range(metadata.num_row_groups):
        group = metadata.row_group(at)
        if group.num_rows:
            if not runs or size >= 4 * pieces.CHUNK_VALUES:
                start, size = done, 0
            runs.setdefault(start, []).append(at)
            done, size = done + group.num_rows, size + group.total_byte_size
    found = [
        Typed(f"{file}, row", partial(pieces.row_groups, file, groups), start)
        for start, groups in runs.items()
    ]
    return _with_index(Source(str(file), schema.names, found, metadata.num_rows), schema)


def _array(file: Location, spec: TableSpec) -> Source:
    """Edges in two rows are an `edge_index`."""
    npy = NpyFile.open(file)
    if isinstance(spec, EdgeTable) and npy.count == 2:
        npy = replace(npy, count=npy.width, width=2, is_by_column=not npy.is_by_column)
    names, step = _unique([""] * npy.width), max(pieces.CHUNK_VALUES // npy.width, 1)
    rows = range(npy.count)
    found = [
        Typed(f"{file}, row", partial(pieces.npy_rows, npy, names, rows[at : at + step]), at)
        for at in rows[::step]
    ]
    return Source(str(file), names, found, npy.count)


def _text(
    file: Location, spec: TableSpec, asked: Collection[str], earlier: Layout | None
) -> Source:
    asked = list(filter(None, earlier.names if earlier else asked))
    if (layout := find_layout(file, spec, asked, earlier)) is None:
        return Source(str(file), [], [])
    is_continued = earlier and not layout.header and len(layout.names) == len(earlier.names)
    names = _unique(earlier.names if earlier and is_continued else layout.names)
    piece = TextFile(file, names, layout, structs.replace(spec, file=None))
    return Source(str(file), names, [piece], layout.banner.num_rows, layout)


def _unique(names: Sequence[str]) -> list[str]:
    """Columns without a name of their own are told apart by their position."""
    counts = Counter(names)
    return [
        str(at) if not name else name if counts[name] == 1 else f"{name}#{at}"
        for at, name in enumerate(names, 1)
    ]
