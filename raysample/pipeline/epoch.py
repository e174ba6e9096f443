"""One pass over a schedule: the iterator that users hold, which owns the position."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from raysample.kernels.jit import Array
from raysample.kernels.ragged import num_rows
from raysample.pipeline.deals import Deal
from raysample.pipeline.schedule import END, Schedule
from raysample.pipeline.stats import Stats
from raysample.pipeline.threads import Unfinished
from raysample.sampling.block import Block
from raysample.store.checks import checked_count

Batch = TypeVar("Batch")


class Start(NamedTuple):
    """Where a pass starts."""

    epoch: int = 0
    position: int = 0  # the inputs before it, over all ranks
    looks: int = 0  # passes from here that were left after one batch
    deals: tuple[Deal, ...] = ()  # under which the inputs before it were delivered


BEGINNING = Start()


@dataclass
class Bookmark:
    """What outlives a pass. Passes may overlap, as when a loop looks at its own loader."""

    delivered: Start = BEGINNING  # what a saved state holds
    upcoming: Start = BEGINNING  # where the next pass starts
    moves: int = 0  # numbers the passes and the jumps
    last_jump: int = 0  # passes from before it no longer count
    holder: int | None = None  # the open pass that `delivered` follows

    def move_to(self, start: Start) -> int:
        self.delivered, self.upcoming, self.holder = start, start, None
        self.last_jump = self.new_move()
        return self.last_jump

    def new_move(self) -> int:
        self.moves += 1
        return self.moves

    def note(self, move: int, delivered: Start | None, upcoming: Start, count: int) -> None:
        """A pass has delivered `count` batches; `delivered` is None at its end. It takes over from
        an older one that is still open only with its second batch, since it may be a look."""
        if move < self.last_jump:
            return
        self.upcoming = max(self.upcoming, upcoming)
        if self.holder is None or move == self.holder or (move > self.holder and count > 1):
            self.delivered, self.holder = delivered or self.upcoming, move

    def leave(self, move: int) -> None:
        if move == self.holder:
            self.holder = None

    def set_epoch(self, epoch: int) -> None:
        """Naming the epoch that a loaded state is in keeps that state's position."""
        is_upcoming = checked_count(epoch, "epoch") == self.upcoming.epoch
        self.move_to(self.upcoming._replace(looks=0) if is_upcoming else Start(int(epoch)))

    def pinned(self, epochs: int | range | None) -> range:
        """The epochs of a dataset: a count from 0, a range, or the next one."""
        if epochs is None:
            return range(self.upcoming.epoch, self.upcoming.epoch + 1)
        pinned = epochs if isinstance(epochs, range) else range(checked_count(epochs, "epochs"))
        checked_count(min(pinned, default=0), "epochs")
        return pinned


class Epoch(Iterator[Batch]):
    """It takes its place when it is first used, so an iterator that is only made costs nothing.

    `schedule_of` gives an epoch's schedule, and `run` the batches of some of its steps.
    """

    def __init__(
        self,
        bookmark: Bookmark,
        schedule_of: Callable[[int], Schedule],
        run: Callable[[Schedule, Array], Generator[Batch, None, None]],
    ) -> None:
        self._bookmark, self._schedule_of, self._run = bookmark, schedule_of, run

    @cached_property
    def _pass(self) -> tuple[Generator[Batch, None, None], int]:
        """The batches, and their number. They do not refer back to this object, so that its
        threads end as soon as the user drops it."""
        bookmark, start = self._bookmark, self._bookmark.upcoming
        schedule = self._schedule_of(start.epoch).resuming(start.epoch, start.position, start.deals)
        steps, move = schedule.steps(start.epoch, start.position, start.looks), bookmark.new_move()
        batches, next_epoch = self._run(schedule, steps), Start(start.epoch + 1)

        def after(count: int) -> Start:
            """A look gives up neither a resumed epoch, nor one that other ranks are to share."""
            is_resumed = start.position > 0 and count < len(steps)
            if count <= 1 and (is_resumed or schedule.ranks > 1):
                return start._replace(looks=start.looks + count)
            return next_epoch

        def noted(batch: Batch, count: int) -> Batch:
            position = int(steps[count - 1, END])
            delivered = Start(
                start.epoch, position, 0, schedule.deals(start.epoch) if position else ()
            )
            bookmark.note(move, delivered, after(count), count)
            return batch

        def deliver() -> Generator[Batch, None, None]:
            try:
                for count in range(1, len(steps) + 1):
                    yield noted(next(batches), count)
                next(batches, None)  # the runner sees the end, and may go on into the next epoch
                bookmark.note(move, None, next_epoch, len(steps))
            finally:
                bookmark.leave(move)
                batches.close()

        bookmark.note(move, start, after(0), 0)
        bookmark.leave(move)
        return deliver(), len(steps)

    def __next__(self) -> Batch:
        return next(self._pass[0])

    def __len__(self) -> int:
        return self._pass[1]

    def close(self) -> None:
        if "_pass" in vars(self):
            self._pass[0].close()


def finished(
    made: Generator[Unfinished, None, None], stats: Stats, transform: Callable[[Any], Any] | None
) -> Generator[Any, None, None]:
    """A runner's batches, completed on the trainer's thread."""
    asked = time.perf_counter()
    with closing(made):
        for finish in made:
            ready = [finish()]  # so that no name here holds a batch's buffers once it is delivered
            del finish
            given = time.perf_counter()
            stats.add(batches=1, wait=given - asked)
            yield transform(ready.pop()) if transform else ready.pop()
            asked = time.perf_counter()
            stats.add(trainer=asked - given)


def following_rows(
    bookmark: Bookmark,
    blocks: Iterable[tuple[int, Block]],
    assemble: Callable[[Iterator[tuple[int, Block]]], Generator[Batch, None, None]],
) -> Generator[Batch, None, None]:
    """The batches of a dataset's rows. Rows may come in any order, or only some, so they count in
    whole epochs: an epoch that lay ahead begins with its first row."""
    epochs, move, next_epoch = deque[int](), -1, Start()

    def listed() -> Iterator[tuple[int, Block]]:
        for epoch, block in blocks:
            epochs.extend([epoch] * num_rows(block))
            yield epoch, block

    def noted(batch: Batch) -> Batch:
        nonlocal move, next_epoch
        if (epoch := epochs.popleft()) >= bookmark.upcoming.epoch:
            move, next_epoch = bookmark.move_to(Start(epoch)), Start(epoch + 1)
            bookmark.upcoming = next_epoch
        return batch

    with closing(assemble(listed())) as batches:
        yield from map(noted, batches)
    if move == bookmark.moves:
        bookmark.delivered = next_epoch
