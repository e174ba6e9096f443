import os
import shutil
import threading
import time
from pathlib import Path

import psutil
import pytest
import torch
from pyarrow import fs

from raysample import NeighborLoader, StoreError, open_graph, serve_graph
from raysample.pipeline import ray_data
from raysample.serving import calls
from tests.graphs import plain_graph, same, stored
from tests.serving.processes import kill_actor, kill_workers, soon, stopped

pytestmark = pytest.mark.usefixtures("local_ray", "small_blocks")


def loader(graph):
    return NeighborLoader(graph, [3, 3], batch_size=2, shuffle=True, seed=0)


def test_killed_actors_and_workers_cost_only_time(tmp_path):
    path, batches = stored(plain_graph(), tmp_path, 2), []
    with serve_graph(path, local_reads=False) as graph:
        for batch in loader(graph):
            batches.append(batch)
            {5: lambda: kill_actor(graph, 1), 50: kill_workers}.get(len(batches), int)()
    assert same(batches, loader(open_graph(path)))


def test_a_store_that_is_gone_names_the_partition(tmp_path):
    path = stored(plain_graph(), tmp_path, 2)
    with (
        serve_graph(path, local_reads=False) as graph,
        pytest.raises(StoreError, match="Partition 1 of"),
    ):
        for step, _ in enumerate(loader(graph)):
            if step == 1:
                shutil.rmtree(path)
                kill_actor(graph, 1)


def test_a_slow_actor_is_waited_for_and_a_stopped_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "STUCK", 3)
    with serve_graph(stored(plain_graph(), tmp_path, 2), local_reads=False) as graph:
        ask, expected = graph.partitions.ask, graph.column("y")
        assert ask(lambda _: time.sleep(5), {1: ()}) == {1: None}
        with (
            stopped(ask(lambda _: os.getpid(), {1: ()})[1]),
            pytest.raises(TimeoutError, match=r"partition 1 on node 127\.0\.0\.1 has not answered"),
        ):
            graph.column("y")
        assert graph.column("y").equal(expected)


def test_a_damaged_copy_is_fetched_again(tmp_path):
    path = stored(plain_graph(1_000_000, 10).update({"x": torch.rand(10**6, 20)}), tmp_path, 1)
    other = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    with serve_graph(path.name, filesystem=other) as graph:
        folder = Path(graph.partitions._replicas[0][0].home.folder.path)
        with next(folder.rglob("part-0.bin")).open("r+b") as stream:
            stream.seek(50_000_000)
            stream.write(b"damage")
        assert graph.column("x").equal(open_graph(path).column("x"))


def test_a_resting_loader_gives_its_pipeline_up_and_a_look_starts_none(tmp_path, monkeypatch):
    def streams():
        return {thread for thread in threading.enumerate() if "stream" in thread.name} - before

    monkeypatch.setattr(ray_data, "REST_SECONDS", 0.5)
    path, before = stored(plain_graph(), tmp_path, 2), set(threading.enumerate())
    with serve_graph(path) as graph:
        served, local = loader(graph), loader(open_graph(path))
        look = iter(served)
        assert same([next(look)], [next(iter(local))]) and not streams()
        look.close()
        assert same(served, local) and streams() and soon(lambda: not streams())
        assert same(served, local)


def test_memory_is_flat_over_fifty_epochs(tmp_path):
    def memory():
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        ours = [p for p in family[1:] if "Partition" in p.name()]
        return sum(p.memory_info().rss - p.memory_info().shared for p in [family[0], *ours])

    data = plain_graph(20_000, 400_000)
    with serve_graph(stored(data, tmp_path, 2), local_reads=False) as graph:
        served, sizes = NeighborLoader(graph, [10, 10], range(3000), batch_size=1000), []
        for _ in range(50):
            delivered = sum(batch.x.nbytes + batch.edge_index.nbytes for batch in served)
            sizes.append(memory())
    assert (
        sizes[-1] - sizes[14] < 35 * delivered / 4
    )  # keeping the batches would take four times this
