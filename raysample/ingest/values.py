"""A column's values as keys, numbers, times or labels. Those that are none reject their row."""

import contextlib
import json
import re
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysample.ingest.dates import AMBIGUOUS_ZONE, DAY_OR_MONTH_FIRST, FINE_SECONDS, parse_dates
from raysample.ingest.rows import InputError, Rows, shown
from raysample.ingest.spec import SPLITS
from raysample.kernels.jit import Array

NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
_INTEGER = r"^(0|-?[1-9][0-9]{0,18})$"
_NO_NUMBER = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none"])
_STYLED_NUMBER = r"^[-+]?[$€£]? ?-?(\d+|\d{1,3}([., ']\d{3})+)([.,]\d+)? ?[%$€£]?$"
_STAND_IN = r"(?i)^([-?.]|[-+]?inf|#[a-z/0]+[!?])$"  # for a number, such as Excel's #DIV/0!
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+(?:\.\d+)?"""
_PRINTED_LIST = (
    rf"^\[\s*(?:(?:{_ITEM})(?:[,\s]+(?:{_ITEM}))*)?\s*\]$"  # by Python, NumPy or as JSON
)
_NO_SPLIT = "|none|null|na|n/a|unlabell?ed|unused"
_INT64 = np.iinfo(np.int64)


def is_string(values: pa.Array) -> bool:
    return values.type in (pa.string(), pa.large_string())


def _is_list(values: pa.Array) -> bool:
    return isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def matches(text: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def _cast(rows: Rows, name: str, values: pa.Array, to: pa.DataType, wanted: str) -> pa.Array:
    try:
        return values.cast(to, safe=pa.types.is_string(to))
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        raise InputError(
            f"{rows.place} {rows.numbers[0]}: the column {name!r} must hold {wanted} "
            f"(got {values.type})"
        ) from None


def plain_integers(text: pa.Array) -> pa.Array:
    """int64 where that gives the same text back, so not for `007`; null elsewhere."""
    if matches(text[:8], _INTEGER).all():
        with contextlib.suppress(pa.ArrowInvalid):
            integers = text.cast(pa.int64())
            if integers.cast(text.type).equals(text):
                return integers
    wide = pc.if_else(matches(text, _INTEGER), text, None).cast(pa.decimal128(19))
    fits = pc.and_(pc.greater_equal(wide, _INT64.min), pc.less_equal(wide, _INT64.max))
    return pc.if_else(fits, wide, None).cast(pa.int64())


def keys(rows: Rows, name: str, may_lack: bool = False) -> pa.Array:
    """Integers if all of them are, and text otherwise."""
    values = given = rows.columns[name]
    if pa.types.is_floating(given.type):  # as pandas keeps integers beside nulls
        floats = np.asarray(given.cast(pa.float64()))
        is_exact = (floats == np.rint(floats)) & (abs(floats) <= 2 ** (_mantissa(given) + 1))
        rows.reject(~is_exact & ~np.isnan(floats), f"{name!r} is not an integer or text", given)
        values = pa.array(np.where(is_exact, floats, 0).astype(np.int64), mask=~is_exact)
    elif not pa.types.is_integer(given.type) or _is_past_int64(given).any():
        values = _cast(rows, name, given, pa.string(), "integers or text")
        values = pc.if_else(pc.equal(values, ""), None, values) if not rows.is_text else values
    if values.null_count and not may_lack:
        rows.reject(values.is_null(), f"{name!r} is missing")
    return values


def _is_past_int64(integers: pa.Array) -> Array:
    if integers.type != pa.uint64():
        return np.zeros(len(integers), np.bool_)
    return np.asarray(integers.fill_null(0)) > _INT64.max


def _mantissa(floats: pa.Array) -> int:
    return int(np.finfo(f"float{floats.type.bit_width}").nmant)


def narrowed(values: pa.Array, may_be_numbers: bool) -> pa.Array:
    """Keys in the smallest type that loses nothing."""
    if is_string(values):
        if not may_be_numbers or plain_integers(values[:8]).null_count > values[:8].null_count:
            return values
        integers = plain_integers(values)
        if integers.null_count > values.null_count:
            return values
        values = integers
    with contextlib.suppress(pa.ArrowInvalid):
        return values.cast(pa.int32())
    return values.cast(pa.int64())


def _without_gaps(text: pa.Array) -> pa.Array:
    """With null for the words that stand for no number."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), _NO_NUMBER), None, text)


