"""Small samplers for the tests, and a comparison of steps."""

import numpy as np

from raysample import bess

TYPES = {"drug": 0, "gene": 20, "disease": 45}


def dataset(n_entity=61, n_triple=400, seed=0, **options):
    triples = np.random.default_rng(seed).integers([n_entity, 5, n_entity], size=(n_triple, 3))
    return bess.KGDataset(
        n_entity, 5, {"train": triples}, {"train": np.arange(n_triple)}, **options
    )


def partitioned(data=None, n_shard=3, mode="ht_shardpair", **options):
    data = data or dataset(type_offsets=TYPES)
    sharding = bess.Sharding.create(data.n_entity, n_shard, 1, data.type_offsets)
    return bess.PartitionedTripleSet.create_from_dataset(data, "train", sharding, mode, **options)


def sampler(kind=bess.RigidShardedBatchSampler, triples=None, negatives=None, **options):
    triples = triples or partitioned()
    negatives = negatives or bess.RandomShardedNegativeSampler(4, triples.sharding, 0, "t", False)
    options = {"shard_bs": 12, "batches_per_step": 2, "seed": 0} | options
    return kind(triples, negatives, **options)


def plain(steps):
    """Steps as values that `==` compares, in keys, dtypes, shapes and contents."""
    return [
        {
            key: (str(a.dtype), a.shape, a.tobytes())
            for key, a in zip(s, map(np.asarray, s.values()))
        }
        for s in steps
    ]
