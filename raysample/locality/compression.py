"""Which attributes `compress` names, and whether their values fit the narrow types."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
from msgspec.structs import replace

from raysample.kernels.jit import Array
from raysample.locality.source import Source
from raysample.store import narrow
from raysample.store.schema import (
    DIGITS,
    Column,
    EdgeType,
    EdgeTypeKey,
    Narrow,
    NodeType,
    Schema,
    item_size,
)

# By an attribute's name, alone or after its node or edge type.
Compress: TypeAlias = Mapping[str | tuple[EdgeTypeKey, str], Literal["float16", "bfloat16", "int8"]]


def checked(compress: Any) -> dict[Any, str]:
    if not isinstance(compress, Mapping | None):
        raise TypeError(f"'compress' must be a dict such as {{'x': 'int8'}} (got {compress!r})")
    found = {name: str(dtype).removeprefix("torch.") for name, dtype in (compress or {}).items()}
    for name, dtype in found.items():
        if dtype not in narrow.STORED_AS:
            raise ValueError(
                f"'compress' must store {name!r} as one of {list(narrow.STORED_AS)} (got {dtype!r})"
            )
    return found


def planned(schema: Schema, compress: dict[Any, str]) -> Schema:
    """With the narrow types, but without int8's steps, which only the values tell."""
    columns = {table.id: dict(table.columns) for table in schema.tables}
    for key, dtype in compress.items():
        type_key, name = key if isinstance(key, tuple) and len(key) == 2 else (None, key)
        tables = schema.tables if type_key is None else [schema.table(type_key)]
        if not any(name in table.columns for table in tables):
            known = sorted({name for table in tables for name in table.columns})
            raise ValueError(f"'compress' names {key!r}, but the attributes are {known}")
        for table in (table for table in tables if name in table.columns):
            columns[table.id][name] = _narrower(schema, table, name, dtype)
    return schema.with_tables(replace(t, columns=columns[t.id]) for t in schema.tables)


def _title(schema: Schema, table: NodeType | EdgeType, name: str) -> str:
    return f"{name!r} of {table.key!r}" if schema.heterogeneous else repr(name)


def _narrower(schema: Schema, table: NodeType | EdgeType, name: str, dtype: str) -> Column:
    column, named = table.columns[name], f"'compress' names {_title(schema, table, name)}"
    if schema.is_sampled_by(name):
        raise ValueError(f"{named}, by which the store is sampled, so it must stay exact")
    if column.dtype not in DIGITS:
        raise ValueError(f"{named}, which does not hold floats (it holds {column.dtype})")
    if (current := column.narrow.dtype if column.narrow else column.dtype) == dtype:
        return column
    if column.narrow or item_size(dtype) >= item_size(current):
        raise ValueError(f"{named}, which is stored as {current} already")
    return replace(column, narrow=Narrow(dtype))


def fitted(source: Source, schema: Schema) -> Schema:
    """A planned schema with int8's steps. A value that its type cannot hold is an error."""
    tables = []
    for table in schema.tables:
        columns, old = dict(table.columns), source.schema.by_id[table.id].columns
        for name, column in columns.items():
            if column.narrow and not old[name].narrow:
                columns[name] = replace(column, narrow=_fit(source, table.id, name, column.narrow))
        tables.append(replace(table, columns=columns))
    return schema.with_tables(tables)


def _fit(source: Source, table_id: str, name: str, planned: Narrow) -> Narrow:
    table = source.schema.by_id[table_id]
    column, array = table.columns[name], table.column_array(name)

    def refuse(is_bad: Array, floats: Array, ids: Array) -> None:
        if is_bad.any():
            at = np.unravel_index(is_bad.argmax(), is_bad.shape)
            raise ValueError(
                f"'compress' cannot store {_title(source.schema, table, name)} as {planned.dtype}, "
                f"which cannot hold the value {floats[at]} in row {ids[at[0]]}"
            )

    least, greatest = np.full((2, 1, *column.shape), np.nan)
    for ids, arrays in source.rows(table, {array: column}, f"Checking {name}"):
        floats = narrow.as_floats(arrays[array], column.dtype)
        if planned.dtype == "int8":  # the distance between any two values must be finite too
            limit = np.finfo(np.promote_types(floats.dtype, np.float32)).max / 2
            refuse(np.abs(floats) > limit, floats, ids)
            least = np.fmin(least, np.fmin.reduce(floats, 0, initial=np.nan))
            greatest = np.fmax(greatest, np.fmax.reduce(floats, 0, initial=np.nan))
        else:
            stored = narrow.as_floats(narrow.as_dtype(floats, planned.dtype), planned.dtype)
            back = narrow.as_floats(narrow.as_dtype(stored, column.dtype), column.dtype)
            refuse(np.isinf(back) & ~np.isinf(floats), floats, ids)
    if planned.dtype != "int8":
        return planned
    return narrow.in_steps(column, np.nan_to_num(least).ravel(), np.nan_to_num(greatest).ravel())
