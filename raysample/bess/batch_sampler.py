"""Epochs of BESS steps, for this process, torch's and PopTorch's loaders, and Ray Data."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from raysample.bess.steps import Shard, Step, StepMaker
from raysample.kernels.jit import Array
from raysample.pipeline.relay import Relay
from raysample.sampling.prefetch import ahead, default_threads
from raysample.sampling.progress import Progress, digest
from raysample.sampling.schedule import END, EPOCH, Schedule
from raysample.store.checks import checked_count

if TYPE_CHECKING:
    from ray.data import Dataset
    from torch import Tensor

    from raysample.bess.rows import SharedSampler


@dataclass(frozen=True, eq=False)
class StepIndex(Sequence[int]):
    """An index that carries its epoch, since a loader's workers hold old copies of the sampler.

    It reads and compares like a list, but converting a real one takes a fifth of a step's time.
    """

    positions: Array
    epoch: int

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, place: Any) -> Any:
        return self.positions[place].tolist()

    def __eq__(self, other: Any) -> bool:
        return np.array_equal(self.positions, other)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.positions, dtype, copy=copy)


class IndexSampler:
    """A torch sampler: each pass yields the indices of a batch sampler's next epoch."""

    def __init__(self, sampler: "ShardedBatchSampler", shuffle: bool) -> None:
        self._sampler, self._shuffle = sampler, shuffle

    def __len__(self) -> int:
        return self._sampler.steps_per_epoch

    def __iter__(self) -> Iterator[StepIndex]:
        # A generator, because a DataLoader with workers also makes an iterator that it never uses.
        schedule = self._sampler._schedule(self._shuffle)
        epoch, steps = self._sampler._begin(schedule)
        indices = (StepIndex(_positions(schedule, step), epoch) for step in steps)
        yield from self._sampler._deliver(epoch, steps, indices)

    def set_epoch(self, epoch: int) -> None:
        self._sampler.set_epoch(epoch)


def _positions(schedule: Schedule, step: Array) -> Array:
    return schedule.inputs(step[None])[1].values


def _tensors(step: Step) -> dict[str, "Tensor"]:
    import torch

    return {key: torch.from_numpy(array) for key, array in step.items()}