def _floats(rows: Rows, name: str, advice: str = "") -> Array:
    """float64, NaN for null."""
    values = rows.columns[name]
    if not is_string(values):
        return np.asarray(_cast(rows, name, values, pa.float64(), "numbers"))
    with contextlib.suppress(pa.ArrowInvalid):
        return np.asarray(values.cast(pa.float64()))
    text = _without_gaps(values)
    for word, number in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(pc.utf8_lower(text), word), number, text)
    is_number = matches(text, NUMBER)
    problem = f"{name!r} is not a number such as 1234.5{advice}"
    rows.reject(~is_number & np.asarray(text.is_valid()), problem, values)
    return np.asarray(pc.if_else(is_number, text, None).cast(pa.float64()))


def _vectors(rows: Rows, name: str, lengths: dict[str, int]) -> Array:
    values = rows.columns[name]
    sizes = np.asarray(pc.list_value_length(values).fill_null(-1))
    if name not in lengths:
        usual = np.bincount(sizes[sizes > 0], minlength=1).argmax()
        lengths[name] = getattr(values.type, "list_size", int(usual))
    if not (length := lengths[name]):
        raise InputError(
            f"{rows.place} {rows.numbers[0]} to {rows.numbers[-1]}: {name!r} holds no values, so "
            "its length is not known. Store it as a list of fixed size."
        )
    is_whole = sizes == length
    rows.reject(~is_whole & (sizes >= 0), f"{name!r} does not have {length} values", values)
    flat = (values if is_whole.all() else values.filter(is_whole)).flatten()
    whole = np.asarray(_cast(rows, name, flat, pa.float32(), "lists of numbers"))
    if is_whole.all():
        return whole.reshape(-1, length)
    found = np.full((len(values), length), np.nan, np.float32)
    found[is_whole] = whole.reshape(-1, length)
    return found


def features(rows: Rows, name: str, lengths: dict[str, int]) -> Array:
    """float32 [rows, width], NaN for null. `lengths` remembers those of list columns."""
    values = rows.columns[name]
    if _is_list(values):
        found = _vectors(rows, name, lengths)
    else:
        with np.errstate(over="ignore"):
            floats = _floats(rows, name, "; text belongs in --categories or --lists")
            found = floats.astype(np.float32)[:, None]
    if (is_infinite := np.isinf(found)).any():
        rows.reject(is_infinite.any(axis=1), f"{name!r} is not a finite float32", values)
    return found


