"""Time GraphBolt's layer-neighbor sampler on the large graph.

python -m benchmarks.peers.graphbolt_labor '{"BATCH_SIZE": [FANOUT, ...], ...}'
"""

import gc
import json
import os
import sys

os.environ.setdefault("DGLBACKEND", "pytorch")

import numpy as np
import scipy.sparse
import torch
from dgl import graphbolt

from benchmarks import graphs, timing

_SEEDS = 400_000


def size(batch):
    edges = sum(len(layer.sampled_csc.indices) for layer in batch.sampled_subgraphs)
    return len(batch.input_nodes), edges


def main(batches: str) -> None:
    src, dst, x = (np.load(graphs.folder_of("large") / f"{k}.npy") for k in ("src", "dst", "x"))
    # With a row for each edge, since SciPy would merge repeated ones.
    ones, shape = np.ones(len(src), np.int8), (len(src), len(x))
    columns = scipy.sparse.csc_array((ones, (np.arange(len(src)), dst)), shape)
    graph = graphbolt.fused_csc_sampling_graph(
        torch.from_numpy(columns.indptr).int(), torch.from_numpy(src[columns.indices]).int()
    )
    feature = graphbolt.TorchBasedFeature(torch.from_numpy(x))
    features = graphbolt.BasicFeatureStore({("node", None, "x"): feature})
    seeds = graphbolt.ItemSet(torch.randperm(len(x))[:_SEEDS].int(), names="seeds")

    def time_with(batch_size: int, fanouts: list[int]) -> dict[str, dict[str, float]]:
        """The loader's figure is the better of no workers and one for each core."""

        def samples():
            """Anew for each use, since a loader changes its pipeline."""
            items = graphbolt.ItemSampler(seeds, batch_size, shuffle=True, drop_last=True)
            return items.sample_layer_neighbor(graph, fanouts[::-1])  # from the input layer on

        gc.collect()  # ends the earlier loaders' workers
        torch.set_num_threads(1)
        sampler = timing.per_batch(timing.endless(samples()), size)
        torch.set_num_threads(cores := os.cpu_count() or 1)
        loaders = (
            graphbolt.DataLoader(samples().fetch_feature(features, ["x"]), num_workers=workers)
            for workers in (0, cores)
        )
        timed = [timing.per_batch(timing.endless(loader), size) for loader in loaders]
        return {"sampler": sampler, "loader": min(timed, key=lambda one: one["ms"])}

    print(json.dumps([time_with(int(n), fanouts) for n, fanouts in json.loads(batches).items()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
