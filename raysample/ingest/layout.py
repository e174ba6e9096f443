"""How a text file is laid out, judged by its first lines. Where they leave doubt, the user says."""

import re
import statistics
from collections.abc import Collection
from dataclasses import dataclass

from raysample.ingest.records import BLANKS, Dialect, open_text, read_line, split_line
from raysample.ingest.rows import InputError, shown
from raysample.ingest.spec import SplitFiles, TableSpec
from raysample.store.location import Location

_MARKERS = "#%"
_DELIMITERS = "\t;,|"
_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": BLANKS}
_SAMPLE_LINES, _SAMPLE_SIZE = 200, 1 << 22
_VALUE = re.compile(r"[-+]?\.?\d[-+\d.,:/ eETZ]*")  # a number or a date
_TITLE = re.compile(
    r"(src|source|from|dst|dest|destination|target|to|head|tail|subject|object|relation|predicate"
    r"|node|vertex|user|item|id|key|name|label|weight|time|timestamp|date)[ _]?(node)?(id)?_?\d?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    skip: int  # the lines before the first row
    width: int
    header: list[str] | None


def could_be_row(comment: str, dialect: Dialect, width: int) -> bool:
    """Whether a line such as `#tag,bob` may hold a key that starts with a comment marker."""
    return comment[1:2] not in f" \t{_MARKERS}" and len(split_line(comment, dialect)) == width


def doubtful_comment(file: Location, number: int, line: str) -> InputError:
    return InputError(
        f"{file}, line {number}: {shown(line)} may be a comment or a row. Pass --comments "
        f"'{line[0]}' if such lines are comments, or --comments '' if they are rows."
    )


def find_layout(
    file: Location, spec: TableSpec, names: Collection[str], is_continued: bool
) -> Layout | None:
    """None for a file without rows. A first row that has one of `names` is the header, and in a
    file that continues another, no other row is."""
    markers = _MARKERS if spec.comments is None else spec.comments
    lines, comments = _sample(file, spec, markers)
    if not lines:
        return None
    dialect = Dialect(_delimiter(list(lines.values()), spec), spec.quotes, markers)
    rows = {number: split_line(line, dialect) for number, line in lines.items()}
    (start, first), *others = rows.items()
    width = statistics.mode(len(row) for _, row in others or rows.items())
    is_title = len(first) < width or (width > 1 and not any(first[1:]))
    is_wider = all(len(row) < len(_filled(first)) for _, row in others)
    if others and spec.header is None and (is_title or is_wider):
        table = next((n for n, row in others if len(_filled(row)) == width), start + 1)
        raise InputError(
            f"{file}, line {start}: {shown(lines[start])} does not have the {width} field(s) of "
            f"the lines below it. If it is a title, pass --skip-lines {table - 1}; otherwise pass "
            "--header or --no-header, and perhaps --delimiter."
        )
    has_header = spec.header
    if has_header is None:
        has_header = _has_name(first, names) or (
            not is_continued and _is_header(first, [row for _, row in others])
        )
    if has_header is None and not isinstance(spec.file, SplitFiles):  # triples seldom have one
        raise InputError(
            f"{file}, line {start}: {shown(lines[start])} may be column names or a row. Pass "
            f"--header or --no-header, or --skip-lines {start} if it is a title."
        )
    if has_header and spec.header is None and not _has_name(first, names) and len(others) > 2:
        (number, second), below = others[0], [row for _, row in others[1:]]
        if _above_numbers(second, below) and _is_header(second, below):
            raise InputError(
                f"{file}, lines {start} and {number} both look like column names. Pass "
                f"--skip-lines {start} if the first is a title, or --header if the second is a row."
            )
    if spec.comments is None and not has_header and not _VALUE.fullmatch(first[0]):
        for number, line in comments.items():
            if could_be_row(line, dialect, width):
                raise doubtful_comment(file, number, line)
    if has_header:
        return Layout(dialect, start, len(first), first)
    return Layout(dialect, start - 1, max(width, len(first)), None)


def _sample(file: Location, spec: TableSpec, markers: str) -> tuple[dict[int, str], dict[int, str]]:
    """The first lines with content, and the comments before them, by line number."""
    lines: dict[int, str] = {}
    comments: dict[int, str] = {}
    size = 0
    with open_text(file, spec.encoding) as text:
        for number, line in enumerate(iter(lambda: read_line(text, file), ""), 1):
            if number <= spec.skip_lines or not line.strip(_DELIMITERS + " \n"):
                continue
            if line[0] not in markers:
                lines[number] = line.rstrip("\n")
            elif not lines and len(comments) < _SAMPLE_LINES:
                comments[number] = line.rstrip("\n")
            size += len(line)
            if len(lines) >= _SAMPLE_LINES or (size > _SAMPLE_SIZE and len(lines) > 2):
                break
    return lines, comments


def _delimiter(lines: list[str], spec: TableSpec) -> str:
    if spec.delimiter is not None:
        delimiter = _NAMED_DELIMITERS.get(spec.delimiter, spec.delimiter)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
            raise InputError(
                f"The delimiter must be one character, 'tab' or 'space' (got {spec.delimiter!r})"
            )
        return delimiter

    def lines_split(delimiter: str) -> int:
        dialect = Dialect(delimiter, spec.quotes, "")
        return sum(len(split_line(line, dialect)) > 1 for line in lines)

    best = max(_DELIMITERS, key=lines_split)
    if 2 * lines_split(best) >= len(lines):
        return best
    return BLANKS if 2 * lines_split(BLANKS) > len(lines) else best


def _filled(row: list[str]) -> list[str]:
    """Without the empty fields at its end."""
    return row[: max((i + 1 for i, field in enumerate(row) if field), default=0)]


def _has_name(row: list[str], names: Collection[str]) -> bool:
    words = {field.casefold() for field in row if not _VALUE.fullmatch(field)}
    return any(name.casefold() in words for name in names)


def _above_numbers(first: list[str], rows: list[list[str]]) -> bool:
    """Whether the first row has a word in a column of numbers or dates."""
    for at, field in enumerate(first):
        column = [bool(_VALUE.fullmatch(row[at])) for row in rows if at < len(row) and row[at]]
        if field and not _VALUE.fullmatch(field) and 2 * sum(column) > len(column):
            return True
    return False


def _is_header(first: list[str], rows: list[list[str]]) -> bool | None:
    """None where the rows below leave it open."""
    words = [field for field in first if field and not _VALUE.fullmatch(field)]
    only_words, titles = len(words) == len(list(filter(None, first))), _count_titles(words)
    if _above_numbers(first, rows):
        return True if only_words or titles == len(words) else None
    shapes = {re.sub(r"\d+", "0", value) for row in rows for value in row}
    if not words or not only_words or any(re.sub(r"\d+", "0", word) in shapes for word in words):
        return False
    return True if titles >= min(len(words), 2) else None


def _count_titles(words: list[str]) -> int:
    return sum(bool(_TITLE.fullmatch(word)) for word in words)
