"""Checks of the shapes of the arrays that BESS takes."""

from typing import Any

import numpy as np

from raysample.kernels.jit import Array
from raysample.store.checks import checked_ids

MOST_IDS = 2**31  # batches hold int32


def ids(name: str, values: Any, bound: int, shape: tuple[int | None, ...] | None = None) -> Array:
    """An integer array with values in [0, bound). In `shape`, None stands for any length."""
    array = checked_ids(values, bound, name)
    if shape is not None and (
        array.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, array.shape))
    ):
        wanted = ", ".join("n" if n is None else str(n) for n in shape)
        raise ValueError(f"'{name}' must have the shape [{wanted}], not {list(array.shape)}")
    return array


def candidates(name: str, values: Any, n_entity: int, n_triple: int | None = None) -> Array:
    """Entities as int32 [1 or n_triple, k]."""
    array = np.atleast_2d(ids(name, values, n_entity))
    if (
        array.ndim != 2
        or not array.shape[1]
        or (n_triple is not None and len(array) not in (1, n_triple))
    ):
        raise ValueError(
            f"'{name}' must have one row of candidates, or one for each triple"
            f"{'' if n_triple is None else f' ({n_triple})'}, not the shape {list(array.shape)}"
        )
    return np.ascontiguousarray(array, np.int32)


def type_offsets(offsets: Any, n_entity: int) -> Array:
    """The first id of each entity type, from a sequence or the values of a dict."""
    firsts = list(offsets.values()) if isinstance(offsets, dict) else offsets
    array = ids("type_offsets", firsts, n_entity + 1, (None,)).astype(np.int64)
    if not len(array) or array[0] != 0 or (np.diff(array) < 0).any():
        raise ValueError(f"'type_offsets' must start at 0 and ascend, not {array.tolist()}")
    return array
