"""A loader's mini-batches as rows of a Ray Data pipeline."""

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from raysample.kernels.ragged import Ragged
from raysample.pipeline import tickets
from raysample.sampling.arrow import RowMaker
from raysample.sampling.attributes import Attributes
from raysample.sampling.block import Block
from raysample.sampling.tasks import Plan, Task

if TYPE_CHECKING:
    from raysample.pipeline.execution import Stage


class _Running:
    """Rows from some step on, epoch after epoch, until it is dropped."""

    def __init__(self, stage: "Stage", plan: Plan, start: tuple[int, int], may_span: bool) -> None:
        from raysample.pipeline.execution import Stream

        schedule, (first, position) = plan.schedule, start
        epochs = [first] if schedule.orders else count(first)  # a user's sampler is read in turn
        steps = (schedule.steps(epoch, position * (epoch == first)) for epoch in epochs)
        self.stream = Stream(stage, tickets.cut(steps, stage.row_bytes, may_span))
        self.close = weakref.finalize(self, self.stream.close)


class Pipelines:
    """`may_span` says whether a block may hold several epochs. A copy starts afresh."""

    def __init__(self, batch_size: int, may_span: bool) -> None:
        self._batch_size, self._may_span = batch_size, may_span
        self._example: tuple[Any, Block] | None = None
        self._idle: tuple[Any, _Running] | None = None  # with the pass that it goes on to

    def __reduce__(self) -> tuple[Any, ...]:
        return Pipelines, (self._batch_size, self._may_span)

    def example(self, task: Task, size: int) -> Block:
        """A typical mini-batch of `size` inputs, which tells the rows' columns and bytes."""
        if self._example is None or self._example[0] != task.options:
            chosen = np.linspace(0, size - 1, min(self._batch_size, size)).astype(np.int64)
            inputs, dtype = Ragged.of([chosen]), task.partitions.schema.index_dtype
            self._example = task.options, task.sample(np.zeros(1, np.int64), inputs, 0, dtype)
        return self._example[1]

    def _stage(self, plan: Plan, attributes: Attributes | None = None) -> "Stage":
        from raysample.pipeline.execution import Stage

        maker, example = RowMaker(plan, attributes), self.example(plan.task, plan.schedule.size)
        table = maker.table(np.zeros((1, 5), np.int64), example)
        return Stage(maker, table.schema, table.nbytes, not plan.task.partitions.is_served)

    def dataset(self, plan: Plan, epochs: range, attributes: Attributes | None, fresh: bool) -> Any:
        from raysample.pipeline import execution

        stage = self._stage(plan, attributes)
        blocks = tickets.cut(map(plan.schedule.steps, epochs), stage.row_bytes, self._may_span)
        return execution.dataset(stage, list(blocks), fresh)

    @contextlib.contextmanager
    def rows(self, plan: Plan, start: tuple[int, int], steps: int) -> Iterator[Iterator[pa.Table]]:
        """The rest of an epoch. If all of it is taken, its pipeline goes on into the next."""
        settings = plan.task.options, replace(plan.schedule, orders={})
        (expected, running), self._idle = self._idle or (None, None), None
        if running is None or expected != (settings, start):
            running = _Running(self._stage(plan), plan, start, self._may_span)
        with contextlib.ExitStack() as unfinished:
            unfinished.callback(running.close)
            yield running.stream.take(steps)
            if not plan.schedule.orders:
                unfinished.pop_all()
                self._idle = (settings, (start[0] + 1, 0)), running
