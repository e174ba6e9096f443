"""Feed BESS steps from Ray to a PopTorch script on an IPU host.

    python jobs/feed_ipu.py --socket PATH [--triples DIR] [--shards N] [--sharding FILE]

It serves until the script closes its `Receiver`, and fails if the script dies. Without --socket it
tries the feed out, by reading an epoch itself. The last line of output is JSON.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from raysample import bess, ipu


def generated_triples() -> bess.KGDataset:
    sizes = [10_000, 20, 10_000]  # heads, relations, tails
    return bess.KGDataset.from_triples(np.random.default_rng(0).integers(sizes, size=(200_000, 3)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    add = parser.add_argument
    add("--socket", metavar="PATH", help="where the feed listens on the IPU host")
    add("--host", help="name or address of the IPU host, if the cluster has several")
    add("--triples", metavar="DIR", help="train, valid and test files; by default, generated ones")
    add("--sharding", metavar="FILE", help="write the entities' shards here, as .npz")
    add("--shards", type=int, default=4, help="entity shards, and so IPUs")
    add("--shard-bs", type=int, default=512, help="triples on each shard in a batch")
    add("--batches-per-step", type=int, default=10, help="PopTorch's device iterations")
    add("--negatives", type=int, default=32, help="from each shard, shared by a shard's triples")
    add("--seed", type=int, default=0)
    args = parser.parse_args()

    dataset = bess.KGDataset.from_folder(args.triples) if args.triples else generated_triples()
    sharding = bess.Sharding.create(dataset.n_entity, args.shards, args.seed)
    if args.sharding:
        sharding.save(args.sharding)
    triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
    negatives = bess.RandomShardedNegativeSampler(
        args.negatives,
        sharding,
        args.seed,
        corruption_scheme="ht",
        local_sampling=False,
        flat_negative_format=True,
    )
    sampler = bess.RandomShardedBatchSampler(
        triples, negatives, args.shard_bs, args.batches_per_step, args.seed
    )
    summary = {
        "entities_per_shard": sharding.max_entity_per_shard,
        "relations": dataset.n_relation_type,
        "shard_bs": sampler.effective_shard_bs,
        "steps_per_epoch": sampler.steps_per_epoch,
    }

    with (
        tempfile.TemporaryDirectory() as folder,
        ipu.start_feed(sampler, args.socket or Path(folder) / "feed.sock", host=args.host) as feed,
    ):
        print(f"Serving {feed.path} on {feed.host}: {summary}", flush=True)
        if not args.socket:
            with ipu.Receiver(feed.path) as steps:
                summary["triples_received"] = sum(step["head"].numel() for step in steps)
        feed.wait()
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
