"""Starting, finding and stopping a graph's actors: for each partition, one for each replica."""

import contextlib

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysample.serving import cluster, placement
from raysample.serving.actor import PartitionActor
from raysample.store.location import Location
from raysample.store.manifest import Manifest

_NAMESPACE = "raysample"


def start(
    store: Location, manifest: Manifest, kernel: str, replicas: int, name: str | None
) -> list[list[ActorHandle]]:
    sizes = manifest.partition_bytes()
    place = placement.place_in_runs if manifest.schema.is_ordered else placement.place
    nodes = place(sizes, placement.free_memory(store, manifest), replicas)

    def start_one(part: int, replica: int, node: str) -> ActorHandle:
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

    return [[start_one(p, r, nodes[p][r]) for r in range(replicas)] for p in range(len(sizes))]


def find(name: str) -> list[list[ActorHandle]]:
    """The actors that serve under a name."""
    fleet: list[list[ActorHandle]] = []
    while True:
        replicas: list[ActorHandle] = []
        with contextlib.suppress(ValueError):  # there is no further replica
            while True:
                replicas.append(ray.get_actor(f"{name}/{len(fleet)}/{len(replicas)}", _NAMESPACE))
        if not replicas:
            return fleet
        fleet.append(replicas)


def stop(fleet: list[list[ActorHandle]]) -> None:
    actors = [actor for replicas in fleet for actor in replicas]
    with contextlib.suppress(RayError):
        ray.get([actor.remove_copy.remote() for actor in actors], timeout=10)
    for actor in actors:
        ray.kill(actor)


def stop_named(name: str) -> None:
    cluster.connect()
    if not (fleet := find(name)):
        raise ValueError(f"'name' is {name!r}, under which no graph is being served")
    stop(fleet)
