"""The feed's Ray actor, placed on an IPU host, and the user's handle to it."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray

from raysample.bess.batch_sampler import ShardedBatchSampler
from raysample.bess.steps import Shard
from raysample.ipu.server import Server
from raysample.ipu.sources import Source
from raysample.serving import calls, cluster, nodes

if TYPE_CHECKING:
    from raysample.loaders.loader import Loader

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
    """A running feed, from `start_feed`.

    It ends with `close()`, a `with` block, or the process that started it.

    Args:
        actor: The Ray actor that serves the steps.
        path: Its socket, for a `Receiver`.
        host: The name of the machine that both are on.

    Examples:
        >>> from raysample import bess
        >>> heads, tails = raysample.ring_graph(40).edge_index
        >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
        >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
        >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
        >>> negatives = bess.PlaceholderNegativeSampler("t")
        >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
        >>> with raysample.ipu.start_feed(sampler, "feed.sock") as feed:
        ...     feed.path.name
        'feed.sock'
    """

    def __init__(self, actor: ray.actor.ActorHandle, path: Path, host: str) -> None:
        self._actor = actor
        self.path, self.host = path, host

    def wait(self, timeout: float | None = None) -> None:
        """Wait until a trainer closes its `Receiver`.

        A feed that lives goes on serving, so a restarted trainer can attach, and `wait` can be
        called again.

        Args:
            timeout: The most seconds to wait. By default there is no limit.

        Raises:
            ConnectionError: The trainer died, or the feed failed.
            TimeoutError: The time is up.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> with raysample.ipu.start_feed(sampler, "feed.sock") as feed:
            ...     raysample.ipu.Receiver(feed.path).close()  # in the training script
            ...     feed.wait(timeout=60)
        """
        began = time.monotonic()
        try:
            while (
                outcome := ray.get(self._actor.outcome.remote(), timeout=calls.PATIENCE)
            ) is None:
                if timeout is not None and time.monotonic() - began > timeout:
                    raise TimeoutError(f"No trainer finished with {self.path} in {timeout} s")
        except ray.exceptions.RayActorError as error:
            raise ConnectionError(f"The feed at {self.path} on {self.host} has ended") from error
        if outcome:
            raise ConnectionError(outcome)

    def close(self) -> None:
        """Stop the feed, and remove its socket.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> feed = raysample.ipu.start_feed(sampler, "feed.sock")
            >>> feed.close()
            >>> feed.path.exists()
            False
        """
        with suppress(ray.exceptions.RayActorError, ray.exceptions.GetTimeoutError):
            ray.get(self._actor.unlink.remote(), timeout=3)
        ray.kill(self._actor)

    def __enter__(self) -> Feed:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def start_feed(
    source: "ShardedBatchSampler | Loader",  # noqa: UP037 (`help` evaluates it otherwise)
    path: str | os.PathLike[str],
    *,
    shuffle: bool | None = None,
    shard: Shard = None,
    resource: str = "IPU",
    host: str | None = None,
) -> Feed:
    """Serve steps on a Unix socket of an IPU host. Without a cluster, this machine is the host.

    Args:
        source: A BESS sampler, or a loader with `pad=`. The feed runs on a copy, from its present
            epoch and position.
        path: The socket's path on the host.
        shuffle: For a BESS sampler, whether each epoch has a new order, as by default.
        shard: For a BESS sampler, a number or a slice, to keep only `[:, shard]` of each array.
        resource: The Ray resource that marks a host.
        host: Where several nodes have it, the host name, address or node id of one.

    Returns:
        The running feed.

    Examples:
        >>> loader = raysample.NeighborLoader(raysample.ring_graph(), [1], batch_size=4, pad=True)
        >>> with raysample.ipu.start_feed(loader, "feed.sock") as feed:
        ...     with raysample.ipu.Receiver(feed.path) as steps:  # in the training script
        ...         first, second = steps
        >>> first["x"].shape == second["x"].shape
        True
    """
    checked, path = Source(source, shuffle, shard), Path(path).absolute()
    cluster.connect(resources={resource: 1})
    node = _find_node(resource, host)
    actor = _FeedActor.options(  # type: ignore[attr-defined]
        resources={resource: _SHARE}, label_selector={"ray.io/node-id": node["NodeID"]}
    ).remote()
    ray.get(actor.start.remote(checked, path), timeout=calls.LEAST_WORK)
    return Feed(actor, path, node["NodeManagerHostname"])


def _find_node(resource: str, host: str | None) -> dict[str, Any]:
    names = ("NodeManagerHostname", "NodeManagerAddress", "NodeID")
    having = [node for node in nodes.alive().values() if node["Resources"].get(resource)]
    if not having:
        raise RuntimeError(
            f"No node of the Ray cluster has the resource {resource!r}: start Ray on the IPU host "
            f"""with --resources='{{"{resource}": 1}}'"""
        )
    chosen = [node for node in having if host in (None, *map(node.get, names))]
    if len(chosen) != 1:
        known = [" ".join(node[name] for name in names) for node in having]
        raise ValueError(
            f"'host' must name one of the nodes with {resource!r}, {known}, not {host!r}"
        )
    return dict(chosen[0])
