"""Making batches ahead of the trainer on threads: from steps, or from a pipeline's rows."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from raysample.batch.assemble import Assembler, Prepared, widened
from raysample.kernels.jit import Array
from raysample.loaders.stats import Stats
from raysample.sampling.block import Block, num_batches, slice_block
from raysample.sampling.prefetch import ahead
from raysample.sampling.tasks import Plan

# Small batches are sampled, and then assembled, in groups, which spreads Python's overhead.
_SAMPLE_BYTES, _ASSEMBLE_BYTES, _MOST_BATCHES = 8 << 20, 48 << 20, 64
_FETCH_BYTES = 1 << 30  # of the batches whose remote rows are requested together

_Piece = tuple[Assembler, Prepared, int, int]


def _fitting(room: int, batch_bytes: float) -> int:
    return max(int(room // max(batch_bytes, 1)), 1)


@dataclass
class Delivery:
    """Both ways yield (assembler, what it assembled), for the trainer's thread to finish."""

    threads: int
    stats: Stats
    sample_bytes: float = _SAMPLE_BYTES  # of a batch, as last seen

    def _pieces(self, assembler: Assembler, block: Block) -> list[_Piece]:
        with self.stats.timing("fetch"):
            prepared = assembler.prepare(block)
        self.stats.count_rows(prepared.fetched)
        count = num_batches(block)
        most = min(_fitting(_ASSEMBLE_BYTES, assembler.size(block) / count), _MOST_BATCHES)
        # Equal shares, as many for each thread, so that none idles at a short epoch's end.
        shares = (
            min(-(-count // (most * self.threads)) * self.threads, count) if count > most else 1
        )
        bounds = (count * share // shares for share in range(shares + 1))
        return [(assembler, prepared, *own) for own in pairwise(bounds)]

    def _assembled(self, pieces: Generator[list[_Piece], None, None]) -> Generator[Any, None, None]:
        def assemble(piece: _Piece) -> list[tuple[Assembler, Any]]:
            assembler, prepared, start, stop = piece
            with self.stats.timing("assemble"):
                return [(assembler, batch) for batch in assembler.assemble(prepared, start, stop)]

        return _flattened(ahead(assemble, _flattened(pieces), self.threads))

    def sampled(self, plan: Plan, steps: Array, assembler: Assembler) -> Generator[Any, None, None]:
        def groups() -> Iterator[Array]:
            start, most = 0, min(-(-len(steps) // (2 * self.threads)), _MOST_BATCHES)
            while start < len(steps):
                stop = start + min(_fitting(_SAMPLE_BYTES, self.sample_bytes), most)
                yield steps[start:stop]
                start = stop

        def sample(own: Array) -> list[_Piece]:
            with self.stats.timing("sample"):
                block = plan.sample(own)
            pieces = self._pieces(assembler, block)
            held = pieces[0][1].block  # which padding may have made much larger
            self.sample_bytes = sum(column.values.nbytes for column in held.values()) / len(own)
            return pieces

        return self._assembled(ahead(sample, groups(), self.threads))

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

        def prepare(share: tuple[Assembler, Block]) -> list[_Piece]:
            return self._pieces(share[0], widened(share[1]))

        return self._assembled(ahead(prepare, shares(), 1))


def _flattened(groups: Generator[list[Any], None, None]) -> Generator[Any, None, None]:
    with closing(groups):
        for group in groups:
            group.reverse()
            while group:  # so that a delivered batch's buffers are free as soon as it is
                yield group.pop()
