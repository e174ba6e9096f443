import os
import signal
import threading
import time

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import raysample
from raysample.train import load_state
from tests.graphs import frozen, plain_graph, stored
from tests.jobs.running import run_job

pytestmark = pytest.mark.usefixtures("local_ray")


@pytest.fixture
def cora(data_dir, tmp_path):
    files = {"edges": data_dir / "cora/edges.csv", "nodes": data_dir / "cora/nodes.parquet"}
    raysample.build_graph(
        tmp_path / "cora", **files, x="features", y="label", split="split", num_partitions=2
    )
    return tmp_path / "cora"


def kill_a_trainer_after_checkpoints(storage):
    """Ray Train notes a checkpoint in this file some time after the worker has written it."""
    noted = storage / "checkpoints/checkpoint_manager_snapshot.json"
    while not (noted.exists() and "checkpoint_dir_name" in noted.read_text()):
        time.sleep(0.02)
    children = psutil.Process().children(recursive=True)
    os.kill(
        next(own.pid for own in children if own.name().startswith("ray::RayTrainW")), signal.SIGKILL
    )


def embeddings(folder):
    table = pq.read_table(folder).sort_by("key")
    return table["key"].to_pylist(), torch.tensor(np.stack(table["embedding"].to_numpy()))


@pytest.mark.slow
def test_a_killed_run_ends_with_the_same_weights_and_embeds_exactly(cora, tmp_path):
    common = "train_node.py", "--graph", cora, "--epochs", 2, "--batch-size", 20
    run_job(*common, "--save", tmp_path / "unbroken")
    threading.Thread(
        target=kill_a_trainer_after_checkpoints, args=[tmp_path / "run"], daemon=True
    ).start()
    options = (
        "--save",
        tmp_path / "broken",
        "--storage",
        tmp_path / "run",
        "--checkpoint-seconds",
        0,
    )
    assert run_job(*common, *options)["resumed_at"] != [0, 0]
    unbroken, broken = (
        load_state(tmp_path / name / "model.npz") for name in ("unbroken", "broken")
    )
    assert frozen(unbroken) == frozen(broken)

    data, model = raysample.open_graph(cora).to_pyg(), GraphSAGE(1433, 128, 2, 7)
    model.load_state_dict(broken["weights"])
    expected = model(data.x, data.edge_index)
    common = "embed.py", "--graph", cora, "--model", tmp_path / "broken", "--out"
    run_job(*common, tmp_path / "exact", "--exact")
    run_job(*common, tmp_path / "sampled")
    (keys, exact), (sampled_keys, sampled) = (
        embeddings(tmp_path / "exact"),
        embeddings(tmp_path / "sampled"),
    )
    assert keys == sampled_keys == list(range(2708))
    torch.testing.assert_close(exact, expected, atol=1e-4, rtol=1e-4)
    assert torch.cosine_similarity(sampled, expected).mean() > 0.99


@pytest.mark.parametrize(
    ("job", "words"), [("train_node.py", "test_mask"), ("train_link.py", "needs edges with times")]
)
def test_an_unfit_graph_ends_a_job_with_one_line(job, words, tmp_path):
    with pytest.raises(SystemExit, match=f"^Error: .*{words}"):
        run_job(job, "--graph", stored(plain_graph(), tmp_path, 1))


@pytest.mark.slow
def test_contrastive_training_on_its_generated_graph():
    assert run_job("train_contrastive.py", "--epochs", 3)["test_accuracy"] > 0.8


@pytest.mark.slow
def test_contrastive_training_on_cora(cora):
    assert run_job("train_contrastive.py", "--graph", cora)["test_accuracy"] >= 0.76


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "figure", "least"),
    [
        ("train_link.py", "test_auc", 0.8),
        ("train_relational.py", "test_auroc", 0.8),
    ],
)
def test_a_job_learns_its_generated_graph(job, figure, least):
    assert run_job(job)[figure] > least


@pytest.mark.slow
def test_links_among_messages(data_dir, tmp_path):
    file = data_dir / "konect-ucsocial/out.opsahl-ucsocial"
    raysample.build_graph(tmp_path / "g", edges=file, time=4, undirected=True, num_partitions=2)
    found = run_job("train_link.py", "--graph", tmp_path / "g")
    assert found["test_auc"] >= 0.75
    for baseline in "popularity", "lookup":
        assert found["test_mrr_historical"] > found[f"{baseline}_mrr_historical"]


@pytest.mark.slow
def test_nothing_can_be_learnt_from_random_edges(tmp_path):
    """There are so many nodes that new ones keep arriving."""
    torch.manual_seed(0)
    ends, time_ = torch.randint(8000, (2, 12_000)), torch.arange(12_000)
    data = Data(edge_index=torch.cat([ends, ends.flip(0)], 1), time=time_.repeat(2), num_nodes=8000)
    found = run_job("train_link.py", "--graph", stored(data, tmp_path, 2, time_attr="time"))
    assert 0.47 < found["test_auc"] < 0.53 and 0.47 < found["no_history_auc"] < 0.53
