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
    import poptorch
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
        """Map the sampler into this process.

        Returns:
            A sampler with a state of its own, from where the shared one was.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> sampler.share().open().state_dict() == sampler.state_dict()
            True
        """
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

    Every pass, by whichever method, is the next epoch. `__init__` lists the arguments.

    Examples:
        >>> from raysample import bess
        >>> heads, tails = raysample.ring_graph(40).edge_index
        >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
        >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
        >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
        >>> negatives = bess.PlaceholderNegativeSampler("t")
        >>> class FirstOfEachPartition(bess.ShardedBatchSampler):
        ...     def sample_triples(self, idx):
        ...         return {"sample_idx": self.triple_offsets[None, :, :, None]}
        >>> next(iter(FirstOfEachPartition(triples, negatives, 2, 1, seed=0)))["head"].shape
        torch.Size([1, 2, 2, 1])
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
        """How many steps a whole epoch has."""
        return len(self._schedule(False).steps(0))

    def __getitem__(self, idx: Sequence[int] | Array) -> Tensors:
        """Make one step, without moving the sampler.

        Args:
            idx: An index from `get_dataloader_sampler`, or a plain one of this epoch.

        Returns:
            The step's tensors, by name.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> sampler[[0, 1, 2, 3]]["head"].shape
            torch.Size([1, 2, 2, 4])
        """
        return _tensors(self.sample(idx, getattr(idx, "epoch", self._bookmark.delivered.epoch)))

    def __iter__(self) -> Iterator[Tensors]:
        return self.steps()

    def steps(self, shuffle: bool = True, shard: Shard = None) -> Iterator[Tensors]:
        """Go through the next epoch, made by threads of this process.

        Args:
            shuffle: Whether each epoch has a new order.
            shard: A number or a slice, to keep only `[:, shard]` of each array.

        Returns:
            Its steps, as dicts of tensors.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> next(sampler.steps(shard=1))["head"].shape  # batch, tail shard, slot
            torch.Size([1, 2, 4])
        """
        return self._batches(self._threads, StepRecipe(self, shard), shuffle, _tensors)

    def arrays(self, shuffle: bool = True, shard: Shard = None) -> Iterator[Step]:
        """Go through the next epoch as `steps` does, without importing torch.

        Args:
            shuffle: Whether each epoch has a new order.
            shard: A number or a slice, to keep only `[:, shard]` of each array.

        Returns:
            Its steps, as dicts of NumPy arrays.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> next(sampler.arrays())["head"].shape
            (1, 2, 2, 4)
        """
        return self._batches(self._threads, StepRecipe(self, shard), shuffle, None)

    def get_dataloader_sampler(self, shuffle: bool = True) -> IndexSampler:
        """Make the `sampler` for a `torch.utils.data.DataLoader` with `batch_size=None`.

        Args:
            shuffle: Whether each epoch has a new order.

        Returns:
            An iterable, each pass over which gives the indices of the next epoch.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> indices = sampler.get_dataloader_sampler()
            >>> loader = torch.utils.data.DataLoader(sampler, batch_size=None, sampler=indices)
            >>> len(list(loader)) == sampler.steps_per_epoch
            True
        """
        return IndexSampler(self, shuffle)

    def get_dataloader(
        self,
        options: "poptorch.Options",
        shuffle: bool = True,
        num_workers: int = 0,
        persistent_workers: bool = False,
        buffer_size: int = 16,
    ) -> "poptorch.DataLoader":
        """Make an asynchronous loader for PopTorch, where that can be imported.

        Its worker process counts epochs on a copy of this sampler. So that a loader made for each
        epoch does not repeat one, each starts an epoch after the last, or at `set_epoch`'s.

        Args:
            options: The model's `poptorch.Options`.
            shuffle: Whether each epoch has a new order.
            num_workers: The processes that make steps.
            persistent_workers: Whether they last from one epoch to the next.
            buffer_size: The steps that the ring buffer holds.

        Returns:
            A `poptorch.DataLoader` of steps.

        Examples:
            >>> import poptorch
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> loader = sampler.get_dataloader(poptorch.Options())
            >>> next(iter(loader))["head"].shape
            torch.Size([1, 2, 2, 4])
            >>> loader.terminate()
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
        """Expose the steps to Ray Data, with one Arrow row for each.

        Args:
            epochs: A count from 0, or a range. By default each pass over the dataset is a new
                epoch, from this sampler's next one on.
            shuffle: Whether each epoch has a new order.
            shard: A number or a slice, to keep only `[:, shard]` of each array.

        Returns:
            A `ray.data.Dataset` with the columns `epoch`, `step`, and each array, flattened.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> sampler.to_dataset(epochs=2).count() == 2 * sampler.steps_per_epoch
            True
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
        """Go through the next epoch, made by Ray Data workers that run on until `close`.

        Args:
            rows: A `to_dataset(shard=shard)` or a `DataIterator` over it, to take those rows
                instead, in their own order.
            shuffle: Whether each epoch has a new order, as by default. Not with `rows`.
            shard: A number or a slice, to keep only `[:, shard]` of each array.

        Returns:
            The steps, as dicts of tensors.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> {step["head"].shape for step in sampler.iter_batches(shard=1)}
            {torch.Size([1, 2, 4])}
            >>> sampler.close()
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
        """Put the sampler in Ray's object store, for as long as this process lives.

        Returns:
            A small handle for trainers. All that `open()` it read one copy on each machine.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> handle = sampler.share()  # send this to the trainers
            >>> next(handle.open().steps(shard=1))["head"].shape
            torch.Size([1, 2, 4])
        """
        return SharedSampler(self._stored, self.state_dict())

    def close(self) -> None:
        """Stop the Ray Data workers of `iter_batches`, as dropping the sampler also does.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> step = next(sampler.iter_batches())
            >>> sampler.close()
        """
        self._ray_data.close()

    def set_epoch(self, epoch: int) -> None:
        """Say which epoch the next pass is. A loaded state in that epoch keeps its position.

        Args:
            epoch: Its number, from 0.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> sampler.set_epoch(7)
            >>> sampler.state_dict()["epoch"]
            7
        """
        self._bookmark.set_epoch(epoch)
        self._loader_epoch = None

    def state_dict(self) -> dict[str, Any]:
        """Say where the sampler is, after the last step that it delivered.

        Returns:
            A few hundred bytes of plain values, the same for every shard.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> steps = list(sampler)
            >>> sampler.state_dict()["epoch"]
            1
        """
        state = states.saved(self._bookmark.delivered, self.seed, self.identity)
        return state | {"shuffle": self._shuffled}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved state.

        Args:
            state: From `state_dict` of a sampler with the same triples and arguments.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> step = next(iter(sampler))
            >>> resumed = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> resumed.load_state_dict(sampler.state_dict())
            >>> len(list(resumed)) == sampler.steps_per_epoch - 1
            True
        """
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
