import gc
import pickle
import subprocess
import sys
import threading
from unittest import mock

import pytest
import ray
import torch

import raysample
from raysample import NeighborSampler, open_graph, serve_graph
from raysample.pipeline import ray_data
from raysample.serving import placement, rounds
from raysample.store.location import Location
from raysample.store.manifest import read_manifest
from tests.graphs import RATES, plain_graph, same, stored, typed_graph
from tests.loaders.kinds import KINDS, STORED, links, nodes
from tests.serving.processes import living_actors, soon

pytestmark = pytest.mark.usefixtures("local_ray")


def worded_graph():
    data = typed_graph()
    data["item"].title = [f"item {i}" for i in range(90)]
    return data


@pytest.mark.parametrize(
    ("parts", "local_reads", "locality"),
    [(1, True, False), (3, False, False), (8, True, True), (3, False, True)],
)
def test_actors_leave_no_trace(parts, local_reads, locality, tmp_path, small_blocks):
    path = stored(worded_graph(), tmp_path, parts, locality=locality, **STORED)
    whole = open_graph(stored(worded_graph(), tmp_path / "whole", 1, **STORED))
    with serve_graph(path, local_reads) as graph:
        assert living_actors("PartitionActor") >= parts
        for make in KINDS if parts == 3 else KINDS[:2]:
            served, local = make(graph), make(whole)
            assert same([*served, *served], [*local, *local])
            assert (served.stats()["bytes"]["remote"] == 0) == local_reads
        assert same([pickle.loads(pickle.dumps(graph)).to_pyg()], [worded_graph()])
        negatives = (
            NeighborSampler(g, [], seed=0).sample_negatives([1, 2], 9, 5, edge_type=RATES)
            for g in (graph, whole)
        )
        assert torch.equal(*negatives)
        for kind in ("induced", "bidirectional") if parts == 3 else ():
            options = {
                "subgraph_type": kind,
                "time_window": 6,
                "temporal_strategy": "last",
                "replace": True,
            }
            assert same([nodes(graph, **options)(range(30))], [nodes(whole, **options)(range(30))])
    with pytest.raises(ValueError, match="closed"):
        graph.to_pyg()


def test_rows_that_come_in_many_rounds_are_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "LEAST_BYTES", 300)
    monkeypatch.setattr(rounds, "_SECONDS", 0)
    path = stored(worded_graph(), tmp_path, 2, locality=True, **STORED)
    with serve_graph(path, local_reads=False) as graph:
        assert same([nodes(graph)(range(60))], [nodes(open_graph(path))(range(60))])


def ours(threads):
    return [t for t in threads if t.name.startswith(("raysample", "StreamingExecutor"))]


def test_a_broken_pass_or_a_dropped_loader_leaves_nothing_behind(tmp_path, small_blocks):
    def no_actor_is_left():
        gc.collect()  # Ray has cycles
        return not living_actors("PartitionActor")

    assert soon(no_actor_is_left)
    path, threads = stored(typed_graph(), tmp_path, 2, **STORED), ours(threading.enumerate())
    graph = serve_graph(path)
    loader, local = nodes(graph), nodes(open_graph(path))
    for _ in zip(loader, local):
        break
    state = loader.state_dict()
    assert same(loader, local)
    loader.load_state_dict(state)
    local.load_state_dict(state)
    assert all(same(loader, local) for _ in range(2))  # so that it works on into the next epoch
    loader.transform = loader.set_epoch  # a cycle
    del loader, graph
    gc.collect()
    assert soon(lambda: ours(threading.enumerate()) == threads)
    assert soon(no_actor_is_left)


@pytest.mark.parametrize("short_epoch_bytes", [0, 2**30])
def test_changes_between_epochs_reach_the_next_one(tmp_path, monkeypatch, short_epoch_bytes):
    monkeypatch.setattr(ray_data, "_SHORT_EPOCH_BYTES", short_epoch_bytes)
    path = stored(typed_graph(), tmp_path, 2, **STORED)
    with serve_graph(path) as graph:
        both = [links(own, time_attr=False) for own in (graph, open_graph(path))]
        for change in (
            lambda loader: None,
            lambda loader: None,
            lambda loader: setattr(loader, "attrs", ["x"]),
            lambda loader: setattr(loader.link_sampler, "exclude_supervision", False),
        ):
            for loader in both:
                change(loader)
            assert same(*both)


def test_jobs_share_a_named_graph(tmp_path):
    path, other = (stored(plain_graph(), tmp_path, parts) for parts in (2, 1))
    serve_graph(path, name="shared").close()
    running = living_actors("PartitionActor")
    assert same([serve_graph(path, name="shared").to_pyg()], [plain_graph()])
    assert living_actors("PartitionActor") <= running
    with pytest.raises(ValueError, match="another store"):
        serve_graph(other, name="shared")
    with pytest.raises(ValueError, match="'replicas' is 2, but 'shared' is being served with 1"):
        serve_graph(path, name="shared", replicas=2)
    with (
        mock.patch.dict(sys.modules, {"raysample.sampling.pyg_lib": mock.Mock()}),  # optional
        pytest.raises(ValueError, match="'kernel' is 'pyg-lib', but 'shared'"),
    ):
        serve_graph(path, name="shared", kernel="pyg-lib")
    assert serve_graph(path, name="shared", replicas=1, kernel="numba").num_partitions == 2
    raysample.stop_serving("shared")
    assert soon(lambda: living_actors("PartitionActor") <= running - 2)


def test_partitions_go_where_they_fit(tmp_path):
    assert placement.place([5, 9, 4], {"a": 10, "b": 9.5}, 1) == [["b"], ["a"], ["b"]]
    assert all(len(set(own)) == 2 for own in placement.place([1] * 4, dict.fromkeys("abc", 3), 2))
    with pytest.raises(ValueError, match="Partition 0 .* does not fit"):
        placement.place([11], {"a": 10}, 1)
    with pytest.raises(ValueError, match="'replicas' is 2, but only 1"):
        serve_graph(stored(plain_graph(), tmp_path), replicas=2)


def test_neighboring_partitions_share_a_node():
    room = dict.fromkeys("abc", 10)
    assert placement.place_in_runs([2, 3, 2, 3, 3, 2], room, 1) == [[node] for node in "aabbcc"]
    assert placement.place_in_runs([2, 2, 2], room, 2) == [["a", "b"], ["b", "c"], ["c", "a"]]
    tight = [5, 9, 4], {"a": 10, "b": 9.5}, 1
    assert placement.place_in_runs(*tight) == placement.place(*tight)


def test_memory_that_actors_have_reserved_is_not_free(tmp_path):
    path = stored(plain_graph(), tmp_path, 1)
    store = Location.of(path)
    manifest, total = read_manifest(store), ray.cluster_resources()["memory"]
    group = ray.util.placement_group([{"memory": total // 2}])
    try:
        assert group.wait(30)
        assert soon(lambda: 0 < sum(placement.free_memory(store, manifest).values()) < 0.6 * total)
    finally:
        ray.util.remove_placement_group(group)


SHUT_DOWN = """
import sys, ray, raysample
loader = raysample.NeighborLoader(raysample.serve_graph(sys.argv[1]), [2], batch_size=20)
next(unfinished := iter(loader))
list(loader)
ray.shutdown()
try:
    list(loader)
except RuntimeError as error:
    print(error, ray.is_initialized())
"""


def test_ray_may_be_shut_down_under_running_pipelines(tmp_path):
    command = [sys.executable, "-c", SHUT_DOWN, stored(plain_graph(), tmp_path, 1)]
    assert subprocess.check_output(command).endswith(b"has been shut down False\n")
