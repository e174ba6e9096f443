"""Checks of users' arguments, whose errors name the argument and the value."""

from collections.abc import Collection
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np

from raysample.kernels.jit import Array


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


@cache
def _as_unsigned(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], int]:
    return np.dtype(dtype.str.replace("i", "u")), int(np.iinfo(dtype).max) + 1


def checked_ids(values: Any, count: int, name: str) -> Array:
    """`values` as an array of ids below `count`."""
    ids = np.asarray(values)
    if ids.size == 0:
        return ids.astype(np.int64)
    if ids.dtype.kind not in "iu":
        raise TypeError(f"'{name}' must hold integer ids (got {ids.dtype})")
    unsigned, limit = _as_unsigned(ids.dtype)  # in which a negative id is at least `limit`
    if (seen := ids.view(unsigned)).item(seen.argmax()) >= min(count, limit):
        bad = ids[(ids < 0) | (ids >= count)].flat[0]
        raise ValueError(f"'{name}' holds the id {bad}, which is out of range [0, {count})")
    return ids


def checked_weights(values: Any, count: int, name: str) -> Array:
    """`values` as `count` float64 weights."""
    weights = np.asarray(values)
    if weights.shape not in ((count,), (count, 1)) or weights.dtype.kind not in "biuf":
        raise ValueError(
            f"'{name}' needs to match the number of nodes or edges, with one number for each of "
            f"{count} (got {weights.dtype} of shape {weights.shape})"
        )
    weights = np.ascontiguousarray(weights.reshape(count), np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        if count and not (weights.min() >= 0 and np.isfinite(weights.sum())):
            at = np.argmax(np.where(weights >= 0, weights, np.inf))
            raise ValueError(
                f"'{name}' holds the weight {weights[at]} at position {at}; weights must not be "
                "negative or NaN, and their sum must be finite"
            )
    return weights
