"""Handing a running pipeline from one epoch to the next, so that short epochs start it once."""

import contextlib
import sys
import weakref
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raysample.pipeline import tickets
from raysample.sampling.schedule import Schedule

if TYPE_CHECKING:
    from raysample.pipeline.execution import Stage


@dataclass(frozen=True)
class Route:
    """How a schedule's steps become rows, and each row an item."""

    stage: "Stage"
    decode: Callable[[Iterator[pa.Table]], Generator[Any, None, None]]
    may_span: bool = True  # a block may hold several epochs
    decodes_on: bool = False  # `decode`, which may work ahead, also runs on across epoch ends


class _Running:
    """Items from some step on, epoch after epoch, until it is closed or dropped."""

    def __init__(self, route: Route, schedule: Schedule, start: tuple[int, int]) -> None:
        from raysample.pipeline.stream import Stream

        first, position = start
        epochs = [first] if schedule.orders else count(first)  # a user's sampler is read in turn
        steps = (schedule.steps(epoch, position * (epoch == first)) for epoch in epochs)
        blocks = tickets.cut(steps, route.stage.row_bytes, route.may_span)
        self._route, self._stream = route, Stream(route.stage, blocks)
        self._endless: Generator[Any, None, None] | None = None
        self._is_first, self._stop = True, weakref.finalize(self, self._stream.close)

    def close(self) -> None:
        if self._endless is not None:
            self._endless.close()
        self._stop()

    def take(self, steps: int) -> Iterator[Any]:
        """A loader that has made only one pass may never make another, so it decodes no more."""
        is_first, self._is_first = self._is_first, False
        if is_first or not self._route.decodes_on:
            return self._route.decode(self._stream.take(steps))
        self._endless = self._endless or self._route.decode(self._stream.take(sys.maxsize))
        return islice(self._endless, steps)


class Relay:
    """A copy starts afresh."""

    def __init__(self) -> None:
        self._idle: tuple[Any, _Running] | None = None  # with the pass that it goes on to

    def __reduce__(self) -> tuple[Any, ...]:
        return Relay, ()

    def epoch(
        self,
        route: Callable[[], Route],
        settings: Any,
        schedule: Schedule,
        start: tuple[int, int],
        steps: int,
    ) -> Generator[Any, None, None]:
        """The `steps` items from (epoch, position) `start` to the epoch's end. If all are taken,
        their pipeline goes on into a next epoch with the same schedule and `settings`."""
        settings = settings, replace(schedule, orders={})
        (expected, running), self._idle = self._idle or (None, None), None
        if running is None or expected != (settings, start):
            running = _Running(route(), schedule, start)
        with contextlib.ExitStack() as unfinished:
            unfinished.callback(running.close)
            yield from running.take(steps)
            if not schedule.orders:
                unfinished.pop_all()
                self._idle = (settings, (start[0] + 1, 0)), running
