"""Building a store from files: against DGL's partitioning, from text, and as the graph grows.

Our time is that of the whole command, from files on disk to a synced store. DGL's is that of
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
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks import graphs, report
from benchmarks.graphs import skewed_edges

PARTS = 4
SLICE = 50_000_000  # edges in each file of the growing graph
TEXT_EDGES = 10_000_000
_MOST_GB = 4
HERE = Path(__file__).parent
DGL = HERE.parent / ".peers/dgl/bin/python"


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float
    private_gb: float  # its peak without mapped files, which the system can page out
    result: dict[str, Any]


def _private_peak(child: psutil.Process, done: threading.Event) -> float:
    peak = 0
    while not done.wait(0.05):
        memory = child.memory_info()
        peak = max(peak, memory.rss - memory.shared)
    return peak / 1e9


def measure(*command: Any) -> Run:
    """Run a command whose last line is JSON."""
    os.sync()  # or it would wait for what was written before it
    start, environment = time.perf_counter(), os.environ | {"DGLBACKEND": "pytorch"}
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, env=environment
    ) as child:
        assert child.stdout
        with ThreadPoolExecutor(1) as thread:
            private = thread.submit(
                _private_peak, psutil.Process(child.pid), done := threading.Event()
            )
            output = child.stdout.read()
            done.set()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed with the status {status}")
    seconds = time.perf_counter() - start
    return Run(
        seconds,
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        peak_gb=usage.ru_maxrss * 1024 / 1e9,
        private_gb=private.result(),
        result=json.loads(output.splitlines()[-1]),
    )


def build(store: Path, *options: Any) -> Run:
    run = measure(sys.executable, "-m", "raysample", "build", store, "--json", "--no-ray", *options)
    shutil.rmtree(store)
    return run


def apart(function: Callable[..., Any], *args: Any) -> None:
    """Call it in another process: a child's peak memory starts at its parent's."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(function, args)


def write_parquet(graph: str, folder: Path) -> None:
    src, dst, x = (np.load(graphs.folder_of(graph) / f"{n}.npy") for n in ("src", "dst", "x"))
    features = pa.FixedSizeListArray.from_arrays(x.reshape(-1), x.shape[1])
    pq.write_table(pa.table({"src": src, "dst": dst}), folder / "edges.parquet")
    pq.write_table(pa.table({"id": np.arange(len(x)), "x": features}), folder / "nodes.parquet")


def write_slice(file: Path, seed: int) -> None:
    """Edges with times, whose keys are scattered, so that each must be looked up."""
    rng = np.random.default_rng(seed)
    src, dst = (ends * 1_000_003 for ends in skewed_edges(rng, 8_000_000, SLICE))
    pq.write_table(
        pa.table({"src": src, "dst": dst, "time": rng.integers(10**9, size=SLICE)}), file
    )


def write_text(folder: Path) -> None:
    """The same edges twice: with no quotes, and with every field in quotes."""
    rng = np.random.default_rng(0)
    src, dst = skewed_edges(rng, 1_000_000, TEXT_EDGES)
    table = pa.table({"src": src, "dst": dst, "time": rng.integers(10**9, size=len(src))})
    for name, style in (("plain", "none"), ("quoted", "all_valid")):
        options = csv.WriteOptions(quoting_style=style, quoting_header=style)
        csv.write_csv(table, folder / f"{name}.csv", options)


def dgl_partitions(graph: str, out: Path, method: str) -> Run:
    apart(graphs.folder_of, graph)
    return measure(
        DGL, HERE / "peers/dgl_partition.py", graphs.folder_of(graph), out, PARTS, method
    )


def metis_partitions(graph: str, anew: bool = False) -> tuple[Path, Run | None]:
    """The folder with DistDGL's partitions, which is kept, and the run that made them just now."""
    folder = graphs.FOLDER / f"{graph}-metis"
    is_there = (folder / "original_id.npy").exists() and not anew
    return folder, None if is_there else dgl_partitions(graph, folder, "metis")


