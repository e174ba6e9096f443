"""What is being served under a name, and how it is doing."""

from typing import Any

import ray

from raysample.serving import calls, cluster, fleet
from raysample.serving.actor import Status

_ANSWER_SECONDS = 5


def served() -> list[dict[str, Any]]:
    """For each named graph on the running cluster. `docs/versions.md` lists the fields."""
    if not cluster.is_running():
        return []
    cluster.connect()
    asked = {
        name: [[actor.status.remote() for actor in actors] for actors in fleet.find(name)]
        for name in fleet.names()
    }
    answers = [answer for partitions in asked.values() for some in partitions for answer in some]
    ray.wait(answers, num_returns=len(answers), timeout=_ANSWER_SECONDS)
    return [
        _described(name, [list(map(calls.result_if_ready, some)) for some in partitions])
        for name, partitions in asked.items()
    ]


def _described(name: str, partitions: list[list[Status | None]]) -> dict[str, Any]:
    answered = [status for some in partitions for status in some if status]
    parts = answered[0].parts if answered else len(partitions)
    silent = [part for part in range(parts) if part >= len(partitions) or not all(partitions[part])]
    is_down = any(part >= len(partitions) or not any(partitions[part]) for part in silent)
    newest = max(answered, key=lambda status: status.version.number, default=None)
    return {
        "name": name,
        "path": str(newest.store) if newest else None,
        "version": newest.version.number if newest else None,
        "num_nodes": newest.version.num_nodes if newest else None,
        "num_edges": newest.version.num_edges if newest else None,
        "num_partitions": parts,
        "replicas": max(map(len, partitions), default=0),
        "nodes": sorted({status.address for status in answered}),
        "memory_bytes": sum(status.size for status in answered),
        "health": "down" if is_down else "degraded" if silent else "ok",
        "silent_partitions": silent,
    }
