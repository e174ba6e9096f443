import json
import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import torch
import torch.distributed as dist

from jobs import train_kge
from raysample import bess
from tests.bess.samplers import dataset, partitioned, sampler
from tests.jobs.running import run_job

ROOT = Path(__file__).parents[2]
JOB = [sys.executable, ROOT / "jobs" / "train_kge.py"]
MODELS = ["transe", "distmult", "complex"]
SHARDS, PENALTY = 3, 0.1


def run(*arguments):
    output = subprocess.run([*JOB, *arguments], stdout=subprocess.PIPE, check=True, text=True)
    return json.loads(output.stdout.splitlines()[-1])


def as_complex(vectors):
    return torch.complex(vectors[..., ::2], vectors[..., 1::2])


def scores(kind, head, relation, tails):
    """The textbook formulas, for one query."""
    if kind == "transe":
        return -(head + relation - tails).norm(dim=-1)
    if kind == "distmult":
        return (head * relation * tails).sum(-1)
    return (as_complex(head) * as_complex(relation) * as_complex(tails).conj()).real.sum(-1)


def filtered_ranks(kind, entities, relations, data, part):
    def both_ways(triples):
        return triples + [[t, r + data.n_relation_type, h] for h, r, t in triples]

    true_tails, ranks = {}, []
    for h, r, t in both_ways(np.concatenate(list(data.triples.values())).tolist()):
        true_tails.setdefault((h, r), set()).add(t)
    for h, r, t in both_ways(data.triples[part].tolist()):
        own = scores(kind, entities[h], relations[r], entities)
        rivals = own[sorted(set(range(data.n_entity)) - true_tails[h, r])]
        ranks.append(1 + (rivals > own[t]).sum() + (rivals == own[t]).sum() / 2)
    return torch.stack(ranks)


def compare_with_unsharded(rank, meeting_place):
    """Runs in a process for each shard."""
    dist.init_process_group("gloo", meeting_place, world_size=SHARDS, rank=rank)
    data = dataset()
    triples = partitioned(data, SHARDS, add_inverse_triples=True)
    sharding, ids = triples.sharding, triples.sharding.shard_and_idx_to_entity
    negatives = bess.RandomShardedNegativeSampler(5, sharding, 0, "t", False, True)
    own = sampler(triples=triples, negatives=negatives, batches_per_step=1, return_triple_idx=True)
    step = {key: tensor[0] for key, tensor in next(iter(own)).items()}
    assert 0 < step["triple_mask"].sum() < step["triple_mask"].numel()
    train = data.triples["train"]
    original = np.concatenate([train, train[:, ::-1] + [0, 5, 0]])[triples.triple_sort_idx]

    for kind in MODELS:
        torch.manual_seed(0)
        entities, relations = (
            torch.randn(n, 6, dtype=torch.float64, requires_grad=True) for n in (ids.size, 10)
        )
        expected = 0
        for shard in range(SHARDS):
            drawn = np.concatenate([ids[s, step["negative"][s, shard, 0]] for s in range(SHARDS)])
            for h, r, t in original[step["triple_idx"][shard][step["triple_mask"][shard]]]:
                logits = scores(kind, entities[h], relations[r], entities[[t, *drawn]])
                logits = logits + torch.tensor([0] + [np.log(61 / 15)] * 15)
                vectors = torch.stack([entities[h], relations[r], entities[t]])
                moduli = (as_complex(vectors) if kind == "complex" else vectors).abs()
                expected += (PENALTY * moduli.pow(3).sum() - logits.log_softmax(0)[0]) / 36
        expected.backward()

        model = train_kge.Shard(kind, ids.shape[1], 10, 6).double()
        model.load_state_dict(
            {"entities.weight": entities[ids[rank]], "relations.weight": relations}
        )
        loss = train_kge.backward(model, {k: v[rank] for k, v in step.items()}, 61, PENALTY)
        dist.all_reduce(loss)
        torch.testing.assert_close(loss, expected)
        torch.testing.assert_close(model.entities.weight.grad.to_dense(), entities.grad[ids[rank]])
        torch.testing.assert_close(model.relations.weight.grad, relations.grad)

        questions = train_kge.questions(data, "train")
        ranks = train_kge.ranks(model, sharding, *questions)
        assert torch.equal(ranks, filtered_ranks(kind, entities[:61], relations, data, "train"))
    for useless in 0.0, torch.nan:
        torch.nn.init.constant_(model.entities.weight, useless)
        assert train_kge.ranks(model, sharding, *questions).min() > 20


