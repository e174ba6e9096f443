"""The job that `benchmarks.network` submits: a trainer on each node takes batches, and no more.

python -m benchmarks.trainers PLAN.json RESULT.json
"""

import json
import statistics
import sys
from pathlib import Path
from typing import Any

import ray
import torch.distributed as dist

import raysample
from benchmarks import inputs, link
from benchmarks.timing import endless, run

Figures = dict[str, dict[str, float]]  # by the links' rate
_SHORT_EPOCHS = 200  # are timed as one, since a loader samples many of them ahead


@ray.remote(num_cpus=0, runtime_env={"env_vars": {"DGLBACKEND": "pytorch"}})
class Trainer:
    def ours(self, rank: int, meeting: str, graph: raysample.Graph, rates: list[str]) -> Figures:
        """Whole epochs, after a first one without a limit."""
        dist.init_process_group("gloo", meeting, rank=rank, world_size=link.NODES)
        loader = raysample.train.prepare_loader(
            raysample.NeighborLoader(graph, link.FANOUTS, batch_size=link.BATCH_SIZE, shuffle=True)
        )
        sizes, found = map(inputs.size, endless(loader)), {}
        count = len(loader) * (_SHORT_EPOCHS if len(loader) < 100 else 1)
        link.measure(sizes, count, dist.barrier)
        for rate in rates:
            link.limit(rate)
            before = loader.stats()["cache_misses"]
            found[rate] = link.measure(sizes, count, dist.barrier)
            found[rate]["rows"] = (loader.stats()["cache_misses"] - before) / count
        link.limit(None)
        return found

    def distdgl(self, rank: int, parts: str, samplers: int, rates: list[str]) -> Figures:
        return run("dgl", "peers.distdgl_node", parts, rank, samplers, *rates)


def on_all_nodes(method: str, *arguments: Any) -> Figures:
    """The means over the trainers, each of which has a process of its own."""
    places = ({f"node:10.77.0.{rank + 1}": 0.01} for rank in range(link.NODES))
    trainers = [Trainer.options(resources=place).remote() for place in places]
    found = ray.get(
        [getattr(t, method).remote(rank, *arguments) for rank, t in enumerate(trainers)]
    )
    for trainer in trainers:
        ray.kill(trainer)
    return {
        rate: {name: statistics.mean(one[rate][name] for one in found) for name in figures}
        for rate, figures in found[0].items()
    }


def main(plan: Path, result: Path) -> None:
    ray.init()
    found = {}
    for number, (name, one) in enumerate(json.loads(plan.read_text()).items()):
        if "parts" in one:
            found[name] = on_all_nodes("distdgl", one["parts"], one["samplers"], one["rates"])
        else:
            with raysample.serve_graph(one["store"], cache_bytes=one["cache_bytes"]) as graph:
                meeting = plan.with_name(f"meeting-{number}").as_uri()
                found[name] = on_all_nodes("ours", meeting, graph, one["rates"])
        print(name, found[name], flush=True)
    result.write_text(json.dumps(found))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
