"""Delimited text as lists of fields, with the number of each one's line."""

import codecs
import contextlib
import csv
import io
import itertools
import lzma
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysample.ingest.rows import InputError
from raysample.kernels.jit import Array
from raysample.store.location import Location

BLANKS = " "  # as a delimiter: any run of spaces and tabs
MAX_LINE = 1 << 24  # characters
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_BLOCK = 1 << 23
_QUOTED_BLOCK = 1 << 18  # fields held as Python objects at a time


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quotes: bool
    comments: str  # each character starts a comment line


class Records(NamedTuple):
    fields: pa.Array  # list<string>
    lines: Array
    comments: list[tuple[int, str]]  # with their line numbers


@contextlib.contextmanager
def open_bytes(file: Location) -> Iterator[Any]:
    """The file's content, decompressed if its name says so."""
    suffix = file.name.lower().rpartition(".")[2]
    with file.filesystem.open_input_stream(file.path, _CODECS.get(suffix)) as stream:
        if suffix == "xz":  # which Arrow lacks
            with lzma.open(stream) as content:
                yield content
        else:
            yield stream


@contextlib.contextmanager
def open_text(file: Location, encoding: str) -> Iterator[TextIO]:
    """The file's text, without a UTF-8 byte-order mark, and with every line ending in LF."""
    try:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        with open_bytes(file) as stream:
            yield io.TextIOWrapper(stream, "utf-8-sig" if is_utf8 else encoding)
    except UnicodeError as error:
        raise InputError(
            f"'{file}' is not {encoding.removesuffix('-sig')} text ({error}). Name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except LookupError as error:
        raise InputError(f"'{file}' cannot be read: {error}") from None


def read_line(text: TextIO, file: Location) -> str:
    line = text.readline(MAX_LINE)
    if len(line) == MAX_LINE:
        raise InputError(f"'{file}' has a line of more than {MAX_LINE:,} characters")
    return line


def split_line(line: str, dialect: Dialect) -> list[str]:
    """The fields of one line, without judging its quotes."""
    quoting: Any = csv.QUOTE_MINIMAL if dialect.quotes else csv.QUOTE_NONE
    if dialect.delimiter == BLANKS:
        line = line.replace("\t", " ").strip()
    reader = csv.reader([line], delimiter=dialect.delimiter, quoting=quoting, skipinitialspace=True)
    try:
        return [field.strip() for field in next(reader, [])]
    except csv.Error:
        return [line]


def read_records(text: TextIO, file: Location, dialect: Dialect, skip: int) -> Iterator[Records]:
    """The records after `skip` lines. Lines that hold only blanks and delimiters are none."""
    rest = iter(lambda: read_line(text, file), "")
    done = sum(1 for _ in itertools.islice(rest, skip))
    while block := text.read(_BLOCK):
        block += next(rest, "")
        if dialect.quotes and '"' in block:
            done = yield from _quoted(io.StringIO(block), rest, done, file, dialect)
        else:
            lines = pc.split_pattern(pa.array([block.removesuffix("\n")]), "\n").values
            yield _plain(lines, done, dialect)
            done += len(lines)


def _plain(lines: pa.Array, done: int, dialect: Dialect) -> Records:
    numbers = np.arange(done + 1, done + 1 + len(lines))
    is_comment = np.zeros(len(lines), np.bool_)
    for marker in dialect.comments:
        is_comment |= np.asarray(pc.starts_with(lines, marker))
    comments = list(zip(numbers[is_comment].tolist(), lines.filter(is_comment).to_pylist()))
    bare = pc.ascii_trim(lines, " \t" + dialect.delimiter)
    keep = (np.asarray(pc.binary_length(bare)) > 0) & ~is_comment
    if dialect.delimiter == BLANKS:
        return Records(pc.ascii_split_whitespace(bare.filter(keep)), numbers[keep], comments)
    lines = lines if keep.all() else lines.filter(keep)
    return Records(pc.split_pattern(lines, dialect.delimiter), numbers[keep], comments)


def _quoted(
    block: Iterable[str], rest: Iterator[str], done: int, file: Location, dialect: Dialect
) -> Generator[Records, None, int]:
    """A field in quotes may hold line breaks, and so reach past the block into `rest`."""
    start = 0  # the first line of the record being read, or 0 between records
    comments: list[tuple[int, str]] = []

    def lines() -> Iterator[str]:
        nonlocal done, start
        past_block = iter(lambda: next(rest, "") if start else "", "")
        for line in itertools.chain(block, past_block):
            done += 1
            if not start and line[0] in dialect.comments:
                comments.append((done, line.rstrip("\n")))
                continue
            start = start or done
            yield line.replace("\t", " ").strip(" \n") + "\n" if is_blanks else line

    is_blanks = dialect.delimiter == BLANKS
    reader = csv.reader(lines(), delimiter=dialect.delimiter, skipinitialspace=True, strict=True)
    while True:
        fields, numbers, size = [], [], 0
        try:
            for record in reader:
                if "".join(record).strip():
                    fields.append(record)
                    numbers.append(start)
                start, size = 0, size + len(record)
                if size >= _QUOTED_BLOCK:
                    break
        except csv.Error as error:
            raise InputError(
                f"{file}, line {start}: a quote is not closed where its field ends ({error}). "
                "If quotes are part of the values, pass --no-quotes."
            ) from None
        yield Records(pa.array(fields, pa.list_(pa.string())), np.array(numbers, int), comments[:])
        comments.clear()
        if size < _QUOTED_BLOCK:
            return done
