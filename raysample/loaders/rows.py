"""A loader's mini-batches as rows of a Ray Data pipeline."""

from typing import TYPE_CHECKING, Any

import numpy as np

from raysample.kernels.ragged import Ragged
from raysample.pipeline import tickets
from raysample.sampling.arrow import RowMaker
from raysample.sampling.attributes import Attributes
from raysample.sampling.block import Block
from raysample.sampling.tasks import Plan, Task

if TYPE_CHECKING:
    from raysample.pipeline.execution import Stage


class RowSource:
    """`may_span` says whether a block may hold several epochs."""

    def __init__(self, batch_size: int, may_span: bool) -> None:
        self._batch_size, self.may_span = batch_size, may_span
        self._example: tuple[Any, Block] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return RowSource, (self._batch_size, self.may_span)

    def example(self, task: Task, size: int) -> Block:
        """A typical mini-batch of `size` inputs, which tells the rows' columns and bytes."""
        if self._example is None or self._example[0] != task.options:
            chosen = np.linspace(0, size - 1, min(self._batch_size, size)).astype(np.int64)
            inputs, dtype = Ragged.of_row(chosen), task.partitions.schema.index_dtype
            self._example = task.options, task.sample(np.zeros(1, np.int64), inputs, 0, dtype)
        return self._example[1]

    def stage(self, plan: Plan, attributes: Attributes | None = None) -> "Stage":
        from raysample.pipeline.execution import Stage

        maker, example = RowMaker(plan, attributes), self.example(plan.task, plan.schedule.size)
        table = maker.table(np.zeros((1, 5), np.int64), example)
        return Stage(maker, table.schema, table.nbytes, not plan.task.partitions.is_served)

    def dataset(self, plan: Plan, epochs: range, attributes: Attributes | None, fresh: bool) -> Any:
        from raysample.pipeline import execution

        stage = self.stage(plan, attributes)
        blocks = tickets.cut(map(plan.schedule.steps, epochs), stage.row_bytes, self.may_span)
        return execution.dataset(stage, list(blocks), fresh)
