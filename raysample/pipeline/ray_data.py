"""The runner that samples in Ray Data's tasks, and assembles on threads of the trainer's process.

It imports Ray only once it runs.
"""

import contextlib
import sys
import threading
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, count, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.pipeline import tickets
from raysample.pipeline.arrow import RowMaker, RowReader
from raysample.pipeline.epoch import Bookmark, finished, following_rows
from raysample.pipeline.schedule import DRAW, EPOCH, Schedule
from raysample.pipeline.threads import Assembler, ThreadRunner, Unfinished
from raysample.sampling.block import Block, Group, GroupRecipe
from raysample.store.schema import Schema

if TYPE_CHECKING:
    from ray.data import DataIterator, Dataset

    from raysample.pipeline.execution import Stage
    from raysample.pipeline.stream import Stream

# A short epoch's start-up is worth the memory for making its first batches during the last one.
_SHORT_EPOCH_BYTES = 256 << 20
REST_SECONDS = 5.0  # that a pipeline waits for the next epoch, before it gives its memory back


@dataclass(frozen=True)
class Decoder:
    """A picklable function from a loader's rows to its batches."""

    reader: RowReader
    assembler: Assembler
    transform: Callable[[Any], Any] | None

    def __call__(self, rows: pa.Table | Mapping[str, Any]) -> Generator[Any, None, None]:
        """The batches in one of Ray Data's batches, in any of its formats."""
        threads = ThreadRunner(1)
        made = threads.assemble(self.reader.blocks([rows]), self.assembler)
        return finished(made, threads.stats, self.transform)

    def follow(
        self, rows: "Dataset | DataIterator", threads: ThreadRunner, bookmark: Bookmark
    ) -> Generator[Any, None, None]:
        """The batches in all of the rows, which move the bookmark on."""
        from raysample.pipeline import stream

        if not hasattr(rows, "iter_batches"):
            raise TypeError(f"'rows' must be a Ray Dataset or DataIterator (got {type(rows)})")
        blocks = self.reader.blocks(stream.tables(rows))
        made = following_rows(bookmark, blocks, lambda b: threads.assemble(b, self.assembler))
        return finished(made, threads.stats, self.transform)


@dataclass
class RayDataRunner:
    """Its pipeline runs on from one epoch into the next, so that short epochs start it once."""

    threads: ThreadRunner
    size: int  # inputs in an epoch
    batch_size: int  # a typical one
    schema: Schema | None = None  # of the graph, if the recipe has one
    on_this_node: bool = False  # the recipe reads files that other nodes may not have
    may_span: bool = True  # a group may hold steps of several epochs
    _examples: dict[bool, tuple[GroupRecipe, Block]] = field(default_factory=dict, init=False)
    _idle: "_Pipeline | None" = field(default=None, init=False)

    def run(
        self, recipe: GroupRecipe, schedule: Schedule, assembler: Assembler, steps: Array
    ) -> Generator[Unfinished, None, None]:
        """The batches of some steps of one epoch, in order."""
        if not len(steps):
            return
        pipeline, self._idle = self._idle, None
        if pipeline is None or not pipeline.goes_on_with(recipe, schedule, steps):
            pipeline = None  # which closes it
            yield from self.threads.run(recipe, schedule, assembler, steps[:1])
            if not len(steps := steps[1:]):  # one batch, or a look, needs no pipeline
                return
            pipeline = self._start(recipe, schedule, assembler, steps)
        with contextlib.ExitStack() as unfinished:
            unfinished.callback(pipeline.close)
            yield from pipeline.take(len(steps))
            if not schedule.orders:  # a user's sampler is read only when its epoch begins
                unfinished.pop_all()
                self._idle = pipeline
                pipeline.rest()

    def _start(
        self, recipe: GroupRecipe, schedule: Schedule, assembler: Assembler, steps: Array
    ) -> "_Pipeline":
        from raysample.pipeline.stream import Stream

        # Beside the trainer, only frontiers travel, and not the samples.
        epoch, stage = (
            int(steps[0, EPOCH]),
            replace(self.stage(recipe, schedule), on_this_node=True),
        )
        later = () if schedule.orders else map(schedule.steps, count(epoch + 1))
        stream = Stream(stage, tickets.cut(chain([steps], later), stage.row_bytes, self.may_span))
        reader, threads = self.reader(recipe), self.threads
        epoch_bytes = schedule.size / self.batch_size / schedule.ranks
        epoch_bytes *= assembler.size(self._example(recipe, narrow=False))

        def assemble(count: int) -> Generator[Unfinished, None, None]:
            return threads.assemble(reader.blocks(stream.take(count)), assembler)

        return _Pipeline(
            recipe, schedule, epoch, assemble, stream, epoch_bytes <= _SHORT_EPOCH_BYTES
        )

    def close(self) -> None:
        """Stop the pipeline that waits for the next epoch."""
        self._idle = None

    def dataset(
        self, recipe: GroupRecipe, schedule: Schedule, epochs: range, fresh: bool
    ) -> "Dataset":
        """The rows of some epochs. If `fresh`, each pass over them moves them one epoch on."""
        from raysample.pipeline import execution

        stage = self.stage(recipe, schedule)
        blocks = tickets.cut(map(schedule.steps, epochs), stage.row_bytes, self.may_span)
        return execution.dataset(stage, list(blocks), fresh)

    def stage(self, recipe: GroupRecipe, schedule: Schedule) -> "Stage":
        from raysample.pipeline.execution import Stage

        maker = RowMaker(recipe, schedule, self.schema)
        row = maker.table(np.zeros((1, DRAW + 1), np.int64), self._example(recipe, narrow=True))
        return Stage(maker, row.schema, row.nbytes, self.on_this_node)

    def reader(self, recipe: GroupRecipe) -> RowReader:
        return RowReader.like(self._example(recipe, narrow=False), self.schema)

    def _example(self, recipe: GroupRecipe, narrow: bool) -> Block:
        """A typical step's sample, which tells the rows' columns and bytes."""
        if narrow not in self._examples or self._examples[narrow][0] != recipe:
            inputs = np.linspace(0, self.size - 1, min(self.batch_size, self.size), dtype=np.int64)
            group = Group(Ragged.of_row(inputs), np.zeros(1, np.int64), np.zeros(1, np.int64))
            self._examples[narrow] = recipe, recipe.sample(group, narrow)
        return self._examples[narrow][1]


