"""BESS steps as a recipe and an assembler, so that the loaders' runners can make them."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from raysample.bess.steps import Shard, StepMaker
from raysample.kernels import buffers
from raysample.kernels.ragged import Ragged
from raysample.pipeline.threads import Prepared, Unfinished
from raysample.sampling.block import Block, Group

if TYPE_CHECKING:
    from ray import ObjectRef


@dataclass(frozen=True)
class StepRecipe:
    """A block has a field ("", name) for each of a step's arrays, with one value in each row."""

    maker: "StepMaker | ObjectRef"  # for Ray Data, its one copy in the object store
    shard: Shard

    def _maker(self) -> StepMaker:
        if isinstance(self.maker, StepMaker):
            return self.maker
        import ray

        maker: StepMaker = ray.get(self.maker)
        return maker

    def sample(self, group: Group, narrow: bool = False) -> Block:
        maker, count, stacks = self._maker(), len(group.keys), {}
        for row, epoch in enumerate(group.epochs):
            for name, array in maker.sample(group.inputs.row(row), epoch, self.shard).items():
                if count == 1:
                    stacks[name] = array[None]  # without a copy
                    continue
                if row == 0:
                    stacks[name] = buffers.empty((count, *array.shape), array.dtype)
                stacks[name][row] = array
        return {("", name): Ragged(stack, np.arange(count + 1)) for name, stack in stacks.items()}

    def identity(self) -> dict[str, str]:
        return self._maker().identity


class StepAssembler:
    """Makes dicts of arrays."""

    def size(self, block: Block) -> int:
        return sum(rows.values.nbytes for rows in block.values())

    def prepare(self, block: Block, epoch: int) -> Prepared:
        if any(len(rows.values) != len(rows.ptr) - 1 for rows in block.values()):
            raise ValueError(
                "'rows' has other shapes: use the sampler and the 'shard' that made it"
            )

        def assemble(start: int, stop: int) -> list[Unfinished]:
            return [
                partial(dict, {name: rows.values[step] for (_, name), rows in block.items()})
                for step in range(start, stop)
            ]

        return Prepared(assemble)
