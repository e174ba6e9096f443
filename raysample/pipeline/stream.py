"""Reading a pipeline's rows in this process.

One long Ray Data execution would spin while it waits for a slow trainer, and kill workers when it
is left early. So a stream runs short ones, each to its end, and waits between them.
"""

import logging
import math
import threading
import time
import weakref
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import islice, pairwise
from queue import Empty, SimpleQueue
from typing import TypeVar

import numpy as np
import pyarrow as pa
import ray
from ray.data import DataIterator, Dataset
from ray.exceptions import RayTaskError

from raysample.kernels.jit import Array
from raysample.pipeline import execution
from raysample.pipeline.tickets import BLOCK_STEPS
from raysample.serving import cluster
from raysample.store import waiting
from raysample.store.capacity import TooLargeError
from raysample.store.manifest import StoreError

_NAME = "raysample_stream"  # of its threads and its datasets
# An execution costs a tenth of a second, so it makes at least this many blocks. The next one starts
# when fewer are waiting. While the reader has to wait, their number doubles, up to so many bytes
# and such a share of the node's object store. Otherwise it halves again.
_BLOCKS = 6
_MOST_BYTES, _MOST_OF_STORE = 512 << 20, 1 / 8
_PIECES = 16  # into which a ticket is cut when this process samples it
# An execution that yields nothing for so many seconds, and for so many times what this process
# would need for a task's steps, is given up.
STALL_SECONDS, _STALL_FACTOR = 20.0, 4
_STOP_SECONDS = 30.0
Item = TypeVar("Item")


class Stream:
    """The rows of any number of tickets, made a bounded number of blocks ahead until `close`."""

    def __init__(self, stage: execution.Stage, tickets: Iterator[Array]) -> None:
        cluster.require()
        # Unlike locks, these queues are safe in a finalizer, which may interrupt any thread.
        self._ready: SimpleQueue[pa.Table | Exception] = SimpleQueue()
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._left: pa.Table | None = None
        self._closed = threading.Event()
        self._maker = _Maker(stage, tickets)
        self._thread = threading.Thread(None, self._fill, _NAME, daemon=True)
        self._thread.start()
        cluster.stop_before_shutdown(self)

    def take(self, count: int) -> Iterator[pa.Table]:
        """The next `count` rows."""
        _unread.discard(self._maker)
        while count:
            cluster.require()
            table = self._left or self._next_block()
            taken, self._left = table.slice(0, count), table.slice(min(count, len(table)))
            count -= len(taken)
            yield taken

    def rest(self) -> None:
        """Say that nothing will be taken for now."""
        _unread.add(self._maker)

    def close(self) -> None:
        """Start nothing more. An execution under way runs on to its end, in the background."""
        self._closed.set()
        self.rest()
        self._wake.put(None)
        self._ready.put(RuntimeError("The pipeline was closed in mid-epoch"))

    def stop(self) -> None:
        """Close, and wait until the stream no longer uses Ray, unless the program is ending."""
        self.close()
        self._thread.join(_STOP_SECONDS if threading.main_thread().is_alive() else 0)

    def _next_block(self) -> pa.Table:
        self._maker.is_waited_for |= self._ready.empty()
        block = _next_of(self._ready, math.inf)
        self._wake.put(None)
        if isinstance(block, Exception):
            self._ready.put(block)  # for any later call
            raise block
        return block

    def _fill(self) -> None:
        waiting.follow(self._closed)
        try:
            for table in self._maker.tables():
                self._ready.put(table)
                while not self._closed.is_set() and self._ready.qsize() >= self._maker.blocks:
                    self._wake.get()
                waiting.stop_if_called_off()
            raise RuntimeError("The pipeline ran out of tickets in mid-epoch")
        except Exception as error:
            cause = error.cause if isinstance(error, RayTaskError) else None
            is_users = isinstance(cause, StoreError | TooLargeError | TimeoutError)
            self._ready.put(cause if is_users else error)
        self._maker.wait(_STOP_SECONDS)


_unread: "weakref.WeakSet[_Maker]" = weakref.WeakSet()  # of streams that rest or are closed