class _Pipeline:
    """Batches from some step on, epoch after epoch, until it is closed or dropped."""

    def __init__(
        self,
        recipe: GroupRecipe,
        schedule: Schedule,
        epoch: int,
        assemble: Callable[[int], Generator[Unfinished, None, None]],  # the next so many
        stream: "Stream",
        is_short: bool,
    ) -> None:
        self._made_for = recipe, replace(schedule, resumed={})
        self._first_epoch = self._epoch = epoch
        self._assemble, self._stream, self._is_short = assemble, stream, is_short
        self._closing = contextlib.ExitStack()
        self._closing.callback(stream.close)
        self.close = weakref.finalize(self, self._closing.close)
        self._endless: Iterator[Unfinished] | None = None
        self._resting: list[threading.Timer] = []

    def rest(self) -> None:
        """It closes unless a pass claims it soon."""
        self._resting = [timer := threading.Timer(REST_SECONDS, _end_rest, [weakref.ref(self)])]
        timer.daemon = True
        timer.start()
        if self._endless is None:
            self._stream.rest()

    def claim(self) -> bool:
        """Of a pass and the timer, only one succeeds."""
        try:
            self._resting.pop().cancel()
        except IndexError:
            return False
        return True

    def goes_on_with(self, recipe: GroupRecipe, schedule: Schedule, steps: Array) -> bool:
        is_same = self._made_for == (recipe, replace(schedule, orders={}, resumed={}))
        return self.claim() and is_same and np.array_equal(steps, schedule.steps(self._epoch))

    def take(self, steps: int) -> Iterator[Unfinished]:
        """One epoch. From the second short one on, the threads also work across its end: a loader
        that has made only one pass may never make another."""
        self._epoch += 1
        if self._epoch == self._first_epoch + 1 or not self._is_short:
            return self._assemble(steps)
        if self._endless is None:
            endless = contextlib.closing(self._assemble(sys.maxsize))
            self._endless = self._closing.enter_context(endless)
        return islice(self._endless, steps)

    def release(self) -> None:
        """Close, and let go of the blocks that were made ahead."""
        self.close()
        del self._assemble, self._stream, self._endless


def _end_rest(reference: "weakref.ref[_Pipeline]") -> None:
    if (pipeline := reference()) is not None and pipeline.claim():
        pipeline.release()
