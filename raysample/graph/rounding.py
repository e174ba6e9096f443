"""Refusing seed times whose type is too coarse to tell what came before them.

float32 holds Unix seconds in steps of 128. A label's time that went through it may have moved past
the label's own edge. That matters only if one of the graph's times lies that close to it.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from raysample.kernels.jit import Array
from raysample.sampling.partitions import LocalPartitions, ask_all
from raysample.store import times
from raysample.store.schema import DIGITS

if TYPE_CHECKING:
    from raysample.graph.graph import Graph

_AT_ONCE = 1 << 20  # of the graph's times


def check_not_rounded(graph: "Graph", stamps: Array, dtype: str, name: str) -> None:
    """`stamps` are float64, and were given as the type `dtype`."""
    schema, digits = graph.schema, DIGITS.get(dtype, DIGITS["float64"])
    assert schema.times is not None
    kind = schema.times.kind
    if kind == "float" and DIGITS[schema.time_dtype] <= digits:
        return
    suspects = stamps[np.isfinite(stamps)]
    if kind != "float" or _all_fit(graph, digits):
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
    for near in ask_all(graph.partitions, _find_near, after, latest, equal):
        if near is not None:
            raise ValueError(
                f"'{name}' is {dtype}, which cannot tell the graph's time "
                f"{times.as_text(near, kind)} from those around it, so a batch might show the "
                "future. Pass the times as they were before they were rounded: as integers, "
                "datetimes or float64."
            )


def _all_fit(graph: "Graph", digits: int) -> bool:
    """Whether floats with so many binary digits hold all of the graph's float times."""
    if (key := ("times fit", digits)) not in graph.facts:
        graph.facts[key] = all(ask_all(graph.partitions, _fit, digits))
    return bool(graph.facts[key])


def _time_keys(local: LocalPartitions) -> Iterator[Array]:
    arrays = local.only.arrays
    for table in local.schema.tables:
        for name in ("time", "earliest"):
            keys = arrays.get(f"{table.id}/{name}", np.empty(0, np.int64))
            yield from (keys[start : start + _AT_ONCE] for start in range(0, len(keys), _AT_ONCE))


def _fit(local: LocalPartitions, digits: int) -> bool:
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
