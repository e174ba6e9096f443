"""Asking a cluster's nodes a question, and its autoscaler for more nodes."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import ray
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysample.serving import cluster

type Bundle = dict[str, float]  # resources that one node must have free

_NOTICE_SECONDS = 15  # an autoscaler looks at the demand every five
_GROWTH_SECONDS = 900  # for a cloud to start a machine, and for that to fetch its image
# A cluster may be set to hide its GPUs from the tasks that reserve none.
_SEES_GPUS = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}


def alive() -> dict[str, dict[str, Any]]:
    """What `ray.nodes` tells of each living node, by its id."""
    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}


def on(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def ask_each[Answer](
    nodes: Iterable[str], question: Callable[[], Answer], seconds: float, *, apart: bool = False
) -> dict[str, Answer | Exception]:
    """Each node's answer, or what went wrong. With `apart` it comes from a process that sees all of
    the node's GPUs, and ends once it has answered."""
    options: dict[str, Any] = {"max_calls": 1, "runtime_env": _SEES_GPUS} if apart else {}
    task = ray.remote(num_cpus=0, **options)(_call)
    asked = {node: task.options(scheduling_strategy=on(node)).remote(question) for node in nodes}
    if asked:
        ray.wait(list(asked.values()), num_returns=len(asked), timeout=seconds)
    return {node: _answer(reference, seconds) for node, reference in asked.items()}


def _call[Answer](question: Callable[[], Answer]) -> Answer:
    return question()


def _answer(reference: ray.ObjectRef, seconds: float) -> Any:
    if not ray.wait([reference], timeout=0)[0]:
        ray.cancel(reference, force=True)
        return TimeoutError(f"It has not answered for {seconds:.0f} s")
    try:
        return ray.get(reference)
    except RayError as error:
        return error.cause if isinstance(error, RayTaskError) else error


def grow_for(groups: Sequence[Sequence[Bundle]], spread: bool = False) -> bool:
    """Show the autoscaler a demand, and wait for as long as nodes are on their way. Returns whether
    all bundles fit by then. With `spread`, those of one group need different nodes."""
    if cluster.is_private():
        return False
    # `request_resources` holds one request for the whole cluster, which Ray Data overwrites.
    strategy = "STRICT_SPREAD" if spread else "PACK"
    pending = list(map(partial(ray.util.placement_group, strategy=strategy), groups))
    began = last_sign = time.monotonic()
    try:
        while not all(group.wait(1) for group in pending):
            now = time.monotonic()
            status = get_cluster_status(ray.get_runtime_context().gcs_address)
            if status.pending_launches or status.pending_nodes:
                last_sign = now
            if now - last_sign > _NOTICE_SECONDS or now - began > _GROWTH_SECONDS:
                return False
        return True
    finally:
        for group in pending:
            ray.util.remove_placement_group(group)
