"""A strict stand-in for PopTorch's asynchronous loader. It runs on Python 3.8 too.

Like the real one it pickles the dataset into a spawned worker, which starts each epoch ahead of
time; it sizes its buffers from the first item; and it overwrites an item at the next fetch.
"""

import enum
import multiprocessing
import queue
import types

import torch

DataLoaderMode = enum.Enum("DataLoaderMode", "Sync Async")
SharingStrategy = enum.Enum("SharingStrategy", "SharedMemory FileSystem")
_ASYNC_OPTIONS = {"buffer_size", "early_preload", "load_indefinitely", "sharing_strategy"}


class Options:
    def __init__(self, processes=1):
        self.Distributed = types.SimpleNamespace(numProcesses=processes)


class DataLoader:
    def __init__(
        self,
        options,
        dataset,
        batch_size=1,
        drop_last=True,
        auto_distributed_partitioning=True,
        mode=DataLoaderMode.Sync,
        async_options=None,
        **torch_options,
    ):
        async_options = async_options or {}
        assert isinstance(options, Options)
        assert batch_size is None, "items are whole steps"
        assert mode is DataLoaderMode.Async
        assert set(async_options) <= _ASYNC_OPTIONS
        if isinstance(dataset, torch.utils.data.IterableDataset):
            assert options.Distributed.numProcesses == 1 or not auto_distributed_partitioning
        self._loader = torch.utils.data.DataLoader(dataset, batch_size=None, **torch_options)
        spawn = multiprocessing.get_context("spawn")
        self._items, self._stop = spawn.Queue(async_options.get("buffer_size", 3)), spawn.Event()
        self._worker = spawn.Process(target=_work, args=(self._loader, self._items, self._stop))
        self._worker.start()
        self._buffers = {}

    def __len__(self):
        return len(self._loader)

    def __iter__(self):
        for item in iter(lambda: self._items.get(timeout=120), None):
            if isinstance(item, Exception):
                raise item
            for key, array in item.items():
                tensor = torch.from_numpy(array)
                self._buffers.setdefault(key, torch.empty_like(tensor)).copy_(tensor)
            yield dict(self._buffers)

    def terminate(self):
        self._stop.set()
        self._worker.join()


def _work(loader, items, stop):
    items.cancel_join_thread()
    for message in _messages(loader):
        while not stop.is_set():
            try:
                items.put(message, timeout=0.05)
                break
            except queue.Full:
                pass
        if stop.is_set():
            return
    stop.wait()


def _messages(loader):
    """Items, with None after each epoch, until an error."""
    first = None
    try:
        while True:
            layout = None
            for item in loader:
                assert type(item) is dict, "an item is a flat dict"
                assert all(type(value) is torch.Tensor for value in item.values())
                layout = [(key, value.shape, value.dtype) for key, value in item.items()]
                first = first or layout
                assert layout == first, f"{layout} does not fit the buffers for {first}"
                yield {key: value.numpy().copy() for key, value in item.items()}
            assert layout, "the dataset is empty"
            yield None
    except Exception as error:
        yield error
