"""The runner that makes batches ahead of the trainer, on threads of its process."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from raysample.kernels.jit import Array
from raysample.kernels.ragged import num_rows, slice_rows
from raysample.pipeline.schedule import EPOCH, Schedule
from raysample.pipeline.stats import Stats
from raysample.sampling.attributes import Fetched
from raysample.sampling.block import Block, GroupRecipe
from raysample.store import waiting
from raysample.store.capacity import TooLargeError

Item = TypeVar("Item")
Result = TypeVar("Result")
Unfinished: TypeAlias = Callable[[], Any]  # the trainer's thread calls it, and gets the batch

_GROUP_BYTES = 96 << 20
_SAMPLING_BYTES = 72 << 20  # for one hop of a group
_GROWTH = 1.02  # of the steps in a group, with each one that has room
_FETCH_BYTES = 1 << 30  # of the batches whose remote rows are requested together
_FETCHES = 2  # at once, so that one keeps the link busy while the other needs the CPU
_THREAD_NAME = "raysample"
_END: Any = object()


class Prepared(NamedTuple):
    """A block whose attribute rows are within reach."""

    assemble: Callable[[int, int], list[Unfinished]]  # its batches from a start to a stop
    fetched: Sequence[Fetched] = ()


class Assembler(Protocol):
    """Turns samples into batches. All but the last touch happens on a runner's threads."""

    def size(self, block: Block) -> int:
        """About how many bytes the block's batches will take."""

    def prepare(self, block: Block, epoch: int) -> Prepared: ...


class _Share(NamedTuple):
    """The batches that one thread assembles at once."""

    prepared: Prepared
    start: int
    stop: int


@dataclass
class ThreadRunner:
    threads: int
    most_steps: int = 64  # in a group
    stats: Stats = field(default_factory=Stats)
    batch_bytes: float = _GROUP_BYTES  # as last seen
    fitting_steps: float = math.inf  # whose sampling had room

    def run(
        self, recipe: GroupRecipe, schedule: Schedule, assembler: Assembler, steps: Array
    ) -> Generator[Unfinished, None, None]:
        """The batches of some steps of one epoch, in order."""

        def make(some: Array) -> tuple[list[Unfinished], list[_Share], Array]:
            """Of batches that turn out far larger than the last ones, only the first are made.
            Returns those, the ones that are only sampled, and the steps that are not even that."""
            with self.stats.timing("sample"):
                block = sample_what_fits(recipe, schedule, some, _SAMPLING_BYTES)
            self._learn(len(some), count := num_rows(block))
            prepared, size = self._prepared(assembler, block, int(steps[0, EPOCH]))
            first, *rest = (
                _Share(prepared, rows.start, rows.stop)
                for rows in _slices(count, _fitting(2 * _GROUP_BYTES, size))
            )
            return self._assembled(first), rest, some[count:]

        groups = (steps[bounds] for bounds in self._groups(len(steps)))
        with closing(_ahead(make, groups, self.threads)) as made:
            for first, rest, left in made:
                yield from _handed_over(chain([first], map(self._assembled, rest)))
                while len(left):
                    first, rest, left = make(left)
                    yield from _handed_over(chain([first], map(self._assembled, rest)))

    def _learn(self, asked: int, fitted: int) -> None:
        if fitted < asked:
            self.fitting_steps = fitted
        else:
            self.fitting_steps = min(self.fitting_steps * _GROWTH, self.most_steps)

    def assemble(
        self, blocks: Iterable[tuple[int, Block]], assembler: Assembler
    ) -> Generator[Unfinished, None, None]:
        """The batches of blocks that were sampled elsewhere, each given with its epoch."""

        def pieces() -> Iterator[tuple[Block, int]]:
            source = iter(blocks)
            while True:
                with self.stats.timing("sample"):
                    epoch, block = next(source, (0, {}))
                if not block:
                    return
                count = num_rows(block)
                for some in _slices(count, _fitting(_FETCH_BYTES, assembler.size(block) / count)):
                    yield slice_rows(block, some.start, some.stop), epoch

        def prepare(piece: tuple[Block, int]) -> list[_Share]:
            prepared, _ = self._prepared(assembler, *piece)
            return [_Share(prepared, s.start, s.stop) for s in self._groups(num_rows(piece[0]))]

        def shares() -> Iterator[_Share]:
            with closing(_ahead(prepare, pieces(), _FETCHES)) as prepared:
                yield from chain.from_iterable(prepared)

        with closing(_ahead(self._assembled, shares(), self.threads)) as assembled:
            yield from _handed_over(assembled)

    def _groups(self, count: int) -> Iterator[slice]:
        """Equal groups, as many for each thread, so that none idles at a short epoch's end."""
        start = done = 0
        while start < count:
            most = min(_fitting(_GROUP_BYTES, self.batch_bytes), self.most_steps)
            most = int(min(most, self.fitting_steps))
            groups = -((start - count) // most)
            groups += -(done + groups) % self.threads
            stop = start - (start - count) // groups
            yield slice(start, stop)
            start, done = stop, done + 1

    def _prepared(self, assembler: Assembler, block: Block, epoch: int) -> tuple[Prepared, float]:
        """With the bytes of one of its batches."""
        with self.stats.timing("fetch"):
            prepared = assembler.prepare(block, epoch)
        self.batch_bytes = size = assembler.size(block) / num_rows(block)
        return prepared, size

    def _assembled(self, share: _Share) -> list[Unfinished]:
        with self.stats.timing("assemble"):
            batches = share.prepared.assemble(share.start, share.stop)
        if share.start == 0:  # rows count once they are delivered, not when they are prefetched
            batches[0] = partial(self._counted, share.prepared.fetched, batches[0])
        return batches

    def _counted(self, fetched: Sequence[Fetched], finish: Unfinished) -> Any:
        self.stats.count_rows(fetched)
        return finish()


def sample_what_fits(
    recipe: GroupRecipe, schedule: Schedule, steps: Array, room: int, narrow: bool = False
) -> Block:
    """The samples of the first steps: as many as have `room`, or else one."""
    while len(steps) > 1:
        try:
            return recipe.sample(schedule.group(steps)._replace(room=room), narrow)
        except TooLargeError as error:
            steps = steps[: max(int(0.9 * len(steps) * min(room / error.size, 1)), 1)]
    return recipe.sample(schedule.group(steps), narrow)


def _fitting(room: int, batch_bytes: float) -> int:
    return max(int(room // max(batch_bytes, 1)), 1)


def _slices(count: int, most: int) -> Iterator[slice]:
    return (slice(start, min(start + most, count)) for start in range(0, count, most))


def _handed_over(lists: Iterable[list[Unfinished]]) -> Iterator[Unfinished]:
    for batches in lists:
        batches.reverse()
        while batches:  # so that a delivered batch's buffers are free as soon as it is
            yield batches.pop()


def _ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """`map(function, items)`, with at most `threads + 1` results under way or waiting.

    `items` is read on a thread of its own, so a slow one never holds back a finished result.
    Closing the generator ends the threads and closes `items`.
    """
    source = iter(items)

    def work(item: Future[Item]) -> Any:
        return _END if waiting.result(item) is _END else function(item.result())

    try:
        with waiting.threads(_THREAD_NAME, 1, threads) as (reader, workers):

            def start() -> Future[Result]:
                return workers.submit(work, reader.submit(next, source, _END))

            pending = deque(start() for _ in range(threads + 1))
            while waiting.result(pending[0]) is not _END:
                pending.append(start())
                yield pending.popleft().result()
    finally:
        if isinstance(source, Generator) and not source.gi_running:  # type: ignore[attr-defined]
            source.close()
