"""Which columns a user means by a name, a position, a list, a range or a pattern."""

import fnmatch
import re
from collections.abc import Sequence
from typing import NamedTuple

from raysample.ingest.names import untyped
from raysample.ingest.rows import InputError
from raysample.ingest.spec import ColumnRef


class Match(NamedTuple):
    name: str
    is_named: bool  # by itself, and not through a range or a pattern


def column(ref: ColumnRef, names: Sequence[str], title: str) -> str:
    found = matching(ref, names)
    if len(found) == 1 and names.count(found[0]) == 1:
        return found[0]
    listed = ", ".join(map(repr, names[:40])) + (", ..." if len(names) > 40 else "")
    if found:
        raise InputError(f"Several columns of '{title}' are named {ref!r}: it has {listed}")
    if list(names) == [str(at + 1) for at in range(len(names))]:
        raise InputError(
            f"'{title}' has no column {ref!r}: it has no header, and {len(names)} column(s), "
            "which go by their positions from 1"
        )
    raise InputError(f"'{title}' has no column {ref!r}: it has {listed}")


def matching(ref: ColumnRef, names: Sequence[str]) -> list[str]:
    if isinstance(ref, str):
        if ref in names:
            return [ref]
        for spelling in (lambda name: name.strip().casefold(), untyped):
            if found := [name for name in names if spelling(name) == spelling(ref)]:
                return found
    position = int(ref) if re.fullmatch(r" *[0-9]{1,9} *", str(ref)) else 0
    return [names[position - 1]] if 1 <= position <= len(names) else []


def several(ref: ColumnRef, names: Sequence[str], title: str) -> list[Match]:
    """Besides one column: a list `a,b`, a range of positions `3-10`, or a pattern `word_*`."""
    if isinstance(ref, str) and not matching(ref, names):
        if "," in ref:
            return [match for one in ref.split(",") for match in several(one, names, title)]
        if (span := re.fullmatch(r" *([0-9]+)-([0-9]+) *", ref)) and int(span[1]) <= int(span[2]):
            positions = range(int(span[1]), int(span[2]) + 1)
            return [Match(column(at, names, title), is_named=False) for at in positions]
        pattern = ref.strip().casefold()
        if found := [name for name in names if fnmatch.fnmatchcase(name.casefold(), pattern)]:
            return [Match(name, is_named=False) for name in found]
    return [Match(column(ref, names, title), is_named=True)]
