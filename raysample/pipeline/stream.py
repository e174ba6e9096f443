"""Reading a pipeline's rows in this process."""

import logging
import threading
from collections.abc import Generator, Iterator
from typing import Any

import pyarrow as pa
from ray.exceptions import RayTaskError

from raysample.kernels.jit import Array
from raysample.pipeline.execution import Stage, dataset
from raysample.pipeline.pacing import SoleConsumerPacing
from raysample.pipeline.tickets import runs
from raysample.serving import cluster
from raysample.store.manifest import StoreError

_INTERNAL = "raysample_loader"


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
