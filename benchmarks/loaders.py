"""Time our interfaces on one graph: python -m benchmarks.loaders GRAPH PATTERN [INTERFACE...]"""

import json
import logging
import statistics
import sys
from contextlib import closing
from itertools import islice, repeat
from typing import Any

import raysample
from benchmarks import cases, graphs, inputs, timing
from raysample.pipeline import stream, tickets

INTERFACES = ("sampler", "process", "ray", "dataset")
_UNTIMED = {"time_attr": False}  # the stores have times, which only some cases sample by
_RAY_SECONDS = 1.0
_DATASET_BATCHES = 130_000


def loader_of(graph: Any, case: cases.Case, **more: Any) -> Any:
    kind: Any = raysample.LaborLoader if case.feature == "LABOR" else raysample.NeighborLoader
    if "neg_sampling" in case.options:
        kind = raysample.LinkNeighborLoader
    options = {
        "batch_size": case.batch_size,
        "shuffle": True,
        "drop_last": True,
        "attrs": case.attrs,
        **_UNTIMED,
    } | more
    return kind(graph, list(case.fanouts), **options | case.options, **inputs.seeds(case))


def time_loader(
    loader: Any, interface: str, size: Any = inputs.size, reader: Any = None
) -> dict[str, float]:
    """A `reader` is another loader, which turns the dataset's rows into batches."""
    if interface == "dataset":
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        rows = loader.to_dataset(
            epochs=max(_DATASET_BATCHES // len(loader), 1) if len(loader) < 200 else 20
        )
        batches = (reader or loader).iter_batches(rows)
    else:
        batches = timing.endless(loader)
    rounds = () if interface == "process" else (_RAY_SECONDS, _burst(loader))
    with closing(batches):
        return timing.per_batch(batches, size, *rounds)


def _burst(loader: Any) -> int:
    """The batches of one of Ray Data's executions, which all arrive at about the same time."""
    schedule = loader._schedule_of(0)
    row_bytes = loader._ray_data.stage(loader._recipe(), schedule).row_bytes
    blocks = tickets.cut(repeat(schedule.steps(0)), row_bytes)
    steps = statistics.mean(map(len, islice(blocks, 8, 200)))  # the first ones are shorter
    return round(steps * stream.most_blocks(int(steps * row_bytes)))


def main(graph: str, pattern: str, *interfaces: str) -> None:
    path, chosen = graphs.store(graph), cases.chosen(pattern, graph)
    results: dict[str, dict[str, Any]] = {case.name: {} for case in chosen}
    opened, served = raysample.open_graph(path), None
    for interface in interfaces or INTERFACES:
        if interface in ("ray", "dataset"):  # only now, so that Ray idles beside no other timing
            served = served or raysample.serve_graph(path)
        for case in chosen:
            graphs.in_memory(path)
            if interface != "sampler":
                results[case.name][interface] = time_loader(
                    loader_of(served or opened, case), interface
                )
            elif case.feature == "LABOR":  # which has no sampler of its own
                loader = loader_of(opened, case, attrs=[], num_workers=1)
                results[case.name][interface] = time_loader(loader, "process")
            elif "pad" not in case.options:
                sampler = raysample.NeighborSampler(
                    opened, list(case.fanouts), **_UNTIMED | inputs.sampler_options(case)
                )
                results[case.name][interface] = timing.per_batch(
                    inputs.samples(sampler, case), inputs.size
                )
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
