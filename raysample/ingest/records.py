"""Text as numbered records, and records as columns, which Arrow parses."""

import codecs
import contextlib
import io
import itertools
import lzma
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from raysample.ingest.rows import InputError
from raysample.ingest.values import SPREADSHEET_ERROR
from raysample.kernels.jit import Array
from raysample.store.location import Location

BLANKS = " "  # as a delimiter: any run of spaces and tabs
MAX_LINE = 1 << 24  # characters
BLOCK = 1 << 23
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_QUOTED = '"[^"]*(?:""[^"]*)*"'
_QUOTED_ON_ONE_LINE = r'"[^"\n]*(?:""[^"\n]*)*"'
_FENCE = "`"  # Markdown has three above and below a table that was copied from it
_NO_COMMENT = re.compile(rf"{SPREADSHEET_ERROR}|(?!```\w*\s*$)`")


@dataclass(frozen=True)
class Dialect:
    delimiter: str = "\0"  # which no text has, so that a line is one field
    quotes: bool = False
    comments: str = ""  # each character starts a comment line
    encoding: str = "utf-8"

    @property
    def delimiters(self) -> str:
        """For use in a pattern's character class."""
        return r" \t" if self.delimiter == BLANKS else rf"\x{ord(self.delimiter):02x}"

    def record(self, quoted: str) -> str:
        """The pattern of a record whose quotes are in order. Arrow itself would let a stray quote
        swallow the lines up to the next one."""
        padding = "" if self.delimiter == BLANKS else " *"
        bare = rf'[^" {self.delimiters}\n][^{self.delimiters}\n]*'
        field = f"{padding}(?:{quoted}{padding}|{bare}|)"
        comments = "".join(rf"{re.escape(marker)}[^\n]*|" for marker in self.comments)
        return rf"(?:{comments}{field}(?:[{self.delimiters}]{field})*)\n"


class Block(NamedTuple):
    """Whole records in UTF-8, each with its line end."""

    content: bytes
    first_line: int
    spans_lines: bool = False  # whether a record does

    def has(self, characters: str) -> bool:
        """Whether any of them occurs. It is far faster than to look at each record."""
        return any(character.encode() in self.content for character in characters)

    def as_array(self) -> pa.Array:
        offsets = pa.py_buffer(np.array([0, len(self.content)], np.int32))
        return pa.StringArray.from_buffers(1, offsets, pa.py_buffer(self.content))


