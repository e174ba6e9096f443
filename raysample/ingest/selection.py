"""Which columns of a table the user means."""

import fnmatch
import re
from collections.abc import Sequence
from typing import TypeAlias

from raysample.ingest.rows import InputError
from raysample.ingest.sources import Source
from raysample.ingest.spec import ColumnRef, EdgeTable, NodeTable, TableSpec

Roles: TypeAlias = dict[str, tuple[str, ...]]  # role -> the names of its columns
_SINGLE = ("key", "src", "dst", "relation", "time", "weight", "y", "split")
_SEVERAL = ("x", "categories", "lists")


def _asked(spec: TableSpec) -> dict[str, list[ColumnRef]]:
    given = {role: getattr(spec, role, None) for role in _SINGLE + _SEVERAL}
    given |= {"references": list(spec.references)} if isinstance(spec, NodeTable) else {}
    return {
        role: list(refs) if isinstance(refs, list | tuple) else [refs]
        for role, refs in given.items()
        if refs is not None and refs != []
    }


def expected_names(spec: TableSpec) -> set[str]:
    refs = [ref for refs in _asked(spec).values() for ref in refs if isinstance(ref, str)]
    return {name.strip() for ref in refs for name in [ref, *ref.split(",")]} - {""}


def select(spec: TableSpec, source: Source) -> Roles:
    names, title = source.names, source.title
    roles = {
        role: tuple(
            name
            for ref in refs
            for name in (
                _several(ref, names, title) if role in _SEVERAL else [column(ref, names, title)]
            )
        )
        for role, refs in _asked(spec).items()
    }
    if isinstance(spec, NodeTable) and spec.key is None:
        roles = {"key": (*(_matches("id", names) or names),)[:1]} | roles
    if isinstance(spec, EdgeTable):
        [src], [dst] = roles["src"], roles["dst"]
        if src == dst or (spec.dst == 2 and dst.casefold() in ("src", "source")):
            raise InputError(
                f"The edges in '{title}' would lead from the column {src!r} to the column "
                f"{dst!r}. Name their ends with --src and --dst."
            )
    return roles


def column(ref: ColumnRef, names: Sequence[str], title: str) -> str:
    found = _matches(ref, names)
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


def _matches(ref: ColumnRef, names: Sequence[str]) -> list[str]:
    if isinstance(ref, str):
        if ref in names:
            return [ref]
        if found := [name for name in names if name.strip().casefold() == ref.strip().casefold()]:
            return found
    position = int(ref) if re.fullmatch(r" *[0-9]{1,9} *", str(ref)) else 0
    return [names[position - 1]] if 1 <= position <= len(names) else []


def _several(ref: ColumnRef, names: Sequence[str], title: str) -> list[str]:
    """Besides one column: a list `a,b`, a range of positions `3-10`, or a pattern `word_*`."""
    if isinstance(ref, str) and not _matches(ref, names):
        if "," in ref:
            return [name for one in ref.split(",") for name in _several(one, names, title)]
        if (span := re.fullmatch(r" *([0-9]+)-([0-9]+) *", ref)) and int(span[1]) <= int(span[2]):
            return [column(at, names, title) for at in range(int(span[1]), int(span[2]) + 1)]
        pattern = ref.strip().casefold()
        if found := [name for name in names if fnmatch.fnmatchcase(name.casefold(), pattern)]:
            return found
    return [column(ref, names, title)]
