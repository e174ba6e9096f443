"""The role of each column: by the options, then by its name, then by its position."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from raysample.ingest.columns import Match, column, matching, several
from raysample.ingest.names import are_two_kinds, is_usual, means, named_after, named_ends
from raysample.ingest.rows import InputError, shown
from raysample.ingest.sources import Source
from raysample.ingest.spec import (
    ROW_NUMBER,
    SEVERAL,
    ColumnRef,
    EdgeTable,
    NodeTable,
    SplitFiles,
    TableSpec,
)
from raysample.ingest.values import is_string, matches

type Roles = dict[str, tuple[str, ...]]  # role -> the names of its columns
_SINGLE = ("key", "src", "dst", "relation", "time", "weight", "y", "split")
_OTHERS = ("relation", "time", "weight", "y", "split")  # whose columns are seldom keys too
_NO_FEATURES = ("y", "split", "key", "src", "dst", "relation", "references")
_ENDS = ("src", "dst")
_NO_ENDS = ("row number", "measure", "relation")  # what a name may mean instead
_DATE = r"^(19|20)\d\d($|[-/])|^\d\d?[-./]\d\d?[-./]\d\d(\d\d)?$"


def _asked(spec: TableSpec) -> dict[str, list[ColumnRef]]:
    given = {role: getattr(spec, role, None) for role in _SINGLE + SEVERAL}
    given |= {"references": list(spec.references)} if isinstance(spec, NodeTable) else {}
    return {
        role: list(refs) if isinstance(refs, list | tuple) else [refs]
        for role, refs in given.items()
        if refs not in (None, [], ROW_NUMBER)
    }


def expected_names(spec: TableSpec) -> set[str]:
    refs = [ref for refs in _asked(spec).values() for ref in refs if isinstance(ref, str)]
    return {name.strip() for ref in refs for name in [ref, *ref.split(",")]} - {""}


def select(spec: TableSpec, source: Source, like: Roles | None = None) -> Roles:
    """The columns of each role. A later file has those of the first (`like`), by their names; only
    a split's file, or one that names its own ends, may have others."""
    if like is None:
        return _chosen(spec, source)
    names, title = source.names, source.title
    taken = [name for columns in like.values() for name in columns]
    has_them = all(not name.isdigit() and matching(name, names) for name in taken)
    if has_them or not (isinstance(spec.file, SplitFiles) or _has_own_ends(names, like)):
        return {
            role: tuple(n if n == ROW_NUMBER else column(n, names, title) for n in columns)
            for role, columns in like.items()
        }
    roles = _chosen(spec, source)
    for role in roles.keys() & SEVERAL:
        here, there = roles[role], like[role]
        if len(here) == len(there) and any(name.isdigit() for name in here + there):
            continue  # without a header, columns go by position
        if sorted(map(str.casefold, here)) != sorted(map(str.casefold, there)):
            raise InputError(
                f"'{title}' has the columns {shown(list(here))} for {role!r}, but the first file "
                f"has {shown(list(there))}"
            )
        roles[role] = tuple(column(name, names, title) for name in there)
    return roles


def _has_own_ends(names: Sequence[str], like: Roles) -> bool:
    """Under a header that names no ends, the first file may be another table, such as the nodes."""
    ends = like.get("src", ()) + like.get("dst", ())
    return bool(named_ends(names) and (named_ends(ends) or "".join(ends).isdigit()))


def _chosen(spec: TableSpec, source: Source) -> Roles:
    names, title = source.names, source.title
    asked = _asked(spec)
    features = {
        role: [match for ref in refs for match in several(ref, names, title)]
        for role, refs in asked.items()
        if role in SEVERAL
    }
    roles = {
        role: tuple(match.name for match in features[role])
        if role in features
        else tuple(column(ref, names, title) for ref in refs)
        for role, refs in asked.items()
    }
    if isinstance(spec, NodeTable) and "key" not in roles:
        roles = {"key": (ROW_NUMBER if spec.key else _default_key(source, roles),), **roles}
    elif isinstance(spec, EdgeTable):
        roles = _with_ends(spec, source, roles)
    return roles | {role: _features(role, found, roles, title) for role, found in features.items()}


