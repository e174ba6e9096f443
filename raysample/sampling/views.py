"""The same seeds sampled in several augmented views. View `n` has the suffix `@n` in a block."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raysample.kernels import random
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, offsets
from raysample.sampling import hops
from raysample.sampling.attributes import Attributes
from raysample.sampling.augmentation import Augmentation, Step
from raysample.sampling.block import SEEDS, Block
from raysample.sampling.options import Options, Seeds
from raysample.sampling.partitions import Partitions
from raysample.sampling.tasks import NodeInputs

_FIRST_STREAM = -16  # the hops count their streams up from 0


@dataclass(frozen=True)
class Views:
    base: Augmentation  # the graph's own, if it is a view already
    steps: tuple[tuple[Step, ...], ...]
    seed: int
    resample: bool

    def at(self, epoch: int) -> list[Augmentation]:
        keys = (
            random.make_key(self.seed, epoch * self.resample, n) for n in range(len(self.steps))
        )
        return [self.base.then(own, key) for own, key in zip(self.steps, keys)]


def with_suffix(block: Block, view: int) -> Block:
    return {(f"{id_}@{view}", name): column for (id_, name), column in block.items()}


def of_view(block: Block, view: int) -> Block:
    suffix = f"@{view}"
    return {
        (k.removesuffix(suffix), name): v for (k, name), v in block.items() if k.endswith(suffix)
    }


@dataclass(frozen=True)
class ViewTask:
    partitions: Partitions
    options: Options
    inputs: tuple[NodeInputs, ...]  # one type after another
    views: Views

    def sample(self, keys: Array, inputs: Ragged, epoch: int, dtype: Any) -> Block:
        nodes, starts = {}, offsets([len(own) for own in self.inputs])
        for own, start, stop in zip(self.inputs, starts, starts[1:]):
            mine = (inputs.values >= start) & (inputs.values < stop)
            nodes[own.node_type] = Ragged(
                own.nodes[inputs.values[mine] - start], offsets(mine)[inputs.ptr]
            )
        block: Block = {(SEEDS, "input_id"): inputs}
        for n, augmentation in enumerate(self.views.at(epoch)):
            seeds = Seeds(random.fold_each(keys, np.full(len(keys), _FIRST_STREAM - n)), nodes, {})
            block |= with_suffix(
                hops.sample(augmentation.applied(self.partitions), self.options, seeds, dtype), n
            )
        return block

    def read(self, attributes: Attributes, block: Block, epoch: int) -> Block:
        """`Attributes.read` for each view."""
        columns: Block = {}
        for n, augmentation in enumerate(self.views.at(epoch)):
            columns |= with_suffix(
                replace(attributes, augmentation=augmentation).read(of_view(block, n)), n
            )
        return columns
