"""A column's values as times. Those that are none, or would be rounded, reject their row."""

import contextlib
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysample.ingest.dates import AMBIGUOUS_ZONE, DAY_OR_MONTH_FIRST, FINE_SECONDS, parse_dates
from raysample.ingest.numbers import in_plain_digits
from raysample.ingest.rows import Rows
from raysample.ingest.values import (
    INT64,
    NUMBER,
    cast,
    is_past_int64,
    is_string,
    matches,
    most_match,
    plain_integers,
)
from raysample.kernels.jit import Array


def times(rows: Rows, name: str, time_format: str | None) -> pa.Array:
    """int64, timestamp[ns], or floats as wide as they came. A time is never rounded."""
    values = given = rows.columns[name]
    if given.null_count:
        rows.reject(given.is_null(), f"the time {name!r} is missing")
    if time_format and pa.types.is_integer(given.type):
        values = given.cast(pa.string())
    if pa.types.is_decimal(given.type):
        values, time_format = given.cast(pa.string()), None
    nanoseconds: Array | int = 0
    if is_string(values):
        text = pc.utf8_trim_whitespace(values)
        values = _times_in_text(rows, name, text, time_format)
        if pa.types.is_timestamp(values.type) and values.type.unit != "ns":
            nanoseconds = _past_microseconds(rows, name, text)
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(values.type):
        scale = 1000 ** ("ns", "us", "ms", "s").index(values.type.unit)
        ticks = np.asarray(values.cast(pa.int64()).fill_null(0))
        problem = f"the time {name!r} does not lie between the years 1678 and 2262"
        is_far = (ticks > INT64.max // scale) | (ticks < -(INT64.max // scale))
        if is_far.any():
            fix = "Put an earlier date for one that stands for 'never'."
            rows.reject(is_far, problem, given.cast(pa.string()), fix)
        return pa.array(ticks * scale + nanoseconds, pa.timestamp("ns"))
    if pa.types.is_integer(values.type):
        rows.reject(is_past_int64(values), f"the time {name!r} does not fit in 64 bits", given)
        return values.cast(pa.int64(), safe=False)
    if not pa.types.is_floating(values.type):
        values = cast(rows, name, values, pa.float64(), "numbers or dates")
    rows.reject(~np.isfinite(np.asarray(values)), f"the time {name!r} is not finite", given)
    return values


def _times_in_text(rows: Rows, name: str, text: pa.Array, time_format: str | None) -> pa.Array:
    if not time_format and most_match(text, r"^\d+,\d+$"):
        text = in_plain_digits(rows, name, text)
    if not time_format and (most_match(text, NUMBER) or text.null_count == len(text)):
        if (integers := plain_integers(text)).null_count == text.null_count:
            return integers
        is_number = matches(text, NUMBER)
        rows.reject(~is_number, f"the time {name!r} is not a number, as the others are", text)
        floats = pc.if_else(rows.good, text, None).cast(pa.float64())
        rows.reject(np.isinf(np.asarray(floats)), f"the time {name!r} is not finite", text)
        with contextlib.suppress(pa.ArrowInvalid):
            return pc.if_else(rows.good, text, None).cast(pa.int64())
        problem = f"the time {name!r} has more digits than a float64 holds"
        fix = "Write all times as integers, in a smaller unit if need be."
        rows.reject(_loses_digits(text, floats), problem, text, fix)
        return floats
    dates = parse_dates(text, time_format)
    if dates.null_count:
        is_bad, subject = np.asarray(dates.is_null()), f"the time {name!r}"
        problem = f"{subject} has a zone with several meanings"
        rows.reject(is_bad & matches(text, AMBIGUOUS_ZONE), problem, text, "Write it as in +01:00.")
        if time_format:
            rows.reject(
                is_bad, f"{subject} does not fit {time_format!r}", text, "Check --time-format."
            )
        problem = f"{subject} may have its day or its month first; pass --time-format"
        fix = "Formats look like '%d/%m/%Y', '%m/%d/%Y' or '%d.%m.%y'."
        rows.reject(is_bad & matches(text, DAY_OR_MONTH_FIRST), problem, text, fix)
        problem = f"{subject} is not a number or a date such as 2024-01-31"
        rows.reject(is_bad & matches(text, r"\d"), f"{problem}; pass --time-format", text, fix)
        rows.reject(is_bad, problem, text)
    return dates


def _loses_digits(text: pa.Array, floats: pa.Array) -> Array:
    """Where a float does not print as the number that it was read from. Two such times could become
    one, and a seed at the earlier would then see the later."""
    lost = np.zeros(len(text), np.bool_)
    is_long = pc.greater(pc.binary_length(text), sys.float_info.dig)
    if not is_long.true_count:
        return lost
    is_doubtful = pc.and_(is_long, pc.not_equal(floats.cast(text.type), text)).fill_null(False)
    at = np.flatnonzero(np.asarray(is_doubtful))
    for row, written, number in zip(at, text.take(at).to_pylist(), floats.take(at).to_pylist()):
        exact = Decimal(written)
        decimals = len(exact.as_tuple().digits) - 1
        lost[row] = exact not in (Decimal(repr(number)), Decimal(f"{number:.{decimals}e}"))
    return lost


def _past_microseconds(rows: Rows, name: str, text: pa.Array) -> Array:
    """The nanoseconds that `parse_dates` leaves off when it gives microseconds."""
    is_finer = matches(text, r":\d\d[.,]\d{9}0*[1-9]")
    rows.reject(is_finer, f"the time {name!r} is finer than a nanosecond", text, "Round it.")
    digits = pc.struct_field(pc.extract_regex(text, FINE_SECONDS), "nanoseconds").fill_null("0")
    return np.asarray(pc.utf8_rpad(digits, 3, "0").cast(pa.int64()))
