"""Float attributes in fewer bits, and back. NumPy lacks bfloat16, which is held as int16."""

from functools import cache

import numpy as np

from raysample.kernels import buffers, widen
from raysample.kernels.buffers import Allocate
from raysample.kernels.jit import Array
from raysample.store.schema import Column, Narrow

STORED_AS = {"float16": np.float16, "bfloat16": np.int16, "int8": np.uint8}
STEPS = widen.NAN_CODE - 1  # between a column's least and greatest value


def as_floats(values: Array, dtype: str) -> Array:
    """Stored values of that dtype as floats that NumPy can compute with."""
    if dtype == "bfloat16":
        return (values.astype(np.int32) << 16).view(np.float32)
    return values


def as_dtype(floats: Array, dtype: str) -> Array:
    """The nearest values of that dtype, as they are stored. What is too large becomes infinite."""
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype != "bfloat16":
            return floats.astype(dtype, copy=False)
        bits = floats.astype(np.float32).view(np.int32)
    nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # a tie goes to the even one
    return np.where(np.isnan(floats), 0x7FC0, nearest).astype(np.int16)


def _working_dtype(column: Column) -> str:
    return "float64" if column.dtype == "float64" else "float32"


def in_steps(column: Column, least: Array, greatest: Array) -> Narrow:
    """int8 for a column whose values, at each position of a row, lie between these."""
    with np.errstate(over="ignore", invalid="ignore"):
        scales = (greatest.astype(np.float64) - least) / STEPS
        both = np.stack([scales, least]).astype(_working_dtype(column))
    return Narrow("int8", both.astype(both.dtype.newbyteorder("<")).tobytes())


def scales_and_offsets(column: Column) -> Array:
    """[2, values in a row], of a column in int8."""
    assert column.narrow is not None
    return np.frombuffer(column.narrow.steps, _working_dtype(column)).reshape(2, -1)


def narrowed(rows: Array, column: Column) -> Array:
    """Rows in the column's own dtype, as they are stored."""
    assert column.narrow is not None
    floats = as_floats(rows, column.dtype)
    if column.narrow.dtype != "int8":
        return as_dtype(floats, column.narrow.dtype)
    scales, offsets = scales_and_offsets(column).reshape(2, *column.shape)
    steps = (floats - offsets) / np.where(scales > 0, scales, 1)
    codes = np.rint(steps).clip(0, STEPS)
    return np.where(np.isnan(codes), widen.NAN_CODE, codes).astype(np.uint8)


@cache
def _table(narrow: str, dtype: str) -> Array:
    """What each pattern of 16 bits stands for."""
    patterns = np.arange(1 << 16, dtype=np.uint16).view(STORED_AS[narrow])
    return as_dtype(as_floats(patterns, narrow), dtype)


def widened(stored: Array, column: Column, allocate: Allocate = buffers.empty) -> Array:
    """Stored rows in the column's own dtype."""
    assert column.narrow is not None
    if column.narrow.dtype != "int8":
        table = _table(column.narrow.dtype, column.dtype)
        out = allocate(stored.shape, table.dtype)
        widen.from_table(stored.reshape(-1).view(np.uint16), table, out.reshape(-1))
        return out
    scales, offsets = scales_and_offsets(column)
    out, shape = allocate(stored.shape, scales.dtype), (len(stored), len(scales))
    widen.from_steps(stored.reshape(shape), scales, offsets, out.reshape(shape))
    return as_dtype(out, column.dtype)
