"""How many workers train, and whether on GPUs."""

import warnings

import ray

from raysample.serving import cluster, nodes
from raysample.store.checks import checked_count
from raysample.train.gpus import gpu_obstacle

_ASK_SECONDS = 120  # in which a node imports torch and starts CUDA


def _cluster_obstacle() -> str | None:
    """Ray Train may put a worker on any node with a GPU, so all must be fit."""
    with_gpus = {id_: node for id_, node in nodes.alive().items() if node["Resources"].get("GPU")}
    for id_, obstacle in nodes.ask_each(with_gpus, gpu_obstacle, _ASK_SECONDS, apart=True).items():
        if obstacle is not None:
            address = with_gpus[id_]["NodeManagerAddress"]
            return f"torch cannot use the GPUs that Ray counts on {address} ({obstacle})"
    return None


def _count(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


def _reason_for_cpus(workers: int | None) -> str | None:
    """On a cluster that has GPUs."""
    gpus = _count("GPU")
    if obstacle := _cluster_obstacle():
        return obstacle
    if workers and workers > gpus and not nodes.grow_for([[{"GPU": 1}] * workers]):
        return f"{workers} workers need a GPU each, and the cluster has {gpus}"
    return None


def choose_workers(workers: int | None, use_gpu: bool | None) -> tuple[int, bool]:
    """`fit`'s arguments, with the defaults filled in."""
    if workers is not None:
        workers = checked_count(workers, "workers", 1)
    if use_gpu and (obstacle := _cluster_obstacle()):
        raise ValueError(f"'use_gpu' is set, but {obstacle}")
    if use_gpu is None and _count("GPU"):
        if reason := _reason_for_cpus(workers):
            warnings.warn(f"Training on CPUs: {reason}", stacklevel=3)
        use_gpu = reason is None
    resource = "GPU" if use_gpu else "CPU"
    most = _count(resource)
    if workers is None:
        workers = max(most, 1) if use_gpu else min(most or 2, 2)
    if workers > most:
        message = f"'workers' is {workers}, but the cluster has only {most} {resource}s"
        if cluster.is_private():
            raise ValueError(message)
        warnings.warn(f"{message}. Training waits until more nodes join.", stacklevel=3)
    return workers, bool(use_gpu)
