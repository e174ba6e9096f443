"""From compressed values back to floats."""

import numpy as np

from raysample.kernels.jit import Array, kernel

NAN_CODE = 255


@kernel
def from_steps(codes: Array, scales: Array, offsets: Array, out: Array) -> None:
    """`codes` and `out` are [rows, columns]. Each column has its own scale and offset."""
    nan = out.dtype.type(np.nan)
    for row in range(len(codes)):
        for column in range(len(scales)):
            code = codes[row, column]
            value = out.dtype.type(code) * scales[column] + offsets[column]
            out[row, column] = nan if code == NAN_CODE else value


@kernel
def from_table(codes: Array, table: Array, out: Array) -> None:
    """`out[:] = table[codes]`, for flat and unsigned codes."""
    for i in range(len(codes)):
        out[i] = table[codes[i]]
