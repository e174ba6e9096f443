"""Noticing that a user has changed an attribute in place, after its rows were gathered ahead."""

from typing import Any

from torch import Tensor

from raysample.kernels.jit import Array

_LOOKS = 61  # a prime, so that the places looked at spread over a matrix's columns


class Watched:
    """One attribute. torch counts a tensor's changes, but not those made through NumPy or `.data`,
    so some of the values are compared as well."""

    def __init__(self, values: Tensor | Array, memory: Array) -> None:
        flat = memory.reshape(-1)
        self.values, self._some = values, flat[:: len(flat) // _LOOKS + 1]
        self._is_counted = isinstance(values, Tensor) and not values.is_inference()
        self._seen: tuple[int, bytes] | None = self._look()

    def _look(self) -> tuple[int, bytes]:
        # torch has no public name for the count.
        return self.values._version if self._is_counted else 0, self._some.tobytes()  # type: ignore[union-attr]

    def has_changed(self) -> bool:
        """Once true, it stays so, even if the old values come back."""
        if self._seen is not None and self._seen != self._look():
            self._seen = None
        return self._seen is None


class Watch(dict[tuple[str, str], Watched]):
    """By table id and name. A pickled copy is empty, since nobody changes what it would hold."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Watch, ()
