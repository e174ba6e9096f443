"""BESS steps beside bess-kge's method.

bess-kge needs Graphcore's SDK, so the peer is the tests' NumPy oracle, which works as it does.
Both sides draw a shuffled index and deliver the same tensors.
"""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, RandomSampler

from benchmarks import report
from raysample import bess
from tests.bess import oracle

ENTITIES, RELATIONS, TRIPLES, SHARDS, SHARD_BS = 2_500_000, 500, 16_000_000, 4, 512
SETTINGS = {  # batches in a step, negatives, and whether triples share them
    "100 batches, 32 flat negatives": (100, 32, True),
    "8 batches, 64 negatives per triple": (8, 64, False),
}
PEER = "bess-kge's method in NumPy"
ROUNDS = 5


def triple_set() -> bess.PartitionedTripleSet:
    bounds = [ENTITIES, RELATIONS, ENTITIES]
    rng = np.random.default_rng(0)
    triples = np.column_stack([rng.integers(n, size=TRIPLES, dtype=np.int32) for n in bounds])
    data = bess.KGDataset(ENTITIES, RELATIONS, {"train": triples}, {"train": np.arange(TRIPLES)})
    sharding = bess.Sharding.create(ENTITIES, SHARDS, 0)
    return bess.PartitionedTripleSet.create_from_dataset(data, "train", sharding)


def peer_steps(own: Any, batches: int, n_negative: int, flat: bool) -> Iterator[dict[str, Any]]:
    slots, rng = SHARD_BS // SHARDS, np.random.default_rng(0)
    rigid, counts = oracle.Rigid(own, slots, batches), own.sharding.shard_counts
    indices = BatchSampler(RandomSampler(range(rigid.length)), slots * batches, drop_last=False)
    for idx in chain.from_iterable(repeat(indices)):
        step = rigid(idx)
        del step["triple_idx"]
        rows = 1 if flat else SHARD_BS
        step["negative"] = oracle.random_negatives(rng, counts, batches, rows, n_negative)
        yield {key: torch.from_numpy(array) for key, array in step.items()}


def endless(epoch: Callable[[], Any]) -> Iterator[Any]:
    while True:
        yield from epoch()


def ms_per_step(steps: Iterator[Any], count: int) -> float:
    """The median of some rounds, after one to warm up."""
    times = []
    for _ in range(ROUNDS + 1):
        began = time.perf_counter()
        assert sum(1 for _ in islice(steps, count)) == count
        times.append((time.perf_counter() - began) / count * 1000)
    return statistics.median(times[1:])


def setting_rows(own: Any, name: str) -> Iterator[dict[str, Any]]:
    batches, n_negative, flat = SETTINGS[name]
    negatives = bess.RandomShardedNegativeSampler(n_negative, own.sharding, 0, "t", False, flat)
    sampler = bess.RigidShardedBatchSampler(own, negatives, SHARD_BS, batches, 0)
    peer_ms = ms_per_step(peer_steps(own, batches, n_negative, flat), 10)
    routes = {
        "one core": (
            endless(lambda: map(sampler.__getitem__, sampler.get_dataloader_sampler())),
            6,
        ),
        "all cores": (endless(sampler.steps), 0),
        "through to_dataset": (
            endless(lambda: sampler.iter_batches(sampler.to_dataset(epochs=32))),
            6,
        ),
    }
    for route, (steps, target) in routes.items():
        count = 100 if flat else 50
        ours_ms = ms_per_step(steps, 4 * count if "to_dataset" in route else count)  # in bursts
        steps.close()
        work = f"BESS step: {name}, {route}"
        yield report.row(work, PEER, peer_ms, ours_ms, target)


if __name__ == "__main__":
    triples = triple_set()
    print(json.dumps([row for name in SETTINGS for row in setting_rows(triples, name)]))
