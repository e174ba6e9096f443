"""Negatives that the user gives, grouped by the shard that holds them."""

import numpy as np

from raysample.bess import checks
from raysample.bess.negatives import ShardedNegativeSampler
from raysample.bess.sharding import Sharding
from raysample.bess.steps import copied
from raysample.kernels import buffers, triples
from raysample.kernels.jit import Array


class TripleBasedShardedNegativeSampler(ShardedNegativeSampler):
    """Takes the candidates that you give, and groups them by shard.

    Each shard's group is padded to the longest, and `negative_mask` marks the real ones. Its axes
    are (step, shard, B, source shard, n).

    Args:
        negative_heads: Integers [n_triple, k] in the triple set's order, or one row that all
            triples share. None if no heads are replaced.
        negative_tails: The same for the tails.
        sharding: The entities' shards.
        corruption_scheme: Whether to replace heads (`"h"`), tails (`"t"`) or half of each (`"ht"`).
        seed: Without effect on the steps, since nothing is drawn.
        mask_on_gather: Whether `negative_mask` has the axes of `negative` instead.
        return_sort_idx: Whether to add `negative_sort_idx` (step, shard, triple, k), the grouping's
            permutation.

    Examples:
        >>> from raysample import bess
        >>> heads, tails = raysample.ring_graph(40).edge_index
        >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
        >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
        >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
        >>> shared = np.array([[3, 4, 5]])
        >>> negatives = bess.TripleBasedShardedNegativeSampler(None, shared, sharding, "t", 0)
        >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
        >>> next(iter(sampler))["negative_mask"][0, 0].sum()
        tensor(3)
    """

    def __init__(
        self,
        negative_heads: Array | None,
        negative_tails: Array | None,
        sharding: Sharding,
        corruption_scheme: str,
        seed: int,
        mask_on_gather: bool = False,
        return_sort_idx: bool = False,
    ) -> None:
        self._configure(corruption_scheme, seed)
        self.sharding = sharding = Sharding.of(sharding)
        self.mask_on_gather, self.return_sort_idx = mask_on_gather, return_sort_idx
        self._candidates: list[Array] = []  # for each end that is replaced
        given = {"h": ("negative_heads", negative_heads), "t": ("negative_tails", negative_tails)}
        for name, values in (given[end] for end in corruption_scheme):
            if values is None:
                raise ValueError(f"corruption_scheme={corruption_scheme!r} needs '{name}'")
            self._candidates.append(checks.candidates(name, values, sharding.n_entity))
        shapes = [list(own.shape) for own in self._candidates]
        if shapes[0] != shapes[-1]:
            raise ValueError(f"'negative_heads' and 'negative_tails' differ in shape: {shapes}")
        self.N, self.n_negative = shapes[0]
        self.flat_negative_format = self.N == 1
        self.padded_shard_length = max(
            triples.longest_group(own, sharding.entity_to_shard, sharding.n_shard)
            for own in self._candidates
        )
        self.fix_options("negative_heads", "negative_tails", "sharding", "corruption_scheme")
        self.fix_options("n_negative", "flat_negative_format")

    def check_triples(self, sharding: Sharding, n_triple: int) -> None:
        if not np.array_equal(sharding.entity_to_shard, self.sharding.entity_to_shard):
            raise ValueError("'negative_sampler' has another sharding than the triples")
        if self.N not in (1, n_triple):
            raise ValueError(
                f"'negative_sampler' has {self.N} candidate rows for {n_triple} triples"
            )

    def __call__(self, sample_idx: Array) -> dict[str, Array]:
        steps, n_shard = sample_idx.shape[:2]
        if self.flat_negative_format:
            ids, real, order = self._group(np.concatenate(self._candidates)[None, None])
        else:
            halves = np.array_split(sample_idx, len(self._candidates), -1)
            taken = [own.take(rows, 0) for own, rows in zip(self._candidates, halves)]
            rows = np.concatenate(taken, -2).reshape(steps, n_shard, -1, self.n_negative)
            ids, real, order = self._group(rows)

        def spread(array: Array, axes: tuple[int, ...]) -> Array:
            whole = np.broadcast_to(array, (steps, n_shard, *array.shape[2:])).transpose(axes)
            return copied(whole)

        by_source = (0, 3, 1, 2, 4)
        arrays = {
            "negative_entities": spread(ids, by_source),
            "negative_mask": spread(real, by_source if self.mask_on_gather else (0, 1, 2, 3, 4)),
        }
        if self.return_sort_idx:
            if self.flat_negative_format:
                order = order.take(self._replaced_ends(sample_idx.shape), 2, mode="clip")
            arrays["negative_sort_idx"] = spread(order, (0, 1, 2, 3))
        return arrays

    def _group(self, rows: Array) -> list[Array]:
        """Local ids and their mask [..., source shard, n], and the permutation [..., k]."""
        sharding, flat = self.sharding, rows.reshape(-1, self.n_negative)
        shape = (len(flat), sharding.n_shard, self.padded_shard_length)
        ids, real = buffers.empty(shape, np.int32), buffers.empty(shape, bool)
        order = buffers.empty(flat.shape, np.int32)
        triples.group_by_shard(
            flat, sharding.entity_to_shard, sharding.entity_to_idx, ids, real, order
        )
        return [own.reshape(*rows.shape[:-1], *own.shape[1:]) for own in (ids, real, order)]
