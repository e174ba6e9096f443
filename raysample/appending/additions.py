"""What an append brings to each table, checked against what the table holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from raysample.kernels.jit import Array
from raysample.sampling.partitions import LocalPartitions
from raysample.store import narrow, times
from raysample.store.checks import checked_weights
from raysample.store.partition import unpack_values
from raysample.store.schema import ARROW, DIGITS, Column, EdgeType, NodeType, Schema, item_size

_FORCE = "force=True (--force)"


@dataclass(frozen=True)
class Addition:
    """New nodes or edges of one type, in the order of their ids. Values are arrays, or Arrow's."""

    count: int = 0
    columns: dict[str, Any] = field(default_factory=dict)  # as they are stored
    time_keys: Array | None = None
    keys: Any = None  # of nodes
    ends: tuple[Array, Array] = (np.empty(0, np.int64),) * 2  # of edges, as ids
    weights: Array | None = None
    mirrors: int = 0  # so many of the last edges were added by an undirected build


def title(schema: Schema, table: NodeType | EdgeType) -> str:
    kind = "nodes" if isinstance(table, NodeType) else "edges"
    return f"the {kind} {table.key!r}" if schema.heterogeneous else f"the {kind}"


def time_name(schema: Schema, table: NodeType | EdgeType) -> str | None:
    """The attribute with the table's own times."""
    names = reversed(schema.times.attrs) if schema.times else ()
    return next((name for name in names if name in table.columns), None)


def checked(
    stored: LocalPartitions,
    table: NodeType | EdgeType,
    count: int,
    given: Mapping[str, tuple[Any, Column]],
    force: bool,
) -> Addition:
    """From the values and the form of each attribute."""
    schema, of = stored.schema, title(stored.schema, table)
    if unknown := [name for name in given if name not in table.columns]:
        raise ValueError(
            f"The store has no attribute {unknown[0]!r} for {of}: it has {list(table.columns)}. "
            "Leave it out, or first give the stored rows theirs with add_column."
        )
    columns, plain = {}, {}
    for name, column in table.columns.items():
        what = f"{name!r} of {of}"
        if name in given:
            values = _in_form(*given[name], column, count, what)
        elif count and (not force or schema.is_sampled_by(name)):
            advice = "" if schema.is_sampled_by(name) else f", or fill it in with {_FORCE}"
            raise ValueError(f"{what} is missing. Give it for the new ones too{advice}.")
        else:
            values = _blank(column, count)
        if column.dtype == ARROW:
            values = _as_stored_type(values, _arrow_type(stored, table, name), what)
        plain[name] = values
        columns[name] = _compressed(values, column, what, force) if column.narrow else values

    def numbers(name: str) -> Array:
        return narrow.as_floats(np.asarray(plain[name]), table.columns[name].dtype)

    keys = weights = None
    if schema.times and (timed_by := time_name(schema, table)):
        stamps = times.checked(numbers(timed_by), timed_by) if count else np.empty(0, np.int64)
        keys = times.to_keys(stamps.ravel(), schema.times.kind, timed_by)
    if isinstance(table, EdgeType) and table.weighted and schema.weight_attr:
        weights = checked_weights(numbers(schema.weight_attr), count, schema.weight_attr)
    return Addition(count, columns, keys, weights=weights)


def _form(column: Column) -> str:
    if column.dtype == ARROW:
        return "Python values"
    return f"{column.dtype}{list(column.shape) if column.shape else ''}"


def _in_form(values: Any, given: Column, column: Column, count: int, what: str) -> Any:
    if len(values) != count:
        raise ValueError(f"{what} has {len(values)} rows, but there are {count} new ones")
    if not count:
        return _blank(column, 0)
    if (given.dtype, given.shape) != (column.dtype, column.shape):
        raise ValueError(f"{what} has rows of {_form(given)}, but the store's are {_form(column)}")
    return values


def _blank(column: Column, count: int) -> Any:
    """NaN, no code, zero or None."""
    if column.dtype == ARROW:
        return pa.nulls(count)
    shape = count, *column.shape
    if column.dtype in DIGITS:
        return narrow.as_dtype(np.full(shape, np.nan, np.float32), column.dtype)
    dtype = column.dtype if hasattr(np, column.dtype) else f"u{item_size(column.dtype)}"
    return np.full(shape, -1 if column.labels else 0, dtype)


def _as_stored_type(values: pa.Array, stored: pa.DataType, what: str) -> pa.Array:
    try:
        pa.unify_schemas(
            [pa.schema({"": t}) for t in (stored, values.type)], promote_options="permissive"
        )
        return values.cast(stored)
    except pa.ArrowException:
        raise ValueError(f"{what} holds {values.type}, but the store's holds {stored}") from None


def _compressed(values: Array, column: Column, what: str, force: bool) -> Array:
    assert column.narrow is not None
    floats, kept = narrow.as_floats(values, column.dtype), narrow.narrowed(values, column)
    if column.narrow.dtype == "int8":
        scales, least = narrow.scales_and_offsets(column).reshape(2, *column.shape)
        is_bad = (floats < least - scales / 2) | (floats > least + (narrow.STEPS + 0.5) * scales)
        is_bad &= not force
        advice = f": it is outside the range of the first values. To clip it, pass {_FORCE}."
    else:
        is_bad, advice = (
            np.isinf(narrow.as_floats(kept, column.narrow.dtype)) & ~np.isinf(floats),
            "",
        )
    if is_bad.any():
        at = np.unravel_index(is_bad.argmax(), is_bad.shape)
        raise ValueError(
            f"{what} is stored as {column.narrow.dtype}, which cannot hold the value {floats[at]} "
            f"in new row {at[0]}{advice}"
        )
    return kept


def _arrow_type(stored: LocalPartitions, table: NodeType | EdgeType, name: str) -> pa.DataType:
    return unpack_values(stored.held[0].stored[table.column_array(name)].segments[0].whole()).type
