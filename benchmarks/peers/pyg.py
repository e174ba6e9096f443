"""Time PyG with pyg-lib on one graph: python -m benchmarks.peers.pyg GRAPH PATTERN"""

import copy
import gc
import json
import math
import os
import sys
import time
from typing import Any

import torch
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
from torch_geometric.sampler import NeighborSampler
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.transforms import Pad

from benchmarks import cases, graphs, inputs, timing


def time_case(data: Any, base: NeighborSampler, case: cases.Case) -> dict[str, Any]:
    """The loader's figure is the better of no workers and one for each core."""
    sampler, options = copy.copy(base), dict(case.options)
    sampler.num_neighbors = list(case.fanouts)
    for name, value in inputs.sampler_options(case).items():
        setattr(sampler, name, SubgraphType(value) if name == "subgraph_type" else value)
    found = {}
    if options.pop("pad", False):
        slots = [
            case.batch_size * math.prod(case.fanouts[:n]) for n in range(len(case.fanouts) + 1)
        ]
        options["transform"] = Pad(sum(slots) + 1, sum(slots[1:]), exclude_keys=["input_id"])
    else:
        torch.set_num_threads(1)
        found["sampler"] = timing.per_batch(inputs.samples(sampler, case), inputs.size)
    torch.set_num_threads(cores := os.cpu_count() or 1)
    kind = LinkNeighborLoader if "neg_sampling" in options else NeighborLoader
    options |= inputs.seeds(case) | {
        "batch_size": case.batch_size,
        "shuffle": True,
        "drop_last": True,
    }
    loaders = (
        kind(data, [], neighbor_sampler=sampler, num_workers=n, persistent_workers=n > 0, **options)
        for n in (0, cores)
    )
    timed = [timing.per_batch(timing.endless(loader), inputs.size) for loader in loaders]
    return found | {"loader": min(timed, key=lambda own: own["ms"])}


def main(graph: str, pattern: str) -> None:
    whole, results, last = graphs.load(graph), {}, None
    chosen = [case for case in cases.chosen(pattern, graph) if "pyg" in case.peers]
    for case in sorted(chosen, key=lambda case: case.attrs):
        if case.attrs != last:  # converting to CSC is slow, so cases share it
            data, last = copy.copy(whole), case.attrs
            for name in {"edge_time", "edge_weight"} - set(last):
                del data[name]
            stored = {k: v for k, v in case.options.items() if k.endswith("_attr")}
            start, base = time.perf_counter(), NeighborSampler(data, [], **stored)
            results[f"convert {last[-1]}"] = 1000 * (time.perf_counter() - start)
        results[case.name] = time_case(data, base, case)
        gc.collect()  # ends the loaders' workers
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
