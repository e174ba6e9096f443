"""Our side of the rows that are not a plain loader: python -m benchmarks.others NAME"""

import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import raysample
from benchmarks import cases, graphs, inputs, loaders, models
from benchmarks.cases import LARGE

VIEW_SHARE, VIEW_BATCHES = 0.2, (1024, 128)


def _median_ms(work: Callable[[], Any], rounds: int = 3) -> float:
    """After one run of warm-up."""
    times = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def step() -> dict[str, float]:
    """A training step on one large batch."""
    batch = next(iter(loaders.loader_of(raysample.open_graph(graphs.store("large")), LARGE)))
    convs = models.sage()
    return {
        "ours": _median_ms(lambda: models.layered_step(convs, batch)),
        "peer": _median_ms(lambda: models.trimmed_step(convs, batch)),
    }


def typed_step() -> dict[str, float]:
    """The same with two node types and four edge types."""
    (case,) = cases.chosen("^4 edge types, 1024")
    batch = next(iter(loaders.loader_of(raysample.open_graph(graphs.store(case.graph)), case)))
    convs = models.typed_sage(batch.edge_types)
    return {
        "ours": _median_ms(lambda: models.typed_layered_step(convs, batch)),
        "peer": _median_ms(lambda: models.typed_trimmed_step(convs, batch)),
    }


def convert() -> dict[str, float]:
    """Making a loader from a `Data`, without times and with them."""
    data = graphs.load("large")
    return {
        "x": _median_ms(lambda: raysample.NeighborLoader(data, [])),
        "edge_time": _median_ms(
            lambda: raysample.NeighborLoader(data, [], None, 0, time_attr="edge_time")
        ),
    }


def _view_loader(graph: Any, batch_size: int, count: int = 2) -> Any:
    view = [f"drop_edge:p={VIEW_SHARE}", f"random_mask:p={VIEW_SHARE}"]
    return raysample.MultiViewLoader(graph, batch_size, 2, [10, 25], [view] * count, attrs=["x"])


def views() -> list[dict[str, Any]]:
    def size(own: Any) -> tuple[int, int]:
        return sum(len(ids) for ids, *_ in own), sum(
            b.edge_index.size(1) for *_, blocks in own for b in blocks
        )

    found: list[dict[str, Any]] = [{} for _ in VIEW_BATCHES]
    graph = raysample.open_graph(path := graphs.store("large"))
    for interface in loaders.INTERFACES[1:]:
        graph = raysample.serve_graph(path) if interface == "ray" else graph
        for own, batch_size in zip(found, VIEW_BATCHES):
            graphs.in_memory(path)
            own[interface] = loaders.time_loader(_view_loader(graph, batch_size), interface, size)
    return found


def view_memory(count: str) -> float:
    """The process's peak, in GB, with batches so small that they do not count."""
    graph = raysample.open_graph(graphs.store("large"))
    for _ in zip(range(2000), _view_loader(graph, 16, int(count))):
        pass
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def remote() -> dict[str, Any]:
    """Every row through the actors: the time without a cache, and the traffic with one."""
    import ray.data

    path = graphs.store("large")
    with raysample.serve_graph(path, local_reads=False, cache_bytes=0) as graph:
        found: dict[str, Any] = loaders.time_loader(loaders.loader_of(graph, LARGE), "ray")
        room = graph.num_nodes // 10
    with raysample.serve_graph(path, local_reads=False, cache_bytes=400 * room) as graph:
        seeds = inputs.seeds(LARGE)["input_nodes"][: 48 * LARGE.batch_size]
        loader = raysample.NeighborLoader(
            graph, LARGE.fanouts, seeds, batch_size=LARGE.batch_size, attrs=["x"]
        )
        for epoch in range(3):  # the cache learns in the first ones
            rows = loader.to_dataset(range(epoch, epoch + 1))
            blocks = list(rows.iter_batches(batch_size=3, batch_format="pyarrow"))
            before = loader.stats()["cache_misses"]
            for _ in loader.iter_batches(ray.data.from_arrow([b.combine_chunks() for b in blocks])):
                pass
        reads = np.zeros(graph.num_nodes, np.int64)
        for block in blocks:  # each of which requests a row once
            reads[block["n_id"].combine_chunks().flatten().to_numpy()] += 1
    return found | {
        "remote_rows": loader.stats()["cache_misses"] - before,
        "best_rows": int(np.sort(reads)[:-room].sum()),
    }


def actor_hops() -> dict[str, float]:
    """Batches whose hops all go to the actors, as if no partition were on this machine. Their
    features still come from memory maps."""
    path, found = graphs.in_memory(graphs.store("large")), {}
    with raysample.serve_graph(path, local_reads=False) as served:
        for case in LARGE, cases.SMALL:
            sampling, gathering = (
                loaders.loader_of(graph, case) for graph in (served, raysample.open_graph(path))
            )
            found[case.name] = loaders.time_loader(sampling, "dataset", reader=gathering)["ms"]
    return found


def bare_copy() -> float:
    """Milliseconds to copy the rows of one of Cora's batches with NumPy, on all cores."""
    (case,) = cases.chosen("cora")
    loader = loaders.loader_of(raysample.open_graph(graphs.store("cora")), case)
    x, ids = np.load(graphs.folder_of("cora") / "x.npy"), [batch.n_id.numpy() for batch in loader]
    cores, turns = os.cpu_count() or 1, 20
    outputs = np.empty((cores, *x.shape), x.dtype)

    def copy(out: np.ndarray) -> None:
        for some in ids * turns:
            x.take(some, 0, out[: len(some)], "clip")

    with ThreadPoolExecutor(cores) as threads:
        return _median_ms(lambda: list(threads.map(copy, outputs))) / (cores * turns * len(ids))


def start(pattern: str = "cora") -> dict[str, float]:
    """Seconds from making a loader to its first batch."""
    (case,) = cases.chosen(pattern)
    graph = raysample.open_graph(graphs.store(case.graph))
    started = time.perf_counter()
    next(iter(loaders.loader_of(graph, case)))
    return {"seconds": time.perf_counter() - started}


if __name__ == "__main__":
    functions = step, typed_step, convert, views, view_memory, remote, actor_hops, bare_copy, start
    parts = {function.__name__: function for function in functions}
    print(json.dumps(parts[sys.argv[1]](*sys.argv[2:])))  # type: ignore[operator]
