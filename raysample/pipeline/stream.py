"""Reading a pipeline's rows in this process.

One long Ray Data execution would spin while it waits for a slow trainer, and kill workers when it
is left early. So a stream runs short ones, each to its end, and waits between them.
"""

import logging
import threading
import weakref
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice
from queue import SimpleQueue

import pyarrow as pa
import ray
from ray.data import DataIterator, Dataset
from ray.exceptions import RayTaskError

from raysample.kernels.jit import Array
from raysample.pipeline import execution
from raysample.serving import cluster
from raysample.store.manifest import StoreError

_NAME = "raysample_stream"  # of its thread and its datasets
# An execution costs some 40 ms of CPU, so it makes at least this many blocks. The next one starts
# when fewer than this are waiting.
_BLOCKS = 6
_PIECES = 16  # into which a ticket is cut when this process samples it


class Stream:
    """The rows of any number of tickets, made a bounded number of blocks ahead until `close`."""

    def __init__(self, stage: execution.Stage, tickets: Iterator[Array]) -> None:
        cluster.require()
        # Unlike locks, these queues are safe in a finalizer, which may interrupt any thread.
        self._ready: SimpleQueue[pa.Table | Exception] = SimpleQueue()
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._left: pa.Table | None = None
        self._is_closed = False
        self._thread = threading.Thread(None, self._fill, _NAME, (stage, tickets), daemon=True)
        self._thread.start()
        cluster.stop_before_shutdown(self)

    def take(self, count: int) -> Iterator[pa.Table]:
        """The next `count` rows."""
        while count:
            cluster.require()
            table = self._left or self._next_block()
            taken, self._left = table.slice(0, count), table.slice(min(count, len(table)))
            count -= len(taken)
            yield taken

    def close(self) -> None:
        """Start nothing more. An execution under way runs on to its end, in the background."""
        self._is_closed = True
        _abandoned.add(self._thread)
        self._wake.put(None)
        self._ready.put(RuntimeError("The pipeline was closed in mid-epoch"))

    def stop(self) -> None:
        """Close, and wait until the stream no longer uses Ray."""
        self.close()
        self._thread.join()

    def _next_block(self) -> pa.Table:
        block = self._ready.get()
        self._wake.put(None)
        if isinstance(block, Exception):
            self._ready.put(block)  # for any later call
            raise block
        return block

    def _fill(self, stage: execution.Stage, tickets: Iterator[Array]) -> None:
        try:
            for stretch in _stretches(stage, tickets):
                for table in stretch:  # Ray joins a task's blocks, and keeps each as a chunk
                    for chunk in table.to_batches():
                        self._ready.put(pa.table(chunk))
                while not self._is_closed and self._ready.qsize() >= _BLOCKS:
                    self._wake.get()
                if self._is_closed:
                    return
            raise RuntimeError("The pipeline ran out of tickets in mid-epoch")
        except Exception as error:
            cause = error.cause if isinstance(error, RayTaskError) else None
            self._ready.put(cause if isinstance(cause, StoreError) else error)


_abandoned: weakref.WeakSet[threading.Thread] = weakref.WeakSet()  # those of closed streams


def _stretches(stage: execution.Stage, tickets: Iterator[Array]) -> Iterator[Iterable[pa.Table]]:
    """The tickets' blocks, in stretches that run to their end once they have begun.

    This process samples the first few steps, which is quicker than to start an execution. It goes
    on while a closed stream still keeps the workers busy, since Ray would start cold ones.
    """
    tasks, shared, is_first = execution.concurrency(stage), None, True
    for ticket in tickets:
        piece = -(-len(ticket) // _PIECES)
        while len(ticket) and (is_first or any(map(threading.Thread.is_alive, _abandoned.copy()))):
            yield [stage.make_rows(ticket[:piece])]
            ticket, is_first = ticket[piece:], False
        if len(ticket):
            # The first execution is the likeliest to be left, so it has one block for each task.
            group = [ticket, *islice(tickets, (max(2 * tasks, _BLOCKS) if shared else tasks) - 1)]
            shared = shared or execution.SharedStage(ray.put(stage.make_rows))
            size = -(-len(group) // tasks)
            dealt = [group[start : start + size] for start in range(0, len(group), size)]
            yield _blocks(_quiet(execution.read(stage, shared, dealt)))


def _quiet(rows: Dataset) -> Dataset:
    for handler in logging.getLogger("ray.data").handlers:
        if handler.name == "console":
            handler.addFilter(_is_news)
    rows.set_name(_NAME)
    rows.context.enable_progress_bars = rows.context.print_on_execution_start = False
    return rows


def _is_news(record: logging.LogRecord) -> bool:
    """A user who iterates over a loader has not asked about executions, and gets errors raised."""
    message = record.getMessage()
    if _NAME not in f"{record.threadName} {message}":
        return True
    return record.levelno == logging.WARNING and not message.startswith("Progress bars disabled")


def _blocks(rows: Dataset | DataIterator) -> Generator[pa.Table, None, None]:
    if isinstance(rows, Dataset) and (work := execution.next_pass(rows)):
        stage, tickets = work
        with closing(Stream(stage, iter(tickets))) as stream:
            yield from stream.take(sum(map(len, tickets)))
    else:
        yield from rows.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)


class _Tables(Iterator[pa.Table]):
    """Any thread may close it, and Ray's shutdown does."""

    def __init__(self, source: Generator[pa.Table, None, None]) -> None:
        self._source, self._lock = source, threading.RLock()
        cluster.stop_before_shutdown(self)

    def __next__(self) -> pa.Table:
        with self._lock:
            cluster.require()
            return next(self._source)

    def close(self) -> None:
        with self._lock:
            self._source.close()

    stop = close


def tables(rows: Dataset | DataIterator) -> Iterator[pa.Table]:
    """The blocks of `rows`. A dataset that is just as `dataset` made it runs as a stream."""
    return _Tables(_blocks(rows))
