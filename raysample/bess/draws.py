"""A step's random numbers: a generator for users' code, which also keys the kernels."""

from typing import Any

import numpy as np

from raysample.kernels import buffers, triples
from raysample.kernels.jit import Array
from raysample.kernels.random import make_key


def generator(*parts: int | str) -> np.random.Generator:
    """The generator that these numbers and names stand for."""
    return np.random.default_rng(make_key(*parts) % 2**64)


def draw(rng: np.random.Generator, firsts: Any, counts: Array, n: int, dtype: Any) -> Array:
    """`n` uniform ids from each run of `counts` ids, as [*counts.shape, n]."""
    out = buffers.empty((counts.size, n), dtype)
    starts, sizes = (own.astype(np.int64).ravel() for own in np.broadcast_arrays(firsts, counts))
    triples.draw_runs(rng.bit_generator.random_raw() >> 1, starts, sizes, out)
    return out.reshape(*counts.shape, n)
