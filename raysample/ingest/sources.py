"""Opening an input of any kind: its columns, and the pieces in which it can be read."""

import io
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from raysample.ingest import pieces
from raysample.ingest.layout import Layout, find_layout
from raysample.ingest.pieces import InMemory, Piece, RowGroups, TextFile, reading, unique_names
from raysample.ingest.records import BLANKS, Dialect, open_bytes, open_text, read_line
from raysample.ingest.rows import InputError
from raysample.ingest.spec import TableSpec
from raysample.store.location import Location

_BANNER = b"%%matrixmarket"
_OTHER_FORMATS = {b"PK\x03\x04": "a zip archive or a spreadsheet", b"\x93NUMPY": "a NumPy array"}


class Matrix(NamedTuple):
    """What the head of a Matrix Market file says."""

    rows: int
    columns: int
    entries: int
    symmetry: str


@dataclass(frozen=True)
class Source:
    title: str
    pieces: Sequence[Piece]
    files: Sequence[Location] = ()
    size: int = 0  # in bytes
    matrix: Matrix | None = None
    index: Sequence[str] = ()  # the columns that were a data frame's named index

    @property
    def names(self) -> Sequence[str]:
        return self.pieces[0].names

    @property
    def files_with_rows(self) -> list[Location]:
        files = (piece.file for piece in self.pieces if isinstance(piece, TextFile | RowGroups))
        return list({file.path: file for file in files}.values())

    @property
    def unnamed(self) -> str | None:
        """The first column, if the header has no name for it, as for a data frame's row names."""
        first = self.pieces[0]
        header = first.layout.header if isinstance(first, TextFile) else first.names
        return self.names[0] if header and header[0] in ("", "Unnamed: 0") else None


def locate(path: Any, filesystem: fs.FileSystem | None) -> Location:
    return path if isinstance(path, Location) else Location.of(path, filesystem)


def open_source(
    given: Any, spec: TableSpec, names: Collection[str], filesystem: fs.FileSystem | None
) -> Source:
    """`names` are those that the user expects of the columns."""
    if not isinstance(given, str | os.PathLike | Location | list | tuple):
        return _in_memory(given)
    paths = [locate(p, filesystem) for p in (given if isinstance(given, list | tuple) else [given])]
    files = [found for path in paths for found in _files(path)]
    title, matrix = ", ".join(map(str, paths)), None
    found: list[Piece] = []
    index: list[str] = []
    for file, _ in files:
        with reading(file):
            with open_bytes(file) as stream:
                start = stream.read(32).removeprefix(b"\xef\xbb\xbf")
            for magic, kind in _OTHER_FORMATS.items():
                if start.startswith(magic):
                    raise InputError(f"'{file}' is {kind}; a table must be text or Parquet")
            if start.startswith(b"PAR1\x15") or file.name.lower().endswith(".parquet"):
                groups, own_index = _row_groups(file)
                index = index if found else own_index
                found += groups
            elif start.lower().startswith(_BANNER) and len(files) == 1:
                matrix, entries = _matrix_market(file, spec)
                found.append(entries)
            else:
                found += _text(file, spec, names, found[0] if found else None)
    if not found:
        raise InputError(f"'{title}' has no rows")
    size = sum(size for _, size in files)
    return Source(title, found, [file for file, _ in files], size, matrix, index)


def named_like(source: Source, first: Source) -> Source:
    """A text file without a header has the columns of the `first` of its kind."""
    own, *others = source.pieces
    if isinstance(own, TextFile) and not own.layout.header and len(own.names) == len(first.names):
        return replace(source, pieces=[replace(own, names=first.names), *others])
    return source


def _pandas_index(schema: pa.Schema, num_rows: int) -> tuple[list[str], dict[str, range]]:
    """The names of a data frame's index, and the range that pandas stores in place of a column."""
    levels = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        str(level["name"]): range(level["start"], level["stop"], level["step"])
        for level in levels
        if isinstance(level, dict) and level["name"] is not None
    }
    # The metadata outlives a filter on the rows, after which the range is not theirs.
    ranges = {n: own for n, own in ranges.items() if len(own) == num_rows and n not in schema.names}
    stored = [name for name in levels if name in schema.names and not name.startswith("__")]
    return [*stored, *ranges], ranges


