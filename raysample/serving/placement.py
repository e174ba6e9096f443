"""Which Ray node holds each copy of each partition."""

import numpy as np
import ray
from pyarrow import fs
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysample.store.location import Location
from raysample.store.manifest import Manifest

_LOOK_SECONDS = 60  # a node that takes longer to look for a file is left out


def place_in_runs(sizes: list[int], room: dict[str, float], replicas: int) -> list[list[str]]:
    """As `place`, but neighboring partitions share a node, if they fit in that way."""
    placed, nodes = place(sizes, room, replicas), list(room)
    ends = np.cumsum(list(room.values())) / sum(room.values())
    middles = (np.cumsum(sizes) - np.divide(sizes, 2)) / sum(sizes)
    runs = [
        [nodes[(first + replica) % len(nodes)] for replica in range(replicas)]
        for first in np.searchsorted(ends, middles)
    ]
    used = {node: sum(size for size, on in zip(sizes, runs) if node in on) for node in nodes}
    is_spread = len({on[0] for on in runs}) >= len({on[0] for on in placed})
    return runs if is_spread and all(used[node] <= room[node] for node in nodes) else placed


def place(sizes: list[int], room: dict[str, float], replicas: int) -> list[list[str]]:
    """For each partition its nodes: largest first, each onto the node that it fills least."""
    if replicas > len(room):
        raise ValueError(
            f"'replicas' is {replicas}, but only {len(room)} node(s) can serve this store"
        )
    used = dict.fromkeys(room, 0)
    placed: list[list[str]] = [[] for _ in sizes]
    for part in sorted(range(len(sizes)), key=lambda part: -sizes[part]):
        size = sizes[part]
        fitting = [node for node in room if used[node] + size <= room[node]]
        if len(fitting) < replicas:
            raise ValueError(
                f"Partition {part} ({size / 1e9:.3g} GB) does not fit: {replicas} x "
                f"{sum(sizes) / 1e9:.3g} GB must go on {len(room)} node(s) with "
                f"{sum(room.values()) / 1e9:.3g} GB of memory free. Add nodes, or write the store "
                "with more partitions; open_graph needs no such room."
            )
        placed[part] = sorted(fitting, key=lambda node: (used[node] + size) / room[node])[:replicas]
        for node in placed[part]:
            used[node] += size
    return placed


@ray.remote(num_cpus=0)
def _exists(location: Location) -> bool:
    return bool(location.info().type == fs.FileType.File)


def nodes_that_see(file: Location) -> list[str]:
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    if file.is_local and len(nodes) > 1:  # a path may be on one machine's disk alone
        strategies = [NodeAffinitySchedulingStrategy(node, soft=False) for node in nodes]
        asked = [_exists.options(scheduling_strategy=one).remote(file) for one in strategies]
        ready, _ = ray.wait(asked, num_returns=len(asked), timeout=_LOOK_SECONDS)
        nodes = [node for node, answer in zip(nodes, asked) if answer in ready and ray.get(answer)]
    return nodes


def free_memory(store: Location, manifest: Manifest) -> dict[str, float]:
    """The unreserved memory of each node that can read the store."""
    nodes = nodes_that_see(store / manifest.partitions[0][0].path)
    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    free = dict.fromkeys(nodes, 0.0)
    for node in (*status.active_nodes, *status.idle_nodes):
        for usage in node.resource_usage.usage:
            if usage.resource_name == "memory" and node.node_id in free:
                free[node.node_id] = usage.total - usage.used
    return free
