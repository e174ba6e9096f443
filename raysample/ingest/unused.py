"""Refusing the options for reading a table that would have no effect on it."""

from collections.abc import Sequence

import pyarrow as pa

from raysample.ingest.inputs import Input
from raysample.ingest.names import means
from raysample.ingest.roles import Roles
from raysample.ingest.rows import InputError
from raysample.ingest.sources import Source
from raysample.ingest.spec import EdgeTable, TableSpec
from raysample.ingest.values import is_string

_LAYOUT = (
    "delimiter",
    "header",
    "skip_lines",
    "comments",
    "quotes",
    "decimal",
    "missing",
    "adjacency",
)
_NEEDS = dict.fromkeys(_LAYOUT, "delimited text") | {
    "encoding": "a text file",
    "time_format": "a time column of text or integers",
    "list_separator": "lists, labels or neighbors in text",
}
_NOT_SHARED = ("header", "skip_lines")  # one value of the others goes to both edges and nodes


def check_options_are_used(tables: Sequence[tuple[TableSpec, Input]]) -> None:
    """An option that several tables share needs to apply to only one of them."""
    defaults = EdgeTable(file=None)
    for option, need in _NEEDS.items():
        default = getattr(defaults, option)
        for spec, given in tables:
            if (value := getattr(spec, option, default)) == default:
                continue
            sharing = [other for its, other in tables if getattr(its, option, default) == value]
            if option in _NOT_SHARED:
                sharing = [given]
            members = [member for other in sharing for member in other.members]
            if not any(_applies(option, source, roles) for source, roles, _ in members):
                raise InputError(
                    f"'{option}' (--{option.replace('_', '-')}) is {value!r}, but has no effect on "
                    f"'{given.title}': it is for {need}"
                )


def _applies(option: str, source: Source, roles: Roles) -> bool:
    if option == "encoding":
        return source.is_text
    if option in _LAYOUT:
        return source.layout is not None and source.banner.shape is None
    is_time = option == "time_format"
    names = list(roles.get("time", ()))
    if not is_time:
        names = [*roles.get("lists", ()), *roles.get("y", ())]
        names += [name for name in roles.get("dst", ()) if means(name, "neighbors")]
    return bool(names) and any(
        is_string(values) or (is_time and pa.types.is_integer(values.type))
        for values in source.first_values(names).values()
    )
