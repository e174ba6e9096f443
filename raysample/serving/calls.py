"""Calls to partition actors that outlast restarts, and fail with the partition's name."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ray
from ray.exceptions import ActorDiedError, ObjectLostError, RayActorError, RayTaskError

from raysample.store.manifest import StoreError

PATIENCE = 120.0  # seconds that a partition may stay without an actor


def call(
    replicas: Mapping[int, Sequence[Any]],
    submit: Callable[[int, Any], Any],
    patience: float = PATIENCE,
) -> dict[int, Any]:
    """The result of `submit(part, actor)` for each partition, from any one of its replicas."""
    if not replicas:
        return {}
    pending = {part: submit(part, actors[0]) for part, actors in replicas.items()}
    ray.wait(list(pending.values()), num_returns=len(pending))  # which fetches them all at once
    return {
        part: _result(part, replicas[part], ref, submit, patience) for part, ref in pending.items()
    }


def _result(
    part: int, actors: Sequence[Any], ref: Any, submit: Callable[[int, Any], Any], patience: float
) -> Any:
    failures, deadline, gone = 0, None, set()
    while True:
        try:
            return ray.get(ref)
        except RayTaskError as error:
            if isinstance(error.cause, StoreError):
                raise error.cause from None
            raise
        except (RayActorError, ObjectLostError) as error:  # an answer may die with its node
            deadline = deadline or time.monotonic() + patience
            if isinstance(error, ActorDiedError):
                gone.add(failures)
            failures += 1
            if len(gone) >= 3 * len(actors):  # a restarting actor fails a call or two in this way
                raise RuntimeError(
                    f"The actor of partition {part} is gone: the graph was closed, or the job "
                    "that served it has ended"
                ) from error
            if time.monotonic() > deadline:
                raise RuntimeError(
                    f"Partition {part} has had no actor for {patience:.0f} s: no node has room"
                ) from error
        time.sleep(0.2 * (failures >= len(actors)))
        ref = submit(part, actors[failures % len(actors)])


def by_preference(actors: Sequence[Any], node_ids: Sequence[str]) -> list[Any]:
    """A replica on this node comes first; otherwise the processes spread over them."""
    here, count = ray.get_runtime_context().get_node_id(), len(actors)
    order = sorted(range(count), key=lambda i: (node_ids[i] != here, (i + os.getpid()) % count))
    return [actors[i] for i in order]
