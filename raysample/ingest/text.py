"""Pieces of text: delimited values, adjacency lists and JSON lines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json

from raysample.ingest import records
from raysample.ingest.layout import Layout, check_comments
from raysample.ingest.pieces import Map, plain
from raysample.ingest.records import Block, Dialect, Records, parse, read_blocks, records_of
from raysample.ingest.rows import InputError, Rows
from raysample.ingest.spec import TableSpec
from raysample.ingest.values import with_nulls
from raysample.store.location import Location

_NULLS = ("\\N", "#N/A")  # as databases and Excel write them
JSON_START = rb'(\s*([#/]|```)[^\r\n]*+)*\s*\{ *"'  # an object, below any comments
_STRING_OR_NAN = re.compile(r'("(?:[^"\\\n]|\\.)*+")|NaN')  # JSON lacks Python's NaN


@dataclass(frozen=True)
class TextFile:
    file: Location
    names: Sequence[str]
    layout: Layout
    spec: TableSpec  # without its files

    def read(self, columns: Sequence[str], skip_bad: bool, run: Map) -> Iterator[Rows]:
        blocks = read_blocks(self.file, self.layout.dialect, self.layout.skip, records.BLOCK)
        return run(partial(self._rows, columns, skip_bad), blocks)

    def _rows(self, columns: Sequence[str], skip_bad: bool, block: Block) -> Rows:
        layout = self.layout
        texts, lines, comments = records_of(block, layout.dialect)
        if self.spec.comments is None and not layout.banner.shape:
            check_comments(self.file, comments, layout)
        rows = Rows(f"{self.file}, line", lines, {}, skip_bad, layout.style)
        rows.note(list(comments), "comment lines among rows")
        if layout.header and any(map(str.isalpha, layout.header)):
            repeats = pc.or_(*(pc.equal(texts, mark + layout.header) for mark in ("", "\ufeff")))
            rows.reject(repeats, "the row repeats the header, as where files were joined")
        if layout.is_adjacency:
            rows.columns = self._neighbors(texts)
            return rows
        blanks = " \t" if block.has('"') else " \t".replace(layout.dialect.delimiter, "")
        is_padded = block.has(blanks) or block.spans_lines or not block.content.isascii()
        missing = [word.strip() for word in (self.spec.missing or "").split(",")]
        nulls = ["", *(word for word in (*_NULLS, *missing) if block.has(word[:1]))]
        for name, values in zip(columns, self._fields(rows, texts, columns)):
            values = pc.utf8_trim_whitespace(values) if is_padded else values
            rows.columns[name] = with_nulls(values, nulls)
        return rows

    def _fields(self, rows: Rows, texts: pa.Array, columns: Sequence[str]) -> list[pa.Array]:
        dialect, width = self.layout.dialect, len(self.names)
        positions = {name: at for at, name in enumerate(self.names)}
        wanted = [*(positions[name] for name in columns), width - 1]
        nulls = ["NA"] if self.layout.style.quotes_words else []
        filled = texts  # without the empty fields at its end, a row may not be too long
        if dialect.delimiter != records.BLANKS:
            filled = pc.ascii_rtrim(texts, " \t" + dialect.delimiter)
        (*found, last), is_long = parse(filled, dialect, width, wanted, nulls)
        rows.reject(is_long, f"the row has more than {width} fields", texts)
        if last.null_count and not nulls:
            is_short = np.asarray(pc.and_(last.is_null(), pc.equal(filled, texts))) & ~is_long
            rows.note(rows.numbers[is_short], "short rows, whose missing fields are null")
        return found

    def _neighbors(self, texts: pa.Array) -> dict[str, pa.Array]:
        delimiters = self.layout.dialect.delimiters
        filled = pc.ascii_trim(texts, " \t" + self.layout.dialect.delimiter)
        keys = pc.split_pattern_regex(filled, f" *[{delimiters}][ {delimiters}]*")
        keys = pa.ListArray.from_arrays(keys.offsets, pc.ascii_trim(keys.values, '"'))
        return dict(zip(self.names, [pc.list_element(keys, 0), pc.list_slice(keys, 1)]))


@dataclass(frozen=True)
class JsonLines:
    """An object on each line. The fields of a nested one are columns such as `user.id`."""

    file: Location
    names: Sequence[str]
    dialect: Dialect
    strings: pa.Schema  # the fields of which Arrow is not to make dates

    @classmethod
    def open(cls, file: Location, encoding: str) -> JsonLines:
        dialect = Dialect(comments="#/", encoding=encoding)
        first = _json_records(next(read_blocks(file, dialect, 0, 1 << 20)), dialect)
        table = _objects(file, first, pa.schema([]))
        dates = [field.name for field in table.schema if pa.types.is_timestamp(field.type)]
        strings = pa.schema(dict.fromkeys(dates, pa.string()))
        return cls(file, table.flatten().column_names, dialect, strings)

    def read(self, columns: Sequence[str], skip_bad: bool, run: Map) -> Iterator[Rows]:
        blocks = read_blocks(self.file, self.dialect, 0, records.BLOCK)
        return run(partial(self._rows, columns, skip_bad), blocks)

    def _rows(self, columns: Sequence[str], skip_bad: bool, block: Block) -> Rows:
        objects = _json_records(block, self.dialect)
        found = dict.fromkeys(columns, pa.nulls(len(objects.lines), pa.string()))
        if len(objects.lines):
            table = _objects(self.file, objects, self.strings).flatten()
            for name in found.keys() & table.column_names:
                found[name] = plain(table[name].combine_chunks())
        return Rows(f"{self.file}, line", objects.lines, found, skip_bad)


def _json_records(block: Block, dialect: Dialect) -> Records:
    if b"NaN" in block.content:
        text = _STRING_OR_NAN.sub(lambda found: found[1] or "null", block.content.decode())
        block = Block(text.encode(), block.first_line)
    return records_of(block, dialect)


def _objects(file: Location, objects: Records, schema: pa.Schema) -> pa.Table:
    content = records.joined(objects.texts)
    options = json.ReadOptions(use_threads=False, block_size=content.size + 1)
    try:
        table = json.read_json(content, options, json.ParseOptions(explicit_schema=schema))
    except pa.ArrowException as error:
        problem = str(error)
    else:
        if len(table) == len(objects.lines):
            return table
        problem = "a line must hold one object"
    for line, text in zip(objects.lines, objects.texts.to_pylist()):  # Arrow does not say which
        try:
            msgspec.json.decode(text, type=dict)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{file}, line {line}: not one JSON object ({error})") from None
    raise InputError(f"{file}, from line {objects.lines[0]} on: {problem}")
