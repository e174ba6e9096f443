"""Refusing the options for reading a table that would have no effect on it."""

from collections.abc import Sequence

import pyarrow as pa

from raysample.ingest.inputs import Input
from raysample.ingest.pieces import TextFile
from raysample.ingest.rows import InputError
from raysample.ingest.selection import Roles, first_values
from raysample.ingest.sources import Source
from raysample.ingest.spec import TableSpec
from raysample.ingest.values import is_string

_LAYOUT = ("delimiter", "header", "skip_lines", "comments", "quotes")
_NEEDS = dict.fromkeys(_LAYOUT, "delimited text") | {
    "encoding": "a text file",
    "time_format": "a time column of text or integers",
    "list_separator": "a 'lists' column of text",
}
_NOT_SHARED = ("header", "skip_lines")  # one value of the others goes to both edges and nodes


def check_options_are_used(inputs: Sequence[Input]) -> None:
    """An option that several tables share needs to apply to only one of them."""
    defaults = TableSpec(file=None)
    for option, need in _NEEDS.items():
        for given in inputs:
            value = getattr(given.spec, option)
            if value == getattr(defaults, option):
                continue
            sharing = [other for other in inputs if getattr(other.spec, option) == value]
            if option in _NOT_SHARED:
                sharing = [given]
            sources = [pair for other in sharing for pair in other.sources.values()]
            if not any(_applies(option, source, roles) for source, roles in sources):
                raise InputError(
                    f"'{option}' (--{option.replace('_', '-')}) is {value!r}, but has no effect on "
                    f"'{given.title}': it is for {need}"
                )


def _applies(option: str, source: Source, roles: Roles) -> bool:
    is_text = any(isinstance(piece, TextFile) for piece in source.pieces)
    if option == "encoding":
        return is_text
    if option in _LAYOUT:
        return is_text and source.matrix is None
    is_time = option == "time_format"
    names = list(roles.get("time" if is_time else "lists", ()))
    if is_text or not names:
        return bool(names)
    return any(
        is_string(values) or (is_time and pa.types.is_integer(values.type))
        for values in first_values(source, names).values()
    )
