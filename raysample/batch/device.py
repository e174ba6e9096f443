"""Moving batches to a device while the trainer works."""

import math
import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raysample.batch.payload import Foreign, Payload
from raysample.batch.tensors import as_tensor
from raysample.kernels import buffers
from raysample.kernels.jit import Array
from raysample.sampling.partitions import read_rows
from raysample.store.schema import ARROW, Table

_RESIDENT_SHARE = 0.25  # of a GPU's free memory; the rest is the model's
_UPLOAD_BYTES = 1 << 26


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.pinned: list[Tensor] = []  # the blocks that it has allocated, and not yet sent


_this_thread = _ThisThread()
# The attributes of all graphs that this process keeps on devices, by device and `id`.
_uploaded = weakref.WeakValueDictionary[tuple[torch.device, int], Tensor]()


@dataclass(frozen=True)
class Device:
    """Where batches arrive. A loader may be made in one process and used in another, so nothing
    is asked of CUDA until a pass starts."""

    target: torch.device | None = None  # as the user named it; None: tensors stay where they are
    pin_memory: bool = False
    gpu: torch.device | None = None  # with its index; by default each thread's current one

    @classmethod
    def of(cls, device: Any, pin_memory: bool = False) -> "Device":
        try:
            return cls(None if device is None else torch.device(device), bool(pin_memory))
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"'device' is not a device (got {device!r}): {error}") from None

    def chosen(self) -> "Device":
        """On the trainer's thread, as a pass starts: with the GPU that all threads are to use."""
        if self.target is not None and self.is_cuda:
            return replace(self, gpu=_indexed(self.target))
        return replace(self, gpu=_indexed(torch.device("cuda")) if self._pins else None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (self.target, self.pin_memory)  # another process chooses for itself

    @property
    def is_cuda(self) -> bool:
        return self.target is not None and self.target.type == "cuda"

    @property
    def _pins(self) -> bool:
        return self.is_cuda or (self.pin_memory and torch.cuda.is_available())

    @property
    def _gpu(self) -> torch.device:
        gpu = self.gpu or self.chosen().gpu
        assert gpu is not None
        return gpu

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Memory for rows that this thread will `send`. torch keeps and reuses the pinned kind."""
        if not self._pins or 0 in shape:
            return buffers.empty(shape, dtype)
        size = math.prod(shape) * np.dtype(dtype).itemsize
        with torch.cuda.device(self._gpu):
            block = torch.empty(size, dtype=torch.uint8, pin_memory=True)
        _this_thread.pinned.append(block)
        return block.numpy().view(dtype).reshape(shape)

    def send(self, stores: Iterable[dict[str, Any]], finish: Callable[[], None]) -> None:
        """On a loader's thread: replace the tensors by their copies on the device. On a GPU,
        `finish` then works on the copies, in their stream."""
        if not self._pins:
            if self.target is not None:
                _replace_tensors(stores, lambda tensor: tensor.to(self.target))
            return
        gpu, blocks, _this_thread.pinned = self._gpu, _this_thread.pinned, []
        # A new thread is on GPU 0, where a bare stream's exit would make a CUDA context.
        with torch.cuda.device(gpu):
            if not self.is_cuda:
                _replace_tensors(stores, lambda tensor: _pinned(tensor, blocks).to(self.target))
                return
            with torch.cuda.stream(_side_stream(gpu)):
                originals = _replace_tensors(stores, lambda one: one.to(gpu, non_blocking=True))
                finish()
                (copied := torch.cuda.Event(blocking=True)).record()  # to sleep on, and not spin
            copied.synchronize()
            del originals  # only now may their buffers be reused

    def receive(self, stores: Iterable[dict[str, Any]]) -> None:
        """On the trainer's thread: keep the copies' memory until its stream is done with them."""
        for store in stores if self.is_cuda else ():
            for value in store.values():
                if isinstance(value, Tensor) and value.is_cuda:
                    value.record_stream(torch.cuda.current_stream(value.device))

    def room(self) -> int:
        """The bytes that further stored attributes may take on the device. All of them together
        get a share of the memory that would be free without them."""
        if not self.is_cuda:
            return 0
        gpu = self._gpu
        taken = sum(tensor.nbytes for (device, _), tensor in _uploaded.items() if device == gpu)
        return int((torch.cuda.mem_get_info(gpu)[0] + taken) * _RESIDENT_SHARE) - taken


def _indexed(device: torch.device) -> torch.device:
    """A bare "cuda" stands for this thread's current GPU."""
    if device.type != "cuda":
        return device
    found = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (device.index or 0) >= found:
        raise ValueError(
            f"'device' is '{device}', but torch can use {found} CUDA devices in this process. "
            "`raysample doctor` tells why."
        )
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


@cache
def _side_stream(gpu: torch.device) -> torch.cuda.Stream:
    """One for all threads and epochs, since torch reuses a freed block only in its own stream."""
    return torch.cuda.Stream(gpu)


def _replace_tensors(
    stores: Iterable[dict[str, Any]], function: Callable[[Tensor], Tensor]
) -> list[Tensor]:
    """Returns the tensors that were there before."""
    originals = []
    for store in stores:
        for name, value in store.items():
            if isinstance(value, Tensor):
                originals.append(value)
                store[name] = function(value)
    return originals


def _pinned(tensor: Tensor, blocks: list[Tensor]) -> Tensor:
    """As a view of its block, if it lies in one. torch keeps a block from reuse during a user's
    non-blocking copy, but cannot tell that a tensor from NumPy is a part of it."""
    for block in blocks if tensor.numel() else ():
        if 0 <= (offset := tensor.data_ptr() - block.data_ptr()) < len(block):
            start = offset // tensor.element_size()
            return block.view(tensor.dtype).as_strided(tensor.shape, tensor.stride(), start)
    return tensor.pin_memory()


def keep_on_device(
    payload: Payload, device: Any, room: int, resident: dict[tuple[Any, str, str], Foreign]
) -> Payload:
    """Index on the device those attributes that fit, node attributes first. `resident` holds the
    ones that are there already."""
    attributes, device, moved = payload.attributes, _indexed(torch.device(device)), {}
    for table in attributes.tables:
        for name, column in table.columns.items():
            key, size = (device, table.id, name), table.count * column.row_size
            if column.dtype == ARROW or attributes.view_of(table, name):
                continue
            if key not in resident and 0 < size <= room:
                resident[key], room = _upload(payload, table, name, device), room - size
            if key in resident:
                moved[table.id, name] = resident[key]
    rest = payload.select(lambda table, name: (table.id, name) not in moved)
    return replace(rest, foreign=rest.foreign | moved)


def _upload(payload: Payload, table: Table, name: str, device: torch.device) -> Foreign:
    column, source = table.columns[name], payload.attributes.source
    whole = torch.empty(
        table.count, *column.shape, dtype=getattr(torch, column.dtype), device=device
    )
    step = max(_UPLOAD_BYTES // column.row_size, 1)
    for start in range(0, table.count, step):
        ids = np.arange(start, min(start + step, table.count))
        rows = as_tensor(read_rows(source, table.column_array(name), ids, column), column)
        whole[start : start + step] = rows.movedim(column.axis, 0)
    values = whole.movedim(0, column.axis)
    _uploaded[device, id(values)] = values
    return Foreign(values, column.axis)
