"""Moving batches to a device while the trainer works."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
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
_threads = threading.local()


@dataclass(frozen=True)
class Device:
    target: torch.device | None = None  # None: tensors stay where they are
    pin_memory: bool = False

    @classmethod
    def of(cls, device: Any, pin_memory: bool = False) -> "Device":
        try:
            target = None if device is None else torch.device(device)
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"'device' is not a device (got {device!r}): {error}") from None
        if target is not None and target.type == "cuda":
            if (target.index or 0) >= torch.cuda.device_count():
                found = torch.cuda.device_count()
                raise ValueError(f"'device' is {device!r}, but torch finds {found} CUDA devices")
            target = torch.device(
                "cuda", torch.cuda.current_device() if target.index is None else target.index
            )
        return cls(target, bool(pin_memory) and torch.cuda.is_available())

    @property
    def is_cuda(self) -> bool:
        return self.target is not None and self.target.type == "cuda"

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Memory for gathered rows. torch keeps and reuses the pinned kind."""
        if not (self.is_cuda or self.pin_memory) or 0 in shape:
            return buffers.empty(shape, dtype)
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        with torch.cuda.device(self.target if self.is_cuda else None):
            pinned = torch.empty(size, dtype=torch.uint8, pin_memory=True)
        return pinned.numpy().view(dtype).reshape(shape)

    def send(self, stores: Iterable[dict[str, Any]], finish: Callable[[], None]) -> None:
        """On a loader's thread: replace the tensors by their copies on the device. On a GPU,
        `finish` then works on the copies, in their stream."""
        if self.target is None and not self.pin_memory:
            return
        places = [(s, name) for s in stores for name, v in s.items() if isinstance(v, Tensor)]
        if not self.is_cuda:
            for store, name in places:
                store[name] = (
                    store[name].to(self.target) if self.target else store[name].pin_memory()
                )
            return
        streams = vars(_threads)
        if (stream := streams.get(str(self.target))) is None:
            stream = streams[str(self.target)] = torch.cuda.Stream(self.target)
        with torch.cuda.stream(stream):
            originals = [store[name] for store, name in places]
            for (store, name), tensor in zip(places, originals):
                store[name] = tensor.to(self.target, non_blocking=True)
            finish()
        stream.synchronize()  # only then may the originals' buffers be reused

    def receive(self, stores: Iterable[dict[str, Any]]) -> None:
        """On the trainer's thread: keep the copies' memory until its stream is done with them."""
        for store in stores if self.is_cuda else ():
            for value in store.values():
                if isinstance(value, Tensor) and value.is_cuda:
                    value.record_stream(torch.cuda.current_stream(self.target))

    def room(self) -> int:
        """The bytes that stored attributes may take on the device."""
        return int(torch.cuda.mem_get_info(self.target)[0] * _RESIDENT_SHARE) if self.is_cuda else 0


def keep_on_device(
    payload: Payload, device: Any, room: int, resident: dict[tuple[Any, str, str], Foreign]
) -> Payload:
    """Index on the device those attributes that fit, node attributes first. `resident` holds the
    ones that are there already."""
    attributes, moved = payload.attributes, {}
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


def _upload(payload: Payload, table: Table, name: str, device: Any) -> Foreign:
    column, source = table.columns[name], payload.attributes.source
    whole = torch.empty(
        table.count, *column.shape, dtype=getattr(torch, column.dtype), device=device
    )
    step = max(_UPLOAD_BYTES // column.row_size, 1)
    for start in range(0, table.count, step):
        ids = np.arange(start, min(start + step, table.count))
        rows = as_tensor(read_rows(source, table.column_array(name), ids, column), column)
        whole[start : start + step] = rows.movedim(column.axis, 0)
    return Foreign(whole.movedim(0, column.axis), column.axis)
