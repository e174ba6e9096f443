"""Blocks as plain Arrow tables: a row for each mini-batch, a list column for each field."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.sampling.attributes import Attributes
from raysample.sampling.block import Block, slice_block
from raysample.sampling.schedule import EPOCH, INDEX
from raysample.sampling.tasks import Plan
from raysample.sampling.views import ViewTask
from raysample.store.schema import Schema


def column_name(schema: Schema, key: tuple[str, str]) -> str:
    """`n_id`, or in a heterogeneous graph `paper/n_id` and `author__writes__paper/e_id`."""
    table_id, *view = key[0].split("@")
    names = [f"view{number}" for number in view]
    for table in schema.tables if schema.heterogeneous else ():
        if table.id == table_id:
            names.append(table.key if isinstance(table.key, str) else "__".join(table.key))
    return "/".join([*names, key[1]])


def _list_array(column: Ragged) -> pa.Array:
    values, ptr = column
    if isinstance(values, np.ndarray):
        values, ptr = pa.array(values.reshape(-1)), ptr * int(np.prod(values.shape[1:]))
    return pa.LargeListArray.from_arrays(ptr, values)


@dataclass(frozen=True)
class RowMaker:
    """The pipeline's stage: from a ticket to its rows."""

    plan: Plan
    attributes: Attributes | None = None  # to put in the rows

    def __call__(self, steps: Array) -> pa.Table:
        return self.table(
            steps, self.plan.sample(steps, self.plan.task.partitions.schema.index_dtype)
        )

    def table(self, steps: Array, block: Block) -> pa.Table:
        schema = self.plan.task.partitions.schema
        columns = {"epoch": pa.array(steps[:, EPOCH]), "step": pa.array(steps[:, INDEX])}
        columns |= {column_name(schema, key): _list_array(own) for key, own in block.items()}
        for key, own in self._attributes(block, int(steps[0, EPOCH])).items():
            # Rows leave out an attribute whose name is taken; it is read with the batch.
            columns.setdefault(column_name(schema, key), _list_array(own))
        return pa.table(columns)

    def _attributes(self, block: Block, epoch: int) -> Block:
        if self.attributes is None:
            return {}
        if isinstance(self.plan.task, ViewTask):
            return self.plan.task.read(self.attributes, block, epoch)
        return self.attributes.read(block)


def blocks(rows: Any, keys: Mapping[str, tuple[str, str]]) -> Iterator[tuple[int, Block]]:
    """Rows, in any of Ray Data's batch formats, as blocks of one epoch each, with that epoch.

    `keys` names the columns to take, as far as the rows have them.
    """
    if isinstance(rows, Mapping):
        rows = {name: pa.array(list(rows[name])) for name in ("epoch", *keys) if name in rows}
    for chunk in pa.table(rows).to_batches():
        if "epoch" not in chunk.schema.names:
            raise ValueError("'rows' lacks the column 'epoch', so it is not from to_dataset")
        epochs = chunk["epoch"].to_numpy()
        lists = [field.name for field in chunk.schema if pa.types.is_nested(field.type)]
        block = {keys[name]: _ragged(chunk[name]) for name in lists if name in keys}
        starts = np.flatnonzero(np.diff(epochs, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(epochs)]):
            yield int(epochs[start]), slice_block(block, start, stop)


def _ragged(lists: pa.Array) -> Ragged:
    if pa.types.is_fixed_size_list(lists.type):
        lists = lists.cast(pa.large_list(lists.type.value_type))
    ptr, values = lists.offsets.to_numpy().astype(np.int64), lists.flatten()
    if pa.types.is_primitive(values.type) and not values.null_count:
        return Ragged(values.to_numpy(zero_copy_only=False), ptr - ptr[0])
    return Ragged(values if len(values) else np.empty(0, np.int64), ptr - ptr[0])
