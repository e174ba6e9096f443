"""Checks of users' plain arguments, whose errors name the argument and the value."""

from collections.abc import Collection
from numbers import Integral
from typing import Any


def checked_count(value: Any, name: str, least: int = 0) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"'{name}' must be an integer (got {value!r})")
    if int(value) < least:
        raise ValueError(f"'{name}' must be at least {least} (got {value!r})")
    return int(value)


def one_of(name: str, value: Any, allowed: Collection[str]) -> Any:
    value = getattr(value, "value", value)  # PyG's enumerations
    if value not in list(allowed):
        raise ValueError(f"'{name}' must be one of {list(allowed)} (got {value!r})")
    return value
