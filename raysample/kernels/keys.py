"""A hash table from users' keys to ids, in one array that processes can share."""

import numpy as np

from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import AHEAD, address, prefetch
from raysample.kernels.random import fold


@kernel
def hash_strings(offsets: Array, content: Array, salt: int, out: Array) -> None:
    for i in range(len(out)):
        code, word = fold(salt, offsets[i + 1] - offsets[i]), 0
        for at in range(offsets[i], offsets[i + 1]):
            word = word << 8 | np.int64(content[at])  # type: ignore[assignment]
            if (at - offsets[i]) & 7 == 7:
                code, word = fold(code, word), 0
        out[i] = fold(code, word)


@inline
def _home(code: int, slots: Array) -> int:
    return fold(0, code) & (len(slots) - 1)


@inline
def _slot(code: int, slots: Array) -> int:
    """The slot that holds `code`, or the free one where it belongs."""
    slot = _home(code, slots)
    while slots[slot, 1] >= 0 and slots[slot, 0] != code:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def fill_slots(codes: Array, slots: Array) -> bool:
    """Enter (code, position) into `slots`, [a power of two, 2] of -1. False if a code repeats."""
    for i in range(len(codes)):
        slot = _slot(codes[i], slots)
        if slots[slot, 1] >= 0:
            return False
        slots[slot, 0], slots[slot, 1] = codes[i], i
    return True


@kernel
def look_up(codes: Array, slots: Array, out: Array) -> None:
    """The position of each code, or -1."""
    for i in range(len(codes)):
        if i + AHEAD < len(codes):
            prefetch(address(slots) + _home(codes[i + AHEAD], slots) * slots.strides[0])
        out[i] = slots[_slot(codes[i], slots), 1]
