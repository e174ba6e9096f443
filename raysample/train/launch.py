"""Running a training function under Ray Train."""

import contextlib
import os
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import ray
import ray.train.torch
from ray import cloudpickle
from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import config as torch_backend

from raysample.serving import cluster
from raysample.store.checks import checked_count
from raysample.train.checkpoint import NO_STORAGE

_RESTARTS = 3


@dataclass
class TorchConfig(ray.train.torch.TorchConfig):
    """Ray Train's, but workers on a loopback-only Ray meet through a file. torch's own meeting
    point listens on every interface."""

    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(torch_backend._TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if not cluster.is_private():
            super().on_start(worker_group, backend_config)
            return
        self._folder = tempfile.TemporaryDirectory(prefix="raysample-")
        default = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        worker_group.execute(torch_backend._set_torch_distributed_env_vars)
        joining = [
            worker_group.execute_single_async(
                rank,
                torch_backend._setup_torch_process_group,
                backend=backend_config.backend or default,
                world_rank=rank,
                world_size=len(worker_group),
                init_method=(Path(self._folder.name) / "ranks").as_uri(),
                timeout_s=backend_config.timeout_s,
            )
            for rank in range(len(worker_group))
        ]
        ray.get(joining)


def _most(resource: str) -> float:
    """What the cluster has, or may grow to."""
    growth = ray._private.state.state.get_max_resources_from_cluster_config() or {}
    return float(max(ray.cluster_resources().get(resource, 0), growth.get(resource, 0)))


def _without_dashboard_warnings() -> Any:
    """A local Ray has no dashboard, of which one of Ray Train's actors warns every second."""
    show = ray._private.worker.print_worker_logs

    def show_others(logs: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        if logs.get("actor_name") != "PlacementGroupCleaner":
            show(logs, *args, **kwargs)

    return mock.patch.object(ray._private.worker, "print_worker_logs", show_others)


def fit(
    train_fn: Callable[[Any], Any],
    config: Any,
    workers: int | None = None,
    storage: str | None = None,
    datasets: dict[str, Any] | None = None,
) -> Any:
    """Run `train_fn(config)` on `workers` ranks, on GPUs if the cluster has any, and start them
    again if one is lost. Returns what rank 0 returns or, failing that, last reported.

    Checkpoints go to `storage`, a folder or URI that all nodes share; a run that finds one there
    resumes from it. On one machine the default is a temporary folder.
    """
    cluster.connect()
    resource = "GPU" if _most("GPU") else "CPU"
    if workers is None:
        workers = int(ray.cluster_resources().get("GPU", 0) or max(min(_most(resource), 2), 1))
    if checked_count(workers, "workers", 1) > _most(resource):
        raise ValueError(
            f"'workers' is {workers}, but the cluster has only {_most(resource):g} {resource}s"
        )
    environment = {"RAY_TRAIN_ENABLE_PRINT_PATCH": "0"}  # which would show each line twice

    def pickled(own_config: Any) -> Any:
        """Ray Train refuses to return tensors."""
        return cloudpickle.dumps(train_fn(own_config))

    with contextlib.ExitStack() as stack:
        if cluster.is_private():
            stack.enter_context(_without_dashboard_warnings())
        if storage is None:
            storage = stack.enter_context(tempfile.TemporaryDirectory(prefix="raysample-"))
            if sum(node["Alive"] for node in ray.nodes()) > 1:
                environment[NO_STORAGE] = "1"
                warnings.warn(
                    "Without shared 'storage' there are no checkpoints: after a lost worker, "
                    "training starts over",
                    stacklevel=2,
                )
        result = ray.train.torch.TorchTrainer(
            pickled,
            train_loop_config=config,
            torch_config=TorchConfig(),
            datasets=datasets,
            scaling_config=ScalingConfig(num_workers=workers, use_gpu=resource == "GPU"),
            run_config=RunConfig(
                name="checkpoints",
                storage_path=storage if "://" in storage else os.fspath(Path(storage).resolve()),
                failure_config=FailureConfig(max_failures=_RESTARTS),
                checkpoint_config=CheckpointConfig(num_to_keep=2),
                worker_runtime_env={"env_vars": environment},
            ),
        ).fit()
    returned = cloudpickle.loads(result.return_value)
    return result.metrics if returned is None else returned