def weights(rows: Rows, name: str) -> pa.Array:
    with np.errstate(over="ignore"):
        found = _floats(rows, name).astype(np.float32)
    problem = f"the weight {name!r} is missing, negative or not a finite float32"
    rows.reject(~(found >= 0) | np.isinf(found), problem, rows.columns[name])
    return pa.array(found)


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
        is_far = (ticks > _INT64.max // scale) | (ticks < -(_INT64.max // scale))
        if is_far.any():
            rows.reject(is_far, problem, given if is_string(given) else given.cast(pa.string()))
        return pa.array(ticks * scale + nanoseconds, pa.timestamp("ns"))
    if pa.types.is_integer(values.type):
        rows.reject(_is_past_int64(values), f"the time {name!r} does not fit in 64 bits", given)
        return values.cast(pa.int64(), safe=False)
    if not pa.types.is_floating(values.type):
        values = _cast(rows, name, values, pa.float64(), "numbers or dates")
    rows.reject(~np.isfinite(np.asarray(values)), f"the time {name!r} is not finite", given)
    return values


def _times_in_text(rows: Rows, name: str, text: pa.Array, time_format: str | None) -> pa.Array:
    sample = text.drop_null()[:100]
    if not time_format and 2 * matches(sample, NUMBER).sum() >= len(sample):
        if (integers := plain_integers(text)).null_count == text.null_count:
            return integers
        is_number = matches(text, NUMBER)
        rows.reject(~is_number, f"the time {name!r} is not a number, as the others are", text)
        floats = pc.if_else(rows.good, text, None).cast(pa.float64())
        rows.reject(np.isinf(np.asarray(floats)), f"the time {name!r} is not finite", text)
        with contextlib.suppress(pa.ArrowInvalid):
            return pc.if_else(rows.good, text, None).cast(pa.int64())
        problem = (
            f"the time {name!r} has more digits than a float64 holds; write all times as integers, "
            "in a smaller unit if need be"
        )
        rows.reject(_loses_digits(text, floats), problem, text)
        return floats
    dates = parse_dates(text, time_format)
    if dates.null_count:
        problem = f"the time {name!r} has a zone with several meanings; write it as in +01:00"
        rows.reject(matches(text, AMBIGUOUS_ZONE) & np.asarray(dates.is_null()), problem, text)
    if time_format:
        rows.reject(dates.is_null(), f"the time {name!r} does not fit {time_format!r}", text)
    elif dates.null_count:
        advice = "pass --time-format, such as '%d/%m/%Y', '%m/%d/%Y' or '%d.%m.%y'"
        problem = f"the time {name!r} may have its day or its month first; {advice}"
        rows.reject(matches(text, DAY_OR_MONTH_FIRST) & np.asarray(dates.is_null()), problem, text)
        problem = f"the time {name!r} is not a number or a date such as 2024-01-31; {advice}"
        rows.reject(dates.is_null(), problem, text)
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
    rows.reject(
        matches(text, r":\d\d[.,]\d{9}0*[1-9]"),
        f"the time {name!r} is finer than a nanosecond",
        text,
    )
    digits = pc.struct_field(pc.extract_regex(text, FINE_SECONDS), "nanoseconds").fill_null("0")
    return np.asarray(pc.utf8_rpad(digits, 3, "0").cast(pa.int64()))


def categories(rows: Rows, name: str) -> pa.Array:
    return _cast(rows, name, rows.columns[name], pa.string(), "single values")


def separators(values: pa.Array) -> set[str]:
    """The marks in a column that may separate list items."""
    if not is_string(values):
        return set()
    text = values.filter(~matches(values, _PRINTED_LIST))
    return {mark for mark in "|,;" if pc.match_substring(text, mark).true_count}


def _split(text: pa.Array, separator: str) -> pa.Array:
    found = pc.split_pattern(text, separator)
    if not (is_printed := matches(text, _PRINTED_LIST)).any():
        return found
    printed = pc.if_else(is_printed, text, None).dictionary_encode()
    items = [list(map(_unquoted, re.findall(_ITEM, own))) for own in printed.dictionary.to_pylist()]
    return pc.if_else(is_printed, pa.array(items, found.type).take(printed.indices), found)


def _unquoted(item: str) -> str:
    if "\\" in item:
        with contextlib.suppress(ValueError):
            if item[0] == '"':
                return str(json.loads(item))
            return item[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape")
    return item[1:-1] if item[0] in "'\"" else item


def lists(rows: Rows, name: str, separator: str | None) -> pa.Array:
    """list<string>, with null for an empty item."""
    values = rows.columns[name]
    if not _is_list(values):
        values = _split(categories(rows, name), separator or "|")
    sizes = np.asarray(pc.list_value_length(values).fill_null(0))
    items = pc.utf8_trim_whitespace(_cast(rows, name, values.flatten(), pa.string(), "words"))
    offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, pc.if_else(pc.equal(items, ""), None, items))


def targets(rows: Rows, name: str, lengths: dict[str, int]) -> pa.Array:
    """Text stays text, as only the whole column shows whether it holds numbers or classes."""
    values = rows.columns[name]
    if _is_list(values):
        return matrix(features(rows, name, lengths))
    if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        return values.cast(pa.int64())
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        return pa.array(features(rows, name, lengths)[:, 0])
    return categories(rows, name)


def target_numbers(text: pa.Array) -> pa.Array | None:
    """Targets in text as int64 or float32, or None if they are classes."""
    text = _without_gaps(text)
    if matches(text, NUMBER).sum() == len(text) - text.null_count:
        with contextlib.suppress(pa.ArrowInvalid):
            return text.cast(pa.int64())
        return text.cast(pa.float32())
    return None


def target_classes(words: pa.Array, name: str, title: str) -> pa.Array:
    """The classes among distinct targets that are not all numbers."""
    text = _without_gaps(words)
    if matches(text, "(?i)^(true|false)$").sum() == len(text) - text.null_count:
        return words.filter(text.is_valid())
    text = text.drop_null()
    is_plain = matches(text, NUMBER)
    is_number = is_plain | matches(text, _STYLED_NUMBER)
    if is_number.any() and (is_number | matches(text, _STAND_IN)).all():
        raise InputError(
            f"The targets {name!r} in '{title}' look like numbers, but "
            f"{shown(text.filter(~is_plain)[0].as_py())} is not one such as 1234.5. Write them so, "
            "with an empty field where there is none, or as words if they are classes."
        )
    return words


def splits(rows: Rows, name: str) -> pa.Array:
    """The position of each row's split in `SPLITS`, or -1."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(categories(rows, name))).fill_null("")
    words = text.dictionary_encode()
    codes = np.where(matches(words.dictionary, f"^({_NO_SPLIT})$"), -1, -2).astype(np.int8)
    for code, spellings in enumerate(SPLITS.values()):
        codes[matches(words.dictionary, f"^({spellings})$")] = code
    codes = codes[np.asarray(words.indices)]
    rows.reject(codes == -2, f"{name!r} is not train, val, test or none", rows.columns[name])
    return pa.array(codes)


def matrix(floats: Array) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(floats.reshape(-1)), floats.shape[1])