def _from_parquet(graph: str, *options: str, rounds: int = 3) -> list[Run]:
    """After one run of warm-up."""
    with tempfile.TemporaryDirectory() as name:
        apart(write_parquet, graph, folder := Path(name))
        files = "--edges", folder / "edges.parquet", "--nodes", folder / "nodes.parquet"
        common = *files, "--x", "x", "--partitions", PARTS
        return [build(folder / "store", *common, *options) for _ in range(rounds + 1)][1:]


def _compared(work: str, method: str, ours: list[Run], peer: Run, target: float) -> dict[str, Any]:
    """Ours is a median. DGL, which takes minutes, runs once."""
    assert ours[0].result["num_edges"] == peer.result["num_edges"]
    by, ours_ms = (
        f"DGL `partition_graph`, {method}, from memory",
        1000 * statistics.median(run.seconds for run in ours),
    )
    memory = f"Peak memory for {work}, where DGL's is {peer.peak_gb:.1f} GB"
    return {
        "rows": [
            report.row(f"Building {work}", by, 1000 * peer.result["seconds"], ours_ms, target)
        ],
        "limits": [[memory, max(run.peak_gb for run in ours), _MOST_GB, "GB"]],
    }


def against_dgl() -> dict[str, list[Any]]:
    ours = _from_parquet("large", "--no-locality")
    with tempfile.TemporaryDirectory() as folder:
        peer = dgl_partitions("large", Path(folder), "random")
    return _compared("a store by id from Parquet", "random", ours, peer, 5)


def against_metis() -> dict[str, list[Any]]:
    ours, (_, peer) = _from_parquet("communities"), metis_partitions("communities", anew=True)
    assert peer is not None and ours[0].result["locality"]
    return _compared("a store with an order from Parquet", "METIS", ours, peer, 4)


def from_text(rounds: int = 3) -> dict[str, list[Any]]:
    """Medians, after one round of warm-up."""
    with tempfile.TemporaryDirectory() as name:
        apart(write_text, folder := Path(name))

        def run(kind: str) -> Run:
            return build(folder / "store", "--edges", folder / f"{kind}.csv", "--time", "time")

        pairs = [(run("plain"), run("quoted")) for _ in range(rounds + 1)][1:]
    assert all(a.result["fingerprint"] == b.result["fingerprint"] for a, b in pairs)
    plain, quoted = (statistics.median(run.cpu_seconds for run in runs) for runs in zip(*pairs))
    seconds = statistics.median(run.seconds for run, _ in pairs)
    edges = f"{pairs[0][0].result['num_edges'] / 1e6:.0f}M edges"
    return {
        "limits": [
            [f"CPU time for {edges} from quoted CSV, over unquoted", quoted / plain, 1.3, "x"],
            [
                f"A build of {edges} from a CSV file, on {plain:.1f} s of CPU",
                seconds,
                None,
                "s",
            ],
        ]
    }


def scaling(slices: tuple[int, ...] = (1, 2, 4)) -> dict[str, list[Any]]:
    found = []
    with tempfile.TemporaryDirectory() as name:
        edges = Path(name) / "edges"
        edges.mkdir()
        for count in range(1, max(slices) + 1):
            apart(write_slice, edges / f"{count}.parquet", count)
            if count not in slices:
                continue
            options = Path(name) / "store", "--edges", edges, "--time", "time"
            run = build(*options, "--no-locality")
            what = f"{run.result['num_edges'] / 1e6:.0f}M edges"
            peak = f"Peak memory for a build of {what} by id, in {run.seconds:.0f} s"
            found.append([peak, run.peak_gb, _MOST_GB, "GB"])
            if count == slices[1]:
                run = build(*options)
                peak = f"Peak private memory for {what} with an order, in {run.seconds:.0f} s"
                found.append([peak, run.private_gb, _MOST_GB, "GB"])
    return {"limits": found}
