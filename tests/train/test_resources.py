"""Where `fit` trains. Ray's GPUs are logical ones, which torch cannot use unless told so."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest
import ray
import torch

from raysample.serving import cluster, nodes
from raysample.train import resources
from raysample.train.gpus import gpu_obstacle

ROOT = Path(__file__).parents[2]
ONE_LOGICAL_GPU = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1, "CPU": 2}', "CUDA_VISIBLE_DEVICES": "99"}


@pytest.fixture
def one_gpu(monkeypatch):
    """A local Ray's answers on a machine with four CPUs and a GPU that works."""
    node = {"Resources": {"CPU": 4.0, "GPU": 1.0}, "NodeManagerAddress": "127.0.0.1"}
    monkeypatch.setattr(ray, "cluster_resources", lambda: node["Resources"])
    monkeypatch.setattr(cluster, "is_private", lambda: True)
    monkeypatch.setattr(nodes, "alive", lambda: {"node": node})
    monkeypatch.setattr(nodes, "ask_each", lambda ids, *_, **__: dict.fromkeys(ids))


@pytest.mark.parametrize(
    ("asked", "chosen"),
    [((None, None), (1, True)), ((1, None), (1, True)), ((None, False), (2, False))],
)
def test_a_gpu_is_taken_unless_it_is_declined(one_gpu, asked, chosen):
    with warnings.catch_warnings(action="error"):
        assert resources.choose_workers(*asked) == chosen


def test_two_workers_beside_one_gpu_take_cpus_and_say_so(one_gpu):
    with pytest.warns(match="on CPUs: 2 workers need a GPU each, and the cluster has 1"):
        assert resources.choose_workers(2, None) == (2, False)
    with pytest.raises(ValueError, match="'workers' is 2, but the cluster has only 1 GPUs"):
        resources.choose_workers(2, True)


def test_a_gpu_that_torch_cannot_use_is_passed_over_or_refused(one_gpu, monkeypatch):
    monkeypatch.setattr(nodes, "ask_each", lambda ids, *_, **__: dict.fromkeys(ids, "no driver"))
    with pytest.warns(match=r"on CPUs: torch cannot use .* on 127.0.0.1 \(no driver\)"):
        assert resources.choose_workers(None, None) == (2, False)
    with pytest.raises(ValueError, match="'use_gpu' is set, but .*no driver"):
        resources.choose_workers(1, True)


def test_a_torch_without_cuda_is_named(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)  # as on Apple Silicon
    assert "built without CUDA" in gpu_obstacle()


@pytest.mark.parametrize(
    ("error", "obstacle"),
    [
        ("The driver is too old.\nSome advice.", "The driver is too old."),
        ("CUDA error: out of memory", None),
    ],
)
def test_torch_is_asked_to_compute_and_a_full_gpu_still_counts(monkeypatch, error, obstacle):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
    monkeypatch.setattr(torch, "ones", mock.Mock(side_effect=RuntimeError(error)))
    assert gpu_obstacle() == obstacle


def test_workers_take_the_gpus_that_an_autoscaler_adds(one_gpu, monkeypatch):
    def grow_for(groups):
        ray.cluster_resources()["GPU"] = sum(bundle["GPU"] for bundle in groups[0])
        return True

    monkeypatch.setattr(nodes, "grow_for", grow_for)
    with warnings.catch_warnings(action="error"):
        assert resources.choose_workers(3, None) == (3, True)


BESIDE_A_SOUND_GPU = """
import os, runpy, sys
from raysample.train import resources
resources.gpu_obstacle = lambda: None if os.environ["CUDA_VISIBLE_DEVICES"] else "it is hidden"
sys.path.insert(0, "jobs")
runpy.run_path("jobs/train_node.py", run_name="__main__")
"""


@pytest.mark.slow
def test_the_readmes_two_workers_finish_beside_one_gpu():
    """On a Ray that is set to hide its GPUs from the tasks that reserve none."""
    settings = ONE_LOGICAL_GPU | {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1"}
    command = [sys.executable, "-c", BESIDE_A_SOUND_GPU, "--workers", "2", "--epochs", "1"]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Training on CPUs: 2 workers need a GPU each, and the cluster has 1" in done.stderr
    assert "Training on cpu with 2 worker(s)" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "job", [["train_node.py"], ["train_node.py", "--workers", "2"], ["train_kge.py"]], ids=" ".join
)
def test_jobs_finish_beside_a_gpu_that_torch_cannot_use(job):
    command = [sys.executable, ROOT / "jobs" / job[0], *job[1:], "--epochs", "1"]
    done = subprocess.run(command, env=os.environ | ONE_LOGICAL_GPU, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Training on CPUs: torch cannot use the GPUs that Ray counts" in done.stderr
    assert "Training on cpu with 2 worker(s)" in done.stdout
    assert json.loads(done.stdout.splitlines()[-1])["device"] == "cpu"


@pytest.mark.gpu
@pytest.mark.parametrize(
    "job", [["train_node.py"], ["train_kge.py", "--shards", "1"]], ids=" ".join
)
def test_jobs_train_on_a_real_gpu(job):
    output = subprocess.check_output([sys.executable, ROOT / "jobs" / job[0], *job[1:]])
    figures = json.loads(output.splitlines()[-1])
    assert (
        figures["device"] == "cuda" and figures.get("test_accuracy", figures.get("test_mrr")) > 0.3
    )
