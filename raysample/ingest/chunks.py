"""The first pass: an input's rows, checked and typed, as chunks in the scratch folder."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysample.ingest import values
from raysample.ingest.pieces import Piece
from raysample.ingest.rows import Rows
from raysample.ingest.selection import Roles, column
from raysample.ingest.spec import SPLITS, TableSpec
from raysample.store.location import Location
from raysample.store.schema import Remark

_NUMBER = "number"  # the column of row numbers, kept only if they have gaps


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
    separators: frozenset[tuple[str, str]] = frozenset()  # (list column, a mark in its text)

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
        narrow = values.narrowed(batch[name], rows.is_text)
        batch = batch.set_column(batch.schema.get_field_index(name), name, narrow)
    first = int(numbers[0]) if len(numbers) else 0
    if len(numbers) and numbers[-1] - first >= len(numbers):
        batch = batch.append_column(_NUMBER, pa.array(numbers))
    loops = 0
    if "src" in rows.columns:
        ends = [batch["src"], batch["dst"]]
        if any(map(values.is_string, ends)):
            ends = [end.cast(pa.string()) for end in ends]
        loops = pc.equal(*ends).true_count
    file = write_batches(scratch, batch.schema, [batch])
    return Chunk(file, batch.schema, len(batch), rows.place, first, tuple(rows.remarks), loops)


@dataclass(frozen=True)
class Reader:
    """Reads the pieces of one source."""

    spec: TableSpec  # without its file
    roles: Roles
    scratch: Location
    skip_bad: bool
    split: str | None = None  # of all its rows
    keeps_positions: bool = False  # whether rows must be matched with those of another file

    def chunks(self, piece: Piece) -> list[Chunk]:
        title = str(getattr(piece, "file", "the table"))
        own = {n: column(n, piece.names, title) for names in self.roles.values() for n in names}
        found: list[Chunk] = []
        lengths: dict[str, int] = {}
        for rows in piece.read(list(dict.fromkeys(own.values())), self.skip_bad):
            rows.columns = {name: rows.columns[own_name] for name, own_name in own.items()}
            x, x_names = self._features(rows, lengths)
            lists = self.roles.get("lists", ())
            marks = frozenset((n, m) for n in lists for m in values.separators(rows.columns[n]))
            rows.columns = dict(self._typed(rows, lengths)) | x
            keys = [
                n for n in rows.columns if n.split("/")[0] in ("key", "src", "dst", "references")
            ]
            chunk = save(rows, self.scratch, keys)
            found.append(
                replace(chunk, num_read=len(rows.numbers), x_names=x_names, separators=marks)
            )
        return found

    def _features(
        self, rows: Rows, lengths: dict[str, int]
    ) -> tuple[dict[str, pa.Array], tuple[str, ...]]:
        found = {name: values.features(rows, name, lengths) for name in self.roles.get("x", ())}
        names = tuple(
            name if floats.shape[1] == 1 else f"{name}[{at}]"
            for name, floats in found.items()
            for at in range(floats.shape[1])
        )
        if not found:
            return {}, ()
        parts = list(found.values())
        return {"x": values.matrix(np.hstack(parts) if len(parts) > 1 else parts[0])}, names

    def _typed(self, rows: Rows, lengths: dict[str, int]) -> Iterator[tuple[str, pa.Array]]:
        for role, names in self.roles.items():
            for at, name in enumerate(names):
                match role:
                    case "key" | "src" | "dst":
                        yield role, values.keys(rows, name)
                    case "references":
                        yield f"{role}/{at}", values.keys(rows, name, may_lack=True)
                    case "relation":
                        yield role, values.keys(rows, name).cast(pa.string())
                    case "time":
                        yield role, values.times(rows, name, self.spec.time_format)
                    case "weight":
                        yield role, values.weights(rows, name)
                    case "y":
                        yield role, values.targets(rows, name, lengths)
                    case "split":
                        yield role, values.splits(rows, name)
                    case "categories":
                        yield f"{role}/{at}", values.categories(rows, name)
                    case "lists":
                        yield f"{role}/{at}", values.lists(rows, name, self.spec.list_separator)
        count = len(rows.numbers)
        if self.split:
            yield "split", pa.array(np.full(count, list(SPLITS).index(self.split), np.int8))
        if self.keeps_positions:
            yield "position", pa.array(np.arange(count))
