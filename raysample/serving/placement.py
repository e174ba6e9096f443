"""Which Ray node holds each copy of each partition."""

import contextlib
import time
from collections.abc import Iterable
from functools import partial

import numpy as np
import ray
from pyarrow import fs
from ray.autoscaler.v2.sdk import get_cluster_status

from raysample.serving import nodes
from raysample.store.location import Location
from raysample.store.manifest import Manifest

_LOOK_SECONDS = 60  # a node that takes longer to look for a file is left out
_RELEASE_SECONDS = 10  # until the memory that stood for a demand shows as free again


def place_in_runs(sizes: list[int], room: dict[str, float], replicas: int) -> list[list[str]]:
    """As `place`, but neighboring partitions share a node, if they fit in that way."""
    placed, ids = place(sizes, room, replicas), list(room)
    ends = np.cumsum(list(room.values())) / sum(room.values())
    middles = (np.cumsum(sizes) - np.divide(sizes, 2)) / sum(sizes)
    runs = [
        [ids[(first + replica) % len(ids)] for replica in range(replicas)]
        for first in np.searchsorted(ends, middles)
    ]
    used = {node: sum(size for size, on in zip(sizes, runs) if node in on) for node in ids}
    is_spread = len({on[0] for on in runs}) >= len({on[0] for on in placed})
    return runs if is_spread and all(used[node] <= room[node] for node in ids) else placed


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


def _exists(location: Location) -> bool:
    return bool(location.info().type == fs.FileType.File)


def nodes_that_see(file: Location) -> list[str]:
    ids = list(nodes.alive())
    if file.is_local and len(ids) > 1:  # a path may be on one machine's disk alone
        answers = nodes.ask_each(ids, partial(_exists, file), _LOOK_SECONDS)
        ids = [node for node in ids if answers[node] is True]
    return ids


def unreserved_memory(ids: Iterable[str]) -> dict[str, float]:
    """Of Ray's `memory` resource, on each of some nodes."""
    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    free = dict.fromkeys(ids, 0.0)
    for node in (*status.active_nodes, *status.idle_nodes):
        for usage in node.resource_usage.usage:
            if usage.resource_name == "memory" and node.node_id in free:
                free[node.node_id] = usage.total - usage.used
    return free


def free_memory(store: Location, manifest: Manifest) -> dict[str, float]:
    """The unreserved memory of each node that can read the store."""
    return unreserved_memory(nodes_that_see(store / manifest.partitions[0][0].path))


def arrange(manifest: Manifest, room: dict[str, float], replicas: int) -> list[list[str]]:
    """For each of a store's partitions its nodes."""
    method = place_in_runs if manifest.schema.is_ordered else place
    return method(manifest.partition_bytes(), room, replicas)


def plan(store: Location, manifest: Manifest, replicas: int) -> list[list[str]]:
    """As `arrange`, on this cluster. If they do not fit, an autoscaler may add nodes first."""
    try:
        return arrange(manifest, free_memory(store, manifest), replicas)
    except ValueError:
        demand = [[{"memory": float(size)}] * replicas for size in manifest.partition_bytes()]
        if not nodes.grow_for(demand, spread=True):
            raise
    deadline = time.monotonic() + _RELEASE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(ValueError):
            return arrange(manifest, free_memory(store, manifest), replicas)
        time.sleep(0.5)
    return arrange(manifest, free_memory(store, manifest), replicas)
