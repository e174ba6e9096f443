"""One BESS step as NumPy arrays: a pure function of the seeds, the epoch and the index."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
import xxhash

from raysample.bess import checks
from raysample.bess.draws import generator
from raysample.bess.fixed import FixedOptions
from raysample.bess.negatives import ShardedNegativeSampler
from raysample.bess.sharding import Sharding
from raysample.bess.triple_set import DECIDING_ENDS, PartitionedTripleSet
from raysample.kernels import buffers, triples
from raysample.kernels.hashes import digest
from raysample.kernels.jit import Array
from raysample.store.checks import checked_count, one_of

Step: TypeAlias = dict[str, Array]  # every array starts with the axes (step, shard)
Shard: TypeAlias = int | slice | None

_OPTIONS = (
    *("negative_sampler", "shard_bs", "batches_per_step", "seed", "hrt_freq_weighting"),
    *("weight_smoothing", "duplicate_batch", "return_triple_idx"),
)
_NEGATIVE_OPTIONS = (
    *("n_negative", "seed", "corruption_scheme", "local_sampling", "flat_negative_format"),
    *("mask_on_gather", "return_sort_idx"),
)


def copied(array: Array) -> Array:
    """A contiguous, writable copy in reused memory."""
    out = buffers.empty(array.shape, array.dtype)
    out[...] = array
    return out


class StepMaker(FixedOptions, ABC):
    """Makes steps of `batches_per_step` batches, each with `shard_bs` triples on every shard."""

    def __init__(
        self,
        partitioned_triple_set: PartitionedTripleSet,
        negative_sampler: ShardedNegativeSampler,
        shard_bs: int,
        batches_per_step: int,
        seed: int,
        hrt_freq_weighting: bool = False,
        weight_smoothing: float = 0.0,
        duplicate_batch: bool = False,
        return_triple_idx: bool = False,
    ) -> None:
        """Check the options, which cannot be changed afterwards.

        Args:
            partitioned_triple_set: The triples.
            negative_sampler: Gives their negatives.
            shard_bs: The triples on each shard in a batch. It is rounded as in bess-kge, to fill
                the partitions evenly; `effective_shard_bs` is the result.
            batches_per_step: The batches in a step.
            seed: Makes all epochs reproducible.
            hrt_freq_weighting: Whether to add `triple_weight`, which falls with how often a
                triple's (head, relation) and (relation, tail) occur.
            weight_smoothing: Is added to that count.
            duplicate_batch: Whether the halves of each partition's slots are equal, to rank both
                ends with `"ht"`.
            return_triple_idx: Whether to add `triple_idx`, the rows of
                `partitioned_triple_set.triples`.
        """
        sharding = self._take_triples(partitioned_triple_set)
        if not callable(negative_sampler) or not hasattr(negative_sampler, "corruption_scheme"):
            raise TypeError(
                "'negative_sampler' must be callable and have a 'corruption_scheme', "
                f"not {negative_sampler!r}"
            )
        if isinstance(negative_sampler, ShardedNegativeSampler):
            negative_sampler.check_triples(sharding, len(self.triples))
        if not 0 <= weight_smoothing < np.inf:
            raise ValueError(f"'weight_smoothing' must be 0 or more, not {weight_smoothing}")
        if weight_smoothing and not hrt_freq_weighting:
            raise ValueError(
                f"'weight_smoothing' is {weight_smoothing}, which needs hrt_freq_weighting=True"
            )
        self.negative_sampler = negative_sampler
        self.shard_bs = checked_count(shard_bs, "shard_bs", 1)
        self.batches_per_step = checked_count(batches_per_step, "batches_per_step", 1)
        self.seed = checked_count(seed, "seed")
        self.hrt_freq_weighting, self.weight_smoothing = hrt_freq_weighting, weight_smoothing
        self.duplicate_batch, self.return_triple_idx = duplicate_batch, return_triple_idx
        self._choose_sizes()
        if hrt_freq_weighting:
            if self.dummy != "none":
                warnings.warn(f"'hrt_freq_weighting' counts the dummy {self.dummy}s", stacklevel=2)
            self.hrt_weights = np.sqrt(1 / (_pair_counts(self.triples) + weight_smoothing))
        self.rng = generator(self.seed, "positives")
        self._pool = buffers.keep()
        self.fix_options(*_OPTIONS)
        if isinstance(negative_sampler, ShardedNegativeSampler):
            negative_sampler.fix_options(*_NEGATIVE_OPTIONS)

    def _take_triples(self, triple_set: PartitionedTripleSet) -> Sharding:
        """Keep the set's arrays and not the set, whose class may be one that workers lack."""
        if not hasattr(triple_set, "triple_offsets"):
            raise TypeError(
                "'partitioned_triple_set' must be a PartitionedTripleSet, "
                f"not {type(triple_set).__name__}"
            )
        sharding = Sharding.of(triple_set.sharding)
        mode = one_of("partition_mode", triple_set.partition_mode, DECIDING_ENDS)
        self.n_shard, self.triple_partition_mode = sharding.n_shard, mode
        self.dummy = triple_set.dummy or "none"
        self.triples = np.ascontiguousarray(
            checks.ids("triples", triple_set.triples, checks.MOST_IDS, (None, 3))
        )
        if not len(self.triples):
            raise ValueError("'partitioned_triple_set' holds no triples")
        shape, bound = (self.n_shard,) * len(DECIDING_ENDS[mode]), len(self.triples) + 1
        self.triple_counts = checks.ids("triple_counts", triple_set.triple_counts, bound, shape)
        self.triple_offsets = checks.ids("triple_offsets", triple_set.triple_offsets, bound, shape)
        return sharding

    def _choose_sizes(self) -> None:
        per_shard = self.triple_counts.size // self.n_shard  # partitions
        copies = 2 if self.duplicate_batch else 1
        halves = 2 if self.negative_sampler.corruption_scheme == "ht" else 1
        self.positive_per_partition = -(-self.shard_bs // per_shard) // (copies * halves) * halves
        if not self.positive_per_partition:
            raise ValueError(
                f"'shard_bs' is {self.shard_bs}, which leaves a partition no triple: the smallest "
                f"valid size is {(copies * halves - 1) * per_shard + 1} "
                f"({copies * halves * per_shard} in effect)"
            )
        self.partition_sample_size = self.batches_per_step * self.positive_per_partition
        self.effective_shard_bs = self.positive_per_partition * copies * per_shard

    @cached_property
    def identity(self) -> dict[str, str]:
        """A digest of all that shapes the steps, for a saved state."""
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

    def __len__(self) -> int:
        """The indices in an epoch: the longest partition, padded to whole steps."""
        size = self.partition_sample_size
        return -(-int(self.triple_counts.max()) // size) * size

    @abstractmethod
    def sample_triples(self, idx: Array) -> Step:
        """Choose a step's triples. `self` is a shallow copy, whose `rng` belongs to this step.

        Args:
            idx: The step's index, from `get_dataloader_sampler`.

        Returns:
            Arrays by name. `sample_idx` holds rows of `self.triples`, as [step, shard, (tail
            shard,) slot]. Other entries join the batch.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> sampler.sample_triples(np.arange(4))["sample_idx"].shape
            (1, 2, 2, 4)
        """

    def sample(self, idx: Sequence[int] | Array, epoch: int, shard: Shard = None) -> Step:
        """Make one step of any epoch, without moving the sampler.

        Args:
            idx: The step's index, from `get_dataloader_sampler`.
            epoch: The epoch's number, from 0.
            shard: A number or a slice, to keep only `[:, shard]` of each array.

        Returns:
            The step's NumPy arrays, by name.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> sampler.sample([0, 1, 2, 3], epoch=5)["head"].shape
            (1, 2, 2, 4)
        """
        idx = checks.ids("idx", idx, 2**63, (None,)).astype(np.int64)
        name = (self.seed, int(epoch), xxhash.xxh3_64_intdigest(idx.data))
        own, negatives = copy.copy(self), copy.copy(self.negative_sampler)
        own.rng = generator(*name, "positives")
        negatives.rng = generator(*name, int(getattr(negatives, "seed", 0)), "negatives")

        extras = dict(own.sample_triples(idx))
        if self.duplicate_batch:
            extras = {key: np.concatenate([array] * 2, -1) for key, array in extras.items()}
        rows = np.asarray(extras.pop("sample_idx"))
        step = self._columns(rows) | extras
        for key, array in negatives(rows).items():
            if key == "negative_entities":
                key, array = "negative", array.astype(np.int32, copy=False)
            step[key] = array
        step.pop(self.dummy, None)
        if self.hrt_freq_weighting:
            step["triple_weight"] = self._weights(rows)
        if self.return_triple_idx:
            step["triple_idx"] = rows
        return step if shard is None else {key: copied(a[:, shard]) for key, a in step.items()}

    def _columns(self, rows: Array) -> Step:
        if rows.dtype.kind not in "iu" or rows.shape[1:-1] != self.triple_counts.shape:
            axes = ("step", *self.triple_counts.shape, "slot")
            raise ValueError(
                f"'sample_idx' must be integers with the axes {axes}, not {rows.dtype} {rows.shape}"
            )
        shape = (len(rows), self.triple_counts.size, rows.shape[-1])
        columns = {key: buffers.empty(shape, np.int32) for key in ("head", "relation", "tail")}
        # A pair's tails are filed under their own shard, which looks them up and sends them on.
        tail_places = np.arange(shape[1]).reshape(self.triple_counts.shape).T.ravel()
        wanted = np.ascontiguousarray(rows, np.int64).reshape(shape)
        if not triples.gather_triples(self.triples, wanted, tail_places, *columns.values()):
            checks.ids("sample_idx", rows, len(self.triples))
        return {key: column.reshape(rows.shape) for key, column in columns.items()}

    def _weights(self, rows: Array) -> Array:
        """float32 [step, shard, triple], adding up to `shard_bs` on each shard that has triples."""
        weights = self.hrt_weights.take(rows) * (self.triple_counts > 0)[..., None]
        weights = weights.reshape(*rows.shape[:2], -1)
        totals = weights.sum(-1, keepdims=True)
        return (weights / np.where(totals, totals, 1) * self.shard_bs).astype(np.float32)


def _pair_counts(stored: Array) -> Array:
    """How often each triple's (head, relation) occurs, plus how often its (relation, tail) does.

    As in bess-kge, ids are compared as stored, so local ones match across shards.
    """
    relation, total = stored[:, 1].astype(np.int64) << 32, np.zeros(len(stored), np.int64)
    for end in (0, 2):
        _, pair, counts = np.unique(
            relation + stored[:, end], return_inverse=True, return_counts=True
        )
        total += counts[pair]
    return total
