"""The feed's Ray actor, placed on an IPU host, and the user's handle to it."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from raysample.bess.steps import Shard
from raysample.ipu.server import Server
from raysample.ipu.sources import Source
from raysample.serving import cluster

_SHARE = 0.001  # the resource marks the host; the devices are the trainer's
_POLL_SECONDS = 0.25


@ray.remote(num_cpus=0, max_concurrency=2)
class _FeedActor:
    def start(self, source: Source, path: Path) -> None:
        self._server = Server(source, path)

    def outcome(self) -> str | None:
        return self._server.outcome(_POLL_SECONDS)

    def unlink(self) -> None:
        self._server.unlink()


class Feed:
    """A running feed. It ends with `close()`, a `with` block, or the process that started it."""

    def __init__(self, actor: Any, path: Path, host: str) -> None:
        self._actor = actor
        self.path, self.host = path, host

    def wait(self, timeout: float | None = None) -> None:
        """Return when a trainer closes its `Receiver`.

        Raises a `ConnectionError` if the trainer dies or the feed fails. A feed that lives goes on
        serving, so a restarted trainer can attach, and `wait` can be called again.
        """
        began = time.monotonic()
        try:
            while (outcome := ray.get(self._actor.outcome.remote())) is None:
                if timeout is not None and time.monotonic() - began > timeout:
                    raise TimeoutError(f"No trainer finished with {self.path} in {timeout} s")
        except ray.exceptions.RayActorError as error:
            raise ConnectionError(f"The feed at {self.path} on {self.host} has ended") from error
        if outcome:
            raise ConnectionError(outcome)

    def close(self) -> None:
        with suppress(ray.exceptions.RayActorError):
            ray.get(self._actor.unlink.remote())
        ray.kill(self._actor)

    def __enter__(self) -> Feed:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()


def start_feed(
    source: Any,
    path: str | os.PathLike[str],
    *,
    shuffle: bool | None = None,
    shard: Shard = None,
    resource: str = "IPU",
    host: str | None = None,
) -> Feed:
    """Serve a BESS sampler, or a loader with `pad=`, on the Unix socket `path` of an IPU host.

    The feed runs on a copy of `source`, from its present epoch and position. `shuffle` (by default
    true) and `shard` go to a BESS sampler. The host is the Ray node that has `resource`; where
    several do, `host` gives its host name, address or node id. If no cluster is running, this
    machine is the host.
    """
    checked, path = Source(source, shuffle, shard), Path(path).absolute()
    cluster.connect(resources={resource: 1})
    node = _find_node(resource, host)
    actor = _FeedActor.options(  # type: ignore[attr-defined]
        resources={resource: _SHARE}, label_selector={"ray.io/node-id": node["NodeID"]}
    ).remote()
    ray.get(actor.start.remote(checked, path))
    return Feed(actor, path, node["NodeManagerHostname"])


def _find_node(resource: str, host: str | None) -> dict[str, Any]:
    names = ("NodeManagerHostname", "NodeManagerAddress", "NodeID")
    having = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource)]
    if not having:
        raise RuntimeError(
            f"No node of the Ray cluster has the resource {resource!r}: start Ray on the IPU host "
            f"""with --resources='{{"{resource}": 1}}'"""
        )
    chosen = [node for node in having if host in (None, *map(node.get, names))]
    if len(chosen) != 1:
        known = [" ".join(map(node.get, names)) for node in having]
        raise ValueError(
            f"'host' must name one of the nodes with {resource!r}, {known}, not {host!r}"
        )
    return dict(chosen[0])
