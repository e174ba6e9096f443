"""Hashes that tell graphs and arguments apart. Those of edges do not depend on their order."""

import numpy as np
import xxhash

from raysample.kernels.computed import Computed
from raysample.kernels.jit import Array, kernel
from raysample.kernels.random import fold


def digest(*values: object) -> str:
    """A short hash of arrays and plain values."""
    state = xxhash.xxh32()
    for value in values:
        if isinstance(value, np.ndarray):
            state.update(np.ascontiguousarray(value).data)
        elif isinstance(value, Computed):  # as the array that it stands for
            for stretch in value.stretches():
                state.update(np.ascontiguousarray(stretch).data)
        else:
            state.update(repr(value).encode())
    return state.hexdigest()


@kernel
def hash_pairs(left: Array, right: Array) -> tuple[int, int]:
    """Hashes of a multiset of pairs and of their reverses. Parts' hashes add up, modulo 2**64."""
    forward = backward = 0
    for i in range(len(left)):
        forward += fold(fold(0, left[i]), right[i])
        backward += fold(fold(0, right[i]), left[i])
    return forward, backward


@kernel
def hash_edges(edges: Array, values: Array) -> int:
    """The hash of the pairs of each edge's id and its value or, without values, its source."""
    total = 0
    for i in range(len(values)):
        total += fold(fold(0, edges[i, 1]), values[i])
    flat = edges.ravel()  # with a stride that the compiler knows, the loop is vectorised
    for i in range(0 if len(values) else len(edges)):
        total += fold(fold(0, flat[2 * i + 1]), flat[2 * i])
    return total
