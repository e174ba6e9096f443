"""A column's values as numbers or vectors. Those that are none reject their row."""

import contextlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysample.ingest.rows import InputError, Rows
from raysample.ingest.values import NUMBER, cast, is_list, is_string, matches, most_match
from raysample.kernels.jit import Array

NO_NUMBER = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none"])
_ITEM = r"([-+]?[\d.]+([eE][-+]?\d+)?|nan|NaN)"
# As Python, NumPy, JSON and PostgreSQL write them
BRACKETED = rf"^\[\s*({_ITEM}[\s,;]*)*\]$|^\{{({_ITEM},?)*\}}$"
_SEPARATED = rf"^\(?{_ITEM}([\s,;|]+{_ITEM})+\)?$"
_GROUP_MARKS = {".": "[,' \u00a0\u202f]", ",": "[.' \u00a0\u202f]"}  # by the decimal mark
_WRITTEN = {
    decimal: rf"^[-+]?([1-9]\d{{0,2}}({marks}\d{{3}})+|\d+)([{decimal}]\d+([eE][-+]?\d+)?)?$"
    for decimal, marks in _GROUP_MARKS.items()
}
_EITHER = r"^[-+]?[1-9]\d{0,2}[%s]\d{3}$"  # a fraction, or thousands
_DECIMAL = "Pass --decimal ',' or --decimal '.' for the mark before a fraction."


def decimal_mark(fields: list[str]) -> str | None:
    """The one that some of the fields have beyond doubt."""
    for mark, number in _WRITTEN.items():
        marked = (field for field in fields if mark in field and field.count(mark) == 1)
        if any(re.match(number, field) and not re.match(_EITHER % mark, field) for field in marked):
            return mark
    return None


def in_plain_digits(rows: Rows, name: str, text: pa.Array) -> pa.Array:
    """With `1234.5` for `1,234.5` or `1.234,5`, and other text as it is."""
    decimal = rows.style and rows.style.decimal
    if not decimal:
        is_doubtful = matches(text, _EITHER % (".," if _may_group_by_points(rows) else ","))
        rows.reject(is_doubtful, f"{name!r} may have decimals or thousands", text, _DECIMAL)
    digits = pc.replace_substring_regex(text, _GROUP_MARKS[decimal or "."], "")
    is_number = matches(text, _WRITTEN[decimal or "."])
    return pc.if_else(is_number, pc.replace_substring(digits, ",", "."), text)


def _may_group_by_points(rows: Rows) -> bool:
    """Spreadsheets separate fields by `;` where numbers have a decimal comma."""
    style = rows.style
    return style is not None and (
        style.decimal == "," or (style.delimiter, style.decimal) == (";", None)
    )


def without_gaps(text: pa.Array) -> pa.Array:
    """With null for the words that stand for no number."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), NO_NUMBER), None, text)


def _floats(rows: Rows, name: str, fix: str = "") -> Array:
    """float64, NaN for null. `fix` is for a column that holds mostly words."""
    values = rows.columns[name]
    if not is_string(values):
        return np.asarray(cast(rows, name, values, pa.float64(), "numbers"))
    if not (_may_group_by_points(rows) and pc.match_substring(values, ".").true_count):
        with contextlib.suppress(pa.ArrowInvalid):
            return np.asarray(values.cast(pa.float64()))
    text = pc.replace_substring(without_gaps(values), "\N{MINUS SIGN}", "-")
    text = in_plain_digits(rows, name, text)
    for word, number in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(pc.utf8_lower(text), word), number, text)
    is_number, problem = matches(text, NUMBER), f"{name!r} is not a number such as 1234.5"
    if (is_bad := ~is_number & np.asarray(text.is_valid())).any():
        rows.reject(is_bad & matches(text, r"^-?[\d.]*\d[.,]\d+$"), problem, values, _DECIMAL)
        rows.reject(is_bad, problem, values, "" if most_match(text, NUMBER) else fix)
    return np.asarray(pc.if_else(is_number, text, None).cast(pa.float64()))


def are_vectors(values: pa.Array) -> bool:
    """Whether the column has text such as `[0.5, 1]` or `0.5 1`, unlike `1,5` or `1 200`."""
    if not is_string(values):
        return False
    with contextlib.suppress(pa.ArrowInvalid):  # which is faster than any pattern
        if values[:100].cast(pa.float64()).null_count < len(values[:100]):
            return False
    is_separated = most_match(values, _SEPARATED) and not most_match(
        values, "|".join(_WRITTEN.values())
    )
    return is_separated or most_match(values, BRACKETED)


def vector_items(text: pa.Array) -> pa.Array:
    """list<string>, from numbers in one field."""
    text = pc.ascii_trim(without_gaps(text), "[](){}")
    for separator in ",;|":
        text = pc.replace_substring(text, separator, " ")
    text = pc.ascii_trim_whitespace(text)
    return pc.ascii_split_whitespace(pc.if_else(pc.equal(text, ""), None, text))


def _vectors(rows: Rows, name: str, lengths: dict[str, int]) -> Array:
    values = given = rows.columns[name]
    if is_string(given):
        values = vector_items(given)
        try:
            values = values.cast(pa.list_(pa.float32()))
        except pa.ArrowInvalid:
            items = without_gaps(values.flatten())
            is_bad = ~matches(items, NUMBER) & np.asarray(items.is_valid())
            bad_rows = np.asarray(pc.list_parent_indices(values))[is_bad]
            problem = f"{name!r} is not a list of numbers"
            rows.reject(np.isin(np.arange(len(values)), bad_rows), problem, given)
            floats = pc.if_else(is_bad, None, items).cast(pa.float32())
            values = pa.ListArray.from_arrays(values.offsets, floats, mask=values.is_null())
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
    rows.reject(~is_whole & (sizes >= 0), f"{name!r} does not have {length} values", given)
    flat = (values if is_whole.all() else values.filter(is_whole)).flatten()
    if flat.type != pa.float16():
        flat = cast(rows, name, flat, pa.float32(), "lists of numbers")
    whole = np.asarray(flat)
    if is_whole.all():
        return whole.reshape(-1, length)
    found = np.full((len(values), length), np.nan, whole.dtype)
    found[is_whole] = whole.reshape(-1, length)
    return found


def features(rows: Rows, name: str, lengths: dict[str, int]) -> Array:
    """[rows, width], NaN for null: float32, unless they are float16. `lengths` remembers those of
    vectors."""
    values = rows.columns[name]
    if is_list(values) or name in lengths or are_vectors(values):
        found = _vectors(rows, name, lengths)
    else:
        floats = _floats(rows, name, "Text belongs in --categories or --lists.")[:, None]
        with np.errstate(over="ignore"):
            found = floats.astype(np.float16 if values.type == pa.float16() else np.float32)
    if (is_infinite := np.isinf(found)).any():
        rows.reject(is_infinite.any(axis=1), f"{name!r} is not a finite float32", values)
    return found


def weights(rows: Rows, name: str) -> pa.Array:
    with np.errstate(over="ignore"):
        found = _floats(rows, name).astype(np.float32)
    problem = f"the weight {name!r} is missing, negative or not a finite float32"
    rows.reject(~(found >= 0) | np.isinf(found), problem, rows.columns[name])
    return pa.array(found)


def matrix(floats: Array) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(floats.reshape(-1)), floats.shape[1])
