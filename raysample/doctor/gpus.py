"""Whether torch can use a node's GPUs, and gets the right batches there. It runs on that node."""

import tempfile

import torch
from torch_geometric.data import Data

from raysample.batch.layers import layers
from raysample.doctor.findings import Finding, explain
from raysample.graph.stores import open_graph
from raysample.graph.write import write_graph
from raysample.loaders.node import NeighborLoader
from raysample.train.gpus import gpu_obstacle


def check_gpus(counted: int) -> list[Finding]:
    """`counted` is Ray's number."""
    if obstacle := gpu_obstacle():
        detail = f"Ray counts {counted}, but torch can use none: {obstacle}"
        if not torch.backends.cuda.is_built():
            advice = "Training takes CPUs. For NVIDIA's GPUs, install a build of torch for CUDA."
            return [Finding("gpus", "warning", detail, advice)]
        advice = (
            f"Install a driver for CUDA {torch.version.cuda}, or a build of torch for this driver "
            "and GPU. A container also needs --gpus=all."
        )
        return [Finding("gpus", "failed", detail, advice)]
    if (usable := torch.cuda.device_count()) < counted:
        advice = "Correct Ray's --num-gpus, or CUDA_VISIBLE_DEVICES."
        return [Finding("gpus", "failed", f"Ray counts {counted}, and torch {usable}", advice)]
    return [check_batches(torch.device("cuda", index)) for index in range(usable)]


def check_batches(device: torch.device) -> Finding:
    name = f"{device} ({torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda})"
    try:
        _compare_batches(device)
    except (AssertionError, RuntimeError) as error:
        advice = "Unless another job fills this GPU, report this output as a bug."
        return Finding("gpus", "failed", f"batches on {name}: {explain(error)}", advice)
    return Finding("gpus", "ok", f"batches on {name} equal those on the CPU")


def _compare_batches(device: torch.device) -> None:
    """A `Data`'s rows travel through pinned memory, and a store's are indexed on the GPU."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(500, 16, generator=generator)
    data = Data(x=x, edge_index=torch.randint(len(x), (2, 5000), generator=generator))
    with tempfile.TemporaryDirectory(prefix="raysample-") as folder:
        write_graph(data, f"{folder}/graph")
        with open_graph(f"{folder}/graph") as stored:
            for graph in data, stored:
                there, here = (
                    NeighborLoader(graph, [5], batch_size=100, seed=0, device=one)
                    for one in (device, None)
                )
                for found, expected in zip(there, here, strict=True):
                    _compare(found, expected)


def _compare(found: Data, expected: Data) -> None:
    for name in "n_id", "edge_index", "x":
        if not found[name].cpu().equal(expected[name]):
            raise AssertionError(f"'{name}' differs from that on the CPU")
    sums = [(layers(batch)[0].adj_t @ batch.x).cpu() for batch in (found, expected)]
    torch.testing.assert_close(*sums, msg="sparse products differ from those on the CPU")
