"""Compressed rows travel to a GPU as they are stored, and become floats there.

The arithmetic is that of `store/narrow.py`, so a batch has the same bits on any device.
"""

from functools import lru_cache

import torch
from torch import Tensor

from raysample.kernels.jit import Array
from raysample.kernels.widen import NAN_CODE
from raysample.store import narrow
from raysample.store.schema import Column, item_size


def is_narrow(rows: Array, column: Column) -> bool:
    """Whether a compressed column's rows are still as they are stored."""
    return rows.itemsize < item_size(column.dtype)


def as_stored(column: Column) -> Column:
    assert column.narrow is not None
    return Column("uint8" if column.narrow.dtype == "int8" else column.narrow.dtype, column.shape)


@lru_cache(maxsize=64)
def _scales_and_offsets(column: Column, device: torch.device) -> Tensor:
    return torch.tensor(narrow.scales_and_offsets(column), device=device).view(2, *column.shape)


def widened(stored: Tensor, column: Column) -> Tensor:
    """Rows in the form `as_stored`, as a batch holds them."""
    values = stored
    if stored.dtype == torch.uint8:
        scales, offsets = _scales_and_offsets(column, stored.device)
        values = (stored * scales).add_(offsets).masked_fill_(stored == NAN_CODE, torch.nan)
    return values.to(getattr(torch, column.dtype)).movedim(0, column.axis).contiguous()
