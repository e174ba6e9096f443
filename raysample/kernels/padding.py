"""Spreading the hops of a group of mini-batches over runs of fixed lengths."""

import numpy as np

from raysample.kernels.jit import Array, kernel


@kernel
def pad_runs(values: Array, counts: Array, slots: Array, fillers: Array, out: Array) -> None:
    """`values` holds runs of `counts[batch, run]` entries. Each is copied to `slots[run]` places of
    `out`, and followed there by `fillers[run]`."""
    source = target = 0
    for batch in range(len(counts)):
        for run in range(len(slots)):
            real, padded = values[source : source + counts[batch, run]], out[target:][: slots[run]]
            for i in range(len(real)):
                padded[i] = real[i]
            for i in range(np.uint64(len(real)), np.uint64(len(padded))):
                padded[i] = fillers[run]
            source, target = source + len(real), target + len(padded)


@kernel
def move_positions(positions: Array, ptr: Array, counts: Array, gaps: Array, out: Array) -> None:
    """Where each row's positions among some nodes lie once those are padded. The nodes come in runs
    of `counts[row, run]`, and `gaps[row, run]` places are put in after each."""
    for row in range(len(counts)):
        before, after, end = positions[ptr[row] : ptr[row + 1]], out[ptr[row] : ptr[row + 1]], 0
        for i in range(len(before)):
            after[i] = before[i]
        for run in range(counts.shape[1] - 1):
            end, gap = end + counts[row, run], gaps[row, run]
            for i in range(len(before)):
                after[i] += gap * (before[i] >= end)  # without a branch, so that it is vectorized
