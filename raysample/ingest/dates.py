"""Dates in text, in the spellings that have only one meaning."""

import contextlib
import datetime
import re

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from raysample.ingest.database import database
from raysample.ingest.rows import InputError

DAY_OR_MONTH_FIRST = r"^\d{1,2}[-/]\d{1,2}[-/]\d{2,4}\b"
FINE_SECONDS = r"(?P<microseconds>:\d\d[.,]\d{6})(?P<nanoseconds>\d{1,3})"
# DuckDB gives each of these one of its meanings: BST is Bangladesh, and AST is Alaska.
AMBIGUOUS_ZONE = r"(?i)(^|[^a-z])(ACT|ART|AST|BST|CST|ECT|IST|NST|SST)($|[^a-z0-9])"
_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)
_CLOCKS = (" %H:%M", " %H:%M:%S", " %H:%M:%S.%f")
_HALF_DAYS = tuple(f"{clock.replace('%H', '%I')} %p" for clock in _CLOCKS)
_LOCAL = [day + clock for clock in ("", *_CLOCKS, *_HALF_DAYS) for day in _DAYS]
_ZONED = [f"{day}{clock} %z" for clock in _CLOCKS for day in _DAYS]
_YEAR_FIRST = r"CASE WHEN regexp_matches(text, '^\d{4}[-/]') THEN try_cast(text AS TIMESTAMPTZ) END"
_SAMPLE = 64


def parse_dates(text: pa.Array, time_format: str | None) -> pa.Array:
    """Timestamps, null where there is none. A time without a zone is in UTC.

    Unless their unit is nanoseconds, they are cut off after the microsecond.
    """
    if time_format and re.search(r"(?<!:%S[.,])%n", time_format):
        raise InputError(
            f"The time format {time_format!r} would lose nanoseconds: '%n' must follow ':%S.'"
        )
    for zone in () if time_format else (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):  # only Arrow keeps nanoseconds
            text[:1].cast(pa.timestamp("ns", zone))  # failing on every row would take long
            return text.cast(pa.timestamp("ns", zone))
    text = pc.replace_substring_regex(text, FINE_SECONDS, r"\1000")  # or DuckDB may round
    sample = pa.table({"text": text[:: len(text) // _SAMPLE + 1]})
    with database(dates=pa.table({"text": text}), sample=sample) as connection:
        formats: list[str | list[str]] = [time_format] if time_format else [*_fitting(connection)]
        ways = [_strptime(at) for at in range(len(formats))]
        if not time_format:
            ways += [
                _if_zone_is_clear(_YEAR_FIRST),
                _strptime(len(formats)),
                _strptime(len(formats) + 1),
            ]
            formats += [_LOCAL, _ZONED]
        elif "%Z" in time_format:
            ways = [_if_zone_is_clear(ways[0])]
        try:
            query = connection.sql(f"SELECT coalesce({', '.join(ways)}) FROM dates", params=formats)
            dates = query.to_arrow_table().column(0).combine_chunks()
        except duckdb.InvalidInputException as error:
            raise InputError(f"The time format {time_format!r} is not valid: {error}") from None
    is_early = pc.less(dates, pa.scalar(datetime.datetime(100, 1, 1), dates.type))
    if is_early.true_count:  # %Y takes 24 for the year 24
        is_short = pc.and_not(is_early, pc.match_substring_regex(text, r"^00\d\d\b"))
        return pc.if_else(is_short, None, dates)
    return dates


def _strptime(at: int) -> str:
    return f"try_strptime(text, ${at + 1})::TIMESTAMPTZ"


def _if_zone_is_clear(parsed: str) -> str:
    return f"CASE WHEN NOT regexp_matches(text, '{AMBIGUOUS_ZONE}') THEN {parsed} END"


def _fitting(connection: duckdb.DuckDBPyConnection) -> list[str]:
    """The formats that the sample has, commonest first, since each miss costs as much as a hit."""
    formats = _LOCAL + _ZONED
    counts = ", ".join(f"count(try_strptime(text, '{own}'))" for own in formats)
    found = dict(zip(formats, connection.sql(f"SELECT {counts} FROM sample").fetchall()[0]))
    return sorted(filter(found.get, formats), key=lambda own: -found[own])
