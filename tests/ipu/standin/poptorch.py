"""A strict stand-in for PopTorch's asynchronous loader and its models. It runs on Python 3.8 too.

Like the real loader it hands its options on to torch's, pickles the dataset into a worker that
imports the script anew, and waits there for a first item. The worker starts each epoch ahead of
time, and an item is overwritten at the next fetch. A model gets its inputs in 32 bits.
"""

import atexit
import enum
import multiprocessing
import queue
import types

import torch

DataLoaderMode = enum.Enum("DataLoaderMode", "Sync Async")
SharingStrategy = enum.Enum("SharingStrategy", "SharedMemory FileSystem Fork ForkServer")
_START_METHODS = {SharingStrategy.Fork: "fork", SharingStrategy.ForkServer: "forkserver"}
_NARROWED = {torch.int64: torch.int32, torch.float64: torch.float32}
_ASYNC_DEFAULTS = {
    "buffer_size": 3,
    "miss_sleep_time_in_ms": 0.1,
    "load_indefinitely": True,
    "early_preload": True,
    "sharing_strategy": SharingStrategy.ForkServer,
}


class Options:
    def __init__(self, processes=1):
        self.Distributed = types.SimpleNamespace(numProcesses=processes)
        self.device_iterations = self.replication_factor = 1

    def deviceIterations(self, count):
        self.device_iterations = count
        return self

    def replicationFactor(self, count):
        self.replication_factor = count
        return self


def inferenceModel(model, options):
    """Runs `model` on each iteration's and replica's slice of the inputs."""
    slices = options.device_iterations * options.replication_factor

    def run(**inputs):
        for key, tensor in inputs.items():
            assert len(tensor) % slices == 0, f"'{key}' cannot be cut into {slices} slices"
        cut = {
            key: t.to(_NARROWED.get(t.dtype, t.dtype)).chunk(slices) for key, t in inputs.items()
        }
        return torch.stack([model(**dict(zip(cut, one))) for one in zip(*cut.values())])

    return run


class DataLoader:
    def __init__(
        self,
        options,
        dataset,
        batch_size=1,
        shuffle=False,
        num_workers=0,
        drop_last=True,
        persistent_workers=None,
        auto_distributed_partitioning=True,
        mode=DataLoaderMode.Sync,
        async_options=None,
        **torch_options,
    ):
        settings = {**_ASYNC_DEFAULTS, **(async_options or {})}
        assert isinstance(options, Options)
        assert batch_size is None, "items are whole steps"
        assert mode is DataLoaderMode.Async
        assert set(settings) == set(_ASYNC_DEFAULTS)
        # It can deal out neither an iterable dataset nor whole steps.
        assert options.Distributed.numProcesses == 1 or not auto_distributed_partitioning
        self._loader = torch.utils.data.DataLoader(
            dataset,
            batch_size=None,
            shuffle=shuffle,
            num_workers=num_workers,
            drop_last=drop_last,
            persistent_workers=num_workers > 0
            if persistent_workers is None
            else persistent_workers,
            **torch_options,
        )
        method = _START_METHODS.get(settings["sharing_strategy"], "spawn")
        context = multiprocessing.get_context(method)
        self._items, self._stop = context.Queue(settings["buffer_size"]), context.Event()
        self._worker = context.Process(target=_work, args=(self._loader, self._items, self._stop))
        self._worker.start()
        atexit.register(self.terminate)
        self._buffers, self._preloaded = {}, [self._next_message()]

    def __len__(self):
        return len(self._loader)

    def __iter__(self):
        while True:
            item = self._preloaded.pop() if self._preloaded else self._next_message()
            if item is None:
                return
            for key, array in item.items():
                tensor = torch.from_numpy(array)
                self._buffers.setdefault(key, torch.empty_like(tensor)).copy_(tensor)
            yield dict(self._buffers)

    def _next_message(self):
        while True:
            try:
                return self._items.get(timeout=0.1)
            except queue.Empty:
                assert self._worker.is_alive(), "the worker has failed, and has printed why"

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


def _messages(loader):
    """Items, with None after each epoch."""
    first = None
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
