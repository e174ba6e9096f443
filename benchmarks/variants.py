"""Time some options beside the same loader without them: python -m benchmarks.variants [PATTERN]"""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.sampler import NodeSamplerInput

import raysample
from benchmarks import graphs, inputs, report, timing
from benchmarks.loaders import time_loader

_NODES, _EDGES, _INPUTS, _NEGATIVES = 1_000_000, 16_000_000, 400_000, 4
_INTERFACES = {"sampler": "sampler", "process": "in process", "ray": "through Ray"}
_COMMON = {"shuffle": True, "drop_last": True, "attrs": ["x"], "seed": 0}


def _written(name: str) -> Path:
    """`events` has times and out-edges, as many for each node as in-edges. `typed-events` is the
    same graph without them, cut into two node types and four edge types."""
    if not ((path := graphs.FOLDER / f"{name}.graph") / "manifest.json").exists():
        rng = np.random.default_rng(0)
        x = torch.from_numpy(rng.random((_NODES, 100), np.float32))
        edge_index = torch.from_numpy(np.stack(graphs.skewed_edges(rng, _NODES, _EDGES)))
        if name == "events":
            times = torch.from_numpy(rng.integers(graphs.TIME_SPAN, size=_EDGES))
            data = Data(x=x, edge_index=edge_index, edge_time=times)
            raysample.write_graph(data, path, 4, "edge_time", out_edges=True)
        else:
            typed = Data(x=x, edge_index=edge_index).to_heterogeneous(
                torch.arange(_NODES) % 2, edge_index[0] % 2 * 2 + edge_index[1] % 2, ["n0", "n1"],
                [(src, "to", dst) for src in ("n0", "n1") for dst in ("n0", "n1")],
            )  # fmt: skip
            raysample.write_graph(typed, path, 4)
    return path


@cache
def opened(name: str, is_served: bool) -> raysample.Graph:
    path = _written(name) if name.endswith("events") else graphs.store(name)
    return raysample.serve_graph(path) if is_served else raysample.open_graph(path)


def around_nodes(graph: Any, size: int, fanouts: list[int], **options: Any) -> Any:
    return raysample.NeighborLoader(graph, fanouts, batch_size=size, **_COMMON | options)


def around_links(graph: Any, size: int, fanouts: list[int], **options: Any) -> Any:
    """Some of the graph's edges, at their own times."""
    mask = np.random.default_rng(0).random(graph.num_edges) < _INPUTS / graph.num_edges
    if options.pop("given", False):
        shape = np.count_nonzero(mask), _NEGATIVES
        options["neg_candidates"] = np.random.default_rng(0).integers(graph.num_nodes, size=shape)
    else:
        share = options.pop("historical", 0)
        options["neg_sampling"] = {"mode": "triplet", "amount": _NEGATIVES, "historical": share}
    return raysample.LinkNeighborLoader(graph, fanouts, mask, batch_size=size, **_COMMON | options)


def of_types(graph: Any, size: int, fanouts: list[int], types: int = 1) -> Any:
    seeds = {"n0": None, "n1": None} if types == 2 else "n0"
    return around_nodes(graph, size, fanouts, input_nodes=seeds)


@dataclass(frozen=True)
class Variant:
    feature: str
    usual: str  # what the loader does without the options
    make: Callable[..., Any]
    options: dict[str, Any]
    graph: str = "events"
    large_fanouts: tuple[int, ...] = (10, 5)
    limit: float | None = None  # on its time, over the usual one


_DEEP = (15, 10, 5)
VARIANTS = [
    Variant(
        "out-edges",
        "in-edges",
        around_nodes,
        {"sample_direction": "backward"},
        "events",
        _DEEP,
        1.2,
    ),
    Variant("both directions", "in-edges", around_nodes, {"sample_direction": "both"}),
    Variant(
        "half-historical negatives", "random ones", around_links, {"historical": 0.5}, limit=1.5
    ),
    Variant(
        "half-historical negatives on messages",
        "random ones",
        around_links,
        {"historical": 0.5},
        "messages",
        limit=1.5,
    ),
    Variant("given negatives", "random ones", around_links, {"given": True}),
    Variant("`resample=False`", "new draws", around_links, {"resample": False}),
    Variant("seeds of two types", "one type", of_types, {"types": 2}, "typed-events", (8, 5, 3)),
]


def _time(loader: Any, interface: str) -> dict[str, float]:
    if interface != "sampler":
        return time_loader(loader, interface)
    seeds = torch.randperm(_NODES, generator=torch.Generator().manual_seed(0))[:_INPUTS]
    steps = [NodeSamplerInput(None, some) for some in seeds.split(loader.batch_size)[:-1]]
    samples = map(loader.node_sampler.sample_from_nodes, timing.endless(steps))
    return timing.per_batch(samples, inputs.size)


def _in_turns(loaders: list[Any], interface: str, turns: int) -> list[dict[str, float]]:
    """Each one's best turn. The first also pays for checking the pages that it is first to read."""
    timed = [[_time(loader, interface) for loader in loaders] for _ in range(turns)]
    return [min(figures, key=lambda one: one["ms"]) for figures in zip(*timed)]


def measure(pattern: str = "") -> dict[str, list[Any]]:
    """Ray starts last, so that it idles beside no other timing."""
    found: dict[str, list[Any]] = {"rows": [], "limits": []}
    for interface, where in _INTERFACES.items():
        for variant in VARIANTS:
            is_chosen = re.search(pattern, f"{variant.feature}, {where}")
            if not is_chosen or (interface == "sampler" and variant.make is not around_nodes):
                continue
            graph = opened(variant.graph, interface == "ray")
            for size, fanouts in (1024, list(variant.large_fanouts)), (128, [10, 5]):
                pair = [variant.make(graph, size, fanouts, **o) for o in ({}, variant.options)]
                usual, ours = _in_turns(pair, interface, 2 if variant.limit else 1)
                work = f"{variant.feature}, {size} x {fanouts}, {where}"
                edges = f"{usual['edges'] / ours['edges']:.2f} times the edges"
                peer = f"Ours with {variant.usual}: {edges}"
                found["rows"].append(report.row(work, peer, usual["ms"], ours["ms"]))
                if variant.limit:
                    what = f"{work}: time over that of {variant.usual}"
                    found["limits"].append([what, ours["ms"] / usual["ms"], variant.limit, ""])
    return found


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
