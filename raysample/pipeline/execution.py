"""Tickets through Ray Data."""

import logging
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.data import Dataset, Datasource, ExecutionResources, ReadTask, TaskPoolStrategy
from ray.data.block import BlockMetadata
from ray.exceptions import RayTaskError

from raysample.kernels.jit import Array
from raysample.pipeline.pacing import Pacing, SoleConsumerPacing, keep_worker
from raysample.pipeline.tickets import runs
from raysample.serving import cluster
from raysample.store.manifest import StoreError

_MOST_TASKS = 8  # at once; each also keeps every partition's actor busy
_INTERNAL = "raysample_loader"


@dataclass(frozen=True)
class Stage:
    """What the tasks run, and what a block of its output is like."""

    make_rows: Callable[[Array], pa.Table]
    schema: pa.Schema
    row_bytes: int
    on_this_node: bool  # it reads files that other nodes may not have


@ray.remote(num_cpus=0)
class _PassCounter:
    """Numbers the passes over a dataset. A retry names the same pass, and gets the same answer."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def number(self, name: str) -> int:
        return self._numbers.setdefault(name, len(self._numbers))


def _read(shared: list[Any], ticket: Array, counter: Any, pass_name: str) -> Iterator[pa.Table]:
    keep_worker()
    if counter is not None:
        ticket = ticket.copy()
        ticket[:, 0] += ray.get(counter.number.remote(pass_name))
    yield ray.get(shared[0])(ticket)


class _Samples(Datasource):
    def __init__(self, stage: Stage, shared: Any, tickets: Sequence[Array], counter: Any) -> None:
        super().__init__()
        self._schema, self._row_bytes = stage.schema, stage.row_bytes
        self._shared, self._tickets, self._counter = shared, tickets, counter

    def estimate_inmemory_data_size(self) -> None:
        return None  # with a size, Ray would cut large blocks up again

    def get_read_tasks(self, parallelism: int, *args: Any, **kwargs: Any) -> list[ReadTask]:
        # Ray asks several times for each pass, but runs the tasks of one answer only.
        name, tasks = uuid.uuid4().hex, []
        for ticket in self._tickets:
            read = partial(_read, [self._shared], ticket, self._counter, name)
            read.__name__ = "sample"  # type: ignore[attr-defined]
            size = BlockMetadata(len(ticket), len(ticket) * self._row_bytes, None, None)
            tasks.append(ReadTask(read, size, self._schema))
        return tasks


def _concurrency() -> int:
    return int(np.clip(ray.cluster_resources().get("CPU", 1), 2, _MOST_TASKS))


def dataset(stage: Stage, tickets: Sequence[Array], fresh_epochs: bool = False) -> Dataset:
    """The tickets' rows, in order. With `fresh_epochs`, each pass moves them one epoch on."""
    cluster.connect()
    counter = _PassCounter.remote() if fresh_epochs else None  # type: ignore[attr-defined]
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    tasks = max(min(_concurrency(), len(tickets)), 1)
    rows = ray.data.read_datasource(
        _Samples(stage, ray.put(stage.make_rows), tickets, counter),
        override_num_blocks=max(len(tickets), 1),
        num_cpus=0,  # trainers may hold every CPU
        compute=TaskPoolStrategy(tasks),  # uncapped, Ray would start workers without end
        label_selector=here if stage.on_this_node else None,
    )
    block_bytes = max(map(len, tickets), default=1) * stage.row_bytes
    context = rows.context
    context.execution_options.preserve_order = True
    context.execution_options.resource_limits = ExecutionResources.for_limits(
        object_store_memory=(2 * tasks + 2) * block_bytes
    )
    context.target_max_block_size = context.memory_usage_poll_interval_s = None
    context.custom_execution_callback_classes = [*context.custom_execution_callback_classes, Pacing]
    context.execution_no_progress_timeout_s = -1  # a trainer may pause for any time
    return rows


class _Tables(Iterator[pa.Table]):
    """Any thread may close it, and Ray's shutdown does."""

    def __init__(self, source: Generator[pa.Table, None, None]) -> None:
        self._source, self._lock = source, threading.RLock()
        cluster.closed_with_ray().add(self)

    def __next__(self) -> pa.Table:
        with self._lock:
            cluster.require()
            return next(self._source)

    def close(self) -> None:
        with self._lock:
            self._source.close()


def tables(rows: Any) -> Iterator[pa.Table]:
    """The blocks of a `Dataset` or `DataIterator`."""
    return _Tables(_blocks(rows))


def _blocks(rows: Any) -> Generator[pa.Table, None, None]:
    yield from rows.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)


class Stream:
    """The rows of any number of tickets, through one execution after another."""

    def __init__(self, stage: Stage, tickets: Iterator[Array]) -> None:
        self._tables = _Tables(_run(stage, tickets))
        self._left: pa.Table | None = None

    def take(self, count: int) -> Iterator[pa.Table]:
        """The next `count` rows."""
        while count:
            if (table := self._left or next(self._tables, None)) is None:
                raise RuntimeError("The pipeline was closed in mid-epoch")
            self._left, own = table.slice(min(count, len(table))), table.slice(0, count)
            count -= len(own)
            yield own

    def close(self) -> None:
        self._tables.close()


def _run(stage: Stage, tickets: Iterator[Array]) -> Generator[pa.Table, None, None]:
    for handler in logging.getLogger("ray.data").handlers:
        if handler.name == "console":
            handler.addFilter(_is_news)
    for run in runs(tickets):
        rows = dataset(stage, run)
        rows.set_name(_INTERNAL)
        rows.context.custom_execution_callback_classes[-1] = SoleConsumerPacing
        rows.context.enable_progress_bars = rows.context.print_on_execution_start = False
        try:
            yield from _blocks(rows)
        except RayTaskError as error:
            if isinstance(error.cause, StoreError):
                raise error.cause from None
            raise


def _is_news(record: logging.LogRecord) -> bool:
    """A user who iterates over a loader has not asked about Ray Data's executions."""
    message = record.getMessage()
    is_ours = _INTERNAL in message and record.levelno <= logging.INFO
    return not (is_ours or message.startswith("Progress bars disabled"))
