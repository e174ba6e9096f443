"""Users' times, and their ways to choose edges: a mask, its name, or a time range."""

from typing import TYPE_CHECKING, Any

import numpy as np

from raysample.batch.tensors import as_numbers
from raysample.kernels.jit import Array
from raysample.sampling.splits import Choice, TimeRange, has_times
from raysample.store import times
from raysample.store.schema import EdgeType, NodeType, Schema

if TYPE_CHECKING:
    from raysample.graph.graph import Graph

_LEAST_NANOSECONDS = 10**16  # four months after 1970; coarser units stay below it for centuries


def seed_times(values: Any, schema: Schema, name: str) -> Array:
    """Checked times to compare with the graph's: int64 or float64, datetimes as nanoseconds."""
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
    return stamps


def is_time_range(spec: Any) -> bool:
    is_pair = isinstance(spec, tuple) and len(spec) == 2 and all(np.ndim(end) == 0 for end in spec)
    return is_pair or isinstance(spec, slice | range)


def checked_mask(graph: "Graph", table: NodeType | EdgeType, spec: Any, name: str) -> Array:
    """A boolean for each node or edge: as given, or the attribute of that name."""
    if isinstance(spec, str) and spec not in (known := graph.payload().names(table)):
        raise ValueError(f"'{name}' is {spec!r}, but the attributes of {table.key!r} are {known}")
    mask = as_numbers(graph.rows(table, spec) if isinstance(spec, str) else spec)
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
        else int(
            times.latest_key(seed_times(end, schema, name).reshape(1), schema.times.kind, True)[0]
        )
        for end, default in zip(ends, (times.ALWAYS, times.NEVER))
    )
    if after > latest:
        raise ValueError(f"'{name}' is the time range {spec!r}, which ends before it starts")
    return TimeRange(int(after), int(latest))
