"""The recipe for several augmented views of the same seeds. View `n` has the suffix `@n`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from raysample.kernels import random
from raysample.kernels.hashes import digest
from raysample.kernels.ragged import Ragged
from raysample.sampling import hops
from raysample.sampling.around_nodes import NodeInputs, split_by_type
from raysample.sampling.augmentation import Augmentation, Step
from raysample.sampling.block import SEEDS, Block, Group
from raysample.sampling.options import Options, Seeds
from raysample.sampling.partitions import Partitions

_FIRST_STREAM = -16  # the hops count their streams up from 0


@dataclass(frozen=True)
class Views:
    base: Augmentation  # the graph's own, if it is a view already
    steps: tuple[tuple[Step, ...], ...]
    seed: int
    resample: bool

    def at(self, epoch: int) -> list[Augmentation]:
        drawn_at = epoch if self.resample else 0
        keys = (random.make_key(self.seed, drawn_at, n) for n in range(len(self.steps)))
        return [self.base.then(steps, key) for steps, key in zip(self.steps, keys)]


def with_suffix(block: Block, view: int) -> Block:
    return {(f"{id_}@{view}", name): column for (id_, name), column in block.items()}


def of_view(block: Block, view: int) -> Block:
    suffix = f"@{view}"
    return {
        (k.removesuffix(suffix), name): v for (k, name), v in block.items() if k.endswith(suffix)
    }


class TypedInputs(tuple[NodeInputs, ...]):
    """One type after another."""

    @cached_property
    def digest(self) -> str:
        return digest(tuple(typed.node_type.key for typed in self), *(one.nodes for one in self))


@dataclass(frozen=True)
class ViewRecipe:
    partitions: Partitions
    options: Options
    inputs: TypedInputs
    views: Views

    def sample(self, group: Group, narrow: bool = False) -> Block:
        """With resampled views, a group holds only one epoch."""
        shares = split_by_type(group.inputs, [len(typed) for typed in self.inputs])
        nodes = {
            typed.node_type.id: Ragged(typed.nodes[share.values], share.ptr)
            for typed, share in zip(self.inputs, shares)
        }
        block: Block = {(SEEDS, "input_id"): group.inputs}
        for n, augmentation in enumerate(self.views.at(int(group.epochs[0]))):
            keys = random.fold_each(group.keys, np.full(len(group.keys), _FIRST_STREAM - n))
            partitions = augmentation.applied(self.partitions)
            seeds = Seeds(keys, nodes, {}, room=group.room)
            block |= with_suffix(hops.sample(partitions, self.options, seeds, narrow), n)
        return block

    def identity(self) -> dict[str, str]:
        return {
            "input_nodes": self.inputs.digest,
            "fanouts": digest(self.options.fanouts),
            "aug_types": digest(self.views.steps),
            "resample": digest(self.views.resample),
        } | ({"weight_attr": digest(True)} if self.options.weighted else {})
