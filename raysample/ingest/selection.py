"""Which columns of a table the user means."""

import fnmatch
import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from raysample.ingest.rows import InputError, shown
from raysample.ingest.sources import Source
from raysample.ingest.spec import ColumnRef, EdgeTable, NodeTable, SplitFiles, TableSpec
from raysample.ingest.titles import SOURCE, role_of
from raysample.ingest.values import is_string, matches

type Roles = dict[str, tuple[str, ...]]  # role -> the names of its columns
_SINGLE = ("key", "src", "dst", "relation", "time", "weight", "y", "split")
_SEVERAL = ("x", "categories", "lists")
_OTHERS = ("relation", "time", "weight", "y", "split")  # whose columns are seldom keys too
_NO_FEATURES = ("y", "split", "key", "src", "dst", "relation", "references")
_ENDS, _TRIPLE = ("src", "dst"), ("src", "relation", "dst")
_EDGE_ID = re.compile(r"(e|edge|row)?[ _]?(id|index)|row", re.IGNORECASE)


class _Match(NamedTuple):
    name: str
    is_named: bool  # by itself, and not through a range or a pattern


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
    """The columns of each role."""
    names, title = source.names, source.title
    asked = _asked(spec)
    features = {
        role: [match for ref in refs for match in _several(ref, names, title)]
        for role, refs in asked.items()
        if role in _SEVERAL
    }
    roles = {
        role: tuple(match.name for match in features[role])
        if role in features
        else tuple(column(ref, names, title) for ref in refs)
        for role, refs in asked.items()
    }
    roles = _with_defaults(spec, source, roles)
    return roles | {role: _features(role, found, roles, title) for role, found in features.items()}


def select_like(spec: TableSpec, source: Source, first: Roles) -> Roles:
    """The columns of a later split's file, which must mean what those of the `first` do."""
    names = [name for columns in first.values() for name in columns]
    if all(not name.isdigit() and _matches(name, source.names) for name in names):
        return first
    roles = select(spec, source)
    for role in roles.keys() & _SEVERAL:
        here, there = roles[role], first[role]
        if len(here) == len(there) and any(name.isdigit() for name in here + there):
            continue  # without a header, columns go by position
        if sorted(map(str.casefold, here)) != sorted(map(str.casefold, there)):
            raise InputError(
                f"'{source.title}' has the columns {shown(list(here))} for {role!r}, but the "
                f"first split has {shown(list(there))}"
            )
        roles[role] = there
    return roles


def _features(role: str, found: list[_Match], roles: Roles, title: str) -> tuple[str, ...]:
    """A range or a pattern passes over the label, and over the columns that shape the graph."""
    taken = {name for other in _NO_FEATURES for name in roles.get(other, ())}
    kept = tuple(match.name for match in found if match.is_named or match.name not in taken)
    if not kept:
        raise InputError(
            f"{role!r} takes only {shown([match.name for match in found])} of '{title}', and a "
            "range or a pattern passes over the label, split, key, ends and relation"
        )
    for label in roles.get("y", ()):
        if label in kept and len(kept) > 1:
            raise InputError(
                f"The column {label!r} of '{title}' is the label 'y', and is also listed in "
                f"{role!r}, so a model would read its answer. Take it out of that list."
            )
    return kept


def _with_defaults(spec: TableSpec, source: Source, roles: Roles) -> Roles:
    """With the key, or the ends, that the user did not name."""
    title = source.title
    if isinstance(spec, NodeTable) and spec.key is None:
        key, *_ = _matches("id", source.names) or [_default_key(source, roles)]
        return {"key": (key,), **roles}
    if isinstance(spec, EdgeTable):
        is_triples = isinstance(spec.file, SplitFiles)
        if missing := [role for role in (_TRIPLE if is_triples else _ENDS) if role not in roles]:
            found = (_default_triple if is_triples else _default_ends)(source, roles, missing)
            roles |= {role: (found[role],) for role in missing}
            roles = {role: roles[role] for role in _SINGLE + _SEVERAL if role in roles}
        [src], [dst] = roles["src"], roles["dst"]
        is_backward = "dst" in missing and not is_triples and SOURCE.fullmatch(dst)
        measures = {*roles.get("time", ()), *roles.get("weight", ())}
        if src == dst or is_backward or any(roles[end][0] in measures for end in missing):
            raise InputError(
                f"The edges in '{title}' would lead from the column {src!r} to the column "
                f"{dst!r}. Name their ends with --src and --dst."
            )
    return roles


def _free(source: Source, roles: Roles, others: Sequence[str] = _OTHERS) -> list[str]:
    """The columns that have none of the roles `others`."""
    taken = {name for role in others for name in roles.get(role, ())}
    return [name for name in source.names if name not in taken]


