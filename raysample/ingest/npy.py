"""Rows of a `.npy` matrix on any file system, without reading the rest."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib import format as npy_format
from pyarrow import fs

from raysample.ingest.records import reading
from raysample.ingest.rows import InputError
from raysample.kernels.jit import Array
from raysample.store.location import Location


@dataclass(frozen=True)
class NpyFile:
    file: Location
    count: int
    width: int
    dtype: np.dtype
    is_by_column: bool
    offset: int

    @classmethod
    def open(cls, file: Location) -> NpyFile:
        if file.info().type != fs.FileType.File:
            raise InputError(f"There is no file '{file}'")
        with reading(file), file.filesystem.open_input_file(file.path) as stream:
            try:
                is_first = npy_format.read_magic(stream) == (1, 0)
                shape, is_by_column, dtype = (
                    npy_format.read_array_header_1_0
                    if is_first
                    else npy_format.read_array_header_2_0
                )(stream)
            except ValueError as error:
                raise InputError(f"'{file}' is not a .npy file: {error}") from None
            offset, size = stream.tell(), stream.size()
        if dtype.kind not in "biuf" or len(shape) not in (1, 2) or 0 in shape:
            raise InputError(f"'{file}' must hold rows of numbers (got {dtype} of shape {shape})")
        if size < offset + math.prod(shape) * dtype.itemsize:
            raise InputError(f"'{file}' is cut off: {size:,} bytes cannot hold the shape {shape}")
        return cls(file, shape[0], math.prod(shape[1:]), dtype, is_by_column, offset)

    def read(self, start: int, stop: int) -> Array:
        """[stop - start, width], in the file's type."""
        with reading(self.file), self.file.filesystem.open_input_file(self.file.path) as stream:

            def values(first: int, count: int) -> Array:
                size = self.dtype.itemsize
                content = stream.read_at(count * size, self.offset + first * size)
                return np.frombuffer(content, self.dtype)

            if self.is_by_column:
                starts = range(start, self.width * self.count, self.count)
                rows = np.stack([values(first, stop - start) for first in starts], axis=1)
            else:
                rows = values(start * self.width, (stop - start) * self.width)
        return rows.reshape(-1, self.width).astype(self.dtype.newbyteorder("="), copy=False)

    def features(self, start: int, stop: int) -> Array:
        """The rows as float32, unless they are float16."""
        rows = self.read(start, stop)
        with np.errstate(over="ignore"):
            floats = rows if rows.dtype == np.float16 else rows.astype(np.float32, copy=False)
        if (is_infinite := np.isinf(floats)).any():
            row, column = np.argwhere(is_infinite)[0]
            raise InputError(
                f"{self.file}, row {start + row + 1}: {rows[row, column]} is not a finite float32"
            )
        return floats
