"""Dates in text, in the spellings that have only one meaning."""

import contextlib

import duckdb
import pyarrow as pa

from raysample.ingest.database import database
from raysample.ingest.rows import InputError

DAY_OR_MONTH_FIRST = r"^\d{1,2}[-/]\d{1,2}[-/]\d{2,4}\b"
_DAYS = ("%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_FORMATS = [day + clock for clock in _CLOCKS for day in _DAYS]
_YEAR_FIRST = r"CASE WHEN regexp_matches(text, '^\d{4}[-/]') THEN try_cast(text AS TIMESTAMPTZ) END"


def parse_dates(text: pa.Array, time_format: str | None) -> pa.Array:
    """Timestamps, null where there is none. A time without a zone is in UTC."""
    for zone in () if time_format else (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):  # only Arrow keeps nanoseconds
            text[:1].cast(pa.timestamp("ns", zone))  # failing on every row would take long
            return text.cast(pa.timestamp("ns", zone))
    given = "try_strptime(text, ?)::TIMESTAMPTZ"
    parsed = given if time_format else f"coalesce({_YEAR_FIRST}, {given})"
    with database(dates=pa.table({"text": text})) as connection:
        try:
            query = connection.sql(f"SELECT {parsed} FROM dates", params=[time_format or _FORMATS])
            return query.to_arrow_table().column(0).combine_chunks()
        except duckdb.InvalidInputException as error:
            raise InputError(f"The time format {time_format!r} is not valid: {error}") from None
