"""Large batches onto a GPU, and epochs of GraphSAGE on them: python -m benchmarks.gpu

Both sides run in this environment, which needs CUDA and no Ray. PyG's side needs a sampling kernel.
"""

import copy
import gc
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch_geometric.loader import NeighborLoader
from torch_geometric.sampler import NeighborSampler
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

import raysample
from benchmarks import graphs, inputs, models, report, timing
from benchmarks.cases import LARGE

_SECONDS = 1.5  # a round must span many workers' prefetched batches
_SEEDS = 192 * LARGE.batch_size  # about as many as ogbn-products trains on
_EPOCHS = 3  # the median leaves out the first one's start
_TARGET = 3
_PEER = "PyG with pyg-lib" if WITH_PYG_LIB else "PyG with torch-sparse"
# Only pyg-lib tells the hops' sizes, without which PyG cannot trim.
_PEER_STEP = models.trimmed_step if WITH_PYG_LIB else models.whole_step


class Epoch(NamedTuple):
    seconds: float
    waiting: float  # the share of them in which the trainer had no batch on the GPU


def _on_gpu(batches: Iterable[Any]) -> Iterator[Any]:
    for batch in batches:
        batch = batch.to("cuda", non_blocking=True)
        torch.cuda.current_stream().synchronize()
        yield batch


def _batch_ms(loader: Any) -> float:
    return timing.per_batch(_on_gpu(timing.endless(loader)), inputs.size, _SECONDS)["ms"]


def _epoch(loader: Any, step: Callable[[Any, Any], None]) -> Epoch:
    """The median one. Each step is waited for, as in a script that prints its loss."""
    convs, epochs = models.sage().cuda(), []
    optimizer = torch.optim.Adam(convs.parameters(), 1e-4)
    for _ in range(_EPOCHS):
        began, working = time.perf_counter(), 0.0
        for batch in _on_gpu(loader):
            given = time.perf_counter()
            optimizer.zero_grad()
            step(convs, batch)
            optimizer.step()
            torch.cuda.current_stream().synchronize()
            working += time.perf_counter() - given
        seconds = time.perf_counter() - began
        epochs.append(Epoch(seconds, 1 - working / seconds))
    return statistics.median_low(epochs)


def _inputs() -> dict[str, Any]:
    seeds = inputs.seeds(LARGE)["input_nodes"][:_SEEDS]
    return {"input_nodes": seeds, "batch_size": LARGE.batch_size, "shuffle": True}


def _ours(graph: Any) -> tuple[float, Epoch]:
    """The milliseconds for a batch, and an epoch."""
    options = {"attrs": ["x"], "time_attr": False, "device": "cuda"}
    loader = raysample.NeighborLoader(graph, list(LARGE.fanouts), **options, **_inputs())
    return _batch_ms(loader), _epoch(loader, models.layered_step)


def _theirs(data: Any, sampler: NeighborSampler) -> tuple[float, Epoch]:
    """With half of the cores as workers or with all but one, whichever is faster."""

    def with_loader(workers: int, measure: Callable[[Any], Any]) -> Any:
        on_host = data.x.is_cpu  # workers cannot touch the GPU
        options = {"filter_per_worker": on_host, "pin_memory": on_host, "num_workers": workers}
        options |= {"neighbor_sampler": sampler, "persistent_workers": True}
        found = measure(NeighborLoader(data, [], **options, **_inputs()))
        gc.collect()  # ends the loader's workers
        return found

    cores = len(os.sched_getaffinity(0))
    choices = {max(cores // 2, 1), max(cores - 1, 1)}
    ms, workers = min((with_loader(count, _batch_ms), count) for count in choices)
    return ms, with_loader(workers, lambda loader: _epoch(loader, _PEER_STEP))


def _tables(place: str, ours: tuple[float, Epoch], theirs: tuple[float, Epoch] | None) -> str:
    (ms, epoch), batch, sage = ours, f"A batch, {place}", f"A GraphSAGE epoch, {place}"
    waits = [(f"The trainer waits for raysample, {place}", 100 * epoch.waiting, None, "%")]
    if theirs is None:
        times = [(batch, ms, None, "ms"), (sage, 1000 * epoch.seconds, None, "ms")]
        return report.tables({"limits": times + waits})
    peer_ms, peer_epoch = theirs
    waits.append((f"The trainer waits for PyG, {place}", 100 * peer_epoch.waiting, None, "%"))
    rows = [
        report.row(batch, _PEER, peer_ms, ms),
        report.row(sage, _PEER, 1000 * peer_epoch.seconds, 1000 * epoch.seconds, _TARGET),
    ]
    return report.tables({"rows": rows, "limits": waits})


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; times in ms\n")
    data, sampler = graphs.load("large"), None
    del data.edge_time, data.edge_weight
    if WITH_PYG_LIB or WITH_TORCH_SPARSE:
        sampler = NeighborSampler(data, list(LARGE.fanouts))
    else:
        print(
            "There is no peer: PyG's loader needs pyg-lib or torch-sparse, built for this torch.\n"
        )
    stored = raysample.open_graph(graphs.store("large"))
    places = {
        "features in host memory": (data, data),
        "features on the GPU": (stored, copy.copy(data).to("cuda", "x")),
    }
    for place, (ours, theirs) in places.items():
        print(_tables(place, _ours(ours), sampler and _theirs(theirs, sampler)), flush=True)


if __name__ == "__main__":
    main()