def _doubt(source: Source, what: str, options: str, *readings: Sequence[str]) -> InputError:
    def spelled(name: str) -> str:
        return "the unnamed column 1" if name == source.unnamed else repr(name)

    either = ", or ".join(" and ".join(map(spelled, reading)) for reading in readings)
    return InputError(f"The {what} in '{source.title}' may be {either}. Say which with {options}.")


def first_values(source: Source, names: list[str]) -> dict[str, pa.Array]:
    rows = next(source.pieces[0].read(names, skip_bad=True), None)
    return rows.columns if rows else dict.fromkeys(names, pa.array([], pa.string()))


def _row_numbers(source: Source) -> str | None:
    """The unnamed first column, unless it holds words."""
    if (name := source.unnamed) is None:
        return None
    values = first_values(source, [name])[name].drop_null()
    return None if is_string(values) and not matches(values, r"^\d+$").all() else name


def _could_be_keys(values: pa.Array) -> bool:
    if is_string(values):
        if matches(values, r"^-?\d*\.\d+$").any():
            return False
    elif not pa.types.is_integer(values.type):
        return False
    return len(values.unique().drop_null()) == len(values)


def _default_key(source: Source, roles: Roles) -> str:
    free = _free(source, roles) or list(source.names)
    key = next((name for name in source.index if name in free), free[0])
    if key in roles.get("x", ()) or key == _row_numbers(source):
        others = [n for n in _free(source, roles, _OTHERS + _SEVERAL) if n != key]
        for name, values in first_values(source, others).items() if others else ():
            if _could_be_keys(values):
                raise _doubt(source, "key", "--key", [key], [name])
    return key


def _default_ends(source: Source, roles: Roles, missing: list[str]) -> dict[str, str]:
    free = _free(source, roles)
    free = free if len(free) > 1 else [column(at, source.names, source.title) for at in (1, 2)]
    index = [name for name in (_row_numbers(source), *source.index) if name and name in free]
    plain = [name for name in free if name not in index]
    if len(plain) < 2 or (index and role_of(index[0]) == "src"):
        plain = index + plain
    elif index and role_of(plain[0]) != "src" and not _EDGE_ID.fullmatch(index[0]):
        raise _doubt(source, "ends", "--src and --dst", (index + plain)[:2], plain[:2])
    ends = dict(zip(_ENDS, plain))
    unused = _free(source, roles, _OTHERS + _SEVERAL)
    if len(unused) > 1 and any(ends[end] not in unused for end in missing):
        if role_of(unused[0]) != "src":
            raise _doubt(source, "ends", "--src and --dst", plain[:2], unused[:2])
        return dict(zip(_ENDS, unused))
    return ends


def _default_triple(source: Source, roles: Roles, missing: list[str]) -> dict[str, str]:
    """By the names in the header, and otherwise as head, relation and tail."""
    free = _free(source, roles, ("time", "weight"))
    free = free if len(free) > 2 else [column(at, source.names, source.title) for at in (1, 2, 3)]
    free = free[1:] if len(free) > 3 and free[0] == _row_numbers(source) else free
    usual, found = dict(zip(_TRIPLE, free)), {r: roles[r][0] for r in _TRIPLE if r in roles}
    named = {r: [n for n in free if role_of(n) == r and n not in found.values()] for r in missing}
    for role, names in named.items():
        # One end alone says little: a `target` may be a protein, at the head.
        if len(names) == 1 and (role == "relation" or all(named.get(end, 1) for end in _ENDS)):
            found[role] = names[0]
    is_usual = all(usual[role] in names for role, names in named.items() if len(names) > 1)
    if is_usual and len(set((usual | found).values())) == 3:
        return usual | found
    open_roles = [role for role in _TRIPLE if role not in found]
    left = [name for name in free if name not in found.values()]
    if len(left) != len(open_roles):
        raise InputError(
            f"Which columns of '{source.title}' hold its triples is not clear: it has "
            f"{shown(free)}. Name them with --src, --relation and --dst."
        )
    return found | dict(zip(open_roles, left))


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


def _several(ref: ColumnRef, names: Sequence[str], title: str) -> list[_Match]:
    """Besides one column: a list `a,b`, a range of positions `3-10`, or a pattern `word_*`."""
    if isinstance(ref, str) and not _matches(ref, names):
        if "," in ref:
            return [match for one in ref.split(",") for match in _several(one, names, title)]
        if (span := re.fullmatch(r" *([0-9]+)-([0-9]+) *", ref)) and int(span[1]) <= int(span[2]):
            positions = range(int(span[1]), int(span[2]) + 1)
            return [_Match(column(at, names, title), is_named=False) for at in positions]
        pattern = ref.strip().casefold()
        if found := [name for name in names if fnmatch.fnmatchcase(name.casefold(), pattern)]:
            return [_Match(name, is_named=False) for name in found]
    return [_Match(column(ref, names, title), is_named=True)]
