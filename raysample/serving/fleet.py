"""Starting, finding and stopping a graph's actors: for each partition, one for each replica."""

import contextlib
from typing import cast

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysample.serving import calls, cluster, placement
from raysample.serving.actor import PartitionActor, Status, VersionKey
from raysample.serving.calls import Replica
from raysample.store.location import Location
from raysample.store.manifest import Manifest

_NAMESPACE = "raysample"
_CLEAN_UP_SECONDS = 2
_STRAGGLER_SECONDS = 10  # for a running replica to answer, once another has


def start(
    store: Location, manifest: Manifest, kernel: str, replicas: int, name: str | None
) -> list[list[ActorHandle]]:
    sizes, nodes = manifest.partition_bytes(), placement.plan(store, manifest, replicas)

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
        return actor_class.remote(store, manifest.only(part), part, kernel, name)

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


def names() -> list[str]:
    actors = ray.util.list_named_actors(all_namespaces=True)
    ours = (actor["name"] for actor in actors if actor["namespace"] == _NAMESPACE)
    return sorted({name.rsplit("/", 2)[0] for name in ours})


def named(name: str) -> list[list[ActorHandle]]:
    """As `find`, but there must be some."""
    if cluster.is_running():
        cluster.connect()
        if fleet := find(name):
            return fleet
    raise ValueError(f"'name' is {name!r}, under which no graph is being served")


def status_of(fleet: list[list[ActorHandle]]) -> Status:
    first = {0: list(map(Replica, fleet[0]))}
    return cast(
        Status, calls.call(first, lambda _, actor: actor.status.remote(), calls.PATIENCE)[0]
    )


def replicas_of(
    fleet: list[list[ActorHandle]], version: VersionKey, seconds: float, is_new: bool
) -> list[list[Replica]]:
    """The actors with their homes, once they have loaded a version. One for each partition must
    answer within `seconds`."""
    unknown = {part: [Replica(actor) for actor in actors] for part, actors in enumerate(fleet)}
    first = calls.call(unknown, lambda _, actor: actor.home.remote(version), seconds)
    if all(len(actors) == 1 for actors in fleet):
        return [[Replica(actor, first[part])] for part, (actor,) in enumerate(fleet)]
    asked = {actor: actor.home.remote(version) for actors in fleet for actor in actors}
    references = list(asked.values())
    ray.wait(references, num_returns=len(asked), timeout=seconds if is_new else _STRAGGLER_SECONDS)
    return [[Replica(a, calls.result_if_ready(asked[a])) for a in actors] for actors in fleet]


def stop(fleet: list[list[ActorHandle]]) -> None:
    actors = [actor for replicas in fleet for actor in replicas]
    with contextlib.suppress(RayError):
        ray.get([actor.clean_up.remote() for actor in actors], timeout=_CLEAN_UP_SECONDS)
    for actor in actors:
        ray.kill(actor)
