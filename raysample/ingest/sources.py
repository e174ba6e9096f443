"""Opening an input of any kind: its columns, and the pieces in which it can be read."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import structs
from pyarrow import fs

from raysample.ingest import pieces
from raysample.ingest.banners import NO_BANNER, Banner
from raysample.ingest.folders import File, files_at
from raysample.ingest.layout import Layout, find_layout
from raysample.ingest.npy import NpyFile
from raysample.ingest.pieces import InMemory, NpyRows, Piece, RowGroups, Widened
from raysample.ingest.records import open_bytes, reading
from raysample.ingest.rows import InputError
from raysample.ingest.spec import EdgeTable, TableSpec
from raysample.ingest.text import JsonLines, TextFile
from raysample.store.location import Location

_JSON_LINE = rb'\s*\{ *"'
_OTHER_FORMATS = {  # by how a file starts
    rb"PK\x03\x04": "a zip archive or a spreadsheet",
    rb"\x1f\x8b": "compressed, though its name does not end in .gz",
    rb"<\?xml": "XML",
    rb"\s*(\[\s*\{|\{\s*\n)\s*\"": "one JSON document",
}


@dataclass(frozen=True)
class Source:
    title: str
    pieces: Sequence[Piece]
    num_rows: int | None = None  # where that is known before reading
    index: Sequence[str] = ()  # the columns that were a data frame's named index
    layout: Layout | None = None  # of its first file of delimited text
    is_text: bool = False  # delimited, or JSON
    files: Sequence[Location] = ()  # those with rows
    size: int = 0  # in bytes

    @property
    def names(self) -> Sequence[str]:
        return self.pieces[0].names

    @property
    def banner(self) -> Banner:
        return self.layout.banner if self.layout else NO_BANNER

    def first_values(self, names: Sequence[str]) -> dict[str, pa.Array]:
        found = (rows.columns for rows in self.pieces[0].read(names, True) if len(rows.numbers))
        return next(found, dict.fromkeys(names, pa.array([], pa.string())))


def locate(path: Any, filesystem: fs.FileSystem | None) -> Location:
    return path if isinstance(path, Location) else Location.of(path, filesystem)


def open_source(
    given: Any,
    spec: TableSpec,
    asked: Collection[str],
    filesystem: fs.FileSystem | None,
    earlier: Layout | None = None,
) -> Source:
    """`asked` has the names that the user expects of the columns. A text file without a header has
    the columns of the one before it, whose layout may be given as `earlier`."""
    if not isinstance(given, str | os.PathLike | Location | list | tuple):
        return _in_memory(given)
    paths = [locate(p, filesystem) for p in (given if isinstance(given, list | tuple) else [given])]
    title, parts = ", ".join(map(str, paths)), []
    for file in (file for path in paths for file in files_at(path)):
        part = _open_file(file, spec, asked, earlier)
        if part.pieces:
            added = {name: value for name, value in file.columns.items() if name not in part.names}
            parts.append(replace(_widened(part, added), files=[file.location], size=file.size))
            earlier = earlier or part.layout
    if not parts:
        raise InputError(f"'{title}' has no rows")
    if len(parts) > 1 and (counted := [part for part in parts if part.banner.num_rows is not None]):
        raise InputError(f"'{counted[0].title}' starts with counts, so it must be the only file")
    counts = [part.num_rows for part in parts if part.num_rows is not None]
    return Source(
        title,
        pieces=[piece for part in parts for piece in part.pieces],
        num_rows=sum(counts) if len(counts) == len(parts) else None,
        index=parts[0].index,
        layout=next((part.layout for part in parts if part.layout), None),
        is_text=any(part.is_text for part in parts),
        files=[part.files[0] for part in parts],
        size=sum(part.size for part in parts),
    )


def _open_file(
    file: File, spec: TableSpec, asked: Collection[str], earlier: Layout | None
) -> Source:
    location = file.location
    with reading(location):
        with open_bytes(location) as stream:
            start = stream.read(64).removeprefix(b"\xef\xbb\xbf")
        if start.startswith(b"PAR1\x15") or location.name.lower().endswith(".parquet"):
            return _parquet(location)
    if start.startswith(b"\x93NUMPY"):
        return _array(location, spec)
    if re.match(_JSON_LINE, start):
        return Source(str(location), [JsonLines.open(location, spec.encoding)], is_text=True)
    for pattern, kind in _OTHER_FORMATS.items():
        if re.match(pattern, start):
            raise InputError(
                f"'{location}' is {kind}; a table must be text, JSON lines, Parquet or .npy"
            )
    if re.match(rb"(?i)%+ ?MatrixMarket", start):  # whose layout is fixed
        spec = structs.replace(spec, skip_lines=0, comments=None)
    return _text(location, spec, asked, earlier)


def _widened(source: Source, added: dict[str, Any]) -> Source:
    return replace(source, pieces=[Widened(p, added) if added else p for p in source.pieces])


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
    return replace(_widened(source, ranges), index=[*stored, *ranges])


def _in_memory(table: Any) -> Source:
    if hasattr(table, "to_arrow_refs"):
        title = "the Ray dataset"
        return Source(title, [InMemory(title, table.columns() or [], table)])
    if not hasattr(table, "__arrow_c_stream__"):
        raise TypeError(
            f"A table must be a path, an Arrow table or a Ray dataset (got {type(table).__name__})"
        )
    table, title = pa.table(table), "the Arrow table"
    piece = InMemory(title, table.column_names, table)
    return _with_index(Source(title, [piece], len(table), size=table.nbytes), table.schema)


def _parquet(file: Location) -> Source:
    metadata = pq.read_metadata(file.path, filesystem=file.filesystem)
    schema, done, size = metadata.schema.to_arrow_schema(), 0, 0
    runs: list[RowGroups] = []
    for at in range(metadata.num_row_groups):
        group = metadata.row_group(at)
        if group.num_rows:
            if not runs or size >= 4 * pieces.CHUNK_VALUES:
                runs.append(RowGroups(file, schema.names, [], done))
                size = 0
            runs[-1].groups.append(at)
            done, size = done + group.num_rows, size + group.total_byte_size
    return _with_index(Source(str(file), runs, metadata.num_rows), schema)


def _array(file: Location, spec: TableSpec) -> Source:
    """Edges in two rows are an `edge_index`."""
    npy = NpyFile.open(file)
    if isinstance(spec, EdgeTable) and npy.count == 2:
        npy = replace(npy, count=npy.width, width=2, is_by_column=not npy.is_by_column)
    names, step = _unique([""] * npy.width), max(pieces.CHUNK_VALUES // npy.width, 1)
    rows = range(npy.count)
    found = [NpyRows(file, names, npy, rows[start : start + step]) for start in rows[::step]]
    return Source(str(file), found, npy.count)


def _text(
    file: Location, spec: TableSpec, asked: Collection[str], earlier: Layout | None
) -> Source:
    layout = find_layout(
        file, spec, list(filter(None, earlier.names if earlier else asked)), earlier
    )
    if layout is None:
        return Source(str(file), [])
    is_continued = earlier and not layout.header and len(layout.names) == len(earlier.names)
    names = _unique(earlier.names if earlier and is_continued else layout.names)
    piece = TextFile(file, names, layout, structs.replace(spec, file=None))
    return Source(str(file), [piece], layout.banner.num_rows, layout=layout, is_text=True)


def _unique(names: Sequence[str]) -> list[str]:
    """Columns without a name of their own are told apart by their position."""
    counts = Counter(names)
    return [
        str(at) if not name else name if counts[name] == 1 else f"{name}#{at}"
        for at, name in enumerate(names, 1)
    ]
