"""A store that grows: the time of an append, sampling after many, and serving meanwhile.

python -m benchmarks.growth sample|serve PATH PATH    # what `measure` runs in processes of its own
"""

import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import build, graphs, inputs, report, timing
from benchmarks.timing import run

SHARE, APPENDS, ROUNDS = 0.01, 30, 3


def _day(number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The new nodes' ids and features, and edges of which one in five has a new node."""
    folder, rng = graphs.folder_of("large"), np.random.default_rng(number)
    ends, (count, width) = np.load(folder / "src.npy", "r"), np.load(folder / "x.npy", "r").shape
    nodes, pairs = int(SHARE * count), int(SHARE * len(ends)) // 2
    ids = count + number * nodes + np.arange(nodes)
    edges = ends[rng.integers(len(ends), size=(2, pairs))]
    edges[0, : pairs // 5] = rng.choice(ids, pairs // 5)
    return ids, rng.random((nodes, width), np.float32), np.hstack([edges, edges[::-1]])


def _write_day(number: int, folder: Path) -> None:
    ids, x, (src, dst) = _day(number)
    features = pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
    pq.write_table(pa.table({"id": ids, "x": features}), folder / f"nodes-{number}.parquet")
    pq.write_table(pa.table({"src": src, "dst": dst}), folder / f"edges-{number}.parquet")


def _build(store: Path, *options: Any) -> float:
    command = sys.executable, "-m", "raysample", "build", store, "--json", "--no-ray"
    return 1000 * build.measure(*command, *options).seconds


def _append(store: Path, folder: Path, number: int) -> float:
    edges, nodes = (folder / f"{table}-{number}.parquet" for table in ("edges", "nodes"))
    return _build(store, "--append", "--edges", edges, "--nodes", nodes)


def _grow(store: Path, days: range) -> None:
    """Append these days, and write the result at once beside it."""
    import torch
    from torch_geometric.data import Data

    import raysample

    for _, x, edge_index in map(_day, days):
        raysample.append_graph(store, Data(torch.from_numpy(x), torch.from_numpy(edge_index)))
        raysample.prune_graph(store)
    raysample.write_graph(raysample.open_graph(store), store.with_name("at-once"), build.PARTS)


def measure() -> dict[str, list[Any]]:
    with tempfile.TemporaryDirectory() as name:
        folder, store = Path(name), Path(name, "grown")
        build.apart(build.write_parquet, "large", folder)
        for number in range(ROUNDS + 2):
            _write_day(number, folder)
        files = "--edges", folder / "edges.parquet", "--nodes", folder / "nodes.parquet"
        whole = _build(store, *files, "--x", "x", "--partitions", build.PARTS)
        appends = [_append(store, folder, number) for number in range(ROUNDS + 1)]
        served = run(None, "growth", "serve", store, folder)
        build.apart(_grow, store, range(ROUNDS + 2, APPENDS))
        sampled = run(None, "growth", "sample", store, store.with_name("at-once"))
    work = "Appending 1% more nodes and edges, from Parquet"
    median = statistics.median(appends[1:])
    after = f"after {APPENDS} appends, over a store written at once"
    meanwhile = "served during an append and a refresh"
    return {
        "rows": [report.row(work, "our own build of the whole", whole, median, 5)],
        "limits": [
            *([f"{what} {after}", ratio, 1.1, "x"] for what, ratio in sampled.items()),
            *([f"{what}, {meanwhile}", ms, None, "ms"] for what, ms in served.items()),
        ],
    }


def sample(*stores: str) -> dict[str, float]:
    """The two take turns, so that the machine's ups and downs hit both."""
    import raysample

    found = {}
    for what, attrs in (("Large samples", []), ("Large batches", ["x"])):
        options = {"batch_size": 1024, "shuffle": True, "attrs": attrs}
        loaders = [
            raysample.NeighborLoader(raysample.open_graph(s), [15, 10, 5], **options)
            for s in stores
        ]
        ratios = []
        for _ in range(7):
            grown, at_once = (timing.per_batch(iter(one), inputs.size)["ms"] for one in loaders)
            ratios.append(grown / at_once)
        found[what] = statistics.median(ratios)
    return found


def serve(store: str, folder: str) -> dict[str, float]:
    """A trainer takes a small batch and makes one call in turn, and moves to the new version."""
    import raysample

    def loader_on(graph: Any) -> Any:
        return raysample.NeighborLoader(graph, [10, 5], batch_size=128, shuffle=True)

    def grow() -> Any:
        _append(Path(store), Path(folder), ROUNDS + 1)
        return loader_on(graph.refresh())

    loader, rng = loader_on(graph := raysample.serve_graph(store)), np.random.default_rng(0)
    batches, gaps, calls = iter(loader), [], []
    for _ in range(3000):
        next(batches), loader(rng.integers(2_000_000, size=8))
    with ThreadPoolExecutor(1) as thread:
        growing, left = thread.submit(grow), 300
        while left := left - growing.done():
            start = time.perf_counter()
            if growing.done() and loader is not growing.result():
                batches = iter(loader := growing.result())
            next(batches)
            gaps.append((middle := time.perf_counter()) - start)
            loader(rng.integers(2_000_000, size=8))
            calls.append(time.perf_counter() - middle)
    median, worst = 1000 * np.percentile(calls, [50, 99])
    return {
        "The longest wait for a batch": 1000 * max(gaps),
        "The median time of `loader(ids)` for 8 ids": median,
        "Its 99th percentile": worst,
    }


if __name__ == "__main__":
    print(json.dumps({"sample": sample, "serve": serve}[sys.argv[1]](*sys.argv[2:])))  # type: ignore[operator]
