"""Hash tables in one array, which processes can share: from users' keys to ids, and sets."""

from collections.abc import Sequence

import numpy as np

from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import AHEAD, address, multiply_high, prefetch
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
    return multiply_high(fold(0, code), len(slots))


@inline
def slot_of(code: int, slots: Array) -> int:
    """The slot that holds `code`, or the free one where it belongs."""
    slot = _home(code, slots)
    while slots[slot, 1] >= 0 and slots[slot, 0] != code:
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot


@kernel
def fill_slots(codes: Array, slots: Array) -> bool:
    """Enter (code, position) into `slots`, a longer table of -1. False if a code repeats."""
    for i in range(len(codes)):
        slot = slot_of(codes[i], slots)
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
        out[i] = slots[slot_of(codes[i], slots), 1]


@inline
def _member_slot(code: int, members: Array) -> int:
    """A set holds well-mixed codes, with their lowest bit set. 0 marks a free slot."""
    slot = multiply_high(code, len(members))
    while members[slot] != 0 and members[slot] != code | 1:
        slot = slot + 1 if slot + 1 < len(members) else 0
    return slot


@kernel
def _add_members(codes: Array, members: Array) -> None:
    for i in range(len(codes)):
        members[_member_slot(codes[i] | 1, members)] = codes[i] | 1


def set_of(pieces: Sequence[Array]) -> Array:
    """The set of some arrays of hashes."""
    members = np.zeros(2 * sum(map(len, pieces)) + 1, np.int64)
    for codes in pieces:
        _add_members(codes, members)
    return members


@kernel
def mark_members(codes: Array, members: Array, marks: Array) -> None:
    for i in range(len(codes)):
        if i + AHEAD < len(codes):
            prefetch(address(members) + 8 * multiply_high(codes[i + AHEAD], len(members)))
        marks[i] |= members[_member_slot(codes[i] | 1, members)] != 0
