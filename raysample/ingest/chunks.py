"""Checked and typed rows, as chunks in the scratch folder."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysample.ingest import values
from raysample.ingest.rows import Rows
from raysample.store.location import Location
from raysample.store.schema import Remark

_NUMBER = "number"  # the column of row numbers, kept only if they are not consecutive


@dataclass(frozen=True)
class Chunk:
    """Columns are named by their role: `src`, `x`, `categories/0`, `references/1`..."""

    file: Location
    schema: pa.Schema
    count: int
    place: str
    first_number: int
    remarks: tuple[Remark, ...]
    loops: int  # rows with the same key at both ends
    num_read: int = 0  # with the bad rows
    x_names: tuple[str, ...] = ()
    separators: frozenset[tuple[int, str]] = frozenset()  # (which list column, a mark in its text)
    # Columns of keys, for `codes`: those in which `7.0` was read as 7, and those that have codes.
    with_point_zero: frozenset[str] = frozenset()
    with_codes: frozenset[str] = frozenset()

    def read(self, names: Iterable[str] | None = None) -> dict[str, pa.Array]:
        wanted = [self.schema.get_field_index(name) for name in names or self.schema.names]
        batch = read_batch(self.file, 0, wanted)
        return dict(zip(batch.schema.names, batch.columns))

    def rows(self, skip_bad: bool) -> Rows:
        columns = self.read()
        numbers = columns.pop(_NUMBER, None)
        if numbers is None:
            numbers = np.arange(self.first_number, self.first_number + self.count)
        return Rows(self.place, np.asarray(numbers), columns, skip_bad)

    def without_bad(self, rows: Rows, scratch: Location) -> Chunk:
        """The chunk less those of its `rows` that were rejected since."""
        if rows.good.all():
            return self
        kept = save(rows, scratch)
        remarks = self.remarks + kept.remarks
        return replace(kept, remarks=remarks, num_read=self.num_read, x_names=self.x_names)


def write_batches(scratch: Location, schema: pa.Schema, batches: Iterable[pa.Array]) -> Location:
    """Each file has a fresh name, so that a task that is run twice spoils nothing."""
    file = scratch / f"{secrets.token_hex(8)}.arrow"
    with (
        file.filesystem.open_output_stream(file.path) as stream,
        pa.ipc.new_file(stream, schema) as writer,
    ):
        for batch in batches:
            writer.write_batch(batch)
    return file


def read_batch(file: Location, index: int, columns: list[int] | None = None) -> pa.RecordBatch:
    options = pa.ipc.IpcReadOptions(included_fields=columns, use_threads=False)
    source = pa.memory_map if file.is_local else file.filesystem.open_input_file
    with source(file.path) as stream:
        return pa.ipc.open_file(stream, options=options).get_batch(index)


def save(rows: Rows, scratch: Location, keys: Iterable[str] = ()) -> Chunk:
    """Write the good rows. `keys` names columns whose text may stand for integers."""
    batch, numbers = pa.record_batch(rows.columns), rows.numbers
    if not rows.good.all():
        batch, numbers = batch.filter(rows.good), numbers[rows.good]
    for name in keys:
        narrow = values.narrowed(batch[name], rows.style is not None)
        batch = batch.set_column(batch.schema.get_field_index(name), name, narrow)
    first = int(numbers[0]) if len(numbers) else 0
    if (np.diff(numbers) != 1).any():
        batch = batch.append_column(_NUMBER, pa.array(numbers))
    loops = 0
    if "src" in rows.columns:
        ends = [batch["src"], batch["dst"]]
        if any(map(values.is_string, ends)):
            ends = [end.cast(pa.string()) for end in ends]
        loops = pc.equal(*ends).true_count
    file = write_batches(scratch, batch.schema, [batch])
    return Chunk(file, batch.schema, len(batch), rows.place, first, tuple(rows.remarks), loops)
