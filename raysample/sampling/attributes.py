"""The stored attributes that go with a block's nodes and edges."""

import math
from dataclasses import dataclass

import numpy as np

from raysample.kernels.ragged import Ragged
from raysample.sampling.block import Block
from raysample.sampling.partitions import Partitions
from raysample.sampling.rows import Rows, Wanted
from raysample.store.schema import ARROW, Column, NodeType, Table

# For each table of a block: the table, its rows, and where each batch's rows start.
Fetched = dict[str, tuple[Table, Rows, np.ndarray]]


def item_size(dtype: str) -> int:
    """The bytes in one value of a torch dtype, whose name ends in its bits."""
    bits = "".join(filter(str.isdigit, dtype.split("_")[0]))
    return max(int(bits or 8) // 8, 1)


def row_size(column: Column) -> int:
    return 64 if column.dtype == ARROW else math.prod(column.shape) * item_size(column.dtype)


@dataclass(frozen=True)
class Attributes:
    partitions: Partitions
    tables: tuple[Table, ...]  # with only the columns to read

    def _ids(self, block: Block) -> dict[str, tuple[Table, Ragged]]:
        keys = {
            t.id: (t, (t.id, "n_id" if isinstance(t, NodeType) else "e_id")) for t in self.tables
        }
        return {
            id_: (t, block[key]) for id_, (t, key) in keys.items() if t.columns and key in block
        }

    def size(self, block: Block) -> np.ndarray | int:
        """The bytes of each batch's attributes."""
        tables = self._ids(block).values()
        return sum(ids.sizes * sum(map(row_size, t.columns.values())) for t, ids in tables)

    def fetch(self, block: Block, skip: Block | None = None) -> Fetched:
        """Bring the block's rows within reach, but for the attributes in `skip`."""
        wanted = {}
        for id_, (table, ids) in self._ids(block).items():
            arrays = {
                table.column_array(name): column.dtype == ARROW
                for name, column in table.columns.items()
                if (id_, name) not in (skip or ())
            }
            if arrays:
                wanted[id_] = table, Wanted(id_, arrays, ids.values), ids.ptr
        found = self.partitions.fetch([one for _, one, _ in wanted.values()])
        return {
            id_: (table, rows, ptr) for (id_, (table, _, ptr)), rows in zip(wanted.items(), found)
        }

    def read(self, block: Block) -> Block:
        """The attributes as further columns for the block."""
        columns = {}
        for id_, (table, rows, ptr) in self.fetch(block).items():
            for name, column in table.columns.items():
                shards = rows.shards[table.column_array(name)]
                take = shards.take_arrow if column.dtype == ARROW else shards.take
                columns[id_, name] = Ragged(take(rows.ids), ptr)
        return columns
