"""A `DataLoader`'s arguments as a schedule."""

import random as python_random
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DistributedSampler

from raysample.batch.tensors import as_numbers
from raysample.kernels import random
from raysample.kernels.ragged import Ragged
from raysample.sampling.schedule import Schedule
from raysample.store.checks import checked_count, checked_ids

# They tune worker processes, which a loader does not have, or PyG overrides them too.
_WITHOUT_EFFECT = (
    "collate_fn", "dataset", "filter_per_worker", "in_order", "multiprocessing_context",
    "persistent_workers", "pin_memory_device", "prefetch_factor", "timeout", "worker_init_fn",
)  # fmt: skip
_ORDERING = ("batch_size", "shuffle", "sampler", "batch_sampler", "drop_last", "generator")
DEALT = "num_replicas of the DistributedSampler"


def ordering(arguments: dict[str, Any], loader: str) -> dict[str, Any]:
    """Those of a `DataLoader`'s arguments that say which inputs make a batch."""
    if unknown := [name for name in arguments if name not in _WITHOUT_EFFECT + _ORDERING]:
        raise TypeError(f"{loader} got an unexpected keyword argument {unknown[0]!r}")
    kept = {name: arguments[name] for name in _ORDERING if arguments.get(name) is not None}
    if "batch_size" in kept:
        kept["batch_size"] = checked_count(kept["batch_size"], "batch_size", 1)
    elif "batch_size" in arguments and "sampler" in kept:  # whose items are then whole batches
        kept["batch_sampler"] = kept.pop("sampler")
    return kept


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
class Batching:
    size: int  # inputs
    batch_size: int | None  # None: the sampler gives whole batches
    shuffle: bool
    drop_last: bool
    sampler: Any  # the user's, if any
    rank: int = 0
    ranks: int = 1

    @property
    def _nested(self) -> tuple[Any, Any]:
        """The user's sampler, and the one inside a `BatchSampler`."""
        return self.sampler, getattr(self.sampler, "sampler", None)

    @property
    def generators(self) -> list[torch.Generator]:
        found = (getattr(own, "generator", None) for own in self._nested)
        return [own for own in found if isinstance(own, torch.Generator)]

    @property
    def _distributed(self) -> Any:
        """The user's sampler, if it already gives each rank its own share."""
        return next((own for own in self._nested if isinstance(own, DistributedSampler)), None)

    def __len__(self) -> int:
        count = self.size if self.sampler is None else len(self.sampler)
        stride = (self.batch_size or 1) * (self.ranks if self._distributed is None else 1)
        return count // stride if self.drop_last else -(-count // stride)

    @property
    def typical_size(self) -> int:
        is_counted = isinstance(self.sampler, Sized) and len(self.sampler)
        return self.batch_size or (-(-self.size // len(self.sampler)) if is_counted else 1)

    def schedule(self, seed: int, epochs: range) -> Schedule:
        """A user's sampler is read for these epochs."""
        listed = () if self.sampler is None else epochs
        orders = {epoch: self._listed_order(seed, epoch) for epoch in listed}
        share = seed, self.rank, self.ranks
        if self._distributed is not None:
            share = random.make_key(seed, self._distributed.rank), 0, 1
        return Schedule(self.size, self.batch_size, self.shuffle, self.drop_last, *share, orders)

    def arguments(self, in_mid_epoch: bool) -> dict[str, tuple[Any, ...]]:
        named = {name: (getattr(self, name),) for name in ("batch_size", "shuffle", "drop_last")}
        if in_mid_epoch and self._distributed is not None:  # whose positions count for one rank
            named[DEALT] = (self._distributed.num_replicas,)
        return named | {"sampler": (type(self.sampler).__name__,)}

    def _listed_order(self, seed: int, epoch: int) -> Ragged:
        """The global generators and the sampler's own are seeded, and then restored, so that the
        order is the same after a restart and on every rank."""
        key = random.make_key(seed, epoch, "sampler") % 2**32
        states = python_random.getstate(), np.random.get_state()
        generators = {own: own.get_state() for own in self.generators}
        try:
            for own in generators:
                own.manual_seed(key)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(key)
                python_random.seed(key)
                np.random.seed(key)
                listed = list(self.sampler)
        finally:
            python_random.setstate(states[0])
            np.random.set_state(states[1])
            for own, state in generators.items():
                own.set_state(state)
        rows = [
            positions(r, self.size, "sampler") for r in ([listed] if self.batch_size else listed)
        ]
        return Ragged.of(rows) if rows else Ragged(np.empty(0, np.int64), np.zeros(1, np.int64))


def positions(index: Any, size: int, name: str) -> np.ndarray:
    """Checked positions among a loader's inputs."""
    if isinstance(index, list) and index and isinstance(index[0], torch.Tensor):
        index = torch.stack(index)
    return checked_ids(as_numbers(index), size, name).reshape(-1).astype(np.int64)
