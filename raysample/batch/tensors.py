"""Tensors as NumPy arrays and back, without a copy, also for dtypes that NumPy lacks."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raysample.kernels.jit import Array
from raysample.store.schema import Column

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


@cache
def _is_in_numpy(dtype: torch.dtype) -> bool:
    return hasattr(np, dtype_name(dtype))


def as_bits(tensor: Tensor) -> Array:
    """The tensor's memory. A dtype such as bfloat16 comes as integers of its size."""
    if not _is_in_numpy(tensor.dtype):
        tensor = tensor.detach().view(_BITS[tensor.element_size()])
    return tensor.numpy(force=True)


def as_numbers(values: Any) -> Array:
    """A user's ids, times or weights, from a tensor on any device or anything array-like."""
    if not isinstance(values, Tensor):
        return np.asarray(values)
    values = values if _is_in_numpy(values.dtype) else values.float()
    return values.numpy(force=values.requires_grad or not values.is_cpu)  # forcing takes longer


def as_tensor(rows: Array, column: Column) -> Tensor:
    """The inverse of `as_bits`, for rows that may have been flattened."""
    if rows.ndim != 1 + len(column.shape):
        rows = rows.reshape(len(rows) // max(math.prod(column.shape), 1), *column.shape)
    tensor = torch.from_numpy(rows)
    if tensor.dtype is not (dtype := getattr(torch, column.dtype)):
        tensor = tensor.view(dtype)
    return tensor.movedim(0, column.axis).contiguous() if column.axis else tensor


def queued_copy(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`, which from pageable memory would wait for all of a GPU's work."""
    if device.type != "cuda" or not tensor.is_cpu:
        return tensor.to(device)
    with torch.cuda.device(device):
        return tensor.pin_memory().to(device, non_blocking=True)


def zeroed(values: Tensor, mask: Tensor) -> Tensor:
    """With zeros where the mask is set, also for the dtypes that torch stores but cannot fill."""
    if values.requires_grad or values.is_complex():
        return values.masked_fill(mask, 0)
    return values.view(_BITS[values.element_size()]).masked_fill(mask, 0).view(values.dtype)
