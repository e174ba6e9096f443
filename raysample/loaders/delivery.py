"""Making batches ahead of the trainer on threads: from steps, or from a pipeline's rows."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Any

from raysample.batch.assemble import Assembler, Prepared, widened
from raysample.kernels.jit import Array
from raysample.loaders.stats import Stats
from raysample.sampling.block import Block, num_batches, slice_block
from raysample.sampling.prefetch import ahead
from raysample.sampling.tasks import Plan

# Small batches are made in groups, which spreads Python's overhead.
_GROUP_BYTES, _MOST_BATCHES = 96 << 20, 64
_FETCH_BYTES = 1 << 30  # of the batches whose remote rows are requested together

_Group = tuple[Assembler, Prepared, int, int]


def _fitting(room: int, batch_bytes: float) -> int:
    return max(int(room // max(batch_bytes, 1)), 1)


@dataclass
class Delivery:
    """Both ways yield (assembler, what it assembled), for the trainer's thread to finish."""

    threads: int
    stats: Stats
    batch_bytes: float = _GROUP_BYTES  # as last seen

    def _bounds(self, count: int) -> Iterator[tuple[int, int]]:
        """Equal groups, as many for each thread, so that none idles at a short epoch's end."""
        start = done = 0
        while start < count:
            most = min(_fitting(_GROUP_BYTES, self.batch_bytes), _MOST_BATCHES)
            groups = -((start - count) // most)
            groups += -(done + groups) % self.threads
            stop = start - (start - count) // groups
            yield start, stop
            start, done = stop, done + 1

    def _prepared(self, assembler: Assembler, block: Block) -> tuple[Prepared, float]:
        """With the bytes of one of its batches."""
        with self.stats.timing("fetch"):
            prepared = assembler.prepare(block)
        self.batch_bytes = size = assembler.size(block) / num_batches(block)
        return prepared, size

    def _assembled(self, group: _Group) -> tuple[_Group, list[Any]]:
        assembler, prepared, start, stop = group
        with self.stats.timing("assemble"):
            return group, assembler.assemble(prepared, start, stop)

    def _handed_over(self, group: _Group, batches: list[Any]) -> Iterator[tuple[Assembler, Any]]:
        assembler, prepared, start, _ = group
        if not start:
            self.stats.count_rows(prepared.fetched)
        batches.reverse()
        while batches:  # so that a delivered batch's buffers are free as soon as it is
            yield assembler, batches.pop()

    def sampled(self, plan: Plan, steps: Array, assembler: Assembler) -> Generator[Any, None, None]:
        def make(bounds: tuple[int, int]) -> tuple[tuple[_Group, list[Any]], list[_Group]]:
            """Of batches that turn out far larger than the last ones, only the first are made."""
            with self.stats.timing("sample"):
                block = plan.sample(steps[slice(*bounds)])
            (prepared, size), count = self._prepared(assembler, block), num_batches(block)
            most = _fitting(2 * _GROUP_BYTES, size)
            first, *rest = (
                (assembler, prepared, start, min(start + most, count))
                for start in range(0, count, most)
            )
            return self._assembled(first), rest

        with closing(ahead(make, self._bounds(len(steps)), self.threads)) as groups:
            for first, rest in groups:
                for made in chain([first], map(self._assembled, rest)):
                    yield from self._handed_over(*made)

    def decoded(
        self, blocks: Iterable[tuple[int, Block]], assemblers: Callable[[int], Assembler]
    ) -> Generator[Any, None, None]:
        def shares() -> Iterator[tuple[Assembler, Block]]:
            source = iter(blocks)
            while True:
                with self.stats.timing("sample"):
                    epoch, block = next(source, (0, {}))
                if not block:
                    return
                assembler, count = assemblers(epoch), num_batches(block)
                step = _fitting(_FETCH_BYTES, assembler.size(block) / count)
                for start in range(0, count, step):
                    yield assembler, slice_block(block, start, min(start + step, count))

        def prepare(share: tuple[Assembler, Block]) -> list[_Group]:
            assembler, block = share
            prepared, _ = self._prepared(assembler, widened(block))
            return [(assembler, prepared, *own) for own in self._bounds(num_batches(block))]

        def groups() -> Iterator[_Group]:
            with closing(ahead(prepare, shares(), 1)) as prepared:
                yield from chain.from_iterable(prepared)

        with closing(ahead(self._assembled, groups(), self.threads)) as assembled:
            for made in assembled:
                yield from self._handed_over(*made)
