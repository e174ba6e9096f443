"""What a negative sampler is, and those that draw at random."""

from abc import ABC, abstractmethod

import numpy as np

from raysample.bess import checks
from raysample.bess.draws import draw, generator
from raysample.bess.fixed import FixedOptions
from raysample.bess.sharding import Sharding
from raysample.kernels.jit import Array
from raysample.store.checks import checked_count, one_of


class ShardedNegativeSampler(FixedOptions, ABC):
    """Gives the entities that replace the heads (`"h"`) or tails (`"t"`) of a step's triples.

    `"ht"` replaces heads in the first half of each partition's slots, and tails in the second. For
    each step, a batch sampler calls a shallow copy whose `rng` belongs to that step.

    Examples:
        >>> from raysample import bess
        >>> heads, tails = raysample.ring_graph(40).edge_index
        >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
        >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
        >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
        >>> class FirstOfEachShard(bess.ShardedNegativeSampler):
        ...     corruption_scheme = "t"
        ...     def __call__(self, sample_idx):
        ...         return {"negative_entities": np.zeros((len(sample_idx), 2, 2, 1, 1))}
        >>> sampler = bess.RigidShardedBatchSampler(triples, FirstOfEachShard(), 8, 1, seed=0)
        >>> next(iter(sampler))["negative"].flatten().tolist()
        [0, 0, 0, 0]
    """

    corruption_scheme: str
    local_sampling: bool = False  # negatives are scored on the shard that holds them
    flat_negative_format: bool = False  # a shard's triples share their negatives
    seed: int = 0
    rng: np.random.Generator

    @abstractmethod
    def __call__(self, sample_idx: Array) -> dict[str, Array]:
        """Give the negatives for one step.

        Args:
            sample_idx: int64 [step, shard, (tail shard,) slot]: the rows of its triples.

        Returns:
            Arrays by name. `negative_entities` is [step, source shard, destination shard, B,
            n_negative], with ids local to the source shard. Other entries join the batch under
            their own names.

        Examples:
            >>> from raysample import bess
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> negatives = bess.RandomShardedNegativeSampler(5, sharding, 0, "t", False)
            >>> negatives(np.zeros((1, 2, 2, 4), int))["negative_entities"].shape
            (1, 2, 2, 8, 5)
        """

    def check_triples(self, sharding: Sharding, n_triple: int) -> None:
        """Raise a `ValueError` if this sampler was made for other triples."""

    def _configure(self, corruption_scheme: str, seed: int) -> None:
        schemes = ("h", "t", "ht")
        self.corruption_scheme = one_of("corruption_scheme", corruption_scheme, schemes)
        self.seed = checked_count(seed, "seed")
        self.rng = generator(self.seed, "negatives")

    def _replaced_ends(self, shape: tuple[int, ...]) -> Array:
        """For each triple on a shard, 0 if its head is replaced and 1 if its tail is."""
        slots = shape[-1]
        first_tail = {"h": slots, "t": 0, "ht": slots // 2}[self.corruption_scheme]
        return np.broadcast_to(np.arange(slots) >= first_tail, shape[2:]).ravel().astype(np.intp)

    @property
    def _flat_rows(self) -> int:
        return 2 if self.corruption_scheme == "ht" else 1


class PlaceholderNegativeSampler(ShardedNegativeSampler):
    """No negatives, for a model that scores against all entities.

    Args:
        corruption_scheme: Whether to replace heads (`"h"`), tails (`"t"`) or half of each (`"ht"`).
        seed: Without effect on the steps, since nothing is drawn.

    Examples:
        >>> from raysample import bess
        >>> heads, tails = raysample.ring_graph(40).edge_index
        >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
        >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
        >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
        >>> negatives = bess.PlaceholderNegativeSampler("t")
        >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
        >>> sorted(next(iter(sampler)))
        ['head', 'relation', 'tail', 'triple_mask']
    """

    flat_negative_format = True

    def __init__(self, corruption_scheme: str, seed: int = 0) -> None:
        self._configure(corruption_scheme, seed)

    def __call__(self, sample_idx: Array) -> dict[str, Array]:
        return {}


class RandomShardedNegativeSampler(ShardedNegativeSampler):
    """Draws uniformly among each shard's entities. It does not check for true triples.

    Args:
        n_negative: How many to draw from each shard, for each triple.
        sharding: The entities' shards.
        seed: Decides the draws, together with the batch sampler's.
        corruption_scheme: Whether to replace heads (`"h"`), tails (`"t"`) or half of each (`"ht"`).
        local_sampling: Whether negatives are scored on the shard that holds them.
        flat_negative_format: Whether a shard's triples share their negatives.

    Examples:
        >>> from raysample import bess
        >>> heads, tails = raysample.ring_graph(40).edge_index
        >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
        >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
        >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
        >>> negatives = bess.RandomShardedNegativeSampler(5, sharding, 0, "t", False)
        >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
        >>> next(iter(sampler))["negative"].shape  # batch, shard, destination, triple, negative
        torch.Size([1, 2, 2, 8, 5])
    """

    def __init__(
        self,
        n_negative: int,
        sharding: Sharding,
        seed: int,
        corruption_scheme: str,
        local_sampling: bool,
        flat_negative_format: bool = False,
    ) -> None:
        self._configure(corruption_scheme, seed)
        self.n_negative = checked_count(n_negative, "n_negative", 1)
        self.shard_counts = Sharding.of(sharding).shard_counts
        self.local_sampling, self.flat_negative_format = local_sampling, flat_negative_format
        if not self.shard_counts.all():
            raise ValueError(
                f"Shard {self.shard_counts.argmin()} of 'sharding' has no entity to draw: "
                "use fewer shards"
            )

    def check_triples(self, sharding: Sharding, n_triple: int) -> None:
        if not np.array_equal(sharding.shard_counts, self.shard_counts):
            raise ValueError("'negative_sampler' has another sharding than the triples")

    def __call__(self, sample_idx: Array) -> dict[str, Array]:
        steps, n_shard = sample_idx.shape[:2]
        rows = self._flat_rows if self.flat_negative_format else sample_idx[0, 0].size
        counts = np.broadcast_to(self.shard_counts, (steps, n_shard))
        drawn = draw(self.rng, 0, counts, n_shard * rows * self.n_negative, np.int32)
        return {"negative_entities": drawn.reshape(steps, n_shard, n_shard, rows, -1)}


class TypeBasedShardedNegativeSampler(RandomShardedNegativeSampler):
    """Draws among each shard's entities of the type of the entity that is replaced.

    The triple is the destination shard's, or with `local_sampling` the source shard's.

    Args:
        triple_types: The `types` of the `PartitionedTripleSet`.
        n_negative: How many to draw from each shard, for each triple.
        sharding: The entities' shards, made with `type_offsets`.
        corruption_scheme: Whether to replace heads (`"h"`), tails (`"t"`) or half of each (`"ht"`).
        local_sampling: Whether negatives are scored on the shard that holds them.
        seed: Decides the draws, together with the batch sampler's.

    Examples:
        >>> from raysample import bess
        >>> heads, tails = raysample.ring_graph(40).edge_index
        >>> numbered, types = np.stack([heads, heads % 2, tails], 1), {"user": 0, "item": 20}
        >>> dataset = bess.KGDataset.from_triples(numbered, type_offsets=types)
        >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0, type_offsets=types)
        >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
        >>> negatives = bess.TypeBasedShardedNegativeSampler(
        ...     triples.types, 5, sharding, "t", local_sampling=False, seed=0
        ... )
        >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
        >>> next(iter(sampler))["negative"].shape
        torch.Size([1, 2, 2, 8, 5])
    """

    def __init__(
        self,
        triple_types: Array,
        n_negative: int,
        sharding: Sharding,
        corruption_scheme: str,
        local_sampling: bool,
        seed: int,
    ) -> None:
        super().__init__(n_negative, sharding, seed, corruption_scheme, local_sampling)
        counts, offsets = sharding.entity_type_counts, sharding.entity_type_offsets
        if counts is None or offsets is None or triple_types is None:
            raise ValueError(
                "'sharding' and 'triple_types' must have entity types: "
                "give 'type_offsets' to KGDataset and to Sharding.create"
            )
        self.type_counts, self.type_offsets = counts, offsets
        self.triple_types = checks.ids("triple_types", triple_types, counts.shape[1], (None, 2))
        self.fix_options("triple_types", "corruption_scheme", "flat_negative_format")
        replaced = self.triple_types[:, ["ht".index(end) for end in corruption_scheme]]
        needed = np.bincount(replaced.ravel(), minlength=counts.shape[1]) > 0
        for shard, entity_type in np.argwhere(needed & (counts == 0)):
            raise ValueError(
                f"Shard {shard} of 'sharding' has no entity of type {entity_type} to draw: "
                "use fewer shards, or merge that type with another"
            )

    def check_triples(self, sharding: Sharding, n_triple: int) -> None:
        super().check_triples(sharding, n_triple)
        if len(self.triple_types) != n_triple:
            raise ValueError(
                f"'triple_types' has {len(self.triple_types)} rows for {n_triple} triples"
            )

    def __call__(self, sample_idx: Array) -> dict[str, Array]:
        steps, n_shard = sample_idx.shape[:2]
        rows = sample_idx.reshape(steps, n_shard, -1)
        types = self.triple_types[rows, self._replaced_ends(sample_idx.shape)]
        types = np.expand_dims(types, 2 if self.local_sampling else 1)
        types = np.broadcast_to(types, (steps, n_shard, n_shard, rows.shape[2]))
        source = np.arange(n_shard)[:, None, None]
        firsts, counts = self.type_offsets[source, types], self.type_counts[source, types]
        return {"negative_entities": draw(self.rng, firsts, counts, self.n_negative, np.int32)}
