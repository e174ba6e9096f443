"""Building a store from files: against DGL's partitioning, and as the graph grows.

Our time is that of the whole command, from Parquet on disk to a synced store. DGL's is that of
`partition_graph` alone, on a graph in memory.
"""

import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import report
from benchmarks.graphs import skewed_edges

NODES, EDGES, FEATURES, PARTS = 2_400_000, 60_000_000, 100, 4
SLICE = 50_000_000  # edges in each file of the growing graph
_MOST_GB = 4
HERE = Path(__file__).parent
DGL = HERE.parent / ".peers/dgl/bin/python"


class Run(NamedTuple):
    seconds: float
    peak_gb: float
    result: dict[str, Any]


def measure(*command: Any) -> Run:
    """Run a command whose last line is JSON."""
    os.sync()  # or it would wait for what was written before it
    start, environment = time.perf_counter(), os.environ | {"DGLBACKEND": "pytorch"}
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, env=environment
    ) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed with the status {status}")
    seconds = time.perf_counter() - start
    return Run(seconds, usage.ru_maxrss * 1024 / 1e9, json.loads(output.splitlines()[-1]))


def build(store: Path, *options: Any) -> Run:
    run = measure(sys.executable, "-m", "raysample", "build", store, "--json", "--no-ray", *options)
    shutil.rmtree(store)
    return run


def apart(function: Callable[..., None], *args: Any) -> None:
    """Call it in another process: a child's peak memory starts at its parent's."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(function, args)


def write_large_graph(folder: Path) -> None:
    rng = np.random.default_rng(0)
    src, dst = skewed_edges(rng, NODES, EDGES)
    x = rng.random((NODES, FEATURES), np.float32)
    for name, array in {"src": src, "dst": dst, "x": x}.items():
        np.save(folder / f"{name}.npy", array)
    features = pa.FixedSizeListArray.from_arrays(x.reshape(-1), FEATURES)
    pq.write_table(pa.table({"src": src, "dst": dst}), folder / "edges.parquet")
    pq.write_table(pa.table({"id": np.arange(NODES), "x": features}), folder / "nodes.parquet")


def write_slice(file: Path, seed: int) -> None:
    """Edges with times, whose keys are scattered, so that each must be looked up."""
    rng = np.random.default_rng(seed)
    src, dst = (ends * 1_000_003 for ends in skewed_edges(rng, 8_000_000, SLICE))
    pq.write_table(
        pa.table({"src": src, "dst": dst, "time": rng.integers(10**9, size=SLICE)}), file
    )


def against_dgl(rounds: int = 3) -> dict[str, list[Any]]:
    """Ours is the median of `rounds` after a warm-up. DGL, which takes minutes, runs once."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        apart(write_large_graph, folder)
        options = ["--edges", folder / "edges.parquet", "--nodes", folder / "nodes.parquet"]
        options += ["--x", "x", "--partitions", PARTS]
        _, *ours = (build(folder / "store", *options) for _ in range(rounds + 1))
        peer = measure(DGL, HERE / "peers/dgl_partition.py", folder, folder / "dgl", PARTS)
    assert ours[0].result["num_edges"] == peer.result["num_edges"] == EDGES
    work, by = "A store from Parquet, with features", "DGL `partition_graph`, random, from memory"
    ours_ms = 1000 * statistics.median(run.seconds for run in ours)
    memory = f"Peak memory for the large build, where DGL's is {peer.peak_gb:.1f} GB"
    return {
        "rows": [report.row(work, by, 1000 * peer.result["seconds"], ours_ms, 5)],
        "limits": [[memory, max(run.peak_gb for run in ours), _MOST_GB, "GB"]],
    }


def scaling(slices: tuple[int, ...] = (1, 2, 4)) -> dict[str, list[Any]]:
    found = []
    with tempfile.TemporaryDirectory() as name:
        edges = Path(name) / "edges"
        edges.mkdir()
        for count in range(1, max(slices) + 1):
            apart(write_slice, edges / f"{count}.parquet", count)
            if count in slices:
                run = build(Path(name) / "store", "--edges", edges, "--time", "time")
                what = f"{run.result['num_edges'] / 1e6:.0f}M edges, in {run.seconds:.0f} s"
                found.append([f"Peak memory for a build of {what}", run.peak_gb, _MOST_GB, "GB"])
    return {"limits": found}