def _in_memory(table: Any) -> Source:
    index: list[str] = []
    if hasattr(table, "to_arrow_refs"):
        title, size = "the Ray dataset", 0
        names = table.columns() or []
    elif hasattr(table, "__arrow_c_stream__"):
        table = pa.table(table)
        index, ranges = _pandas_index(table.schema, len(table))
        for name, own in ranges.items():
            table = table.append_column(name, pa.array(np.arange(own.start, own.stop, own.step)))
        title, size, names = "the Arrow table", table.nbytes, table.column_names
    else:
        raise TypeError(
            f"A table must be a path, an Arrow table or a Ray dataset (got {type(table).__name__})"
        )
    return Source(title, [InMemory(title, names, table)], size=size, index=index)


def _files(path: Location) -> list[tuple[Location, int]]:
    """A file, or those in a folder that are not hidden, with `part-2` before `part-10`."""
    info = path.info()
    if info.type == fs.FileType.NotFound:
        raise InputError(f"There is no file or folder '{path}'")
    if info.type == fs.FileType.File:
        return [(path, info.size)]
    found = [
        (Location(path.filesystem, child.path), child.size)
        for child in path.children(recursive=True)
        if child.is_file and not re.search(r"/[._]", child.path.removeprefix(path.path))
    ]
    return sorted(found, key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(20), f[0].path))


def _row_groups(file: Location) -> tuple[list[Piece], list[str]]:
    """With the names of the index."""
    metadata = pq.read_metadata(file.path, filesystem=file.filesystem)
    schema = metadata.schema.to_arrow_schema()
    index, ranges = _pandas_index(schema, metadata.num_rows)
    names, done, size = [*schema.names, *ranges], 0, 0
    runs: list[RowGroups] = []
    for at in range(metadata.num_row_groups):
        group = metadata.row_group(at)
        if group.num_rows:
            if not runs or size >= 4 * pieces.CHUNK_VALUES:
                runs.append(RowGroups(file, names, [], done, ranges))
                size = 0
            runs[-1].groups.append(at)
            done, size = done + group.num_rows, size + group.total_byte_size
    return list(runs), index


def _text(
    file: Location, spec: TableSpec, names: Collection[str], first: Piece | None
) -> list[Piece]:
    """After the `first` of several files, a header is known by its names."""
    layout = find_layout(file, spec, first.names if first else names, is_continued=bool(first))
    if layout is None:
        return []
    own = unique_names(layout.header or [""] * layout.width)
    if first and layout.header is None and layout.width == len(first.names):
        own = list(first.names)
    return [TextFile(file, own, layout, spec.encoding, spec.comments is not None)]


def _matrix_market(file: Location, spec: TableSpec) -> tuple[Matrix, Piece]:
    """SciPy reads the head. The entries are plain text, and need not fit in memory."""
    from scipy.io import mminfo

    with open_text(file, spec.encoding) as text:
        banner, line, skip = read_line(text, file), "%", 1
        while line and (line.isspace() or line.lstrip().startswith("%")):
            line, skip = read_line(text, file), skip + 1
    try:
        rows, columns, entries, form, field, symmetry = mminfo(io.StringIO(banner + line))
    except (ValueError, OverflowError) as error:
        raise InputError(f"'{file}' has a damaged Matrix Market head: {error}") from None
    if form != "coordinate" or field == "complex" or symmetry not in ("general", "symmetric"):
        raise InputError(
            f"'{file}' holds a {form} {field} {symmetry} matrix; a graph needs a coordinate one "
            "that is general or symmetric, and not complex"
        )
    names = ["row", "column", "value"][: 2 if field == "pattern" else 3]
    layout = Layout(Dialect(BLANKS, False, "%"), skip, len(names), None)
    matrix = Matrix(rows, columns, entries, symmetry)
    return matrix, TextFile(file, names, layout, spec.encoding, comments_are_sure=True)
