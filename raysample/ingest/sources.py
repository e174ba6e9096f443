"""Opening an input of any kind: its columns, and the pieces in which it can be read."""

import io
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from raysample.ingest import pieces
from raysample.ingest.layout import Layout, find_layout
from raysample.ingest.pieces import InMemory, Piece, RowGroups, TextFile, reading, unique_names
from raysample.ingest.records import BLANKS, Dialect, open_text, read_line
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

    @property
    def names(self) -> Sequence[str]:
        return self.pieces[0].names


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
    for file, _ in files:
        with reading(file):
            with file.filesystem.open_input_stream(file.path) as stream:
                start = stream.read(32).removeprefix(b"\xef\xbb\xbf")
            for magic, kind in _OTHER_FORMATS.items():
                if start.startswith(magic):
                    raise InputError(f"'{file}' is {kind}; a table must be text or Parquet")
            if start.startswith(b"PAR1\x15") or file.name.lower().endswith(".parquet"):
                found += _row_groups(file)
            elif start.lower().startswith(_BANNER) and len(files) == 1:
                matrix, entries = _matrix_market(file, spec)
                found.append(entries)
            else:
                found += _text(file, spec, names, found[0] if found else None)
    if not found:
        raise InputError(f"'{title}' has no rows")
    return Source(title, found, [file for file, _ in files], sum(s for _, s in files), matrix)


def _in_memory(table: Any) -> Source:
    if hasattr(table, "to_arrow_refs"):
        title, size = "the Ray dataset", 0
        names = table.columns() or []
    elif hasattr(table, "__arrow_c_stream__"):
        table = pa.table(table)
        title, size, names = "the Arrow table", table.nbytes, table.column_names
    else:
        raise TypeError(
            f"A table must be a path, an Arrow table or a Ray dataset (got {type(table).__name__})"
        )
    return Source(title, [InMemory(title, names, table)], size=size)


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


def _row_groups(file: Location) -> list[Piece]:
    metadata = pq.read_metadata(file.path, filesystem=file.filesystem)
    names, done, size = metadata.schema.to_arrow_schema().names, 0, 0
    runs: list[RowGroups] = []
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        if group.num_rows:
            if not runs or size >= 4 * pieces.CHUNK_VALUES:
                runs.append(RowGroups(file, names, [], done))
                size = 0
            runs[-1].groups.append(index)
            done, size = done + group.num_rows, size + group.total_byte_size
    return list(runs)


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
