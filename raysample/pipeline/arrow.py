"""Blocks as plain Arrow tables and back: a row for each step, a list column for each field."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from raysample.kernels import buffers
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, num_rows, slice_rows
from raysample.pipeline.schedule import EPOCH, INDEX, Schedule
from raysample.pipeline.threads import sample_what_fits
from raysample.sampling.attributes import Attributes, id_field
from raysample.sampling.block import SEEDS, Block, Field, GroupRecipe
from raysample.store.schema import Schema

_SAMPLING_BYTES = 192 << 20  # for one hop of a ticket


def column_name(schema: Schema | None, key: Field) -> str:
    """`n_id`, or in a heterogeneous graph `paper/n_id` and `author__writes__paper/e_id`.
    Inputs that were given by type have `seeds/paper/input_id`."""
    if key[0].startswith(f"{SEEDS}/"):
        return "/".join(key)
    table_id, *view = key[0].split("@")
    names = [f"view{number}" for number in view]
    for table in schema.tables if schema and schema.heterogeneous else ():
        if table.id == table_id:
            names.append(table.key if isinstance(table.key, str) else "__".join(table.key))
    return "/".join([*names, key[1]])


@dataclass(frozen=True)
class RowMaker:
    """What Ray Data's tasks run: from a ticket's steps to their rows."""

    recipe: GroupRecipe
    schedule: Schedule
    schema: Schema | None  # of the graph, if the recipe has one

    def __call__(self, steps: Array) -> pa.Table:
        """It may stop short, where the samples are far larger than was expected."""
        block = sample_what_fits(self.recipe, self.schedule, steps, _SAMPLING_BYTES, narrow=True)
        return self.table(steps[: num_rows(block)], block)

    def table(self, steps: Array, block: Block) -> pa.Table:
        columns = {"epoch": pa.array(steps[:, EPOCH]), "step": pa.array(steps[:, INDEX])}
        for key, (values, ptr) in block.items():
            if isinstance(values, np.ndarray):
                values, ptr = pa.array(values.reshape(-1)), ptr * int(np.prod(values.shape[1:]))
            columns.setdefault(
                column_name(self.schema, key), pa.LargeListArray.from_arrays(ptr, values)
            )
        return pa.table(columns)


@dataclass(frozen=True)
class RowReader:
    """From rows to blocks as a recipe makes them for threads: with the same dtypes and shapes, in
    memory that batches may own."""

    fields: Mapping[str, Field]  # by column name
    forms: Mapping[Field, Array]  # of the recipe's fields, as arrays without rows
    limits: Mapping[Field, int] = field(default_factory=dict)  # on the ids in a user's rows

    @classmethod
    def like(cls, example: Block, schema: Schema | None) -> "RowReader":
        forms = {key: rows.values[:0].copy() for key, rows in example.items()}
        return cls({column_name(schema, key): key for key in example}, forms)

    def for_users(self, attributes: Attributes) -> "RowReader":
        """Also takes the attributes that rows may carry, and checks the ids."""
        schema, carried, limits = attributes.source.schema, dict[str, Field](), {}
        for id_, name in self.forms:
            for table in attributes.tables:
                if table.id == id_.partition("@")[0] and name == id_field(table):
                    with_added = attributes.augmentation.num_edge_ids(table.count)
                    limits[id_, name] = table.count if name == "n_id" else with_added
                    carried |= {column_name(schema, (id_, n)): (id_, n) for n in table.columns}
        return replace(self, fields={**carried, **self.fields}, limits=limits)

    def blocks(self, tables: Iterable[Any]) -> Iterator[tuple[int, Block]]:
        """Rows in any of Ray Data's batch formats, as blocks of one epoch each, with its number."""
        for rows in tables:
            if isinstance(rows, Mapping):
                rows = {n: pa.array(list(rows[n])) for n in ("epoch", *self.fields) if n in rows}
            for chunk in pa.table(rows).to_batches():
                block, epochs = self._block(chunk), chunk["epoch"].to_numpy()
                starts = np.flatnonzero(np.diff(epochs, prepend=-1)).tolist()
                for start, stop in pairwise([*starts, len(epochs)]):
                    yield int(epochs[start]), slice_rows(block, start, stop)

    def _block(self, chunk: pa.RecordBatch) -> Block:
        lists = {column.name for column in chunk.schema if pa.types.is_nested(column.type)}
        missing = [n for n, key in self.fields.items() if key in self.forms and n not in lists]
        if missing or "epoch" not in chunk.schema.names:
            raise ValueError(
                f"'rows' lacks the columns {missing or ['epoch']}: is it from another to_dataset?"
            )
        return {key: self._rows(key, chunk[n]) for n, key in self.fields.items() if n in lists}

    def _rows(self, key: Field, lists: pa.Array) -> Ragged:
        if pa.types.is_fixed_size_list(lists.type):
            lists = lists.cast(pa.large_list(lists.type.value_type))
        ptr, values = lists.offsets.to_numpy().astype(np.int64), lists.flatten()
        if len(values) and (values.null_count or not pa.types.is_primitive(values.type)):
            return Ragged(values, ptr - ptr[0])  # Python values
        flat = values.to_numpy(zero_copy_only=False) if values.type != pa.null() else ptr[:0]
        if key in self.limits and len(flat):
            lowest = -1 if key[1] == "e_id" else 0  # an edge that a user's recipe made up
            if flat.min() < lowest or flat.max() >= self.limits[key]:
                raise ValueError(f"'{key[1]}' of the rows is out of range [0, {self.limits[key]})")
        form = self.forms.get(key, flat)
        width = int(np.prod(form.shape[1:])) or 1
        if (ptr % width).any():
            raise ValueError(
                f"'rows' must have {width} values for each {key[1]!r}: use the loader or sampler, "
                "and the 'shard' that made it"
            )
        owned = buffers.empty(len(flat), form.dtype)
        np.copyto(owned, flat, casting="unsafe")
        return Ragged(owned.reshape(len(flat) // width, *form.shape[1:]), (ptr - ptr[0]) // width)
