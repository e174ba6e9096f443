"""A loader's mini-batches as rows of a Ray Data pipeline, and those rows as batches again."""

import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from raysample.batch.assemble import Assembler
from raysample.kernels.ragged import Ragged
from raysample.loaders.delivery import Delivery
from raysample.loaders.stats import Stats
from raysample.pipeline import tickets
from raysample.sampling import arrow
from raysample.sampling.attributes import id_field
from raysample.sampling.block import Block
from raysample.sampling.tasks import Plan
from raysample.store.edges import checked_ids

if TYPE_CHECKING:
    from raysample.pipeline.execution import Stage


def pilot(plan: Plan, batch_size: int) -> Block:
    """A typical mini-batch, which tells the rows' columns and size."""
    size, task = plan.schedule.size, plan.task
    chosen = np.linspace(0, size - 1, min(batch_size, size)).astype(np.int64)
    inputs = Ragged(chosen, np.array([0, len(chosen)]))
    return task.sample(np.zeros(1, np.int64), inputs, 0, task.partitions.schema.index_dtype)


def stage(maker: arrow.RowMaker, example: Block) -> "Stage":
    from raysample.pipeline.execution import Stage

    table = maker.table(np.zeros((1, 5), np.int64), example)
    return Stage(maker, table.schema, table.nbytes, not maker.plan.task.partitions.is_served)


class Pipeline:
    """A served graph's rows from some step on, epoch after epoch."""

    def __init__(self, own: "Stage", plan: Plan, start: tuple[int, int], may_span: bool) -> None:
        from raysample.pipeline.execution import Stream

        schedule, (first, position) = plan.schedule, start
        epochs = [first] if schedule.orders else count(first)  # a user's sampler is read in turn
        steps = (schedule.steps(epoch, position * (epoch == first)) for epoch in epochs)
        self.stream = Stream(own, tickets.cut(steps, own.row_bytes, may_span))
        self.close = weakref.finalize(self, self.stream.close)


@dataclass(frozen=True)
class Decoder:
    """A picklable function from a loader's rows to its batches."""

    assemblers: Callable[[int], Assembler]
    keys: Mapping[str, tuple[str, str]]  # of the sample's fields, by column name
    attribute_keys: Mapping[str, tuple[str, str]]  # of what `features=True` adds
    limits: Mapping[tuple[str, str], int]  # on ids
    transform: Callable[[Any], Any] | None

    @classmethod
    def of(
        cls, assemblers: Callable[[int], Assembler], example: Block, transform: Any
    ) -> "Decoder":
        payloads = assemblers(0).payloads
        schema, attribute_keys, limits = payloads[0].schema, {}, {}
        views = sorted({id_.partition("@")[2] for id_, _ in example}, key=lambda v: (len(v), v))
        for payload, view in zip(payloads, views[-len(payloads) :]):
            for table in payload.attributes.tables:
                id_, name = f"{table.id}@{view}".rstrip("@"), id_field(table)
                added = payload.attributes.augmentation.num_edge_ids(table.count)
                limits[id_, name] = table.count if name == "n_id" else added
                attribute_keys |= {
                    arrow.column_name(schema, (id_, n)): (id_, n) for n in table.columns
                }
        keys = {arrow.column_name(schema, key): key for key in example}
        return cls(assemblers, keys, attribute_keys, limits, transform)

    def blocks(self, tables: Iterable[Any]) -> Iterator[tuple[int, Block]]:
        for table in tables:
            for epoch, block in arrow.blocks(table, {**self.attribute_keys, **self.keys}):
                if missing := [name for name, key in self.keys.items() if key not in block]:
                    raise ValueError(f"'rows' lacks the columns {missing}: is it another loader's?")
                for key, limit in self.limits.items():
                    if key in block:
                        checked_ids(block[key].values, limit, f"{key[1]} of the rows")
                yield epoch, block

    def __call__(self, rows: pa.Table | Mapping[str, Any]) -> Generator[Any, None, None]:
        """The batches in one of Ray Data's batches, in any of its formats."""
        for assembler, batch in Delivery(1, Stats()).decoded(self.blocks([rows]), self.assemblers):
            batch = assembler.finish(batch)
            yield self.transform(batch) if self.transform else batch
