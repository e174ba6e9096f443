"""Those of a `DataLoader`'s arguments that say which inputs make a batch."""

import random as python_random
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DistributedSampler

from raysample.batch.tensors import as_numbers
from raysample.kernels import random
from raysample.kernels.ragged import Ragged
from raysample.pipeline.schedule import Schedule
from raysample.store.checks import checked_count, checked_ids


class Order(NamedTuple):
    batch_size: int | None
    shuffle: bool | None
    sampler: Iterable[Any] | None
    batch_sampler: Iterable[Any] | None
    drop_last: bool
    generator: torch.Generator | None
    resample: bool = True  # ours: whether epochs differ

    def for_torch(self, size: int) -> dict[str, Any]:
        """The arguments for a `DataLoader` over so many inputs."""
        given = {name: value for name, value in self._asdict().items() if value is not None}
        if not isinstance(given.pop("resample", None), bool | np.bool_):
            raise TypeError(f"'resample' must be True or False (got {self.resample!r})")
        if self.batch_size is not None:
            given["batch_size"] = checked_count(self.batch_size, "batch_size", 1)
        elif "sampler" in given:  # whose items are then whole batches
            given["batch_sampler"] = given.pop("sampler")
        if not size and self.sampler is None and self.batch_sampler is None:
            given["shuffle"] = False  # torch refuses to shuffle nothing
        return given


@dataclass(frozen=True)
class Told:
    """A user's sampler, whose epoch the loader is told too."""

    sampler: Any
    tell: Callable[[int], None]

    def set_epoch(self, epoch: int) -> None:
        self.tell(epoch)
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.sampler)

    def __len__(self) -> int:
        return len(self.sampler)


@dataclass(frozen=True)
class UserOrder:
    """A user's `sampler` or `batch_sampler`."""

    sampler: Any

    @property
    def _nested(self) -> tuple[Any, Any]:
        """The user's sampler, and the one inside a `BatchSampler`."""
        return self.sampler, getattr(self.sampler, "sampler", None)

    @property
    def generators(self) -> list[torch.Generator]:
        found = (getattr(one, "generator", None) for one in self._nested)
        return [generator for generator in found if isinstance(generator, torch.Generator)]

    @property
    def distributed(self) -> Any:
        """The user's sampler, if it already gives each rank its own share."""
        return next((one for one in self._nested if isinstance(one, DistributedSampler)), None)

    def typical_size(self, size: int) -> int:
        """Of a batch sampler's batches."""
        is_counted = isinstance(self.sampler, Sized) and len(self.sampler)
        return max(-(-size // len(self.sampler)), 1) if is_counted else 1

    def applied(self, schedule: Schedule, epochs: Iterable[int]) -> Schedule:
        """With the sampler's order for each of these epochs."""
        schedule = replace(schedule, orders={e: self._listed(schedule, e) for e in epochs})
        if self.distributed is None:
            return schedule
        seed = random.make_key(schedule.seed, self.distributed.rank)
        return replace(schedule, seed=seed, rank=0, ranks=1)

    def _listed(self, schedule: Schedule, epoch: int) -> Ragged:
        """The global generators and the sampler's own are seeded, and then restored, so that the
        order is the same after a restart and on every rank."""
        key = schedule.key(epoch, "sampler") % 2**32
        states = python_random.getstate(), np.random.get_state()
        generators = {generator: generator.get_state() for generator in self.generators}
        dealer = None if schedule.resample else self.distributed
        dealers_epoch = getattr(dealer, "epoch", 0)
        try:
            if dealer is not None:
                dealer.set_epoch(0)
            for generator in generators:
                generator.manual_seed(key)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(key)
                python_random.seed(key)
                np.random.seed(key)
                listed = list(self.sampler)
        finally:
            if dealer is not None:
                dealer.set_epoch(dealers_epoch)
            python_random.setstate(states[0])
            np.random.set_state(states[1])
            for generator, state in generators.items():
                generator.set_state(state)
        batches = [listed] if schedule.batch_size else listed
        rows = [positions(batch, schedule.size, "sampler") for batch in batches]
        return Ragged.of(rows) if rows else Ragged(np.empty(0, np.int64), np.zeros(1, np.int64))


def positions(index: Any, size: int, name: str) -> np.ndarray:
    """Checked positions among a loader's inputs."""
    if isinstance(index, list) and index and isinstance(index[0], torch.Tensor):
        index = torch.stack(index)
    return checked_ids(as_numbers(index), size, name).reshape(-1).astype(np.int64)
