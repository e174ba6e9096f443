"""How likely a mini-batch is to reach each node."""

import numpy as np

from raysample.kernels.jit import Array, kernel
from raysample.kernels.memory import AHEAD, address, prefetch

_NEARLY_ONE = 1 - 1e-6


@kernel
def spread(
    colptr: Array, edges: Array, weight: Array, chance: Array, fanout: int, log_missed: Array
) -> None:
    """Add to each source the log of the chance that it is not drawn, given the `chance` of each
    column to be in the frontier. `weight` is empty for uniform draws."""
    for column in range(len(chance)):
        start, stop = colptr[column], colptr[column + 1]
        if chance[column] == 0 or start == stop:
            continue
        share = 1.0 if fanout < 0 else fanout / (stop - start)
        missed = np.log1p(-_NEARLY_ONE * chance[column] * min(share, 1.0))
        mean = max(weight[start:stop].mean(), 1e-300) if len(weight) else 1.0
        for edge in range(start, stop):
            if edge + AHEAD < len(edges):
                prefetch(address(log_missed) + edges[edge + AHEAD, 0] * log_missed.itemsize)
            if len(weight):
                missed = np.log1p(
                    -_NEARLY_ONE * chance[column] * min(share * weight[edge] / mean, 1)
                )
            log_missed[min(np.uint64(edges[edge, 0]), np.uint64(len(log_missed) - 1))] += missed
