"""Sets of ids as packed bits, with the lowest id in a byte's lowest bit."""

import numpy as np

from raysample.kernels.jit import Array


def as_bits(ids: Array, count: int) -> Array:
    bits = np.zeros(-(-count // 8), np.uint8)
    np.bitwise_or.at(bits, ids >> 3, (1 << (ids & 7)).astype(np.uint8))
    return bits


def is_set(bits: Array, ids: Array) -> Array:
    return (bits[ids >> 3] >> (ids & 7).astype(np.uint8) & 1).view(np.bool_)
