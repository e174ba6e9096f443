"""Large batches onto a GPU, alone and with training: python -m benchmarks.gpu

Both sides run in this environment, so it needs CUDA and a sampling kernel for PyG, and no Ray.
"""

import copy
import gc
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch_geometric.loader import NeighborLoader
from torch_geometric.sampler import NeighborSampler
from torch_geometric.typing import WITH_PYG_LIB

import raysample
from benchmarks import graphs, inputs, loaders, models, report, timing
from benchmarks.cases import LARGE

_SECONDS = 1.5  # a round must span many workers' prefetched batches


def _ms(batches: Iterable[Any], step: Callable[[Any], Any] | None) -> float:
    def done() -> Iterator[Any]:
        for batch in timing.endless(batches):
            batch = batch.to("cuda", non_blocking=True)
            if step:
                step(batch)
            torch.cuda.current_stream().synchronize()
            yield batch

    found = timing.per_batch(done(), inputs.size, _SECONDS)["ms"]
    gc.collect()  # ends the loader's workers
    return found


def _peer_loaders(data: Any, sampler: NeighborSampler) -> Iterator[Any]:
    """With half of the cores as workers, and with all but one. Workers cannot touch the GPU."""
    cores, on_host = len(os.sched_getaffinity(0)), data.x.is_cpu
    for workers in cores // 2, cores - 1:
        yield NeighborLoader(
            data,
            [],
            neighbor_sampler=sampler,
            batch_size=LARGE.batch_size,
            shuffle=True,
            num_workers=workers,
            filter_per_worker=on_host,
            pin_memory=on_host,
            **inputs.seeds(LARGE),
        )


def main() -> None:
    data, convs = graphs.load("large"), models.sage().cuda()
    del data.edge_time, data.edge_weight
    sampler, on_gpu = NeighborSampler(data, list(LARGE.fanouts)), copy.copy(data).to("cuda", "x")
    places = {
        "in host memory": (data, data),
        "on the GPU": (on_gpu, raysample.open_graph(graphs.store("large"))),
    }
    # Only pyg-lib tells the hops' sizes, without which PyG cannot trim.
    peer_step = models.trimmed_step if WITH_PYG_LIB else models.whole_step
    steps = {
        "Batches": (None, None),
        "Training": (lambda b: peer_step(convs, b), lambda b: models.layered_step(convs, b)),
    }
    peer, rows = "PyG with pyg-lib" if WITH_PYG_LIB else "PyG with torch-sparse", []
    for place, (theirs, ours) in places.items():
        for work, (their_step, our_step) in steps.items():
            peer_ms = min(_ms(loader, their_step) for loader in _peer_loaders(theirs, sampler))
            ours_ms = _ms(loaders.loader_of(ours, LARGE, device="cuda"), our_step)
            rows.append(report.row(f"{work}, features {place}", peer, peer_ms, ours_ms))
    print(torch.cuda.get_device_name(), report.tables({"rows": rows}), sep="\n")


if __name__ == "__main__":
    main()
