"""The files that a path names: itself, those in a folder, or those that match a pattern."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from raysample.ingest.rows import InputError
from raysample.store.location import Location

# Only its log tells which of such a table's files are current.
_LOGS = {
    "Delta": r"/_delta_log(/|$)",
    "Iceberg": r"/metadata/[^/]*\.metadata\.json",
    "Hudi": r"/\.hoodie(/|$)",
}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class File(NamedTuple):
    location: Location
    size: int
    columns: dict[str, pa.Scalar]  # from the names of its folders, such as `day=3/`


def files_at(path: Location) -> list[File]:
    """Those that are not hidden, with `part-2` before `part-10`."""
    info = path.info()
    if info.type == fs.FileType.File:
        return [File(path, info.size, {})]
    folder, pattern = path, "**"
    if info.type == fs.FileType.NotFound:
        if not (parts := re.fullmatch(r"([^*?[]*)/([^/]*[*?[].*)", path.path)):
            raise InputError(f"There is no file or folder '{path}'")
        folder, pattern = Location(path.filesystem, parts[1] or "/"), parts[2]

    children = folder.children(recursive="/" in pattern or "**" in pattern)
    if pattern != "**":  # a pattern may name folders too
        named = (c.path for c in children if not c.is_file and _fits(c, folder, pattern))
        children += [
            c
            for name in list(named)
            for c in Location(path.filesystem, name).children(recursive=True)
        ]
    for kind, log in _LOGS.items():
        if any(re.search(log, child.path.removeprefix(folder.path)) for child in children):
            raise InputError(
                f"'{folder}' holds a table in {kind}'s format, whose files may have deleted rows. "
                "Export it as Parquet, or give build_graph the Arrow table or Ray dataset that a "
                f"library for {kind} reads."
            )
    found = {
        child.path: File(
            Location(path.filesystem, child.path), child.size, _hive_columns(child, folder)
        )
        for child in children
        if child.is_file and _fits(child, folder, pattern, f"{pattern}/**")
    }
    if not found and pattern != "**":
        raise InputError(f"There is no file that matches '{path}'")
    return [found[name] for name in sorted(found, key=_in_natural_order)]


def _fits(child: fs.FileInfo, folder: Location, *patterns: str) -> bool:
    inner = PurePosixPath(child.path).relative_to(folder.path)
    is_hidden = any(part[0] == "." or (part[0] == "_" and "=" not in part) for part in inner.parts)
    return not is_hidden and any(map(inner.full_match, patterns))


def _in_natural_order(path: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path)


def _hive_columns(child: fs.FileInfo, folder: Location) -> dict[str, pa.Scalar]:
    columns = {}
    for name, text in re.findall(r"([^/=]+)=([^/]*)/", child.path.removeprefix(folder.path)):
        if re.fullmatch("0|-?[1-9][0-9]{0,17}", text):
            columns[unquote(name)] = pa.scalar(int(text))
        else:
            value = None if text == _HIVE_NULL else unquote(text)
            columns[unquote(name)] = pa.scalar(value, pa.string())
    return columns
