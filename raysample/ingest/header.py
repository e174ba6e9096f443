"""Whether a text file's first row names its columns: by the names in it, or else by its contrast
with the rows below. Where neither tells, the user says."""

import re
import statistics
from collections.abc import Collection
from typing import NamedTuple

from raysample.ingest.names import is_usual, means, named_ends, untyped
from raysample.ingest.rows import InputError, shown
from raysample.ingest.values import SPREADSHEET_ERROR

TITLE_LINES = 6  # that may stand above a header
# A number, a date, or what stands for a missing one
VALUE = re.compile(rf"[-+]?\.?\d[-+\d.,:/ eETZ]*|NA|NaN|nan|NULL|\\N|{SPREADSHEET_ERROR}")
_NUMBERED = re.compile(r"(?P<stem>\D+)(0,(?P=stem)1|1,(?P=stem)2)")  # as in `gene1,gene2`


class Line(NamedTuple):
    """One of a file's first records."""

    file: str
    number: int
    text: str
    fields: list[str]

    def doubt(self, problem: str) -> InputError:
        return InputError(f"{self.file}, line {self.number}: {shown(self.text)} {problem}")


def usual_width(lines: list[Line]) -> int:
    return statistics.mode(len(line.fields) for line in lines[1:] or lines)


def declares_names(row: list[str], asked: Collection[str]) -> bool:
    """Whether it has a name that was asked for, or names that only columns have."""
    return _has_name(row, asked) or _has_usual_names(row)


def _has_name(row: list[str], asked: Collection[str]) -> bool:
    words = {untyped(field) for field in row if not VALUE.fullmatch(field)}
    return not words.isdisjoint(map(untyped, asked))


def _has_usual_names(row: list[str]) -> bool:
    """Keys such as `node1` are none."""
    words = [field for field in row if field and not field[-1].isdigit()]
    return len(words) > 1 and (
        bool(named_ends(words)) or sum(map(is_usual, words)) == sum(map(bool, row))
    )


def is_header(lines: list[Line], asked: Collection[str], of_triples: bool) -> bool | None:
    """Of the first line. None where it may be either."""
    first = lines[0].fields
    if declares_names(first, asked):
        return True
    found = _contrasts(first, [line.fields for line in lines[1:]])
    if found is None and of_triples:  # which seldom have a header
        if named_ends(first, of_triples=True):
            return True
        return None if any(means(field, "relation") for field in first) else False
    return found


def _contrasts(first: list[str], rows: list[list[str]]) -> bool | None:
    """Whether a row is unlike those below it, as names are. None if it is so only in part."""
    rows = [row for row in rows if row != first]  # joined files repeat the header
    words = [field for field in first if field and not VALUE.fullmatch(field)]
    has_values = len(words) < sum(map(bool, first))
    below = {field for row in rows for field in row}
    recurs = not below.isdisjoint(words)
    for at, field in enumerate(first):
        are_values = [bool(VALUE.fullmatch(row[at])) for row in rows if row[at:] and row[at]]
        if field in words and 2 * sum(are_values) > len(are_values):  # a word above numbers
            return True if not has_values or all(map(is_usual, words)) else None
        if at < 2 and VALUE.fullmatch(field) and len(are_values) > 1 and not any(are_values):
            return False if recurs else None  # a number above words
    if has_values or not set(map(_shape, words)).isdisjoint(map(_shape, below)):
        is_numbered = _NUMBERED.fullmatch(",".join(first[:2]))
        return None if is_numbered and (named_ends(first) or not recurs) else False
    return True if sum(map(is_usual, words)) >= min(len(words), 2) else None


def _shape(value: str) -> str:
    """The same for `user7` and `user12`."""
    return re.sub(r"\d+", "0", value)


def below_title(lines: list[Line], asked: Collection[str]) -> list[Line]:
    """Without the lines at the top that do not fit into the table."""
    width = usual_width(lines)
    for at, line in enumerate(lines):
        row, widths = line.fields, [len(below.fields) for below in lines[at + 1 :]]
        is_one_field = width > 1 and not any(row[1:])
        fits = len(row) >= width and sum(map(bool, row)) <= max(widths, default=len(row))
        if not is_one_field and (fits or declares_names(row, asked)):
            return lines[at:]
    return lines


def check_is_title(above: list[Line], table: list[Line]) -> None:
    """Without a header, lines that do not fit may be bad rows, unless they are words above
    numbers."""
    if not table[0].fields[0].isdigit() or any(VALUE.fullmatch(line.fields[0]) for line in above):
        raise above[0].doubt(
            f"does not have the {usual_width(above + table)} field(s) of the lines below it. If it "
            f"is a title, pass --skip-lines {table[0].number - 1}; otherwise pass --header or "
            "--no-header."
        )


def check_no_header_follows(table: list[Line], asked: Collection[str], has_header: bool) -> None:
    """A title that is as wide as the table passes for its header, or for a row."""
    first, *below = table
    if _has_name(first.fields, asked) or named_ends(first.fields):
        return
    later = [line for line in below if line.fields != first.fields][:TITLE_LINES]
    rows = [line.fields for line in below]
    is_second = has_header and len(rows) > 2 and _contrasts(rows[0], rows[1:])
    for line in later:
        if is_second or _has_usual_names(line.fields):
            raise line.doubt(
                f"looks like column names. Pass --skip-lines {line.number - 1} if a title is above "
                "it, or else --header or --no-header."
            )
