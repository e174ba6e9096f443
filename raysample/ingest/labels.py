"""A column's values as categories, lists, targets or splits."""

import contextlib
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysample.ingest import numbers
from raysample.ingest.names import means
from raysample.ingest.numbers import without_gaps
from raysample.ingest.rows import InputError, Rows, shown
from raysample.ingest.spec import SPLITS, TableSpec
from raysample.ingest.values import NUMBER, cast, is_list, is_string, matches, most_match

_USUAL_LENGTH = 0.9  # the share of vectors that have one length; the others are bad rows
_BOOLEAN = "(?i)^(true|false)$"
_STYLED_NUMBER = r"^[-+]?[$€£]? ?-?(\d+|\d{1,3}([., ']\d{3})+)([.,]\d+)? ?[%$€£]?$"
_STAND_IN = r"(?i)^([-?.]|[-+]?inf|#[a-z/0]+[!?])$"  # for a number, such as Excel's #DIV/0!
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+(?:\.\d+)?"""
_PRINTED_LIST = (
    rf"^\[\s*(?:(?:{_ITEM})(?:[,\s]+(?:{_ITEM}))*)?\s*\]$"  # by Python, NumPy or as JSON
)
_NO_SPLIT = "|none|null|na|n/a|unlabell?ed|unused"


def categories(rows: Rows, name: str) -> pa.Array:
    return cast(rows, name, rows.columns[name], pa.string(), "single values")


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


def items(values: pa.Array, separator: str | None) -> pa.Array:
    """list<string>, from lists or text, with null for an empty item."""
    values = _split(values, separator or "|") if is_string(values) else values
    sizes = np.asarray(pc.list_value_length(values).fill_null(0))
    words = pc.utf8_trim_whitespace(values.flatten().cast(pa.string()))
    offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
    words = pc.if_else(pc.equal(words, ""), None, words)
    return pa.ListArray.from_arrays(offsets, words, mask=values.is_null())


def lists(rows: Rows, name: str, separator: str | None) -> pa.Array:
    values = rows.columns[name]
    if is_list(values):
        return items(cast(rows, name, values, pa.list_(pa.string()), "lists of words"), None)
    if separator is None and numbers.are_vectors(values) and most_match(values, r"\.\d"):
        raise InputError(
            f"{rows.place} {rows.numbers[0]}: {name!r} holds vectors of numbers, which belong in "
            "--x. If each number is a category, pass --list-separator."
        )
    return items(categories(rows, name), separator)


def neighbors(values: pa.Array, name: str, separator: str | None) -> pa.Array | None:
    """A column of destinations as lists of keys, if it has several in a row."""
    if is_list(values):
        return values
    is_named = means(name, "neighbors")
    if not is_string(values) or not (is_named or most_match(values, r"^[\[{]")):
        return None
    if most_match(values, numbers.BRACKETED) or (is_named and most_match(values, r"^[\d\s,;|]+$")):
        return items(numbers.vector_items(values), None)
    return items(values, separator) if is_named or most_match(values, _PRINTED_LIST) else None


def targets(rows: Rows, name: str, lengths: dict[str, int], spec: TableSpec) -> pa.Array:
    """Text stays text, as only the whole column shows whether it holds numbers or classes."""
    values = rows.columns[name]
    if name in lengths or (not spec.list_separator and _are_target_vectors(values)):
        return numbers.matrix(numbers.features(rows, name, lengths).astype(np.float32))
    if is_list(values):
        return lists(rows, name, None)
    if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        return cast(rows, name, values, pa.int64(), "integers")
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        return pa.array(numbers.features(rows, name, lengths)[:, 0].astype(np.float32))
    text = categories(rows, name)
    if rows.style is None:
        return text
    if spec.missing is None and not rows.style.quotes_words:
        _check_has_no_gap(rows, name, text)
    if spec.list_separator or not (spec.decimal or rows.style.delimiter == ";"):
        return text  # in which `1,5` may be two labels
    return numbers.in_plain_digits(rows, name, text)


def _are_target_vectors(values: pa.Array) -> bool:
    """Lists of numbers, unless they are integers of many lengths, which name labels."""
    if is_string(values) and most_match(values, numbers.BRACKETED):
        values = numbers.vector_items(values)
        has_fractions = pc.match_substring(values.flatten(), ".").true_count > 0
    elif is_list(values) and not is_string(values.flatten()):
        has_fractions = not pa.types.is_integer(values.type.value_type)
    else:
        return False
    sizes = np.bincount(np.asarray(pc.list_value_length(values).drop_null()), minlength=1)
    return bool(has_fractions or sizes.max() >= _USUAL_LENGTH * sizes.sum())


def _check_has_no_gap(rows: Rows, name: str, text: pa.Array) -> None:
    """Among words, `NA` may be no label, or North America."""
    words = text.unique()
    gaps = words.filter(matches(words, "^(NA|[nN]/[aA]|NaN|nan|NULL|null)$"))
    if len(gaps) and matches(without_gaps(words), r"^\pL").sum() > matches(words, _BOOLEAN).sum():
        word, line = gaps[0].as_py(), rows.numbers[pc.index(text, gaps[0]).as_py()]
        raise InputError(
            f"{rows.place} {line}: {word!r} in {name!r} may be a class or a missing label. Pass "
            f"--missing {word}, or --missing '' if it is a class."
        )


def are_several(words: pa.Array, name: str, title: str, separator: str | None) -> bool:
    """Whether some of these distinct targets hold several labels."""
    if (
        pc.match_substring(words, separator or "|").true_count
        or matches(words, _PRINTED_LIST).any()
    ):
        return True
    if separator or most_match(words, _STYLED_NUMBER):
        return False
    for mark in ";,":
        parts = items(words.filter(pc.match_substring(words, mark)), mark).flatten()
        if pc.is_in(parts, words).true_count:
            raise InputError(
                f"The targets {name!r} in '{title}' may hold several labels each. Pass "
                f"--list-separator {mark!r}, or --list-separator '|' if each is a single class."
            )
    return False


def target_numbers(text: pa.Array) -> pa.Array | None:
    """Targets in text as int64 or float32, or None if they are classes."""
    text = without_gaps(text)
    if matches(text, NUMBER).sum() == len(text) - text.null_count:
        with contextlib.suppress(pa.ArrowInvalid):
            return text.cast(pa.int64())
        return text.cast(pa.float32())
    return None


def target_classes(words: pa.Array, name: str, title: str) -> pa.Array:
    """The classes among distinct targets that are not all numbers."""
    text = without_gaps(words)
    if matches(text, _BOOLEAN).sum() == len(text) - text.null_count:
        return words.filter(text.is_valid())
    text = text.drop_null()
    is_plain = matches(text, NUMBER)
    is_number = is_plain | matches(text, _STYLED_NUMBER)
    if is_number.any() and (is_number | matches(text, _STAND_IN)).all():
        raise InputError(
            f"The targets {name!r} in '{title}' look like numbers, but "
            f"{shown(text.filter(~is_plain)[0].as_py())} is not one such as 1234.5. Write them so "
            "or pass --decimal, with an empty field where there is none; or write classes as words."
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
