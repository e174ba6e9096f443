"""How a table's typed columns become the attributes that batches carry."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysample.ingest.labels import are_several, items, target_classes, target_numbers
from raysample.ingest.numbering import texts_in_order
from raysample.ingest.rows import InputError, shown
from raysample.ingest.spec import SPLITS
from raysample.ingest.staging import Staged
from raysample.ingest.values import is_list, is_string
from raysample.kernels.jit import Array
from raysample.store import times
from raysample.store.schema import Column, Remark, TimeKind

MAX_CATEGORIES, MAX_LIST_ITEMS = 100_000, 10_000
WEIGHT = "edge_weight"


# What becomes of a category or a list's item that an earlier vocabulary lacks. "code": a category
# takes the next code, and an item, which would widen the features, is an error. "code or note":
# such an item is left out and noted. "note": both are.
type Unknown = Literal["code", "code or note", "note"]


class Earlier(NamedTuple):
    """A table of an earlier build."""

    columns: dict[str, Column]
    lists: tuple[str, ...]  # the names of its list columns
    unknown: Unknown

    def words(self, attribute: str, at: int) -> tuple[str, ...] | None:
        labels = self.columns[attribute].labels if attribute in self.columns else ()
        return labels[at] if at < len(labels) else None

    def items(self, attribute: str, at: int) -> tuple[str, ...] | None:
        if at >= len(self.lists) or attribute not in self.columns:
            return None
        prefix, names = f"{self.lists[at]}=", self.columns[attribute].names
        return tuple(name.removeprefix(prefix) for name in names if name.startswith(prefix))


_NOTHING_EARLIER = Earlier({}, (), "code")


@dataclass(frozen=True)
class Encoding:
    columns: dict[str, Column]
    vocabularies: dict[str, pa.Array]  # by the chunks' column
    x_name: str
    codes_name: str
    time_name: str
    time_kind: TimeKind | None
    list_separator: str | None
    is_half: bool  # whether the features came as float16

    def encode(self, batch: pa.RecordBatch) -> Iterator[tuple[str, Array]]:
        """The attributes of some rows, whose times are keys."""
        names = batch.schema.names
        features = [_matrix(batch[name]) for name in ("x", "npy") if name in names]
        features += [self._multi_hot(batch[n], n) for n in names if n.startswith("lists/")]
        if features:
            yield self.x_name, np.hstack(features) if len(features) > 1 else features[0]
        if codes := [self._codes(batch[n], n) for n in names if n.startswith("categories/")]:
            yield self.codes_name, np.stack(codes, axis=1)
        if "y" in names:
            yield "y", self._targets(batch["y"])
        if "relation" in names:
            yield "edge_type", self._codes(batch["relation"], "relation")
        if "weight" in names:
            yield WEIGHT, np.asarray(batch["weight"])
        if "time" in names and self.time_kind:
            yield self.time_name, times.from_keys(np.asarray(batch["time"]), self.time_kind)
        for code, split in enumerate(SPLITS if "split" in names else ()):
            yield f"{split}_mask", np.asarray(batch["split"]) == code

    def _codes(self, values: pa.Array, name: str) -> Array:
        found = pc.index_in(values.cast(pa.large_string()), self.vocabularies[name])
        return np.asarray(found.fill_null(-1))

    def _multi_hot(self, lists: pa.Array, name: str) -> Array:
        hot = np.zeros((len(lists), len(self.vocabularies[name])), np.float32)
        codes = self._codes(lists.flatten(), name)
        hot[np.asarray(pc.list_parent_indices(lists))[codes >= 0], codes[codes >= 0]] = 1
        return hot

    def _targets(self, values: pa.Array) -> Array:
        column = self.columns["y"]
        if column.names:
            hot = self._multi_hot(items(values, self.list_separator), "y")
            hot[np.asarray(values.is_null())] = np.nan
            return hot
        if column.shape:
            return _matrix(values)
        if column.labels:
            return self._codes(values, "y")
        numbers = target_numbers(values) if is_string(values) else values
        assert numbers is not None
        numbers = numbers.cast(column.dtype, safe=False)
        return np.asarray(numbers.fill_null(-1) if column.dtype == "int64" else numbers)


def _matrix(values: pa.Array) -> Array:
    return np.asarray(values.flatten()).reshape(len(values), values.type.list_size)


def _distinct_values(table: Staged, column: str) -> Iterator[pa.Array]:
    """Those of each chunk; of lists, their items."""
    for chunk in table.chunks:
        values = chunk.read([column])[column]
        yield (values.flatten() if is_list(values) else values).unique().drop_null()


def _sorted(table: Staged, words: Iterable[pa.Array]) -> pa.Array:
    found, remarks = texts_in_order(words)
    table.remarks += remarks
    return found


def _after(
    earlier: tuple[str, ...] | None,
    found: pa.Array,
    way: Literal["code", "note", "error"],
    table: Staged,
    name: str,
) -> pa.Array:
    """The vocabulary of a column that holds the words `found`."""
    if earlier is None:
        return found
    known = pa.array(earlier, pa.large_string())
    new = found.cast(known.type).filter(pc.invert(pc.is_in(found.cast(known.type), known)))
    if way == "code" or not len(new):
        return pa.concat_arrays([known, new])
    if way == "error":
        raise InputError(
            f"The lists {name!r} in '{table.title}' hold {shown(new[:5].to_pylist())}, for which "
            "the store's features have no column. To leave such items out, pass force=True "
            "(--force)."
        )
    text = f"values of {name!r} that the earlier build lacks, and that count as missing"
    table.remarks.append(Remark(text, len(new), shown(new[0].as_py())))
    return known


def _limited(vocabulary: pa.Array, limit: int, table: Staged, name: str) -> tuple[str, ...]:
    if len(vocabulary) > limit:
        raise InputError(
            f"The column {name!r} of '{table.title}' has {len(vocabulary):,} distinct values; a "
            f"vocabulary holds at most {limit:,}. Such a column can be a node type of its own."
        )
    return tuple(vocabulary.to_pylist())


def _x_names(table: Staged) -> tuple[str, ...]:
    first, *others = (chunk for chunk in table.chunks if chunk.count)
    for chunk in others:
        if len(chunk.x_names) != len(first.x_names):
            raise InputError(
                f"{chunk.place} {chunk.first_number}: the features have {len(chunk.x_names)} "
                f"values, and {len(first.x_names)} in the rows before"
            )
    return first.x_names


def _list_separator(table: Staged) -> str | None:
    return str(table.options["list_separator"]) if "list_separator" in table.options else None


def _is_half(table: Staged) -> bool:
    """Whether all numbers among the features came as float16."""
    sizes = {vectors.value_type.byte_width for vectors in table.types("x")}
    if table.npy:
        sizes.add(table.npy.dtype.itemsize if table.npy.dtype.kind == "f" else 4)
    return sizes == {2}


def _target_column(table: Staged, vocabularies: dict[str, pa.Array], earlier: Earlier) -> Column:
    types, stored = table.types("y"), earlier.columns.get("y", Column("int64"))
    if any(map(pa.types.is_fixed_size_list, types)):
        if len(types) > 1:
            raise InputError(f"The targets in '{table.title}' differ in their length")
        return Column("float32", (types.pop().list_size,))
    were_words = bool(stored.labels or stored.names) or any(map(pa.types.is_list, types))
    if pa.string() in types or were_words:
        text = [values.cast(pa.large_string()) for values in _distinct_values(table, "y")]
        numbers = target_numbers(found := pa.chunked_array(text).unique())
        if numbers is None or were_words:
            return _label_column(table, found, vocabularies, earlier)
        types.add(numbers.type)
    return Column("float32" if stored.dtype == "float32" or pa.float32() in types else "int64")


def _label_column(
    table: Staged, found: pa.Array, vocabularies: dict[str, pa.Array], earlier: Earlier
) -> Column:
    """A code for each class among the words `found`; or, if rows have several labels, a value for
    each label."""
    [name], separator, classes = table.roles["y"], _list_separator(table), earlier.words("y", 0)
    known = earlier.columns["y"].names if "y" in earlier.columns else ()
    are_lists = any(map(pa.types.is_list, table.types("y")))
    if are_lists or known or (not classes and are_several(found, name, table.title, separator)):
        found = _sorted(table, [found if are_lists else items(found, separator).flatten()])
        way: Any = "error" if earlier.unknown == "code" else "note"
        vocabularies["y"] = _after(known or None, found, way, table, name)
        names = _limited(vocabularies["y"], MAX_LIST_ITEMS, table, name)
        return Column("float32", (len(names),), names=names)
    if target_numbers(found) is None:
        found = target_classes(found, name, table.title)
    vocabularies["y"] = _after(classes, _sorted(table, [found]), "code", table, name)
    return Column("int64", labels=(_limited(vocabularies["y"], MAX_CATEGORIES, table, name),))


def plan(
    table: Staged,
    is_edges: bool,
    time_name: str,
    time_kind: TimeKind | None,
    earlier: Earlier | None,
) -> Encoding:
    """Find the vocabularies, and with them the shape of each attribute. `time_kind` is None for a
    table without times."""
    x_name, codes_name = ("edge_attr", "edge_cat") if is_edges else ("x", "x_cat")
    roles, columns = table.roles, {}
    vocabularies: dict[str, pa.Array] = {}

    earlier = earlier or _NOTHING_EARLIER
    for_items: Any = "error" if earlier.unknown == "code" else "note"
    for_categories: Any = "note" if earlier.unknown == "note" else "code"

    def labels(column: str, name: str, known: Any, way: Any, limit: int = MAX_CATEGORIES) -> Any:
        found = _sorted(table, _distinct_values(table, column))
        vocabularies[column] = _after(known, found, way, table, name)
        return _limited(vocabularies[column], limit, table, name)

    names = _x_names(table) if "x" in roles else ()
    if table.npy:
        names += tuple(f"{table.npy.file.name}[{at}]" for at in range(table.npy.width))
    for at, name in enumerate(roles.get("lists", ())):
        words = labels(f"lists/{at}", name, earlier.items(x_name, at), for_items, MAX_LIST_ITEMS)
        names += tuple(f"{name}={word}" for word in words)
    if names or "lists" in roles:
        columns[x_name] = Column("float32", (len(names),), names=names)
    if categories := roles.get("categories"):
        found = tuple(
            labels(f"categories/{at}", name, earlier.words(codes_name, at), for_categories)
            for at, name in enumerate(categories)
        )
        columns[codes_name] = Column("int64", (len(found),), labels=found, names=categories)
    if "y" in roles:
        columns["y"] = _target_column(table, vocabularies, earlier)
    if "relation" in roles:
        relations = labels("relation", roles["relation"][0], earlier.words("edge_type", 0), "code")
        columns["edge_type"] = Column("int64", labels=(relations,))
    if "weight" in roles:
        columns[WEIGHT] = Column("float32")
    if time_kind:
        columns[time_name] = Column("float64" if time_kind == "float" else "int64")
    if table.types("split"):
        columns |= {f"{split}_mask": Column("bool") for split in SPLITS}
    separator, is_half = _list_separator(table), _is_half(table)
    return Encoding(
        columns, vocabularies, x_name, codes_name, time_name, time_kind, separator, is_half
    )
