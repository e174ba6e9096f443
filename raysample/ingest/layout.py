"""How a text file is laid out, judged by its first lines. Where they leave doubt, the user says."""

import re
import statistics
from collections.abc import Collection
from dataclasses import dataclass

from raysample.ingest.records import BLANKS, Dialect, open_text, read_line, split_line
from raysample.ingest.rows import InputError, shown
from raysample.ingest.spec import EdgeTable, SplitFiles, TableSpec
from raysample.ingest.titles import are_titles, count_titles, name_ends, role_of
from raysample.store.location import Location

_MARKERS = "#%"
_DELIMITERS = "\t;,|"
_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": BLANKS}
_SAMPLE_LINES, _SAMPLE_SIZE = 200, 1 << 22
_VALUE = re.compile(r"[-+]?\.?\d[-+\d.,:/ eETZ]*")  # a number or a date
_NUMBERED = re.compile(r"(?P<stem>\D+)(0,(?P=stem)1|1,(?P=stem)2)")  # as in `node1,node2`
_TITLE_LINES = 5  # that may stand above a header
# A first field that holds both ends, as in `1 2`, `a,b,c` or networkx's `a b {'weight': 1`
_SEVERAL_FIELDS = re.compile(r"\d+[ \t,;|]+\d+([ \t,;|].*)?|([^\s,;|]+[,;|]){2}\S.*|\S+ \S+ \{.*")
_DECIMAL_COMMA = re.compile(r"[^\s,]+ [^\s,]+ -?\d+,\d+")  # the line `a b 0,5`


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
    """None for a file without rows. A first row that has one of `names` is the header. In a
    file that continues another, a doubtful first row is not."""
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
    has_header, below = spec.header, [row for _, row in others]
    if has_header is None:
        has_header = _has_name(first, names) or _guess_header(
            first, below, spec, names if is_continued else None
        )
    if not has_header and spec.delimiter is None and width > 1:
        _check_delimiter(file, lines, rows, dialect)
    if spec.header is None and not is_continued and not _has_name(first, names):
        for number, row in others[:_TITLE_LINES]:
            if are_titles(row) and row != first and not name_ends(first):
                raise InputError(
                    f"{file}, line {number}: {shown(lines[number])} looks like column names. Pass "
                    f"--skip-lines {number - 1} if a title is above it, or else --header or "
                    "--no-header."
                )
        if has_header is False and _may_be_edge_index(list(rows.values()), spec):
            raise InputError(
                f"'{file}' has 2 rows of {width:,} numbers, as an edge_index does. Save it "
                "transposed, with a row for each edge, or pass --no-header if it has two edges."
            )
    if has_header is None:
        raise InputError(
            f"{file}, line {start}: {shown(lines[start])} may be column names or a row. Pass "
            f"--header or --no-header, or --skip-lines {start} if it is a title."
        )
    if has_header and spec.header is None and not _has_name(first, names) and len(others) > 2:
        number, second = others[0]
        if _above_numbers(second, below[1:]) and _is_header(second, below[1:]):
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


def _check_delimiter(
    file: Location, lines: dict[int, str], rows: dict[int, list[str]], dialect: Dialect
) -> None:
    """Refuse a delimiter that occurs only after the ends, which another one separates."""

    def is_split_late(line: str, row: list[str]) -> bool:
        late = [bool(_SEVERAL_FIELDS.fullmatch(field)) for field in row[:2]] == [True, False]
        return not line.startswith('"') and (late or bool(_DECIMAL_COMMA.fullmatch(line)))

    doubtful = [number for number, row in rows.items() if is_split_late(lines[number], row)]
    if 2 * len(doubtful) >= len(rows):
        other = re.findall(r"[\s,;|]", rows[doubtful[0]][0])[0]
        a, b = ({"\t": "tab", BLANKS: "space"}.get(d, repr(d)) for d in (other, dialect.delimiter))
        raise InputError(
            f"{file}, line {doubtful[0]}: {shown(lines[doubtful[0]])} may be split in two ways. "
            f"Pass --delimiter {a} or --delimiter {b}."
        )


def _may_be_edge_index(rows: list[list[str]], spec: TableSpec) -> bool:
    """Up to four columns are usual in an edge list: the ends, a weight and a time."""
    if not isinstance(spec, EdgeTable) or spec.x or len(rows) != 2:
        return False
    return len(rows[0]) == len(rows[1]) > 4 and all(map(_VALUE.fullmatch, rows[0] + rows[1]))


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


def _guess_header(
    first: list[str], rows: list[list[str]], spec: TableSpec, continued: Collection[str] | None
) -> bool | None:
    """`continued` has the column names of the file before this one."""
    guess = _is_header(first, [row for row in rows if row != first])  # joined files repeat it
    if continued is not None:
        follows_header = not all(name.isdigit() for name in continued)
        return are_titles(first) or bool(guess and rows and follows_header)
    if guess is None and isinstance(spec.file, SplitFiles):  # triples seldom have a header
        if {"src", "relation", "dst"} <= set(map(role_of, first)):
            return True
        return None if _has_name(first, ["relation", "predicate"]) else False
    return guess


def _is_header(first: list[str], rows: list[list[str]]) -> bool | None:
    """None where the rows below leave it open."""
    words = [field for field in first if field and not _VALUE.fullmatch(field)]
    only_words, titles = len(words) == len(list(filter(None, first))), count_titles(words)
    if _above_numbers(first, rows):
        return True if only_words or titles == len(words) else None
    values = {value for row in rows for value in row}
    if not only_words:
        return None if _above_words(first, rows) and values.isdisjoint(words) else False
    shapes = {_shape(value) for value in values}
    if not any(_shape(word) in shapes for word in words):
        return True if titles >= min(len(words), 2) else None
    if are_titles(first):  # of which one is also a key
        return True if name_ends(first[:2]) else None
    is_numbered = _NUMBERED.fullmatch(",".join(first[:2]))
    return None if is_numbered and (titles > 1 or values.isdisjoint(words)) else False


def _above_words(first: list[str], rows: list[list[str]]) -> bool:
    """Whether one of the first two fields is the only number or date in its column."""
    for at, field in enumerate(first[:2]):
        column = [row[at] for row in rows if at < len(row) and row[at]]
        if len(column) > 1 and _VALUE.fullmatch(field) and not any(map(_VALUE.fullmatch, column)):
            return True
    return False


def _shape(value: str) -> str:
    return re.sub(r"\d+", "0", value)
