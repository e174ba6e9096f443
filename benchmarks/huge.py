"""A graph of 100M nodes and 1B edges, without features: the private memory to build and sample it.

python -m benchmarks.huge STORE    # samples a store, as `limits` does in a process of its own
"""

import json
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import build

NODES, EDGES, BATCHES = 100_000_000, 1_000_000_000, 100
_MOST_GB = 6
_SCATTER = 2_654_435_761  # a prime, which spreads the popular nodes over the ids


def _write_edges(folder: Path, nodes: int, edges: int) -> None:
    """Both ends follow the popularity of `graphs.skewed_edges`."""
    for number in range(edges // build.SLICE):
        rng = np.random.default_rng(number)
        popular = (rng.random((2, build.SLICE)) ** 2 * nodes).astype(np.int64)
        src, dst = (popular * _SCATTER % nodes).astype(np.int32)
        table, file = pa.table({"src": src, "dst": dst}), folder / f"{number:03}.parquet"
        pq.write_table(table, file, use_dictionary=False, compression="none")


def limits(share: float, *options: str) -> list[list[Any]]:
    """For that share of the edges, built with these options."""
    with tempfile.TemporaryDirectory() as name:
        edges, store = Path(name, "edges"), Path(name, "store")
        edges.mkdir()
        build.apart(_write_edges, edges, NODES, int(share * EDGES))
        command = "-m", "raysample", "build", store, "--json", "--no-ray"
        built = build.measure(sys.executable, *command, "--edges", edges, *options)
        sampled = build.measure(sys.executable, "-m", "benchmarks.huge", store)
    found = built.result
    layout = "with an order" if found["locality"] else "by id"
    nodes, count = found["num_nodes"] / 1e6, found["num_edges"] / 1e6
    graph = f"{nodes:,.0f}M nodes and {count:,.0f}M edges {layout}, in {built.seconds:,.0f} s"
    batches = f"{BATCHES} large batches of them, in {sampled.result['seconds']:.0f} s"
    return [
        [f"Private memory to build {graph}", built.private_gb, _MOST_GB, "GB"],
        [f"Private memory for {batches}", sampled.private_gb, _MOST_GB, "GB"],
    ]


def main(store: str) -> None:
    import raysample

    make, start = raysample.NeighborLoader, time.perf_counter()
    loader = make(raysample.open_graph(store), [15, 10, 5], batch_size=1024, shuffle=True)
    assert sum(1 for _ in islice(loader, BATCHES)) == BATCHES
    print(json.dumps({"seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main(*sys.argv[1:])
