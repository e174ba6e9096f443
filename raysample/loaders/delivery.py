"""Making batches ahead of the trainer on threads: from steps, or from a pipeline's rows."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from raysample.batch.assemble import Assembler, Prepared, widened
from raysample.kernels.jit import Array
from raysample.loaders.stats import Stats
from raysample.sampling.block import Block, num_batches, slice_block
from raysample.sampling.prefetch import ahead
from raysample.sampling.tasks import Plan

# Small batches are made in groups that still fit the cache, which spreads Python's overhead.
_GROUP_BYTES, _GROUP_BATCHES = 8 << 20, 64
_FETCH_BYTES = 1 << 30  # of the batches whose remote rows are requested together


def _group_size(batch_bytes: float) -> int:
    return int(min(max(_GROUP_BYTES // max(batch_bytes, 1), 1), _GROUP_BATCHES))


@dataclass
class Delivery:
    """Both ways yield (assembler, what it assembled), for the trainer's thread to finish."""

    threads: int
    stats: Stats
    batch_bytes: float = _GROUP_BYTES  # as last seen

    def _prepare(self, assembler: Assembler, block: Block) -> Prepared:
        with self.stats.timing("fetch"):
            prepared = assembler.prepare(block)
        self.stats.count_rows(prepared.fetched)
        return prepared

    def _assemble(self, piece: tuple[Assembler, Prepared, int, int]) -> list[tuple[Assembler, Any]]:
        assembler, *own = piece
        with self.stats.timing("assemble"):
            return [(assembler, batch) for batch in assembler.assemble(*own)]  # type: ignore[arg-type]

    def sampled(self, plan: Plan, steps: Array, assembler: Assembler) -> Generator[Any, None, None]:
        def groups() -> Iterator[Array]:
            start, most = 0, -(-len(steps) // (2 * self.threads))
            while start < len(steps):
                stop = start + min(_group_size(self.batch_bytes), most)
                yield steps[start:stop]
                start = stop

        def make(own: Array) -> list[tuple[Assembler, Any]]:
            with self.stats.timing("sample"):
                block = plan.sample(own)
            self.batch_bytes = assembler.size(block) / len(own)
            return self._assemble((assembler, self._prepare(assembler, block), 0, len(own)))

        return _flattened(ahead(make, groups(), self.threads))

    def decoded(
        self, blocks: Iterable[tuple[int, Block]], assemblers: Callable[[int], Assembler]
    ) -> Generator[Any, None, None]:
        def shares() -> Iterator[tuple[Assembler, Block, float]]:
            source = iter(blocks)
            while True:
                with self.stats.timing("sample"):
                    epoch, block = next(source, (0, {}))
                if not block:
                    return
                assembler, count = assemblers(epoch), num_batches(block)
                size = assembler.size(block) / count
                step = max(int(_FETCH_BYTES // max(size, 1)), 1)
                for start in range(0, count, step):
                    yield assembler, slice_block(block, start, min(start + step, count)), size

        def prepare(
            share: tuple[Assembler, Block, float],
        ) -> list[tuple[Assembler, Prepared, int, int]]:
            assembler, block, size = share
            prepared, count, step = (
                self._prepare(assembler, widened(block)),
                num_batches(block),
                _group_size(size),
            )
            return [(assembler, prepared, a, min(a + step, count)) for a in range(0, count, step)]

        return _flattened(
            ahead(self._assemble, _flattened(ahead(prepare, shares(), 1)), self.threads)
        )


def _flattened(groups: Generator[list[Any], None, None]) -> Generator[Any, None, None]:
    with closing(groups):
        for group in groups:
            group.reverse()
            while group:  # so that a delivered batch's buffers are free as soon as it is
                yield group.pop()
