"""Users' times, and their ways to choose edges: a mask, its name, or a time range."""

from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from raysample.batch.tensors import as_numbers, dtype_name
from raysample.graph.rounding import check_not_rounded
from raysample.kernels.jit import Array
from raysample.sampling.splits import Choice, TimeRange, has_times
from raysample.store import times
from raysample.store.schema import EdgeType, NodeType

if TYPE_CHECKING:
    from raysample.graph.graph import Graph

_LEAST_NANOSECONDS = 10**16  # four months after 1970; coarser units stay below it for centuries


def seed_times(graph: "Graph", values: Any, name: str) -> Array:
    """Checked times to compare with the graph's: int64 or float64, datetimes as nanoseconds."""
    schema = graph.schema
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
        check_not_rounded(graph, stamps, dtype_name(dtype), name)
    return stamps


def is_time_range(spec: Any) -> bool:
    is_pair = isinstance(spec, tuple) and len(spec) == 2 and all(np.ndim(end) == 0 for end in spec)
    return is_pair or isinstance(spec, slice | range)


def is_mask(values: Any, table: NodeType | EdgeType, name: str) -> bool:
    """Where ids may stand too. Integers that could be either are an error."""
    numbers = as_numbers(values)
    if numbers.size == table.count > 2 and _are_zeros_and_ones(numbers):
        raise ValueError(
            f"'{name}' holds {table.count} zeros and ones, which may be a mask or the ids 0 and 1. "
            "For a mask, pass booleans: `mask.bool()`."
        )
    return bool(numbers.dtype == np.bool_)


def _are_zeros_and_ones(numbers: Array) -> bool:
    return (
        numbers.dtype.kind in "iu" and numbers.max(initial=0) <= 1 and numbers.min(initial=0) >= 0
    )


def checked_mask(graph: "Graph", table: NodeType | EdgeType, spec: Any, name: str) -> Array:
    """A boolean for each node or edge: as given, or the attribute of that name."""
    if isinstance(spec, str) and spec not in (known := graph.payload().names(table)):
        raise ValueError(f"'{name}' is {spec!r}, but the attributes of {table.key!r} are {known}")
    mask = as_numbers(graph.rows(table, spec) if isinstance(spec, str) else spec)
    if hasattr(spec, "iloc") and not spec.index.is_monotonic_increasing:
        raise ValueError(
            f"'{name}' has a pandas index that is not in order. For a mask that goes by the index, "
            "pass `mask.sort_index()`; for one that goes by position, `mask.to_numpy()`."
        )
    mask = mask.astype(np.bool_) if _are_zeros_and_ones(mask) else mask
    if mask.dtype != np.bool_ or mask.shape != (table.count,):
        raise ValueError(
            f"'{name}' must be a mask of {table.count} booleans (got {mask.dtype} of shape "
            f"{mask.shape}{f' in {spec!r}' * isinstance(spec, str)})"
        )
    return mask


def edge_choice(graph: "Graph", edge_type: EdgeType, spec: Any, name: str) -> Choice:
    """A time range holds its start and not its stop; either may be None."""
    if not is_time_range(spec):
        return np.packbits(checked_mask(graph, edge_type, spec, name), bitorder="little")
    schema = graph.partitions.schema
    if schema.times is None or not has_times(schema, edge_type):
        raise ValueError(f"'{name}' is the time range {spec!r}, but {edge_type.key} has no times")
    if getattr(spec, "step", None) not in (None, 1):
        raise ValueError(f"'{name}' is a time range, which takes no step (got {spec!r})")
    ends = spec if isinstance(spec, tuple) else (spec.start, spec.stop)
    after, latest = (
        default
        if end is None
        else int(times.visible_key(seed_times(graph, end, name).reshape(1), schema, True)[0])
        for end, default in zip(ends, (times.ALWAYS, times.NEVER))
    )
    if after > latest:
        raise ValueError(f"'{name}' is the time range {spec!r}, which ends before it starts")
    return TimeRange(int(after), int(latest))