def _features(role: str, found: list[Match], roles: Roles, title: str) -> tuple[str, ...]:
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


def _free(source: Source, roles: Roles, others: Sequence[str] = _OTHERS) -> list[str]:
    """The columns that have none of the roles `others`."""
    taken = {name for role in others for name in roles.get(role, ())}
    return [name for name in source.names if name not in taken]


def _doubt(source: Source, what: str, options: str, *readings: Sequence[str]) -> InputError:
    def spelled(name: str) -> str:
        return "the unnamed column 1" if name == _unnamed(source) else repr(name)

    either = ", or ".join(" and ".join(map(spelled, reading)) for reading in readings)
    return InputError(f"The {what} in '{source.title}' may be {either}. Say which with {options}.")


def _unnamed(source: Source) -> str | None:
    """The first column, if the header has no name for it, as for a data frame's row names."""
    header = source.layout.names if source.layout and source.layout.header else source.names
    return source.names[0] if header[0] in ("", "Unnamed: 0") else None


def _row_labels(source: Source) -> list[str]:
    """A data frame's named index, and an unnamed first column that holds no words."""
    if (name := _unnamed(source)) is not None:
        values = source.first_values([name])[name].drop_null()
        if not is_string(values) or matches(values, r"^\d+$").all():
            return [name, *source.index]
    return list(source.index)


def _as_text(values: pa.Array) -> pa.Array:
    """Those that could be keys."""
    try:
        return values.drop_null().cast(pa.string())
    except pa.ArrowException:
        return pa.array([], pa.string())


def _distinct_share(values: pa.Array) -> float:
    """The share of a column's rows that it tells apart as a key: none for fractions and vectors."""
    text = _as_text(values)
    if matches(text, r"^-?\d*[.,]\d+(e.*)?$|^\[").any():
        return 0
    return len(text.unique()) / max(len(values), 1)


def _default_key(source: Source, roles: Roles) -> str:
    """Where the first column is no key and no other could be, the key is the row's number."""
    if named := matching("id", source.names) or [n for n in source.names if means(n, "key")]:
        return named[0]
    if not _free(source, roles, ("y", "split")):
        return ROW_NUMBER
    free = _free(source, roles) or list(source.names)
    key = next((name for name in source.index if name in free), free[0])
    unused = _free(source, roles, (*_OTHERS, *SEVERAL, "references"))
    if key in unused and (key in source.index or key not in _row_labels(source)):
        return key
    values = source.first_values([key, *unused])
    share = _distinct_share(values.pop(key))
    # An id with a stray duplicate among the features is still the key, and the row is a bad one.
    is_key = key in unused or share == 1 or (share > 0.5 and key not in roles.get("references", ()))
    if not is_key or key in unused or key in roles.get("x", ()):
        for name, rival in values.items():
            may_be_keys = is_string(rival) or pa.types.is_integer(rival.type)
            if may_be_keys and _distinct_share(rival) == 1:
                raise _doubt(source, "key", "--key", [key if is_key else ROW_NUMBER], [name])
    return key if is_key else ROW_NUMBER


def _with_ends(spec: EdgeTable, source: Source, roles: Roles) -> Roles:
    """With the ends, and a triple's relation, where the user named none."""
    is_triples = isinstance(spec.file, SplitFiles)
    if is_triples and "relation" not in roles:
        roles = roles | {"relation": (_default_relation(source, roles),)}
    missing = [end for end in _ENDS if end not in roles]
    ends = _default_ends(spec, source, roles) if missing else ()
    roles = {end: (name,) for end, name in zip(_ENDS, ends)} | roles
    [src], [dst] = roles["src"], roles["dst"]

    others = roles.get("time", ()) + roles.get("weight", ())
    if means(src, "end") != means(dst, "end"):  # a feature does not stand in for the other end
        others += roles.get("x", ())
    taken = [roles[end][0] for end in missing]
    is_misplaced = any(name in others or means(name, "measure") for name in taken)
    is_backward = "dst" in missing and not is_triples and means(dst, "source")
    if src == dst or is_backward or is_misplaced:
        raise InputError(
            f"The edges in '{source.title}' would lead from the column {src!r} to the column "
            f"{dst!r}. Name their ends with --src and --dst."
        )
    if not spec.has_types and not is_triples and are_two_kinds(src, dst):
        src_keys, dst_keys = source.first_values([src, dst]).values()
        if all(matches(_as_text(keys), r"^\d+$").any() for keys in (src_keys, dst_keys)):
            raise InputError(
                f"The columns {src!r} and {dst!r} of '{source.title}' seem to number two kinds of "
                "node. Name them with --src-type and --dst-type, or give both as 'node' if they "
                "are one."
            )
    return {role: roles[role] for role in _SINGLE + SEVERAL if role in roles}


