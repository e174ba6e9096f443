"""Users' ways to choose nodes and edges: a mask, or a time range."""

from collections.abc import Callable
from typing import Any

import numpy as np

from raysample.batch.tensors import as_numbers
from raysample.kernels.jit import Array
from raysample.sampling.splits import TimeRange, has_times
from raysample.store import times
from raysample.store.schema import EdgeType, NodeType, Schema


def is_time_range(spec: Any) -> bool:
    is_pair = isinstance(spec, tuple) and len(spec) == 2 and all(np.ndim(end) == 0 for end in spec)
    return is_pair or isinstance(spec, slice | range)


def is_mask(values: Any, table: NodeType | EdgeType, schema: Schema, name: str) -> bool:
    """Where ids may stand too. Integers that could be a mask, of any type, are an error."""
    numbers = as_numbers(values)
    sizes = [other.count for other in schema.node_types]
    has_a_masks_size = numbers.size >= table.count or numbers.size in sizes
    may_be_mask = (
        has_a_masks_size and min(numbers.size, table.count) > 2 and _are_zeros_and_ones(numbers)
    )
    # Of any other size than the table's, one value throughout is a node that is asked for often.
    if may_be_mask and (numbers.size == table.count or numbers.min() < numbers.max()):
        raise ValueError(
            f"'{name}' holds {numbers.size} zeros and ones, which may be a mask or the ids 0 and "
            "1. For a mask, pass booleans: `mask.bool()`."
        )
    return bool(numbers.dtype == np.bool_)


def _are_zeros_and_ones(numbers: Array) -> bool:
    return (
        numbers.dtype.kind in "iu" and numbers.max(initial=0) <= 1 and numbers.min(initial=0) >= 0
    )


def checked_mask(table: NodeType | EdgeType, spec: Any, name: str) -> Array:
    """A boolean for each node or edge."""
    mask = as_numbers(spec)
    if hasattr(spec, "iloc") and not spec.index.is_monotonic_increasing:
        raise ValueError(
            f"'{name}' has a pandas index that is not in order. For a mask that goes by the index, "
            "pass `mask.sort_index()`; for one that goes by position, `mask.to_numpy()`."
        )
    mask = mask.astype(np.bool_) if _are_zeros_and_ones(mask) else mask
    if mask.dtype != np.bool_ or mask.shape != (table.count,):
        raise ValueError(
            f"'{name}' must be a mask of {table.count} booleans (got {mask.dtype} of shape "
            f"{mask.shape})"
        )
    return mask


def time_range(
    schema: Schema, edge_type: EdgeType, spec: Any, name: str, checked: Callable[[Any, str], Array]
) -> TimeRange:
    """It holds its start and not its stop; either may be None. `checked` checks a time."""
    if schema.times is None or not has_times(schema, edge_type):
        raise ValueError(f"'{name}' is the time range {spec!r}, but {edge_type.key} has no times")
    if getattr(spec, "step", None) not in (None, 1):
        raise ValueError(f"'{name}' is a time range, which takes no step (got {spec!r})")
    ends = spec if isinstance(spec, tuple) else (spec.start, spec.stop)
    after, latest = (
        default
        if end is None
        else int(times.visible_key(checked(end, name).reshape(1), schema, True)[0])
        for end, default in zip(ends, (times.ALWAYS, times.NEVER))
    )
    if after > latest:
        raise ValueError(f"'{name}' is the time range {spec!r}, which ends before it starts")
    return TimeRange(int(after), int(latest))
