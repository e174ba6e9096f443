"""What a real cluster brings: processes that are killed, an autoscaler, and Ray Client."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import ray
from pyarrow import fs

from raysample import NeighborLoader, open_graph, serve_graph
from raysample.pipeline import execution
from raysample.serving import cluster, nodes, placement
from raysample.store.location import Location
from raysample.store.manifest import read_manifest
from tests.graphs import plain_graph, same, stored
from tests.serving.processes import soon

pytestmark = pytest.mark.usefixtures("local_ray")


def pid_of(actor):
    return ray.get(actor.__ray_call__.remote(lambda _: os.getpid()))


def test_the_next_actor_removes_a_killed_ones_copy_and_spares_a_living_ones(tmp_path):
    def serve():
        graph = serve_graph(path.name, filesystem=remote)
        return graph, Path(graph.partitions._replicas[0][0].home.folder.path)

    path = stored(plain_graph(), tmp_path, 1)
    remote = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    (killed, left), (living, kept) = serve(), serve()
    (actor,) = killed.partitions._actors[0]
    pid = pid_of(actor)
    ray.kill(actor)
    assert soon(lambda: not psutil.pid_exists(pid)) and any(left.rglob("*.bin"))
    with living, serve()[0]:
        assert not left.exists() and any(kept.rglob("*.bin"))
    assert not kept.exists()


def test_a_dataset_goes_on_with_the_next_epoch_after_its_counter_is_lost(tmp_path):
    graph = open_graph(stored(plain_graph(), tmp_path, 1))
    loader, twin = (NeighborLoader(graph, [2], batch_size=50, shuffle=True, seed=0) for _ in "ab")
    rows = loader.to_dataset()
    counter = execution._made[rows][1].counter
    for _ in range(2):
        assert same(loader.iter_batches(rows), twin)
    os.kill(pid_of(counter), signal.SIGKILL)
    assert same(loader.iter_batches(rows), twin)


def test_ray_client_is_refused_at_once(tmp_path, monkeypatch):
    path = stored(plain_graph(), tmp_path, 1)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="ray job submit"):
        patch.setattr(cluster.client.ray, "is_connected", lambda: True, raising=False)
        serve_graph(path)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", pytest.fail)
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:10001")
    with pytest.raises(ValueError, match="Ray Client"):
        serve_graph(path)


@pytest.fixture
def full_cluster(tmp_path, monkeypatch):
    """A store, and a group that holds the memory of what passes for a cluster that may grow."""
    store = Location.of(stored(plain_graph(), tmp_path, 2))
    manifest = read_manifest(store)
    (node,) = nodes.alive()
    # Actors of earlier tests may still hold a little, and give it back at any time.
    group = ray.util.placement_group([{"memory": int(ray.cluster_resources()["memory"] * 0.9)}])
    sizes = [int(ray.cluster_resources()["memory"] * share) for share in (0.2, 0.3)]
    monkeypatch.setattr(type(manifest), "partition_bytes", lambda _: sizes)
    assert group.wait(30) and soon(lambda: placement.free_memory(store, manifest)[node] < sizes[0])
    monkeypatch.setattr(cluster, "is_private", lambda: False)
    monkeypatch.setattr(nodes, "_NOTICE_SECONDS", 1.5)
    yield SimpleNamespace(store=store, manifest=manifest, group=group, node=node)
    ray.util.remove_placement_group(group)


def pending_bundles():
    groups = ray.util.placement_group_table().values()
    return [b for g in groups if g["state"] == "PENDING" for b in g["bundles"].values()]


def test_partitions_wait_for_the_nodes_that_their_demand_starts(full_cluster, monkeypatch):
    def autoscaler(_):
        """It brings the memory only after longer than a silent one would be waited for."""
        demands.append(sorted(bundle["memory"] for bundle in pending_bundles()))
        if len(demands) == 3:
            ray.util.remove_placement_group(full_cluster.group)
        return SimpleNamespace(pending_launches=["a machine"], pending_nodes=[])

    demands = []
    monkeypatch.setattr(nodes, "get_cluster_status", autoscaler)
    assert placement.plan(full_cluster.store, full_cluster.manifest, 1) == [[full_cluster.node]] * 2
    assert demands[0] == sorted(full_cluster.manifest.partition_bytes())


def test_partitions_are_refused_if_no_node_is_on_its_way(full_cluster):
    with pytest.raises(ValueError, match="does not fit"):
        placement.plan(full_cluster.store, full_cluster.manifest, 1)
    assert soon(lambda: not pending_bundles())
