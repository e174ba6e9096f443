"""Data-parallel training, where each process makes a loader over its own share of the seeds."""

import tempfile

import torch
import torch.distributed as dist
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

from jobs.generate import communities


def run(rank, data, meeting):
    dist.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
    torch.set_num_threads(1)
    seeds = data.train_mask.nonzero().view(-1)[:1800].chunk(2)[rank]
    loader = NeighborLoader(
        data, [10, 5], input_nodes=seeds, batch_size=128, shuffle=True, drop_last=True
    )
    model = torch.nn.parallel.DistributedDataParallel(GraphSAGE(32, 32, 2, 8))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(5):
        for batch in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(
                model(batch.x, batch.edge_index)[:128], batch.y[:128]
            ).backward()
            optimizer.step()
    if rank == 0:
        is_right = model.module(data.x, data.edge_index).argmax(1) == data.y
        print(is_right[data.test_mask].float().mean().item())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run, (communities(), f"{folder}/ranks"), nprocs=2)
