"""From a loader's inputs to blocks of samples."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.sampling import hops
from raysample.sampling.block import SEEDS, Block
from raysample.sampling.options import Options, Seeds
from raysample.sampling.partitions import Partitions
from raysample.sampling.schedule import Schedule


class Task(Protocol):
    """Checked inputs, and how to sample around them."""

    @property
    def partitions(self) -> Partitions: ...

    @property
    def options(self) -> Options: ...

    def sample(self, keys: Array, inputs: Ragged, epoch: int, dtype: Any) -> Block:
        """One mini-batch for each key, from its row of positions among the inputs."""


@dataclass(frozen=True)
class NodeInputs:
    node_type: str  # its id
    nodes: Array  # index
    input_id: Array | None  # None: the position
    times: Array | None  # int64 or float64
    given_times: Array | None  # as the user gave them, if they did

    def __len__(self) -> int:
        return len(self.nodes)

    def seeds(self, keys: Array, inputs: Ragged, disjoint: bool) -> Seeds:
        times = None if self.times is None else self.times[inputs.values]
        return Seeds.of_type(keys, self.node_type, inputs.pick(self.nodes), times, disjoint)

    def fields(self, inputs: Ragged) -> Block:
        block = {
            (SEEDS, "input_id"): inputs if self.input_id is None else inputs.pick(self.input_id)
        }
        if self.given_times is not None:
            block[SEEDS, "seed_time"] = inputs.pick(self.given_times)
        return block


class NodeTask(NamedTuple):
    partitions: Partitions
    options: Options
    inputs: NodeInputs

    def sample(self, keys: Array, inputs: Ragged, epoch: int, dtype: Any) -> Block:
        seeds = self.inputs.seeds(keys, inputs, self.options.disjoint)
        return hops.sample(self.partitions, self.options, seeds, dtype) | self.inputs.fields(inputs)


@dataclass(frozen=True)
class Plan:
    """All that it takes to sample any step of any epoch, anywhere."""

    task: Task
    schedule: Schedule

    def sample(self, steps: Array, dtype: Any = np.int64) -> Block:
        return self.task.sample(*self.schedule.inputs(steps), int(steps[0, 0]), dtype)
