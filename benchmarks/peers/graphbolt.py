"""Time GraphBolt on the cases that it can do: python -m benchmarks.peers.graphbolt GRAPH PATTERN"""

import gc
import json
import os
import sys

os.environ.setdefault("DGLBACKEND", "pytorch")

import numpy as np
import scipy.sparse
import torch
from dgl import graphbolt

from benchmarks import cases, graphs, timing

_SEEDS = 400_000


def size(batch):
    edges = sum(len(layer.sampled_csc.indices) for layer in batch.sampled_subgraphs)
    return len(batch.input_nodes), edges


def load(name: str):
    """The graph with 32-bit ids, which are its fastest, and its features."""
    folder = graphs.folder_of(name)
    src, dst, weight, x = (np.load(folder / f"{k}.npy") for k in ("src", "dst", "weight", "x"))
    # With a row for each edge, since SciPy would merge repeated ones.
    ones, shape = np.ones(len(src), np.int8), (len(src), len(x))
    columns = scipy.sparse.csc_array((ones, (np.arange(len(src)), dst)), shape)
    graph = graphbolt.fused_csc_sampling_graph(
        torch.from_numpy(columns.indptr).int(),
        torch.from_numpy(src[columns.indices]).int(),
        edge_attributes={"edge_weight": torch.from_numpy(weight[columns.indices])},
    )
    feature = graphbolt.TorchBasedFeature(torch.from_numpy(x))
    return graph, graphbolt.BasicFeatureStore({("node", None, "x"): feature})


def time_case(graph, features, case: cases.Case) -> dict[str, dict[str, float]]:
    """The loader's figure is the better of no workers and one for each core."""
    seeds = graphbolt.ItemSet(torch.randperm(graph.num_nodes)[:_SEEDS].int(), names="seeds")

    def samples():
        """Anew for each use, since a loader changes its pipeline."""
        items = graphbolt.ItemSampler(seeds, case.batch_size, shuffle=True, drop_last=True)
        sample = items.sample_layer_neighbor if case.feature == "LABOR" else items.sample_neighbor
        return sample(
            graph,
            list(case.fanouts[::-1]),  # from the input layer on
            replace=case.options.get("replace", False),
            prob_name=case.options.get("weight_attr"),
        )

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


def main(name: str, pattern: str) -> None:
    chosen = [case for case in cases.chosen(pattern, name) if "graphbolt" in case.peers]
    graph, features = load(name)
    print(json.dumps({case.name: time_case(graph, features, case) for case in chosen}))


if __name__ == "__main__":
    main(*sys.argv[1:])