def test_a_sharded_step_and_ranking_equal_unsharded_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.spawn(compare_with_unsharded, ((tmp_path / "meet").as_uri(),), SHARDS)


def saved_table(path, keys):
    table = pq.read_table(path)
    assert table.column_names == ["key", "embedding"]
    assert sorted(table["key"].to_pylist()) == sorted(keys)
    vectors = dict(zip(table["key"].to_pylist(), table["embedding"].to_pylist()))
    return torch.tensor([vectors[key] for key in keys])


def saved_tables(folder, data):
    relations = data.relation_dict or range(data.n_relation_type)
    halves = [saved_table(folder / f"{n}relations.parquet", relations) for n in ("", "inverse_")]
    entities = saved_table(folder / "entities.parquet", data.entity_dict or range(data.n_entity))
    return entities, torch.cat(halves)


@pytest.mark.slow
def test_the_default_job_learns_and_saves_what_it_learned(tmp_path):
    result, data = run("--epochs", "5", "--save", tmp_path), train_kge.generated_triples()
    assert result["test_mrr"] > 0.3  # chance is 0.016
    assert 0 < result["wait_seconds"] < result["train_seconds"]
    ranks = filtered_ranks("complex", *saved_tables(tmp_path, data), data, "test")
    assert result["test_mrr"] == pytest.approx(ranks.reciprocal().mean().item(), abs=1e-3)


def test_a_resumed_run_takes_the_new_learning_rate(local_ray, in_process, monkeypatch):
    monkeypatch.setattr("ray.shutdown", lambda: None)
    monkeypatch.setattr("ray.train.torch.get_device", lambda: "cpu")
    monkeypatch.setattr(bess.RigidShardedBatchSampler, "iter_batches", lambda *_, **__: ())
    for rate in 0.5, 0.25:
        run_job("train_kge.py", "--shards", 1, "--width", 4, "--lr", rate)
        assert in_process[-1]["optimizer"]["param_groups"][0]["lr"] == rate


def test_a_missing_folder_ends_the_job_with_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train_kge.py", "--triples", str(tmp_path / "nowhere")])
    with pytest.raises(SystemExit, match="^Error: .*nowhere"):
        runpy.run_path(str(JOB[1]), run_name="__main__")


@pytest.mark.slow
def test_complex_on_codex_s(data_dir, tmp_path):
    began = time.monotonic()
    result = run("--triples", data_dir / "codex-s", "--shards", "2", "--save", tmp_path)
    assert time.monotonic() - began < 600
    assert result["test_mrr"] >= 0.40
    data = bess.KGDataset.from_folder(data_dir / "codex-s")
    ranks = filtered_ranks("complex", *saved_tables(tmp_path, data), data, "test")
    assert result["test_mrr"] == pytest.approx(ranks.reciprocal().mean().item(), abs=1e-3)


@pytest.mark.slow
def test_a_lost_trainer_leaves_no_trace(tmp_path):
    options = ["--epochs", "20", "--checkpoint-steps", "70"]
    unbroken = run(*options, "--save", tmp_path / "unbroken")
    command = [*JOB, *options, "--save", tmp_path / "broken", "--storage", tmp_path / "storage"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        while len({file.parent for file in tmp_path.glob("storage/**/rank-1.npz")}) < 2:
            assert job.poll() is None
            time.sleep(0.05)
        workers = psutil.Process(job.pid).children(recursive=True)
        next(own for own in workers if "RayTrainWorker" in " ".join(own.cmdline())).kill()
        resumed = json.loads(job.communicate()[0].splitlines()[-1])
    assert 0 < resumed["steps"] < unbroken["steps"]
    data = train_kge.generated_triples()
    tables = (saved_tables(tmp_path / name, data) for name in ("broken", "unbroken"))
    torch.testing.assert_close(*tables, rtol=0, atol=0)
