"""Integer, float and datetime times as int64 keys that compare exactly as the times do."""

from collections.abc import Iterable
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from raysample.kernels.jit import Array
from raysample.store.schema import DIGITS, Schema, TimeKind

NEVER, ALWAYS = np.iinfo(np.int64).max, np.iinfo(np.int64).min
_LARGEST_FLOAT = 2.0**63 - 1024  # that an int64 can hold


def checked(values: Any, name: str) -> Array:
    """Times as int64, float64 or datetime64[ns]."""
    times = np.asarray(values)
    if times.dtype == object:  # `datetime` objects, with or without a zone
        times = pa.array(times.ravel()).to_numpy(zero_copy_only=False).reshape(times.shape)
    if times.dtype.kind not in "iufM":
        raise TypeError(f"'{name}' must hold integers, floats or datetimes (got {times.dtype})")
    if times.dtype.kind in "fM" and np.isnan(times).any():
        raise ValueError(f"'{name}' has no time at position {np.argmax(np.isnan(times))}")
    wide = times.astype(
        {"f": "float64", "M": "datetime64[ns]"}.get(times.dtype.kind, "int64"), copy=False
    )
    if times.dtype.kind in "uM" and wide is not times:
        wrapped = wide < 0 if times.dtype.kind == "u" else wide.astype(times.dtype) != times
        if wrapped.any():
            raise ValueError(
                f"'{name}' holds {times[wrapped].flat[0]}, which does not fit in 64 bits "
                "(datetimes must lie between the years 1678 and 2262)"
            )
    return wide


def common_kind(times: Iterable[Array], name: str) -> TimeKind:
    kinds = {array.dtype.kind for array in times}
    if "M" in kinds and len(kinds) > 1:
        raise TypeError(f"'{name}' holds datetimes for some types and numbers for others")
    return "datetime" if "M" in kinds else "float" if "f" in kinds else "integer"


def to_keys(times: Array, kind: TimeKind, name: str) -> Array:
    """The keys of a graph's own checked times."""
    if kind == "float" and times.dtype.kind == "i" and _rounding(times).any():
        raise ValueError(f"'{name}' mixes floats with integers that a float cannot hold exactly")
    return latest_key(times, kind, strict=False)


def from_keys(keys: Array, kind: TimeKind) -> Array:
    """Times as batches carry them: float64 or int64, datetimes as nanoseconds since 1970."""
    return np.copysign(np.abs(keys).view(np.float64), keys) if kind == "float" else keys


def as_text(key: int, kind: TimeKind) -> str:
    if kind == "datetime":
        return str(np.datetime_as_string(np.datetime64(key, "ns"), unit="auto"))
    return str(from_keys(np.array([key]), kind)[0])


def _rounding(integers: Array) -> Array:
    """The sign of the error in converting to floats."""
    floats = integers.astype(np.float64)
    back = np.minimum(floats, _LARGEST_FLOAT).astype(np.int64)
    return np.where(floats > _LARGEST_FLOAT, 1, np.sign(back - integers))


def latest_key(times: Array, kind: TimeKind, strict: bool) -> Array:
    """The greatest key of this kind whose time is <= each of `times`, or < if `strict`."""
    if times.dtype.kind == "M":
        times = times.view(np.int64)
    if kind == "float":
        bits = times.astype(np.float64, copy=False).view(np.int64)
        keys = np.where(bits < 0, -(bits & NEVER), bits)
        return keys - (strict if times.dtype.kind == "f" else _rounding(times) > -int(strict))
    if times.dtype.kind == "f":
        whole = np.ceil(times) if strict else np.floor(times)
        keys = np.clip(whole, -_LARGEST_FLOAT, _LARGEST_FLOAT).astype(np.int64) - strict
        return np.where(whole > _LARGEST_FLOAT, NEVER, keys)
    return np.maximum(times, ALWAYS + 1) - 1 if strict else times


def rounded(times: Array, digits: int) -> Array:
    """The nearest floats with so many binary digits, as float64."""
    fractions, exponents = np.frexp(times.astype(np.float64))
    nearest: Array = np.ldexp(np.rint(np.ldexp(fractions, digits)), exponents - digits)
    return nearest


def lack_units(times: Array, digits: int) -> Array:
    """Whether floats with so many binary digits skip whole numbers around these."""
    lacking: Array = np.isfinite(times) & (np.abs(times) >= 2.0**digits)
    return lacking


def visible_key(times: Array, schema: Schema, strict: bool) -> Array:
    """The greatest key that is surely at or before each of `times`, or before it if `strict`.

    If the graph's times are floats, the one nearest to a seed's may have been later than the seed
    before it was rounded. It counts as later, unless the seed's time is that very float.
    """
    assert schema.times is not None
    keys = latest_key(times, schema.times.kind, strict)
    if schema.times.kind != "float":
        return keys
    nearest = rounded(times, digits := DIGITS[schema.time_dtype])
    in_doubt = (nearest != times) | lack_units(nearest, digits)
    # A seed's own time may have been rounded up, past times of another type that are exact.
    earliest = np.where(lack_units(nearest, digits), _moved(nearest, -1, digits), nearest)
    before = np.minimum(latest_key(nearest, "float", True), latest_key(earliest, "float", False))
    return np.where(in_doubt, np.minimum(keys, before), keys)


def _moved(times: Array, direction: int, digits: int) -> Array:
    """By at least half a step of floats with so many binary digits, and at most a whole one."""
    moved: Array = times * (1 + direction * np.sign(times) * 2.0**-digits)
    return moved


def happened_key(times: Array, schema: Schema) -> Array:
    """The greatest key that may be at or before each of `times`, though it was rounded."""
    assert schema.times is not None
    keys = latest_key(times, schema.times.kind, strict=False)
    if schema.times.kind != "float":
        return keys
    nearest = rounded(times, digits := DIGITS[schema.time_dtype])
    nearest = np.where(lack_units(nearest, digits), _moved(nearest, 1, digits), nearest)
    latest: Array = np.maximum(keys, latest_key(nearest, "float", strict=False))
    return latest


def key_before_window(times: Array, window: float, kind: TimeKind) -> Array:
    """The greatest key whose time is < `times - window`."""
    if times.dtype.kind == "i" and (kind != "float" or isinstance(window, int)):
        length = int(min(window, NEVER))
        return latest_key(np.maximum(times, ALWAYS + length) - length, kind, strict=True)
    return latest_key(times - float(window), kind, strict=True)


def checked_window(window: Any, kind: TimeKind) -> float:
    """`time_window` as a plain number in the unit of the times."""
    is_duration = isinstance(window, timedelta | np.timedelta64)
    if is_duration != (kind == "datetime") or not (is_duration or isinstance(window, Real)):
        wanted = "a timedelta" if kind == "datetime" else "a number"
        raise TypeError(f"'time_window' must be {wanted} for {kind} times (got {window!r})")
    length = np.timedelta64(window, "ns").astype(np.int64) if is_duration else window
    if not length >= 0:
        raise ValueError(f"'time_window' must not be negative (got {window!r})")
    return int(length) if isinstance(length, int | np.integer) else float(length)
