"""A column's values as keys, and what the other kinds of value share with them."""

import contextlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysample.ingest.rows import InputError, Rows, shown
from raysample.kernels.jit import Array

NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
SPREADSHEET_ERROR = r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE)!)"
INT64 = np.iinfo(np.int64)
_INTEGER = r"^(0|-?[1-9][0-9]{0,18})$"
_SCIENTIFIC = r"^-?\d([.,]\d+)?[eE]\+\d+$"
_POINT_ZERO = r"^(0|-?[1-9]\d*)\.0$"
_FRACTION = r"^-?\d+\.([1-9]|\d\d+)$"
_CODE = r"^-?\d+\.\d+$"
_ROUNDED_FROM = 1e11  # where a spreadsheet starts to show an integer as 1.23457E+11
_LOST_DIGITS = "Different nodes would merge: export the keys again, as text or integers."


def is_string(values: pa.Array) -> bool:
    return values.type in (pa.string(), pa.large_string())


def is_list(values: pa.Array) -> bool:
    return isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def matches(text: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def most_match(text: pa.Array, pattern: str) -> bool:
    """Of the first values."""
    found = matches(text.drop_null()[:100], pattern)
    return bool(found.any() and 2 * found.sum() >= len(found))


def with_nulls(text: pa.Array, words: Sequence[str]) -> pa.Array:
    """With null in place of these words."""
    is_null = pc.is_in(text, pa.array(words)) if words[1:] else pc.equal(text, words[0])
    return pc.if_else(is_null, None, text) if is_null.true_count else text


def cast(rows: Rows, name: str, values: pa.Array, to: pa.DataType, wanted: str) -> pa.Array:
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
            has_zero = pc.and_(pc.starts_with(text, "0"), pc.not_equal(text, "0"))
            if not has_zero.true_count and not pc.starts_with(text, "-0").true_count:
                return integers
    wide = pc.if_else(matches(text, _INTEGER), text, None).cast(pa.decimal128(19))
    fits = pc.and_(pc.greater_equal(wide, INT64.min), pc.less_equal(wide, INT64.max))
    return pc.if_else(fits, wide, None).cast(pa.int64())


def keys(
    rows: Rows, name: str, may_lack: bool = False, beside: Sequence[str] = (), coded: bool = False
) -> pa.Array:
    """Integers if all of them are, and text otherwise. The columns `beside` have such keys too.
    `coded` says that codes such as `250.1` are among them elsewhere."""
    values = given = rows.columns[name]
    if pa.types.is_floating(given.type):  # as pandas keeps integers beside nulls
        values = _whole_floats(rows, name, given)
    elif pa.types.is_decimal(given.type):  # as warehouses keep integers
        whole = given.cast(pa.decimal256(76), safe=False)
        is_whole = pc.equal(whole.cast(given.type), given).fill_null(True)
        rows.reject(pc.invert(is_whole), f"{name!r} is not an integer or text", given)
        values = narrowed(whole.cast(pa.string()), may_be_numbers=True)
    elif not pa.types.is_integer(given.type) or is_past_int64(given).any():
        values = cast(rows, name, given, pa.string(), "integers or text")
        if rows.style:
            values = _text_keys(rows, name, values, beside, coded)
        else:
            values = with_nulls(values, [""])
        _note_spaces(rows, values)
    if values.null_count and not may_lack:
        rows.reject(values.is_null(), f"{name!r} is missing")
    return values


def _whole_floats(rows: Rows, name: str, given: pa.Array) -> pa.Array:
    floats = np.asarray(given.cast(pa.float64()))
    is_large = abs(floats) > 2 ** (np.finfo(f"float{given.type.bit_width}").nmant + 1)
    is_exact = (floats == np.rint(floats)) & ~is_large
    rows.reject(is_large, f"{name!r} is a float that has lost digits", given, _LOST_DIGITS)
    rows.reject(~is_exact & ~np.isnan(floats), f"{name!r} is not an integer or text", given)
    return pa.array(np.where(is_exact, floats, 0).astype(np.int64), mask=~is_exact)


def _content(text: pa.Array) -> bytes:
    """All its values in a row, which is far faster to search than `text` is."""
    return bytes(text.buffers()[2] or b"")


def has_codes(keys: pa.Array) -> bool:
    """Whether any of these keys, as they were read, is like `250.0` or `250.1`."""
    return is_string(keys) and b"." in _content(keys) and bool(matches(keys, _CODE).any())


def _note_spaces(rows: Rows, text: pa.Array) -> None:
    if not _content(text).isascii():
        at = np.flatnonzero(matches(text, r"[\x{a0}\x{2000}-\x{200b}\x{202f}\x{feff}]"))
        note = "keys with an unusual space, which are not those with a plain one"
        rows.note(rows.numbers[at], note, shown(text.take(at[:1]).to_pylist()))


def _text_keys(
    rows: Rows, name: str, text: pa.Array, beside: Sequence[str], coded: bool
) -> pa.Array:
    """R's `1e+05` and NumPy's `7.000000000000000000e+00` are integers. So is pandas's `7.0` among
    whole numbers, though not among words, or among codes such as `250.0` and `250.1`."""
    content = _content(text)
    if b"#" in content:
        is_error = matches(text, f"^{SPREADSHEET_ERROR}$")
        rows.reject(is_error, f"{name!r} is a spreadsheet's error", text)
    is_float = matches(text, _SCIENTIFIC) if b"+" in content else np.zeros(len(text), np.bool_)
    may_be_floats = not coded and b"." in content and most_match(text, NUMBER)
    if may_be_floats and pc.ends_with(text, ".0").true_count:
        others = filter(is_string, (rows.columns[other] for other in beside if other != name))
        if not any(matches(keys, _FRACTION).any() for keys in (text, *others)):
            is_float = is_float | matches(text, _POINT_ZERO)
            rows.with_point_zero.add(name)
    if not is_float.any():
        return text
    written = pc.replace_substring(pc.if_else(is_float, text, None), ",", ".")
    floats = np.asarray(written.cast(pa.float64()))
    is_full = matches(written, r"\d{15}|\.0$") & (abs(floats) <= 2**53)
    is_rounded = (abs(floats) >= _ROUNDED_FROM) & ~is_full
    rows.reject(is_rounded, f"{name!r} has lost digits, as in a spreadsheet", text, _LOST_DIGITS)
    is_integer = (floats == np.rint(floats)) & ~is_rounded
    integers = pa.array(np.where(is_integer, floats, 0).astype(np.int64))
    return pc.if_else(is_integer, integers.cast(text.type), text)


def is_past_int64(integers: pa.Array) -> Array:
    if integers.type != pa.uint64():
        return np.zeros(len(integers), np.bool_)
    return np.asarray(integers.fill_null(0)) > INT64.max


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