def _next_of(queue: SimpleQueue[Item], seconds: float) -> Item:
    """Raises `Empty` if nothing comes for so long."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(Empty):
            return queue.get(timeout=waiting.POLL_SECONDS)
        waiting.stop_if_called_off()
    raise Empty


def most_blocks(block_bytes: int) -> int:
    """How many blocks an execution makes for a reader that always waits."""
    store = cluster.node_resources().get("object_store_memory", 0)
    fitting = int(min(_MOST_BYTES, _MOST_OF_STORE * store) // max(block_bytes, 1))
    return min(max(fitting, _BLOCKS), 4 * _BLOCKS)


class _Maker:
    """Turns tickets into blocks: through executions, or else in this process.

    This process samples the first few steps, which is quicker than to start an execution. It goes
    on while a stream that nobody reads keeps the workers busy, since Ray would start cold ones.
    And it samples what an execution leaves out, or owes when it stalls.
    """

    def __init__(self, stage: execution.Stage, tickets: Iterator[Array]) -> None:
        self._stage, self._tickets = stage, self._cut_to_fit(tickets)
        self.blocks, self.is_waited_for = _BLOCKS, False
        self._executions = 0
        self._fitting_steps = math.inf  # in a ticket
        self._seconds_a_step: float | None = None  # in this process
        self._shared: execution.SharedStage | None = None
        self._execution: threading.Thread | None = None

    def tables(self) -> Iterator[pa.Table]:
        tasks = execution.concurrency(self._stage)
        for steps in self._tickets:
            piece = -(-len(steps) // _PIECES)
            while len(steps) and (self._seconds_a_step is None or self._are_workers_taken()):
                yield from self._made_here(steps[:piece])
                steps = steps[piece:]
            if len(steps):
                count = self._next_count(tasks, len(steps) * self._stage.row_bytes)
                yield from self._executed([steps, *islice(self._tickets, count - 1)], tasks)

    def _next_count(self, tasks: int, block_bytes: int) -> int:
        """How many blocks the next execution makes."""
        self._executions += 1
        if self._executions == 1:  # the likeliest to be left
            return tasks
        if self.is_waited_for and self._executions > 2:  # any reader waits for the first
            self.blocks = min(2 * self.blocks, most_blocks(block_bytes))
        else:
            self.blocks = max(self.blocks // 2, _BLOCKS)
        self.is_waited_for = False
        return max(2 * tasks, self.blocks)

    def wait(self, seconds: float) -> None:
        """For the last execution to end."""
        if self._execution is not None:
            self._execution.join(seconds)

    def _are_workers_taken(self) -> bool:
        threads = (other._execution for other in _unread.copy() if other is not self)
        return any(thread is not None and thread.is_alive() for thread in threads)

    def _cut_to_fit(self, tickets: Iterator[Array]) -> Iterator[Array]:
        for steps in tickets:
            while len(steps):
                count = int(min(self._fitting_steps, len(steps)))
                self._fitting_steps *= 1.02
                yield steps[:count]
                steps = steps[count:]

    def _made_here(self, steps: Array) -> Iterator[pa.Table]:
        while len(steps):
            began = time.monotonic()
            table = self._stage.make_rows(steps[: int(min(self._fitting_steps, BLOCK_STEPS))])
            self._seconds_a_step, steps = (
                (time.monotonic() - began) / len(table),
                steps[len(table) :],
            )
            yield table

    def _executed(self, tickets: list[Array], tasks: int) -> Iterator[pa.Table]:
        self._shared = self._shared or execution.SharedStage(ray.put(self._stage.make_rows))
        size, steps = -(-len(tickets) // tasks), np.concatenate(tickets)
        dealt = [tickets[start : start + size] for start in range(0, len(tickets), size)]
        rows = _quiet(execution.read(self._stage, self._shared, dealt, may_leave=True))
        chunks: SimpleQueue[pa.RecordBatch | Exception] = SimpleQueue()
        self._execution = threading.Thread(None, _execute, _NAME, (rows, chunks), daemon=True)
        self._execution.start()
        task_seconds = (self._seconds_a_step or 0) * size * max(map(len, tickets))
        while len(steps):
            try:
                chunk = _next_of(chunks, STALL_SECONDS + _STALL_FACTOR * task_seconds)
            except Empty:
                self._execution = None
                yield from self._made_here(steps)
                return
            if isinstance(chunk, Exception):
                raise chunk
            left_out, steps = chunk[execution.LEFT_OUT.name][-1].as_py(), steps[len(chunk) :]
            yield pa.table(chunk.drop_columns([execution.LEFT_OUT.name]))
            if left_out:
                self._fitting_steps = len(chunk)
                yield from self._made_here(steps[:left_out])
                steps = steps[left_out:]


def _execute(rows: Dataset, chunks: SimpleQueue[pa.RecordBatch | Exception]) -> None:
    """Only a chunk's last row is followed by steps that were left out."""
    try:
        for table in _blocks(rows):  # Ray joins a task's blocks, and keeps each as a chunk
            for chunk in table.to_batches():
                gaps = np.flatnonzero(chunk[execution.LEFT_OUT.name]) + 1
                for start, stop in pairwise(sorted({0, *gaps.tolist(), len(chunk)})):
                    chunks.put(chunk[start:stop])
    except Exception as error:
        chunks.put(error)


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
