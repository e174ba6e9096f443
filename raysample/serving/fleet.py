"""Starting, finding and stopping a graph's actors: for each partition, one for each replica."""

import contextlib
from itertools import count, takewhile
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysample.serving import cluster, placement
from raysample.serving.actor import PartitionActor
from raysample.store.location import Location
from raysample.store.manifest import Manifest

_NAMESPACE = "raysample"


def start(
    store: Location, manifest: Manifest, kernel: str, replicas: int, name: str | None
) -> list[list[Any]]:
    sizes = manifest.partition_bytes()
    nodes = placement.place(sizes, placement.free_memory(store, manifest), replicas)

    def start_one(part: int, replica: int, node: str) -> Any:
        options = {
            "memory": sizes[part],
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=True),
        }
        if name:
            options |= {"name": f"{name}/{part}/{replica}", "namespace": _NAMESPACE}
            options |= {"lifetime": "detached", "get_if_exists": True}
        # Passed by value: an argument in the object store could be gone when the actor restarts.
        actor_class = PartitionActor.options(**options)  # type: ignore[attr-defined]
        return actor_class.remote(store, manifest.only(part), part, kernel)

    return [[start_one(p, r, node) for r, node in enumerate(own)] for p, own in enumerate(nodes)]


def find(name: str) -> list[list[Any]]:
    """The actors that serve under a name."""

    def get(part: int, replica: int) -> Any:
        with contextlib.suppress(ValueError):
            return ray.get_actor(f"{name}/{part}/{replica}", _NAMESPACE)
        return None

    def replicas(part: int) -> list[Any]:
        return list(takewhile(lambda actor: actor is not None, (get(part, r) for r in count())))

    return list(takewhile(len, map(replicas, count())))


def stop(fleet: list[list[Any]]) -> None:
    actors = [actor for own in fleet for actor in own]
    with contextlib.suppress(RayError):
        ray.get([actor.remove_copy.remote() for actor in actors], timeout=10)
    for actor in actors:
        ray.kill(actor)


def stop_named(name: str) -> None:
    cluster.connect()
    if not (fleet := find(name)):
        raise ValueError(f"'name' is {name!r}, under which no graph is being served")
    stop(fleet)
