"""A BESS sampler or a padded loader as epochs of flat dicts of arrays."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysample.bess.batch_sampler import ShardedBatchSampler
from raysample.bess.steps import Shard, Step

_INT32 = np.iinfo(np.int32)


@dataclass(frozen=True)
class Source:
    origin: Any  # a ShardedBatchSampler, or a loader of PyG batches
    shuffle: bool | None
    shard: Shard

    def __post_init__(self) -> None:
        if isinstance(self.origin, ShardedBatchSampler):
            self.origin.check_shard(self.shard)
        elif not hasattr(self.origin, "set_epoch"):
            raise TypeError(
                "'source' must be a BESS batch sampler or a raysample loader, "
                f"not {type(self.origin).__name__}"
            )
        elif self.shuffle is not None or self.shard is not None:
            raise ValueError(
                "'shuffle' and 'shard' are for BESS samplers; a loader has its own order"
            )
        elif getattr(self.origin, "pad", None) is None:
            raise ValueError("PopTorch needs constant shapes: make the loader with 'pad=True'")
        if not self.steps:
            raise ValueError("'source' has no batches")

    @property
    def steps(self) -> int:
        if isinstance(self.origin, ShardedBatchSampler):
            return self.origin.steps_per_epoch
        return len(self.origin)

    def set_epoch(self, epoch: int) -> None:
        self.origin.set_epoch(epoch)

    def epoch(self) -> Generator[Step]:
        """The next epoch. A state saved at the very end of one goes on with the one after."""
        steps = self._next_pass()
        if (first := next(steps, None)) is None:
            steps = self._next_pass()
        else:
            yield first
        yield from steps

    def _next_pass(self) -> Iterator[Step]:
        if isinstance(self.origin, ShardedBatchSampler):
            return map(_checked, self.origin.arrays(self.shuffle is not False, self.shard))
        return map(_checked, map(flatten, self.origin))


def _checked(step: Step) -> Step:
    """PopTorch casts int64 to int32 without a look at the values."""
    for key, array in step.items():
        if array.dtype == np.int64 and array.size:
            for value in array.min(), array.max():
                if not _INT32.min <= value <= _INT32.max:
                    raise ValueError(
                        f"'{key}' holds {value}, which would wrap around, since an IPU's integers "
                        "have 32 bits. Leave it out with the loader's 'attrs', or convert it in a "
                        "'transform', as from nanoseconds to days."
                    )
    return step


def flatten(batch: Any) -> Step:
    """The numbers in a PyG batch: `x`, or `paper/x` and `author__writes__paper/edge_index`."""
    arrays = {}
    for store in batch.stores:
        kind = store._key
        prefix = "" if kind is None else f"{kind if isinstance(kind, str) else '__'.join(kind)}/"
        for name, value in store.items():
            array = np.asarray(value)
            if array.dtype.kind in "biuf":  # a tensor cannot hold text
                arrays[prefix + name] = array
    return arrays