class ShardedBatchSampler(StepMaker):
    """The base of the BESS batch samplers: a subclass gives `sample_triples`.

    Every pass, by whichever method, is the next epoch. `shard` keeps `[:, shard]` of each array.
    The arguments are `StepMaker`'s.
    """

    _shuffled: bool | None = None  # the order of the epoch that is under way
    _stored: Any = None  # this sampler in Ray's object store
    _loader_epoch: int | None = None  # at which the last `get_dataloader` started

    @cached_property
    def _progress(self) -> Progress:
        return Progress()

    @cached_property
    def _relay(self) -> Relay:
        return Relay()

    @property
    def steps_per_epoch(self) -> int:
        return len(self._schedule(False).steps(0))

    def __getitem__(self, idx: Sequence[int] | Array) -> dict[str, "Tensor"]:
        """The step for an index from `get_dataloader_sampler`, or a plain one of this epoch."""
        return _tensors(self.sample(idx, getattr(idx, "epoch", self._progress.epoch)))

    def __iter__(self) -> Iterator[dict[str, "Tensor"]]:
        return self.steps()

    def steps(self, shuffle: bool = True, shard: Shard = None) -> Iterator[dict[str, "Tensor"]]:
        """The next epoch, made by threads of this process."""
        return map(_tensors, self.arrays(shuffle, shard))

    def arrays(self, shuffle: bool = True, shard: Shard = None) -> Iterator[Step]:
        """`steps` as NumPy arrays."""
        self.check_shard(shard)
        schedule = self._schedule(shuffle)
        epoch, steps = self._begin(schedule)
        made = ahead(lambda own: self.scheduled(schedule, own, shard), steps, default_threads())
        return self._deliver(epoch, steps, made)

    def scheduled(self, schedule: Schedule, step: Array, shard: Shard) -> Step:
        """The arrays for one row of `schedule.steps`."""
        return self.sample(_positions(schedule, step), step[EPOCH], shard)

    def get_dataloader_sampler(self, shuffle: bool = True) -> IndexSampler:
        """The `sampler` for a `torch.utils.data.DataLoader` with `batch_size=None`."""
        return IndexSampler(self, shuffle)

    def get_dataloader(
        self,
        options: Any,
        shuffle: bool = True,
        num_workers: int = 0,
        persistent_workers: bool = False,
        buffer_size: int = 16,
    ) -> Any:
        """An asynchronous `poptorch.DataLoader`, whose ring buffer holds `buffer_size` steps.

        Its worker process counts epochs on a copy of this sampler. So that a loader made for each
        epoch does not repeat one, each starts an epoch after the last, or at `set_epoch`'s.
        """
        import poptorch

        epoch, _ = self._progress.upcoming()
        if epoch == self._loader_epoch:
            epoch += 1
            self.set_epoch(epoch)
        self._loader_epoch = epoch
        return poptorch.DataLoader(
            options,
            self,
            batch_size=None,
            drop_last=False,
            sampler=self.get_dataloader_sampler(shuffle),
            num_workers=num_workers,
            persistent_workers=persistent_workers,
            mode=poptorch.DataLoaderMode.Async,
            async_options={
                "buffer_size": buffer_size,
                "early_preload": True,
                "sharing_strategy": poptorch.SharingStrategy.SharedMemory,
            },
        )

    @staticmethod
    def worker_init_fn(worker_id: int) -> None:
        """For scripts that pass bess-kge's to a loader. Workers here have no state to seed."""

    def to_dataset(
        self, epochs: int | range | None = None, shuffle: bool = True, shard: Shard = None
    ) -> "Dataset":
        """A `ray.data.Dataset` with a row for each step: `epoch`, `step` and its flattened arrays.

        Each pass over it is a new epoch, from this sampler's next one on, unless `epochs` pins a
        count from 0 or a range.
        """
        from raysample.bess import rows

        self.check_shard(shard)
        pinned = self._progress.pinned(epochs)
        return rows.dataset(self, pinned, shuffle, shard, fresh_epochs=epochs is None)

    def iter_batches(
        self, rows: Any = None, shuffle: bool | None = None, shard: Shard = None
    ) -> Iterator[dict[str, "Tensor"]]:
        """The next epoch, made by Ray Data workers, which run on into the epochs after it.

        It shuffles by default. With `rows`, a `to_dataset(shard=shard)` or a `DataIterator` over
        it, those rows instead, in their own order.
        """
        from raysample.bess.rows import decode, route

        self.check_shard(shard)
        if rows is not None:
            if shuffle is not None:
                raise ValueError(f"'shuffle' is {shuffle}, but 'rows' take theirs from to_dataset")
            return map(_tensors, decode(self, rows, shard))
        epoch, steps = self._begin(schedule := self._schedule(shuffle is None or shuffle))
        start, made = (epoch, self._progress.position), partial(route, self, schedule, shard)
        items = self._relay.epoch(made, shard, schedule, start, len(steps))
        return map(_tensors, self._deliver(epoch, steps, items))

    def share(self) -> "SharedSampler":
        """A small handle for trainers. All that `open()` it read one copy on each machine."""
        from raysample.bess.rows import SharedSampler, stored

        return SharedSampler(stored(self), self.state_dict())

    def close(self) -> None:
        """Stop the Ray Data workers of `iter_batches`, as dropping the sampler also does."""
        vars(self).pop("_relay", None)

    def set_epoch(self, epoch: int) -> None:
        self._progress.set_epoch(epoch)
        self._loader_epoch = None

    def state_dict(self) -> dict[str, Any]:
        """Where the steps delivered so far end. It is the same for every shard."""
        return self._progress.state(self.seed, self._identity) | {"shuffle": self._shuffled}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from `state`. One from another sampler is refused."""
        if not isinstance(state, Mapping) or "shuffle" not in state:
            raise ValueError(f"'state' is not a BESS sampler's state_dict(): {state!r:.200}")
        place = {name: value for name, value in state.items() if name != "shuffle"}
        self._progress.load(place, self.seed, self._identity)
        self._shuffled, self._loader_epoch = state["shuffle"], None

    def check_shard(self, shard: Shard) -> None:
        shards = range(self.n_shard)
        if isinstance(shard, slice):
            exists = bool(shards[shard]) and (shard.stop or 0) <= self.n_shard
        else:
            exists = shard is None or checked_count(shard, "shard") in shards
        if not exists:
            raise ValueError(f"'shard' must be among the {self.n_shard} shards, not {shard}")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_progress": self._progress, "_stored": None, "_relay": Relay()}

    def _schedule(self, shuffle: bool) -> Schedule:
        return Schedule(len(self), self.partition_sample_size, bool(shuffle), False, self.seed)

    def _begin(self, schedule: Schedule) -> tuple[int, Array]:
        if self._progress.upcoming()[1] and schedule.shuffle != self._shuffled:
            raise ValueError(f"'shuffle' was {self._shuffled} in the epoch that is being resumed")
        self._shuffled = schedule.shuffle
        epoch, position = self._progress.begin()
        return epoch, schedule.steps(epoch, position)

    def _deliver(self, epoch: int, steps: Array, items: Any) -> Iterator[Any]:
        with closing(items):
            for end, item in zip(steps[:, END].tolist(), items, strict=True):
                self._progress.advance(epoch, end)
                yield item
        self._progress.finish(epoch)

    @cached_property
    def _identity(self) -> dict[str, str]:
        options = ("shard_bs", "batches_per_step", "duplicate_batch", "hrt_freq_weighting")
        negatives = [
            value
            for field in vars(self.negative_sampler).values()
            for value in (field if isinstance(field, list) else [field])
            if isinstance(value, np.ndarray | int | float | str)
        ]
        return {
            "class": digest(type(self).__name__),
            "partitioned_triple_set": digest(self.triples, self.triple_counts, self.dummy),
            "negative_sampler": digest(type(self.negative_sampler).__name__, *negatives),
            "weight_smoothing": digest(float(self.weight_smoothing)),
        } | {name: digest(getattr(self, name)) for name in options}
