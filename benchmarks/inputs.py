"""The seeds of a case and the sizes of its batches, the same for PyG and for us."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch_geometric.sampler import EdgeSamplerInput, NegativeSampling, NodeSamplerInput

from benchmarks import graphs
from benchmarks.cases import Case

_MOST_SEEDS = 400_000


def seeds(case: Case) -> dict[str, Any]:
    """A loader's inputs. Temporal node seeds have times in the later half of the graph's."""
    folder, rng = graphs.folder_of(case.graph), np.random.default_rng(0)
    src, dst, time, x = (np.load(folder / f"{k}.npy", "r") for k in ("src", "dst", "time", "x"))
    is_timed = "time_attr" in case.options
    if "neg_sampling" in case.options:
        ids = rng.choice(len(src), min(len(src), _MOST_SEEDS), replace=False)
        found = {"edge_label_index": torch.from_numpy(np.stack([src[ids], dst[ids]]))}
        return found | ({"edge_label_time": torch.from_numpy(time[ids])} if is_timed else {})
    count = len(x) // graphs.TYPED.get(case.graph, (1,))[0]
    nodes = torch.from_numpy(rng.permutation(count)[:_MOST_SEEDS])
    times = torch.from_numpy(rng.integers(graphs.TIME_SPAN // 2, graphs.TIME_SPAN, len(nodes)))
    found = {"input_nodes": ("n0", nodes) if case.graph in graphs.TYPED else nodes}
    return found | ({"input_time": times} if is_timed else {})


def sampler_options(case: Case) -> dict[str, Any]:
    return {k: v for k, v in case.options.items() if k not in ("neg_sampling", "pad")}


def samples(sampler: Any, case: Case) -> Iterator[Any]:
    """A sampler's outputs, one call at a time."""
    own = seeds(case)
    if "neg_sampling" in case.options:
        whole = EdgeSamplerInput(None, *own["edge_label_index"], None, own.get("edge_label_time"))
        negatives = NegativeSampling(**case.options["neg_sampling"])
        count, sample = len(whole.row), lambda index: sampler.sample_from_edges(index, negatives)
    else:
        key, nodes = (
            own["input_nodes"] if case.graph in graphs.TYPED else (None, own["input_nodes"])
        )
        whole = NodeSamplerInput(None, nodes, own.get("input_time"), key)
        count, sample = len(nodes), sampler.sample_from_nodes
    batches = [whole[index] for index in torch.arange(count).split(case.batch_size)[:-1]]
    while True:
        yield from map(sample, batches)


def size(batch: Any) -> tuple[int, int]:
    """The nodes and edges of a batch or a sampler's output."""
    if hasattr(batch, "stores"):
        return batch.num_nodes, batch.num_edges
    nodes, edges = (
        own.values() if isinstance(own, dict) else [own] for own in (batch.node, batch.row)
    )
    return sum(map(len, nodes)), sum(map(len, edges))
