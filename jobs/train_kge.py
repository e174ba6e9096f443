"""Train knowledge-graph embeddings with BESS: each Ray Train worker holds one entity shard.

    python jobs/train_kge.py [--triples DIR] [--model transe|distmult|complex] [--shards N]

A worker scores the triples whose heads it holds. One all-to-all brings it their tails and a set of
negatives from every shard, and takes the gradients back. The last line of output is JSON, with the
filtered mean reciprocal rank.
"""

import argparse
import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray.train.torch
import torch
import torch.distributed as dist
from scipy import sparse
from torch import Tensor, nn

import raysample
from raysample import bess


def generated_triples(groups: int = 50, size: int = 8, relations: int = 6) -> bess.KGDataset:
    """Groups of entities stand in a row. Relation `r` links most of each to the one `r + 1` on."""
    head, relation, member = np.indices((groups * size, relations, size)).reshape(3, -1)
    tail = (head // size + relation + 1) * size + member
    kept = (tail < groups * size) & (np.random.default_rng(0).random(len(head)) < 0.7)
    triples = np.column_stack([head, relation, tail])[kept]
    return bess.KGDataset.from_triples(triples, (0.9, 0.05, 0.05))


class Exchange(torch.autograd.Function):
    """Row `i` goes to worker `i`, and its gradient comes back the same way."""

    @staticmethod
    def forward(context: Any, rows: Tensor) -> Tensor:
        received = rows.new_empty(rows.shape)
        dist.all_to_all_single(received, rows.contiguous())
        return received

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return Exchange.forward(context, gradient)


class Shard(nn.Module):
    """One shard of the entity table, and a copy of the relation table."""

    def __init__(self, kind: str, entities: int, relations: int, width: int) -> None:
        super().__init__()
        self.kind = kind
        self.relations = nn.Embedding(relations, width)
        self.entities = nn.Embedding(entities, width, sparse=True)

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        """What the tail should resemble."""
        if self.kind == "transe":
            return head + relation
        if self.kind == "distmult":
            return head * relation
        return torch.view_as_real(as_complex(head) * as_complex(relation)).flatten(-2)

    def score(self, queries: Tensor, tails: Tensor) -> Tensor:
        """[..., query, width] and [..., tail, width] give [..., query, tail]."""
        return -torch.cdist(queries, tails) if self.kind == "transe" else queries @ tails.mT

    def penalty(self, vectors: Tensor) -> Tensor:
        """The N3 norm: the sum of cubed moduli."""
        squares = vectors.square()
        if self.kind == "complex":
            squares = squares[..., ::2] + squares[..., 1::2]
        return (squares * (squares + 1e-12).sqrt()).sum(-1)


def as_complex(vectors: Tensor) -> Tensor:
    return torch.view_as_complex(vectors.unflatten(-1, (-1, 2)))


def backward(model: Shard, batch: dict[str, Tensor], n_entity: int, penalty: float) -> Tensor:
    """Set the gradients of one batch over all shards, and return this shard's part of its loss.

    `head`, `relation` and `triple_mask` are [tail shard, slot]. `tail` [head shard, slot] and
    `negative` [destination shard, 1, n] are what this shard looks up for the others.
    """
    slots = batch["tail"].shape[1]
    looked_up = model.entities(torch.cat([batch["tail"], batch["negative"][:, 0]], 1))
    received = Exchange.apply(looked_up)
    tails, negatives = received[:, :slots].flatten(0, 1), received[:, slots:].flatten(0, 1)
    heads = model.entities(batch["head"].flatten())
    relations = model.relations(batch["relation"].flatten())

    # A sampled softmax, in which each negative stands for its share of all entities.
    queries = model.query(heads, relations)
    positive = model.score(queries[:, None], tails[:, None]).flatten()
    others = model.score(queries, negatives).logsumexp(1) + math.log(n_entity / len(negatives))
    losses = nn.functional.softplus(others - positive)
    losses = losses + penalty * sum(map(model.penalty, (heads, relations, tails)))
    loss = (losses * batch["triple_mask"].flatten()).mean() / dist.get_world_size()
    model.zero_grad()
    loss.backward()
    assert model.relations.weight.grad is not None
    dist.all_reduce(model.relations.weight.grad)
    return loss.detach()


def questions(dataset: bess.KGDataset, part: str) -> tuple[np.ndarray, sparse.csr_array]:
    """A part's triples and their inverses, and for each the mask of all its true tails."""
    shift = np.array([0, dataset.n_relation_type, 0])

    def both_ways(triples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        triples = np.concatenate([triples, triples[:, ::-1] + shift])
        return triples, triples[:, 1] * dataset.n_entity + triples[:, 0]

    asked, asked_pairs = both_ways(dataset.triples[part])
    facts, fact_pairs = both_ways(np.concatenate(list(dataset.triples.values())))
    pairs, row_of = np.unique(asked_pairs, return_inverse=True)
    relevant = np.isin(fact_pairs, pairs)
    places = np.searchsorted(pairs, fact_pairs[relevant]), facts[relevant, 2]
    known = sparse.csr_array((relevant[relevant], places), (len(pairs), dataset.n_entity))
    return asked, known[row_of]


@torch.no_grad()
def ranks(model: Shard, sharding: bess.Sharding, asked: np.ndarray, known: Any) -> Tensor:
    """Each answer's rank among all entities that are not also true. A tie counts half."""
    me, device = dist.get_rank(), model.entities.weight.device
    mine = sharding.shard_and_idx_to_entity[me, : sharding.shard_counts[me]]
    table, known = model.entities.weight[: len(mine)], known[:, mine]
    size, results = max(2**23 // sharding.max_entity_per_shard, 1), []
    for start in range(0, len(asked), size):
        triples = asked[start : start + size]
        here = torch.tensor(sharding.entity_to_shard[triples[:, ::2]] == me, device=device)
        local = torch.tensor(sharding.entity_to_idx[triples[:, ::2]], device=device) * here
        heads = table[local[:, 0]] * here[:, :1]
        dist.all_reduce(heads)  # only one shard's part is not zero
        relations = model.relations(torch.tensor(triples[:, 1], device=device))
        scores = model.score(model.query(heads, relations), table)
        answers = scores.gather(1, local[:, 1:]) * here[:, 1:]
        dist.all_reduce(answers)
        rivals = torch.tensor(~known[start : start + size].toarray(), device=device)
        # Written so that a NaN counts against the answer.
        before = (rivals & ~(scores <= answers)).sum(1) + (rivals & (scores == answers)).sum(1) / 2
        dist.all_reduce(before)
        results.append(before + 1)
    return torch.cat(results)


@torch.no_grad()
def save(model: Shard, sharding: bess.Sharding, keys: dict[str, pa.Array], folder: Path) -> None:
    """Worker 0 writes the tables by key, taking one shard at a time."""

    def rows(names: pa.Array, vectors: Tensor) -> pa.Table:
        values = pa.array(vectors.detach().cpu().numpy().ravel())
        embedding = pa.FixedSizeListArray.from_arrays(values, vectors.shape[1])
        return pa.table({"key": names, "embedding": embedding})

    if dist.get_rank() > 0:
        dist.send(model.entities.weight, 0)
        return
    folder.mkdir(parents=True, exist_ok=True)
    for name, vectors in zip(("relations", "inverse_relations"), model.relations.weight.chunk(2)):
        pq.write_table(rows(keys["relations"], vectors), folder / f"{name}.parquet")
    vectors = model.entities.weight.clone()
    schema = rows(keys["entities"][:0], vectors[:0]).schema
    with pq.ParquetWriter(folder / "entities.parquet", schema) as writer:
        for shard, count in enumerate(sharding.shard_counts):
            if shard > 0:
                dist.recv(vectors, shard)
            names = keys["entities"].take(sharding.shard_and_idx_to_entity[shard, :count])
            writer.write_table(rows(names, vectors[:count]))


def train(config: dict[str, Any]) -> dict[str, Any]:
    """What each worker runs."""
    args, me, device = config["args"], dist.get_rank(), torch.device(ray.train.torch.get_device())
    sampler, sharding = config["sampler"].open(), ray.get(config["sharding"])
    model = Shard(args.model, sharding.max_entity_per_shard, config["relations"], args.width)
    # Every worker starts with the same relations, and with entities of its own.
    for table, seed in (model.relations, args.seed), (model.entities, args.seed + 1 + me):
        nn.init.normal_(table.weight, std=0.01, generator=torch.Generator().manual_seed(seed))
    model.to(device)
    if me == 0:
        print(f"Training on {device.type} with {args.shards} worker(s)", flush=True)
    optimizer = torch.optim.Adagrad(model.parameters(), args.lr)
    torch.sparse.check_sparse_tensor_invariants.disable()  # the default, or Adagrad warns

    parts: dict[str, Any] = {args.model: model, "optimizer": optimizer, "sampler": sampler}
    if saved := raysample.train.load_checkpoint():
        if args.model not in saved:
            raise ValueError(f"The checkpoint in --storage is not of --model {args.model}")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        optimizer.param_groups[0]["lr"] = args.lr  # not the earlier run's

    def checkpoint() -> None:
        raysample.train.save_checkpoint({name: part.state_dict() for name, part in parts.items()})

    began, waited, steps = time.perf_counter(), 0.0, 0
    for epoch in range(sampler.state_dict()["epoch"], args.epochs):
        loss, asked = torch.zeros((), device=device), time.perf_counter()
        for step in sampler.iter_batches(shard=me):
            waited += time.perf_counter() - asked
            batch = {key: tensor[0].to(device) for key, tensor in step.items()}
            loss += backward(model, batch, sharding.n_entity, args.penalty)
            optimizer.step()
            steps += 1
            if steps % args.checkpoint_steps == 0:
                checkpoint()
            asked = time.perf_counter()
        dist.all_reduce(loss)
        if me == 0:
            print(f"epoch {epoch + 1}: loss {loss.item() / sampler.steps_per_epoch:.4f}")
    sampler.close()
    metrics = {"steps": steps, "train_seconds": time.perf_counter() - began, "wait_seconds": waited}
    checkpoint()

    for part, (triples, known) in ray.get(config["questions"]).items():
        rank = ranks(model, sharding, triples, known)
        metrics[f"{part}_mrr"] = rank.reciprocal().mean().item()
        metrics[f"{part}_hits_at_10"] = (rank <= 10).float().mean().item()
    if args.save:
        save(model, sharding, ray.get(config["keys"]), args.save)
    return metrics | {"device": device.type}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    add = parser.add_argument
    add("--triples", metavar="DIR", help="train, valid and test files; by default, generated ones")
    add("--model", choices=["transe", "distmult", "complex"], default="complex")
    add("--shards", type=int, default=2, help="entity shards, and so workers")
    add("--epochs", type=int, default=15)
    add("--width", type=int, default=256, help="real numbers in an embedding")
    add("--batch-size", type=int, default=1024, help="triples in a batch, over all shards")
    add("--negatives", type=int, default=512, help="that a worker's triples share, over all shards")
    add("--lr", type=float, default=0.1)
    add("--penalty", type=float, default=0.005, help="weight of the N3 norm")
    add("--seed", type=int, default=0)
    add("--checkpoint-steps", type=int, default=500)
    add("--storage", help="shared folder or URI for checkpoints; a run resumes from it")
    add("--save", metavar="DIR", type=lambda text: Path(text).resolve(), help="for the embeddings")
    args = parser.parse_args()
    for name in ("shards", "width", "batch_size", "negatives", "checkpoint_steps"):
        if getattr(args, name) < 1:
            parser.error(f"--{name.replace('_', '-')} must be at least 1")
    if args.model == "complex" and args.width % 2:
        parser.error("--width must be even for --model complex")

    dataset = bess.KGDataset.from_folder(args.triples) if args.triples else generated_triples()
    sharding = bess.Sharding.create(dataset.n_entity, args.shards, args.seed)
    # With inverse triples, predicting a head is predicting a tail.
    triples = bess.PartitionedTripleSet.create_from_dataset(
        dataset, "train", sharding, add_inverse_triples=True
    )
    negatives = bess.RandomShardedNegativeSampler(
        math.ceil(args.negatives / args.shards),
        sharding,
        args.seed,
        corruption_scheme="t",
        local_sampling=False,
        flat_negative_format=True,
    )
    sampler = bess.RigidShardedBatchSampler(
        triples,
        negatives,
        math.ceil(args.batch_size / args.shards),
        batches_per_step=1,
        seed=args.seed,
    )

    # What grows with the graph goes through the object store, which keeps one copy per machine.
    shared = sampler.share()
    held_out = [part for part in ("valid", "test") if len(dataset.triples.get(part, ()))]
    keys = {
        "entities": pa.array(dataset.entity_dict or np.arange(dataset.n_entity)),
        "relations": pa.array(dataset.relation_dict or np.arange(dataset.n_relation_type)),
    }
    config = {
        "args": args,
        "relations": 2 * dataset.n_relation_type,
        "sampler": shared,
        "sharding": ray.put(sharding),
        "questions": ray.put({part: questions(dataset, part) for part in held_out}),
        "keys": ray.put(keys),
    }
    metrics = raysample.train.fit(train, config, workers=args.shards, storage=args.storage)
    ray.shutdown()  # so that no worker's log follows the result
    print("Worker 0 waited {wait_seconds:.1f} of {train_seconds:.1f} s for data".format(**metrics))
    print(json.dumps({"model": args.model, "shards": args.shards} | metrics))


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"Error: {error}")
