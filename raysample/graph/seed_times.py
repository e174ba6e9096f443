"""Users' times for seeds and ranges, checked against the graph's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from raysample.batch.tensors import as_numbers, dtype_name
from raysample.kernels.jit import Array
from raysample.sampling.partitions import LocalPartitions, Partitions, ask_all
from raysample.store import times
from raysample.store.schema import DIGITS

_LEAST_NANOSECONDS = 10**16  # four months after 1970; coarser units stay below it for centuries
_AT_ONCE = 1 << 20  # of the graph's times


def seed_times(partitions: Partitions, facts: dict[Any, Any], values: Any, name: str) -> Array:
    """Checked times to compare with the graph's: int64 or float64, datetimes as nanoseconds.

    `facts` keeps what takes a pass over the graph to learn.
    """
    schema = partitions.schema
    assert schema.times is not None
    given, is_dated = as_numbers(values), schema.times.kind == "datetime"
    if is_dated and given.dtype.kind == "U":
        given = given.astype("datetime64")
    stamps = times.checked(given, name) if given.size else np.empty(given.shape, np.int64)
    if stamps.dtype.kind == "M":
        if not is_dated:
            raise TypeError(f"'{name}' holds datetimes, but the graph's times are numbers")
        return stamps.view(np.int64)
    is_far = max(-schema.times.first, schema.times.last) > 10 * _LEAST_NANOSECONDS
    if is_dated and is_far and stamps.any() and np.abs(stamps).max() < _LEAST_NANOSECONDS:
        raise ValueError(
            f"'{name}' holds numbers such as {stamps.flat[0]}, but the graph's times are "
            "datetimes. Pass datetimes, or nanoseconds since 1970."
        )
    if stamps.dtype.kind == "f":
        dtype = values.dtype if isinstance(values, Tensor) else given.dtype
        _check_not_rounded(partitions, facts, stamps, dtype_name(dtype), name)
    return stamps


def _check_not_rounded(
    partitions: Partitions, facts: dict[Any, Any], stamps: Array, dtype: str, name: str
) -> None:
    """float32 holds Unix seconds in steps of 128, so a label's time that went through it may have
    moved past the label's own edge. That matters only if one of the graph's times is that close."""
    schema, digits = partitions.schema, DIGITS.get(dtype, DIGITS["float64"])
    assert schema.times is not None
    kind = schema.times.kind
    if kind == "float" and DIGITS[schema.time_dtype] <= digits:
        return
    suspects = stamps[np.isfinite(stamps)]
    if kind == "float" and ("times fit", digits) not in facts:
        facts["times fit", digits] = all(ask_all(partitions, _fit, digits))
    if kind != "float" or facts["times fit", digits]:
        suspects = suspects[times.lack_units(suspects, digits)]
    if not len(suspects):
        return
    suspects = np.unique(suspects)
    # Of float64 itself, half a step cannot be added.
    half_step = np.ldexp(0.5, np.frexp(suspects)[1] - min(digits, DIGITS["float64"] - 1))
    after = times.latest_key(suspects - half_step, kind, strict=True)
    latest = times.latest_key(suspects + half_step, kind, strict=False)
    if not ((latest >= schema.times.first) & (after < schema.times.last)).any():
        return
    # A time that equals the seed's leaves no doubt, unless even whole units were lost.
    equal = np.where(
        times.lack_units(suspects, digits), after, times.latest_key(suspects, kind, False)
    )
    for near in ask_all(partitions, _find_near, after, latest, equal):
        if near is not None:
            raise ValueError(
                f"'{name}' is {dtype}, which cannot tell the graph's time "
                f"{times.as_text(near, kind)} from those around it, so a batch might show the "
                "future. Pass the times as they were before they were rounded: as integers, "
                "datetimes or float64."
            )


def _time_keys(local: LocalPartitions) -> Iterator[Array]:
    partition = local.only
    for table in local.schema.tables:
        for name in ("time", "earliest"):
            stored = partition.stored.get(f"{table.id}/{name}")
            keys = stored.whole() if stored else np.empty(0, np.int64)
            yield from (keys[start : start + _AT_ONCE] for start in range(0, len(keys), _AT_ONCE))


def _fit(local: LocalPartitions, digits: int) -> bool:
    """Whether floats with so many binary digits hold all of a partition's float times."""
    floats = (times.from_keys(keys, "float") for keys in _time_keys(local))
    return all(np.array_equal(times.rounded(some, digits), some) for some in floats)


def _find_near(local: LocalPartitions, after: Array, latest: Array, equal: Array) -> int | None:
    """A key that lies in one of the sorted ranges (after, latest], and is not its `equal`."""
    for keys in _time_keys(local):
        ranges = np.searchsorted(after, keys) - 1
        near = keys[(ranges >= 0) & (keys <= latest[ranges]) & (keys != equal[ranges])]
        if len(near):
            return int(near[0])
    return None
