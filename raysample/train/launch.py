"""Running a training function under Ray Train."""

import contextlib
import io
import logging
import os
import pickle
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
import ray.train.torch
import torch
import torch.distributed as dist
from ray import cloudpickle
from ray.data import Dataset
from ray.train import CheckpointConfig, FailureConfig, LoggingConfig, RunConfig, ScalingConfig

from raysample.serving import cluster, nodes
from raysample.train.checkpoint import NO_STORAGE
from raysample.train.resources import choose_workers

_RESTARTS = 3


@dataclass
class TorchConfig(ray.train.torch.TorchConfig):
    """Ray Train's `TorchConfig`, for a `TorchTrainer` of your own. On a Ray that listens on
    loopback only, the workers meet through a file, as torch's own meeting point listens on every
    interface. On any other Ray it changes nothing.

    Args:
        backend: torch's backend. By default "nccl" for workers with GPUs, and otherwise "gloo".
        init_method: "env" or "tcp": how workers meet on a Ray that is not loopback-only.
        timeout_s: Seconds after which a collective operation fails.

    Returns:
        A value for `TorchTrainer(torch_config=...)`.

    Examples:
        >>> import raysample
        >>> raysample.train.TorchConfig(backend="gloo", timeout_s=60).backend
        'gloo'
    """

    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(ray.train.torch.TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        if not cluster.is_private():
            super().on_start(worker_group, backend_config)
            return
        self._folder = tempfile.TemporaryDirectory(prefix="raysample-")
        worker_group.execute(_meet, Path(self._folder.name) / "ranks", backend_config)


def _meet(file: Path, config: TorchConfig) -> None:
    """Join the process group, in the environment that Ray Train's own backend sets up."""
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    rank, size = context.get_world_rank(), context.get_world_size()
    os.environ.update(
        RANK=str(rank),
        WORLD_SIZE=str(size),
        LOCAL_RANK=str(context.get_local_rank()),
        LOCAL_WORLD_SIZE=str(context.get_local_world_size()),
        NODE_RANK=str(context.get_node_rank()),
        ACCELERATE_TORCH_DEVICE=str(device),
    )
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
    backend = config.backend or ("nccl" if device.type == "cuda" else "gloo")
    dist.init_process_group(backend, file.as_uri(), timedelta(seconds=config.timeout_s), size, rank)


def _hide_routine_reports() -> None:
    """On a worker. The logger that announces each checkpoint is named after its file, so Ray
    Train's own `log_level` misses it."""
    folder = os.fspath(Path(ray.train.__file__).parent)

    def is_shown(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING or not record.name.startswith(folder)

    for handler in logging.getLogger().handlers:
        handler.addFilter(is_shown)


def fit[Config](
    train_fn: Callable[[Config], Any],
    config: Config,
    workers: int | None = None,
    storage: str | None = None,
    datasets: dict[str, Dataset] | None = None,
    *,
    use_gpu: bool | None = None,
) -> Any:
    """Run `train_fn(config)` on several ranks under Ray Train. If a rank is lost, all start again,
    up to three times.

    Args:
        train_fn: What each rank runs, in a process group that is ready.
        config: Its argument, such as a loader or a dict of settings.
        workers: The number of ranks. By default one for each GPU, or else two if there are as many
            CPUs. More than a local Ray holds is an error; on a cluster they wait for new nodes.
        storage: A folder or URI for checkpoints, which all nodes share. A run that finds one there
            resumes from it. On one machine the default is a temporary folder.
        datasets: Datasets to split among the ranks, for `ray.train.get_dataset_shard`.
        use_gpu: Whether each rank gets a GPU. By default they do if torch can use the cluster's
            GPUs and there is one for each; if not, they take CPUs, and a warning says why.

    Returns:
        What rank 0 returns, with its tensors on the CPU. If that is None, the metrics that it last
        reported.

    Examples:
        >>> import raysample
        >>> def train(config):
        ...     import torch.distributed as dist
        ...     return config["batch_size"] * dist.get_world_size()
        >>> raysample.train.fit(train, {"batch_size": 64}, workers=1)
        64
    """
    cluster.connect()
    workers, use_gpu = choose_workers(workers, use_gpu)
    environment = {"RAY_TRAIN_ENABLE_PRINT_PATCH": "0"}  # which would show each line twice

    def pickled(rank_config: Config) -> bytes:
        """Ray Train refuses to return tensors, and this process may have no GPU for them."""
        _hide_routine_reports()
        torch.save(
            train_fn(rank_config), file := io.BytesIO(), cloudpickle, pickle.HIGHEST_PROTOCOL
        )
        return file.getvalue()

    with contextlib.ExitStack() as stack:
        if storage is None:
            storage = stack.enter_context(tempfile.TemporaryDirectory(prefix="raysample-"))
            if len(nodes.alive()) > 1:
                environment[NO_STORAGE] = "1"
                warnings.warn(
                    "Without shared 'storage' there are no checkpoints: after a lost worker, "
                    "training starts over",
                    stacklevel=2,
                )
        trainer = ray.train.torch.TorchTrainer(
            pickled,
            train_loop_config=config,
            torch_config=TorchConfig(),
            datasets=datasets,
            scaling_config=ScalingConfig(num_workers=workers, use_gpu=use_gpu),
            run_config=RunConfig(
                name="checkpoints",
                storage_path=storage if "://" in storage else os.fspath(Path(storage).resolve()),
                failure_config=FailureConfig(max_failures=_RESTARTS),
                checkpoint_config=CheckpointConfig(num_to_keep=2),
                logging_config=LoggingConfig(log_level="WARNING"),  # its log files still get all
                worker_runtime_env={"env_vars": environment},
            ),
        )
        try:
            result = trainer.fit()
        except SystemExit:  # Ray Train's answer to Ctrl-C, once it has ended the workers
            raise KeyboardInterrupt from None
    returned = torch.load(io.BytesIO(result.return_value), "cpu", weights_only=False)
    return result.metrics if returned is None else returned
