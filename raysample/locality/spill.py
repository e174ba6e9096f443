"""Sorting rows into partitions through scratch files, in time that is linear in their bytes."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raysample.kernels import book
from raysample.kernels.jit import Array
from raysample.store.partition import pack_values, unpack_values

_LONG = 1 << 22


class Spill:
    """Some arrays with the same rows. Each is a NumPy array or, for Python values, an Arrow one."""

    def __init__(self, folder: Path, parts: int) -> None:
        folder.mkdir()
        self._folder, self._parts = folder, parts
        self._forms: dict[str, Any] = {}  # the arrays without any row
        self._pieces, self._counts = [0] * parts, [0] * parts

    def add(self, places: Array, arrays: dict[str, Any]) -> None:
        """Send each row to its place."""
        nothing = np.empty(0, np.int64)
        self._forms = {name: _take(values, nothing) for name, values in arrays.items()}
        for part, positions in book.split(places, self._parts).items():
            with (self._folder / str(part)).open("ab") as file:
                np.save(file, book.rows_of(places.take(positions), self._parts))
                for values in arrays.values():
                    taken = _take(values, positions)
                    np.save(file, taken if isinstance(taken, np.ndarray) else pack_values(taken))
            self._pieces[part] += 1
            self._counts[part] += len(positions)

    def count(self, part: int) -> int:
        return self._counts[part]

    def pieces(self, part: int) -> Iterator[tuple[Array, dict[str, Array]]]:
        """What a partition was sent, each piece with its rows there. It can be read only once."""
        if not self._pieces[part]:
            return
        with (path := self._folder / str(part)).open("rb") as file:
            for _ in range(self._pieces[part]):
                yield np.load(file), {name: np.load(file) for name in self._forms}
        path.unlink()

    def assembled(self, part: int) -> dict[str, Array]:
        """A partition's arrays as they are stored, if each of its rows was sent once."""
        packed = {name: [form] for name, form in self._forms.items() if isinstance(form, pa.Array)}
        found = {
            name: np.empty((self._counts[part], *form.shape[1:]), form.dtype)
            for name, form in self._forms.items()
            if name not in packed
        }
        arrived = [np.empty(0, np.int64)]
        for rows, arrays in self.pieces(part):
            for name, values in arrays.items():
                if name in packed:
                    packed[name].append(unpack_values(values))
                elif values.size:
                    _as_items(found[name])[rows] = _as_items(values)
            if packed:
                arrived.append(rows)
        order = np.argsort(np.concatenate(arrived))
        for name, pieces in packed.items():
            found[name] = pack_values(pa.concat_arrays(pieces).take(order))
        return found


def for_each_vertex(count: int, dtype: Any, folder: Path) -> Array:
    """An empty vector. A long one lies in a scratch file, which the system can page out."""
    if count < _LONG:
        return np.empty(count, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:
        np.zeros(count, dtype).tofile(file)  # in a sparse file, a full disk would be a crash
        return np.asarray(np.memmap(file, dtype, "r+"))


def stored_copy(values: Array, folder: Path) -> Array:
    (copy := for_each_vertex(len(values), values.dtype, folder))[:] = values
    return copy


def _take(values: Any, positions: Array) -> Any:
    return values.take(positions, 0) if isinstance(values, np.ndarray) else values.take(positions)


def _as_items(rows: Array) -> Array:
    """Each row as one item, which NumPy copies several times faster."""
    return rows.reshape(-1).view(f"V{rows[:1].nbytes}")