def _default_ends(spec: EdgeTable, source: Source, roles: Roles) -> Sequence[str]:
    free = _free(source, roles)
    by_types = [named_after(node_type, free) for node_type in (spec.src_type, spec.dst_type)]
    pairs = named_ends(free, of_triples=isinstance(spec.file, SplitFiles))
    if not pairs and all(len(names) == 1 for names in by_types) and by_types[0] != by_types[1]:
        pairs = [(by_types[0][0], by_types[1][0])]
    pairs = [p for p in pairs if all(roles.get(end, (n,)) == (n,) for end, n in zip(_ENDS, p))]
    if len(pairs) == 1:
        if _may_mean_otherwise(source, free, *pairs[0]):
            raise _doubt(source, "ends", "--src and --dst", free[:2], pairs[0])
        return pairs[0]
    ends = _ends_by_position(source, roles, free)
    if pairs and tuple(ends) not in pairs:
        raise _doubt(source, "ends", "--src and --dst", *pairs[:4])
    return ends


def _may_mean_otherwise(source: Source, free: list[str], src: str, dst: str) -> bool:
    """As in `drug,target,source`, or where `from` and `to` are a span of time."""
    if src in free[:2] or is_usual(free[0]) or free[0] == _unnamed(source):
        return False
    first = source.first_values([src, dst])
    sources, targets = (_as_text(first[name]) for name in (src, dst))
    if dst == free[1]:
        return not pc.is_in(sources, targets).true_count
    return bool(matches(sources, _DATE).all())


def _ends_by_position(source: Source, roles: Roles, free: list[str]) -> Sequence[str]:
    """The first two columns whose names give them no other meaning."""
    given = [roles[end][0] for end in _ENDS if end in roles]
    labels = [name for name in _row_labels(source) if name in free]
    plain = [n for n in free if n not in labels and not means(n, *_NO_ENDS)]
    if len(plain) < 2:
        first_two = [column(at, source.names, source.title) for at in (1, 2)]
        plain = list(dict.fromkeys([*labels, *free, *first_two]))
    elif labels and not means(labels[0], "row number", "key") and not means(plain[0], "source"):
        raise _doubt(source, "ends", "--src and --dst", [labels[0], plain[0]], plain[:2])
    if len(plain) == 2 and given and given[0] in plain:
        return [name for name in plain if name not in given] * 2
    unused = [name for name in plain if name in _free(source, roles, SEVERAL)]
    if len(unused) > 1 and unused[:2] != plain[:2] and not given:
        raise _doubt(source, "ends", "--src and --dst", plain[:2], unused[:2])
    return plain[:2]


def _default_relation(source: Source, roles: Roles) -> str:
    """By its name, and otherwise as the middle of head, relation and tail."""
    free = _free(source, roles, ("time", "weight"))
    free = free if len(free) > 2 else [column(at, source.names, source.title) for at in (1, 2, 3)]
    free = free[1:] if len(free) > 3 and free[0] in _row_labels(source) else free
    ends = dict(zip(_ENDS, next(iter(named_ends(free, of_triples=True)), ())))
    ends |= {end: roles[end][0] for end in _ENDS if end in roles}
    left = [name for name in free if name not in ends.values()]
    named = [name for name in left if means(name, "relation")]
    named = named or [name for name in left if means(name, "relation of a triple")]
    if len(named) == 1:
        return named[0]
    if free[1] in (named or left):
        return free[1]
    if len(free) == 3:
        return left[0] if "src" in ends else left[-1]
    raise _doubt(source, "relation", "--relation", *([name] for name in (named or left)[:4]))
