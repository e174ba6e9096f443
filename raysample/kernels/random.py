"""Random numbers as pure functions of a key, so that there is no generator state to save.

A key is an int64. `fold(key, n)` is both the n-th random number of a key and a new key.
"""

import hashlib

import numpy as np

from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import multiply_high

GOLDEN = -0x61C8864680B583EB  # 2**64 divided by the golden ratio, as an int64
_SHUFFLE_ROUNDS = 8


def make_key(*parts: int | str) -> int:
    """The key for a tuple of plain integers and names."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


@inline
def fold(key: int, number: int) -> int:
    """SplitMix64's output for the state `key` after `number + 1` steps."""
    z = np.uint64(key) + np.uint64(number + 1) * np.uint64(GOLDEN)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(z ^ (z >> np.uint64(31)))  # type: ignore[return-value]


@inline
def below(key: int, number: int, bound: int) -> int:
    """Uniform in [0, bound), from all 64 bits."""
    return multiply_high(fold(key, number), bound)


@inline
def fraction(key: int, number: int) -> float:
    """Uniform in [0, 1)."""
    return (fold(key, number) & (2**53 - 1)) * 2.0**-53


@inline
def shuffled(key: int, position: int, size: int) -> int:
    """What a random permutation of range(size) holds at `position`, without making it.

    A Feistel network permutes the next power of four; values past the end go round again.
    """
    half = 3  # narrower halves are visibly far from uniform
    while 1 << 2 * half < size:
        half += 1
    mask = (1 << half) - 1
    while True:
        left, right = position >> half, position & mask
        for turn in range(_SHUFFLE_ROUNDS):
            left, right = right, left ^ (fold(key, right * _SHUFFLE_ROUNDS + turn) & mask)
        position = left << half | right
        if position < size:
            return position


@kernel
def shuffle(key: int, positions: Array, size: int) -> Array:
    """`shuffled` for each of `positions`."""
    out = np.empty(len(positions), np.int64)
    for i in range(len(positions)):
        out[i] = shuffled(key, positions[i], size)
    return out


@kernel
def fold_each(keys: Array, numbers: Array) -> Array:
    """`fold` for each pair of a key and a number."""
    out = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        out[i] = fold(keys[i], numbers[i])
    return out


@kernel
def fractions(keys: Array, first: int, count: int) -> Array:
    """For each key in turn, its `fraction`s from number `first` on."""
    out = np.empty(len(keys) * count)
    for i in range(len(keys)):
        for j in range(count):
            out[i * count + j] = fraction(keys[i], first + j)
    return out
