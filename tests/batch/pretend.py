"""Two pretended GPUs, with the rules of torch's CUDA side. Their tensors stay on the CPU.

- Each thread has a current GPU, at first GPU 0, and a current stream on each.
- Choosing a GPU or a stream makes a context there, and so does pinning memory. Only the exit of
  `torch.cuda.device` goes back to a GPU without making one.
- A copy holds up its thread, unless it is non-blocking and from pinned memory.
- During a copy torch keeps a pinned block from reuse only if it can tell the block: by the tensor's
  storage, or by the address at which the block starts.
"""

import threading
import weakref
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch import Tensor

EMPTY, TO = torch.empty, Tensor.to


class Copy(NamedTuple):
    gpu: int
    stream: object
    blocks: bool
    is_tracked: bool


class _Thread(threading.local):
    def __init__(self):
        self.gpu, self.streams = 0, {}


class PretendedGpus:
    def __init__(self, monkeypatch, memory=1 << 20):
        self.memory, self.used = memory, [0, 0]
        self.contexts, self.copies, self._thread = set(), [], _Thread()
        self._pinned = weakref.WeakSet()  # storages
        self._default_streams = [self._new_stream(gpu) for gpu in (0, 1)]
        event = SimpleNamespace(record=lambda: None, synchronize=lambda: None)
        for name, stand_in in {
            "is_available": lambda: True,
            "device_count": lambda: 2,
            "current_device": lambda: self._thread.gpu,
            "set_device": self._set_device,
            "_exchange_device": self._enter_device,
            "_maybe_exchange_device": self._leave_device,
            "Stream": self._new_stream,
            "Event": lambda blocking: event,
            "current_stream": self._current_stream,
            "set_stream": self._set_stream,
            "mem_get_info": lambda gpu: (memory - self.used[self._index(gpu)], memory),
        }.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
        monkeypatch.setattr(torch, "empty", self._empty)
        monkeypatch.setattr(Tensor, "to", lambda *args, **options: self._to(*args, **options))
        monkeypatch.setattr(Tensor, "pin_memory", lambda tensor: self._pin(tensor))

    def _index(self, device):
        index = device if device is None or isinstance(device, int) else torch.device(device).index
        return self._thread.gpu if index is None else index

    def _set_device(self, device):
        self._thread.gpu = self._index(device)
        self.contexts.add(self._thread.gpu)

    def _enter_device(self, index):
        before = self._thread.gpu
        self._set_device(index)
        return before

    def _leave_device(self, before):
        self._thread.gpu = before

    def _new_stream(self, device):
        stream = type("Stream", (), {"synchronize": lambda _: None})()
        stream.device = torch.device("cuda", self._index(device))
        return stream

    def _current_stream(self, device=None):
        gpu = self._index(device)
        return self._thread.streams.get(gpu, self._default_streams[gpu])

    def _set_stream(self, stream):
        self._set_device(stream.device)
        self._thread.streams[stream.device.index] = stream

    def _empty(self, *shape, pin_memory=False, device=None, **options):
        tensor = EMPTY(*shape, device=None if _is_gpu(device) else device, **options)
        if pin_memory:
            self.contexts.add(self._thread.gpu)
            self._pinned.add(tensor.untyped_storage())
        if _is_gpu(device):
            self._take(gpu := self._index(device), tensor.nbytes)
            weakref.finalize(tensor.untyped_storage(), self._take, gpu, -tensor.nbytes)
        return tensor

    def _take(self, gpu, size):
        self.contexts.add(gpu)
        self.used[gpu] += size

    def _block_of(self, tensor):
        blocks = self._pinned.copy()
        return next((b for b in blocks if 0 <= tensor.data_ptr() - b.data_ptr() < len(b)), None)

    def _pin(self, tensor):
        if self._block_of(tensor) is not None:
            return tensor
        return self._empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)

    def _to(self, tensor, *args, **options):
        if not _is_gpu(device := args[0] if args else options.get("device")):
            return TO(tensor, *args, **options)
        self.contexts.add(gpu := self._index(device))
        block = self._block_of(tensor)
        blocks = block is None or not options.get("non_blocking")
        starts = tensor.untyped_storage().data_ptr(), tensor.data_ptr()
        is_tracked = block is not None and block.data_ptr() in starts
        self.copies.append(Copy(gpu, self._current_stream(gpu), blocks, is_tracked))
        return tensor.clone()


def _is_gpu(device):
    return isinstance(device, str | torch.device) and torch.device(device).type == "cuda"
