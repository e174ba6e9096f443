"""A small batch whose features are not in the page cache, for us or for PyG over a memory map.

python -m benchmarks.cold ours|pyg

Each round maps the files anew after they were dropped from the cache, as if the features were far
larger than memory. PyG's edges stay in memory; ours are read from the disk too.
"""

import gc
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import graphs

BATCH_SIZE, FANOUTS, ROUNDS = 128, [10, 5], 7
Opener = Callable[[], Callable[[Any], Any]]  # gives a function from seeds to their batch


def _ours() -> tuple[list[Path], Opener]:
    import raysample

    def opened() -> Any:
        return raysample.NeighborLoader(
            raysample.open_graph(path), FANOUTS, time_attr=False, attrs=["x"]
        )

    return list((path := graphs.store("large")).rglob("*.bin")), opened


def _pyg() -> tuple[list[Path], Opener]:
    from torch_geometric.data import Data
    from torch_geometric.loader import NeighborLoader
    from torch_geometric.sampler import NeighborSampler

    folder = graphs.folder_of("large")
    edges = torch.from_numpy(np.stack([np.load(folder / f"{end}.npy") for end in ("src", "dst")]))
    count = len(np.load(folder / "x.npy", "r"))
    sampler = NeighborSampler(Data(edge_index=edges, num_nodes=count), FANOUTS)

    def opened() -> Any:
        data = Data(x=np.load(folder / "x.npy", "r"), edge_index=edges, num_nodes=count)
        return NeighborLoader(data, FANOUTS, neighbor_sampler=sampler)

    return [folder / "x.npy"], opened


def _bytes_read() -> int:
    fields = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(fields["read_bytes"])


def _drop_from_cache(files: list[Path]) -> None:
    gc.collect()  # pages that are mapped would stay
    for file in files:
        with file.open("rb") as stream:
            os.fsync(stream.fileno())
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main(side: str) -> None:
    (files, opened), rng = {"ours": _ours, "pyg": _pyg}[side](), np.random.default_rng(0)
    times, sizes = [], []
    for _ in range(ROUNDS + 1):
        _drop_from_cache(files)
        loader, seeds = opened(), rng.integers(2_000_000, size=BATCH_SIZE).tolist()
        before, start = _bytes_read(), time.perf_counter()
        rows = len(loader(seeds).x)
        times.append(1000 * (time.perf_counter() - start))
        sizes.append((_bytes_read() - before) / rows / 1000)
        del loader
    print(json.dumps({"ms": statistics.median(times[1:]), "kb": statistics.median(sizes[1:])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
