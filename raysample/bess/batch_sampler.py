"""Epochs of BESS steps, for this process, torch's and PopTorch's loaders, and Ray Data."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from raysample.bess.stations import StepAssembler, StepRecipe
from raysample.bess.steps import Shard, Step, StepMaker
from raysample.kernels.jit import Array, default_threads
from raysample.pipeline import state as states
from raysample.pipeline.epoch import Bookmark, Epoch, finished
from raysample.pipeline.ray_data import Decoder, RayDataRunner
from raysample.pipeline.schedule import EPOCH, Schedule
from raysample.pipeline.threads import ThreadRunner
from raysample.store.checks import checked_count

if TYPE_CHECKING:
    from ray import ObjectRef
    from ray.data import DataIterator, Dataset
    from torch import Tensor

Tensors: TypeAlias = dict[str, "Tensor"]
Item = TypeVar("Item")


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
        def indices(schedule: Schedule, steps: Array) -> Generator[StepIndex, None, None]:
            for step in steps:
                yield StepIndex(schedule.group(step[None]).inputs.values, int(step[EPOCH]))

        return self._sampler._epoch(self._shuffle, indices)

    def set_epoch(self, epoch: int) -> None:
        self._sampler.set_epoch(epoch)


@dataclass(frozen=True)
class SharedSampler:
    """A batch sampler that lies in Ray's object store, for as long as its maker lives."""

    reference: "ObjectRef"
    state: dict[str, Any]

    def open(self) -> "ShardedBatchSampler":
        import ray

        sampler: ShardedBatchSampler = ray.get(self.reference)
        vars(sampler)["_stored"] = self.reference
        sampler.load_state_dict(self.state)
        return sampler


def _tensors(step: Step) -> Tensors:
    import torch

    return {key: torch.from_numpy(array) for key, array in step.items()}


class ShardedBatchSampler(StepMaker):
    """The base of the BESS batch samplers: a subclass gives `sample_triples`.

    Every pass, by whichever method, is the next epoch. `shard` keeps `[:, shard]` of each array.
    The arguments are `StepMaker`'s.
    """

    _shuffled: bool | None = None  # the order of the epoch that is under way
    _loader_epoch: int | None = None  # at which the last `get_dataloader` started

    @cached_property
    def _bookmark(self) -> Bookmark:
        return Bookmark()

    @cached_property
    def _threads(self) -> ThreadRunner:
        return ThreadRunner(default_threads(), most_steps=1)  # a larger group would be a copy

    @cached_property
    def _ray_data(self) -> RayDataRunner:
        return RayDataRunner(ThreadRunner(1), len(self), self._schedule(False).batch_size or 1)

    @cached_property
    def _stored(self) -> "ObjectRef":
        """The sampler's one copy in the object store, whose arrays every process maps."""
        import ray

        from raysample.serving import cluster

        cluster.connect()
        return ray.put(self)

    @property
    def steps_per_epoch(self) -> int:
        return len(self._schedule(False).steps(0))

    def __getitem__(self, idx: Sequence[int] | Array) -> Tensors:
        """The step for an index from `get_dataloader_sampler`, or a plain one of this epoch."""
        return _tensors(self.sample(idx, getattr(idx, "epoch", self._bookmark.delivered.epoch)))

    def __iter__(self) -> Iterator[Tensors]:
        return self.steps()

    def steps(self, shuffle: bool = True, shard: Shard = None) -> Iterator[Tensors]:
        """The next epoch, made by threads of this process."""
        return self._batches(self._threads, StepRecipe(self, shard), shuffle, _tensors)

    def arrays(self, shuffle: bool = True, shard: Shard = None) -> Iterator[Step]:
        """`steps` as NumPy arrays."""
        return self._batches(self._threads, StepRecipe(self, shard), shuffle, None)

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

        epoch = self._bookmark.upcoming.epoch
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
        self.check_shard(shard)
        recipe, pinned = StepRecipe(self._stored, shard), self._bookmark.pinned(epochs)
        return self._ray_data.dataset(recipe, self._schedule(shuffle), pinned, epochs is None)

    def iter_batches(
        self,
        rows: "Dataset | DataIterator | None" = None,
        shuffle: bool | None = None,
        shard: Shard = None,
    ) -> Iterator[Tensors]:
        """The next epoch, made by Ray Data workers, which run on into the epochs after it.

        It shuffles by default. With `rows`, a `to_dataset(shard=shard)` or a `DataIterator` over
        it, those rows instead, in their own order.
        """
        if rows is None:
            recipe = StepRecipe(self._stored, shard)
            return self._batches(self._ray_data, recipe, shuffle is None or shuffle, _tensors)
        if shuffle is not None:
            raise ValueError(f"'shuffle' is {shuffle}, but 'rows' take theirs from to_dataset")
        self.check_shard(shard)
        decoder = Decoder(
            self._ray_data.reader(StepRecipe(self._stored, shard)), StepAssembler(), _tensors
        )
        return decoder.follow(rows, self._ray_data.threads, self._bookmark)

    def share(self) -> SharedSampler:
        """A small handle for trainers. All that `open()` it read one copy on each machine."""
        return SharedSampler(self._stored, self.state_dict())

    def close(self) -> None:
        """Stop the Ray Data workers of `iter_batches`, as dropping the sampler also does."""
        self._ray_data.close()

    def set_epoch(self, epoch: int) -> None:
        self._bookmark.set_epoch(epoch)
        self._loader_epoch = None

    def state_dict(self) -> dict[str, Any]:
        """Where the steps delivered so far end. It is the same for every shard."""
        state = states.saved(self._bookmark.delivered, self.seed, self.identity)
        return state | {"shuffle": self._shuffled}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from `state`. One from another sampler is refused."""
        if not isinstance(state, Mapping) or "shuffle" not in state:
            raise ValueError(f"'state' is not a BESS sampler's state_dict(): {state!r:.200}")
        place = {name: value for name, value in state.items() if name != "shuffle"}
        start = states.start_of(place)
        states.check_fits(place, self.seed, self.identity)
        self._bookmark.move_to(start)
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
        running = ("_threads", "_ray_data", "_stored")
        return {name: value for name, value in vars(self).items() if name not in running}

    def _schedule(self, shuffle: bool) -> Schedule:
        return Schedule(len(self), self.partition_sample_size, bool(shuffle), False, self.seed)

    def _epoch(
        self, shuffle: bool, run: Callable[[Schedule, Array], Generator[Item, None, None]]
    ) -> Epoch[Item]:
        schedule = self._schedule(shuffle)
        if self._bookmark.upcoming.position and schedule.shuffle != self._shuffled:
            raise ValueError(f"'shuffle' was {self._shuffled} in the epoch that is being resumed")

        def schedule_of(epoch: int) -> Schedule:
            self._shuffled = schedule.shuffle
            return schedule

        return Epoch(self._bookmark, schedule_of, run)

    def _batches(
        self,
        runner: ThreadRunner | RayDataRunner,
        recipe: StepRecipe,
        shuffle: bool,
        transform: Callable[[Step], Tensors] | None,
    ) -> Epoch[Any]:
        def run(schedule: Schedule, steps: Array) -> Generator[Any, None, None]:
            made = runner.run(recipe, schedule, StepAssembler(), steps)
            return finished(made, self._threads.stats, transform)

        self.check_shard(recipe.shard)
        return self._epoch(shuffle, run)
