"""The two ways to choose a step's triples: each once in an epoch, or at random."""

import numpy as np

from raysample.bess import checks
from raysample.bess.batch_sampler import ShardedBatchSampler
from raysample.bess.draws import draw
from raysample.bess.steps import Step, copied
from raysample.kernels import buffers, triples
from raysample.kernels.jit import Array
from raysample.pipeline.schedule import Schedule


class RigidShardedBatchSampler(ShardedBatchSampler):
    """Takes the same positions from every partition, so that an epoch has each triple once.

    Shorter partitions start over, and `triple_mask` is false for those repeats. `__init__` lists
    the arguments.

    Examples:
        >>> from raysample import bess
        >>> heads, tails = raysample.ring_graph(40).edge_index
        >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
        >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
        >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
        >>> negatives = bess.PlaceholderNegativeSampler("t")
        >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
        >>> sum(int(step["triple_mask"].sum()) for step in sampler)
        28
    """

    def sample_triples(self, idx: Array) -> Step:
        positions = checks.ids("idx", idx, len(self)).astype(np.int64, copy=False)
        if not len(positions) or len(positions) % self.batches_per_step:
            raise ValueError(
                f"'idx' has {len(positions)} positions, which is not a multiple of "
                f"'batches_per_step' ({self.batches_per_step})"
            )
        positions = positions.reshape(self.batches_per_step, -1)
        counts = self.triple_counts.astype(np.int64).ravel()
        shape = (len(positions), len(counts), positions.shape[1])
        rows, real = buffers.empty(shape, np.int64), buffers.empty(shape, bool)
        triples.cycle(positions, _first_rows(self).ravel(), counts, rows, real)
        axes = (len(positions), *self.triple_counts.shape, -1)
        return {"sample_idx": rows.reshape(axes), "triple_mask": real.reshape(axes)}


class RandomShardedBatchSampler(ShardedBatchSampler):
    """Draws from every partition with replacement. An index is the number of a step.

    Steps have a `triple_mask` only if a partition is empty; it is false for that one's slots.
    `__init__` lists the arguments.

    Examples:
        >>> from raysample import bess
        >>> heads, tails = raysample.ring_graph(40).edge_index
        >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
        >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
        >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
        >>> negatives = bess.PlaceholderNegativeSampler("t")
        >>> sampler = bess.RandomShardedBatchSampler(triples, negatives, 8, 1, seed=0)
        >>> next(iter(sampler))["head"].shape  # batch, head shard, tail shard, slot
        torch.Size([1, 2, 2, 4])
    """

    def __len__(self) -> int:
        """The steps in an epoch: as many as it takes to cover the longest partition."""
        return super().__len__() // self.partition_sample_size

    def sample_triples(self, idx: Array) -> Step:
        counts = np.broadcast_to(
            self.triple_counts, (self.batches_per_step, *self.triple_counts.shape)
        )
        rows = draw(self.rng, _first_rows(self), counts, self.positive_per_partition, np.int64)
        if self.triple_counts.all():
            return {"sample_idx": rows}
        real = np.broadcast_to(counts[..., None] > 0, rows.shape)
        return {"sample_idx": rows, "triple_mask": copied(real)}

    def _schedule(self, shuffle: bool) -> Schedule:
        return Schedule(len(self), 1, shuffle=False, drop_last=False, seed=self.seed)


def _first_rows(sampler: ShardedBatchSampler) -> Array:
    """Where each partition starts. The masked slots of an empty one borrow a row that exists."""
    return np.minimum(sampler.triple_offsets, len(sampler.triples) - 1).astype(np.int64)
