"""Writes the files of a release, which every later one must still read. See README.md."""

import hashlib
import json
import sys
import tempfile
from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.distributed as dist
from torch_geometric.data import Data, HeteroData

import raysample
from raysample import bess
from raysample.train import save_state
from tests.jobs.running import job, run_job

KINDS = ("node", "typed_link", "timed_link", "multiview", "bess")
TRAINING = ("--epochs", 2, "--batch-size", 4, "--hidden", 4, "--checkpoint-seconds", 0)
STEPS = np.arange(48)


def plain_data():
    nodes = torch.arange(20)
    return Data(
        x=torch.stack([nodes % 3, nodes % 5], 1).float(),
        y=nodes % 2,
        train_mask=nodes < 16,
        test_mask=nodes >= 16,
        edge_index=torch.tensor(np.stack([STEPS * 7 % 20, STEPS * 5 % 19])),
    )


def typed_data():
    data, edges = HeteroData(), torch.tensor(np.stack([STEPS % 9, STEPS % 7]))
    data["user"].x, data["item"].x = torch.arange(9.0)[:, None], torch.arange(7.0)[:, None]
    data["user", "rates", "item"].edge_index = edges
    data["item", "rev_rates", "user"].edge_index = edges.flip(0)
    return data


def events():
    """Messages between people who go by name, one each day."""
    return pa.table(
        {
            "src": [f"person {step * 3 % 11}" for step in STEPS],
            "dst": [f"person {step * 5 % 13}" for step in STEPS],
            "time": [datetime(2020, 1, 1) + timedelta(int(step)) for step in STEPS],
        }
    )


def loader_of(kind, folder):
    """The program whose state is saved. Each has at least five batches in an epoch."""
    plain, typed, timed = (
        raysample.open_graph(folder / f"{name}.graph") for name in ("plain", "typed", "timed")
    )
    order = {"batch_size": 4, "shuffle": True, "seed": 1}
    links = order | {"neg_sampling_ratio": 1.0, "exclude_supervision": True}
    if kind == "node":
        return raysample.NeighborLoader(plain, [2, 2], **order)
    if kind == "typed_link":
        return raysample.LinkNeighborLoader(typed, [2, 2], ("user", "rates", "item"), **links)
    if kind == "timed_link":
        return raysample.LinkNeighborLoader(timed, [2, 2], time_strict=True, **links)
    if kind == "multiview":
        views = ["drop_edge:p=0.3", "drop_edge:p=0.6"]
        return raysample.MultiViewLoader(plain, n_layers=2, fanouts=2, aug_types=views, **order)
    numbered = np.stack([STEPS * 7 % 20, STEPS % 3, STEPS * 5 % 19], 1)
    dataset = bess.KGDataset.from_triples(numbered, split=(1, 0, 0))
    sharding = bess.Sharding.create(dataset.n_entity, n_shard=2, seed=0)
    triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
    negatives = bess.RandomShardedNegativeSampler(3, sharding, 0, "t", local_sampling=False)
    return bess.RigidShardedBatchSampler(triples, negatives, 4, batches_per_step=1, seed=1)


def contents(value):
    """A batch as what JSON can hold."""
    if isinstance(value, torch.Tensor):
        return [str(value.dtype), value.tolist()]
    if isinstance(value, Data | HeteroData):
        return contents(value.to_dict())
    if isinstance(value, raysample.Layer):
        parts = value.num_src, value.num_dst, value.edge_index
        return contents([*parts, value.srcdata, value.dstdata, value.edata])
    if isinstance(value, Mapping):
        return {str(key): contents(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [contents(part) for part in value]
    return value


def digests(batches):
    texts = (json.dumps(contents(batch), sort_keys=True) for batch in batches)
    return [hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts]


def embeddings(graph, model, out):
    """What the job `embed.py` makes of a saved model."""
    run_job("embed.py", "--graph", graph, "--model", model, "--out", out, "--exact")
    return torch.tensor(pq.read_table(out)["embedding"].to_pylist())


def write_stores(folder):
    raysample.write_graph(plain_data(), folder / "plain.graph", 2)
    raysample.write_graph(typed_data(), folder / "typed.graph", 2)
    raysample.build_graph(
        folder / "timed.graph", events(), time="time", num_partitions=2, use_ray=False
    )


def write_states(folder):
    """After two batches of the second epoch, with the rest of that epoch and all of the next."""
    for kind in KINDS:
        loader = loader_of(kind, folder)
        loader.set_epoch(1)
        batches = iter(loader)
        next(batches), next(batches)
        saved = {"state": loader.state_dict(), "rest": digests(batches), "next": digests(loader)}
        (folder / f"{kind}.json").write_text(json.dumps(saved, indent=1) + "\n")


def write_job_files(folder, scratch):
    """The job runs in this process, as the only rank."""

    def save_checkpoint(state, metrics):
        if (state["loader"]["epoch"], state["loader"]["position"]) == (1, 8):
            save_state(state, folder / "checkpoint.npz")

    dist.init_process_group("gloo", (scratch / "meet").as_uri(), world_size=1, rank=0)
    stand_ins = {
        "fit": lambda work, config, *_: work(config),
        "save_checkpoint": save_checkpoint,
        "load_checkpoint": lambda: None,
    }
    with mock.patch.multiple(raysample.train, **stand_ins):
        graph = folder / "plain.graph"
        run_job("train_node.py", "--graph", graph, "--save", folder / "plain.model", *TRAINING)
    dist.destroy_process_group()

    temporal, timed = job("temporal.py"), raysample.open_graph(folder / "timed.graph")
    (folder / "timed.model").mkdir()
    untrained = temporal.TemporalSage(temporal.describe(timed, 4, 1, True, 9))
    features = job("harness.py").feature_names(timed)
    save_state(untrained.saved([2]) | {"features": features}, folder / "timed.model" / "model.npz")
    made = {
        name: embeddings(folder / f"{name}.graph", folder / f"{name}.model", scratch / name)
        for name in ("plain", "timed")
    }
    save_state(made, folder / "embeddings.npz")


if __name__ == "__main__":
    (target := Path(sys.argv[1])).mkdir()
    write_stores(target)
    write_states(target)
    with (
        tempfile.TemporaryDirectory() as temporary,
        mock.patch.object(raysample, "serve_graph", raysample.open_graph),
    ):
        write_job_files(target, Path(temporary))
