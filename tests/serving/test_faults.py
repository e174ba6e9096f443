import random
import shutil

import psutil
import pytest

from raysample import NeighborLoader, StoreError, open_graph, serve_graph
from tests.graphs import frozen, plain_graph, same, stored
from tests.serving.processes import kill_actor, kill_workers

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
    with serve_graph(path) as graph, pytest.raises(StoreError, match="Partition 1 of"):
        for step, _ in enumerate(loader(graph)):
            if step == 1:
                shutil.rmtree(path)
                kill_actor(graph, 1)


@pytest.mark.slow
@pytest.mark.timeout(3000)
def test_a_hundred_random_kills_lose_and_repeat_nothing(tmp_path):
    path, rng, kills = stored(plain_graph(), tmp_path, 2), random.Random(0), 0
    with serve_graph(path, local_reads=False) as graph:
        served, local = loader(graph), loader(open_graph(path))
        while kills < 100:
            for batch, expected in zip(served, local, strict=True):
                assert frozen(batch) == frozen(expected)
                if kills < 100 and rng.random() < 0.1:
                    kill_actor(graph, rng.randrange(2)) if rng.random() < 0.6 else kill_workers()
                    kills += 1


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
