"""Reused memory for the kernels' outputs, since fresh pages cost as much as filling them.

A buffer returns to the pool when the last array or tensor that refers to it is gone, so nothing
that a user holds ever changes. The pool lives as long as some object holds the result of `keep()`,
and gives back the buffers of a size that has not been asked for in some seconds.
"""

import math
import threading
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from raysample.kernels.jit import Array, compiled_form
from raysample.kernels.memory import LINE

Allocate: TypeAlias = Callable[[tuple[int, ...], Any], Array]  # as `empty`

_SMALL = 1 << 17  # the system's allocator reuses blocks below this size well
_IDLE_PER_SIZE = 16
_WORTH_SWEEPING = 1 << 26  # bytes in a pool
SWEEP_SECONDS = 2.0


class Pool:
    """Idle buffers by size, and idle scratch tables by kind."""

    def __init__(self) -> None:
        self.idle: defaultdict[int, deque[memoryview]] = defaultdict(
            lambda: deque(maxlen=_IDLE_PER_SIZE)
        )
        self.tables: defaultdict[Any, deque[Any]] = defaultdict(deque)
        self.asked_for: set[int] = set()  # sizes, since the last sweep
        self._sweeper: threading.Thread | None = None

    def size(self) -> int:
        """Its bytes, with those that are lent out."""
        idle = sum(capacity * len(some) for capacity, some in self.idle.copy().items())
        return idle + sum(len(memory) for _, memory in _leases.copy().values())

    def grow(self, capacity: int) -> memoryview:
        is_swept = self._sweeper is not None and self._sweeper.is_alive()
        if not is_swept and self.size() + capacity > _WORTH_SWEEPING:
            self._sweeper = threading.Thread(None, _sweep, "pool", [weakref.ref(self)], daemon=True)
            self._sweeper.start()
        fresh = np.empty(capacity + LINE, np.uint8)
        return fresh[-fresh.ctypes.data % LINE :][:capacity].data

    def sweep(self) -> bool:
        """Returns whether a later sweep may find more."""
        asked_for, self.asked_for = self.asked_for, set()
        for capacity in self.idle.copy().keys() - asked_for:
            self.idle[capacity].clear()
        if not asked_for:
            self.tables.clear()
        return bool(asked_for) or self.size() > _WORTH_SWEEPING

    def __reduce__(self) -> tuple[Any, ...]:
        return keep, ()


_current = weakref.ref(Pool())
_leases: dict[int, tuple[Any, memoryview]] = {}


def _sweep(reference: "weakref.ref[Pool]") -> None:
    is_needed = True
    while is_needed:
        time.sleep(SWEEP_SECONDS)
        is_needed = (pool := reference()) is not None and pool.sweep()
        del pool


def keep() -> Pool:
    """This process's pool."""
    global _current
    pool = _current()
    if pool is None:
        pool = Pool()
        _current = weakref.ref(pool)
    return pool


def empty(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """Like `np.empty`. A large array comes from the pool and starts on a cache line."""
    count = int(math.prod(shape) if isinstance(shape, tuple) else shape)
    if 8 * count < _SMALL or (size := count * np.dtype(dtype).itemsize) < _SMALL:
        return np.empty(shape, dtype)
    capacity = 1 << (size - 1).bit_length()  # pages past `size` cost nothing until written
    (pool := keep()).asked_for.add(capacity)
    try:
        memory = pool.idle[capacity].pop()
    except IndexError:
        memory = pool.grow(capacity)
    # Every view of `lease` refers to it, since NumPy looks no further than to a memoryview.
    lease = np.frombuffer(memory[:size], dtype)
    watch = weakref.ref(lease, _give_back)
    _leases[id(watch)] = watch, memory
    return lease.reshape(shape)


@compiled_form(empty)
def _empty_in_kernel(shape: int, dtype: Any) -> Array:
    return np.empty(shape, dtype)


def take(values: Array, positions: Array) -> Array:
    """The rows at checked positions."""
    out = empty((len(positions), *values.shape[1:]), values.dtype)
    return values.take(positions, 0, out, "clip")  # to check them, NumPy would make a copy


def _give_back(watch: Any, leases: dict[int, tuple[Any, memoryview]] = _leases) -> None:
    _, memory = leases.pop(id(watch))
    if _current is not None and (pool := _current()) is not None:  # None as the interpreter exits
        pool.idle[len(memory)].append(memory)