class Records(NamedTuple):
    texts: pa.Array
    lines: Array  # the number of each one's first line
    comments: dict[int, str]  # by line number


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
def reading(file: Location) -> Iterator[None]:
    """Name the file in the errors of the libraries that read it."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"'{file}' is not text in the expected encoding ({error}). Name its own, as in "
            "--encoding cp1252 or --encoding utf-16."
        ) from None
    except (OSError, EOFError, LookupError, lzma.LZMAError, pa.ArrowException) as error:
        raise InputError(f"'{file}' cannot be read: {error}") from None


def read_blocks(file: Location, dialect: Dialect, skip: int, size: int) -> Iterator[Block]:
    """About `size` characters at a time, after `skip` lines."""
    with reading(file), open_bytes(file) as stream:
        is_utf8 = codecs.lookup(dialect.encoding).name == "utf-8"
        text = io.TextIOWrapper(stream, "utf-8-sig" if is_utf8 else dialect.encoding)

        def read_line() -> str:
            if len(line := text.readline(MAX_LINE)) == MAX_LINE:
                raise InputError(f"'{file}' has a line of more than {MAX_LINE:,} characters")
            return line

        number, rest = 1 + sum(1 for _ in itertools.islice(iter(read_line, ""), skip)), b""
        while len(rest) < MAX_LINE and (more := text.read(max(size, len(rest))) + read_line()):
            lines = rest + (more if more.endswith("\n") else more + "\n").encode()
            yield (block := _whole_records(Block(lines, number), dialect))
            number += int(np.count_nonzero(np.frombuffer(block.content, np.uint8) == ord("\n")))
            rest = lines[len(block.content) :]
    if rest:
        raise InputError(
            f"{file}, line {number}: a quote is not closed where its field ends. If quotes are "
            "part of the values, pass --no-quotes; if the line is a title, --skip-lines."
        )


def _whole_records(lines: Block, dialect: Dialect) -> Block:
    if not dialect.quotes or not lines.has('"'):
        return lines
    one_to_a_line = f"^(?:{dialect.record(_QUOTED_ON_ONE_LINE)})*$"
    if pc.match_substring_regex(lines.as_array(), one_to_a_line).true_count:  # faster than `re`
        return lines
    whole = re.match(f"(?:{dialect.record(_QUOTED)})*+".encode(), lines.content)
    return Block(whole[0] if whole else b"", lines.first_line, spans_lines=True)


def records_of(block: Block, dialect: Dialect) -> Records:
    """Without the comments, and the lines that hold no value. Arrow takes one character as the
    delimiter, and a quote only right after it, so other blanks between fields are dropped too."""
    has_quotes = dialect.quotes and block.has('"')
    if dialect.delimiter == BLANKS and not has_quotes:
        block = _with_single_spaces(block)
    if block.spans_lines:
        found = pa.array(re.findall(dialect.record(_QUOTED).encode(), block.content), pa.string())
        heights = np.asarray(pc.count_substring(found, "\n"))
        texts, lines = pc.ascii_rtrim(found, "\n"), block.first_line + heights.cumsum() - heights
    else:
        texts = pc.split_pattern(block.as_array(), "\n").values[:-1]
        lines = block.first_line + np.arange(len(texts))

    comments: dict[int, str] = {}
    for marker in filter(block.has, dialect.comments + _FENCE):
        at = np.flatnonzero(pc.starts_with(texts, marker))
        marked = zip(lines[at].tolist(), texts.take(at).to_pylist())
        comments |= {line: text for line, text in marked if not _NO_COMMENT.match(text)}
    is_row = np.asarray(pc.binary_length(pc.ascii_ltrim(texts, ' \t"' + dialect.delimiter))) > 0
    is_row[np.searchsorted(lines, list(comments))] = False
    if not is_row.all():
        texts, lines = texts.filter(is_row), lines[is_row]

    if dialect.delimiter == BLANKS:
        if has_quotes and (block.has("\t") or b"  " in block.content):
            texts = pc.replace_substring_regex(texts, rf"({_QUOTED}|[^ \t]+)[ \t]*", r"\1 ")
        texts = pc.ascii_trim(texts, " \t")
    elif has_quotes and block.has(" ") and b' "' in block.content:
        texts = pc.replace_substring_regex(
            texts, f" *({_QUOTED})|([^{dialect.delimiters}]+)", r"\1\2"
        )
    return Records(texts, lines, dict(sorted(comments.items())))


def _with_single_spaces(block: Block) -> Block:
    content = np.frombuffer(block.content.replace(b"\t", b" "), np.uint8)
    is_space = content == ord(" ")
    is_spare = is_space[1:] & is_space[:-1]
    kept = content[np.append(True, ~is_spare)] if is_spare.any() else content
    return Block(kept.tobytes(), block.first_line)


def joined(texts: pa.Array) -> pa.Buffer:
    """Records as the content of a file."""
    return pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), "\n")[0].as_buffer()


def parse(
    texts: pa.Array, dialect: Dialect, width: int, wanted: Sequence[int], nulls: Sequence[str] = ()
) -> tuple[list[pa.Array], Array]:
    """The `wanted` columns as text, and which records have more than `width` fields. Those are all
    null, as is a field that a short record lacks, or that is among `nulls` without quotes."""
    is_long = np.zeros(len(texts), np.bool_)
    if not len(texts):
        return [texts] * len(wanted), is_long

    def leave_out(row: Any) -> str:
        is_long[row.number - 1] = True
        return "skip"

    content = joined(pa.concat_arrays([texts, pa.array([""])]))
    table = csv.read_csv(
        content,
        csv.ReadOptions(
            use_threads=False, block_size=content.size, column_names=list(map(str, range(width)))
        ),
        csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char='"' if dialect.quotes else False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            pad_short_rows=True,
            invalid_row_handler=leave_out,
        ),
        csv.ConvertOptions(
            default_column_type=pa.string(),
            include_columns=list(map(str, wanted)),
            null_values=list(nulls),
            strings_can_be_null=bool(nulls),
            quoted_strings_can_be_null=False,
        ),
    )
    if is_long.any():
        table = table.take(pa.array(np.cumsum(~is_long) - 1, mask=is_long))
    return [column.combine_chunks() for column in table.columns], is_long


def fields_of(texts: pa.Array, dialect: Dialect) -> list[list[str]]:
    """A few records as lists, each as long as it is."""
    if pc.match_substring_regex(texts, '["\ufeff]').true_count:
        width = 1 + pc.max(pc.count_substring(texts, dialect.delimiter)).as_py()
        columns, _ = parse(texts, dialect, width, range(width))
        rows = list(zip(*(column.to_pylist() for column in columns)))
    else:  # nothing for the parser to take off, and its start costs more than a small file
        rows = pc.split_pattern(texts, dialect.delimiter).to_pylist()
    return [[field.strip() for field in row if field is not None] for row in rows]
