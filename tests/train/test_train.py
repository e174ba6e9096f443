import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from raysample import LinkNeighborLoader, NeighborLoader, layers, serve_graph, train
from tests.graphs import community_graph, frozen, plain_graph, stored

RANK = """
import pytest, sys, torch, torch.distributed as dist, raysample
from tests.graphs import edges
rank = int(sys.argv[2])
early = raysample.train.prepare_loader(raysample.NeighborLoader(edges(num_nodes=2), [1]))
dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
with pytest.raises(ValueError, match="before the ranks met"):
    list(early)
torch.manual_seed(rank)
for size in (1, 33):
    loader = raysample.NeighborLoader(edges(num_nodes=size), [1], batch_size=8, shuffle=True)
    both = [None, None]
    if rank == 0:
        next(iter(loader))  # a look at a batch, which puts this rank an epoch ahead
    own = raysample.train.prepare_loader(loader)
    dist.all_gather_object(both, [batch.input_id.tolist() for batch in own])
    assert len(both[0]) == len(both[1]) and sorted(sum(both[0] + both[1], [])) == list(range(size))
graph = raysample.open_graph(sys.argv[3])
ordered = raysample.NeighborLoader(graph, [1], batch_size=8, shuffle=True)
for near, communities in ((True, 1), (False, 2)):
    share = raysample.train.prepare_loader(ordered, near=near)
    seen = [(batch.input_id, batch.y[: batch.batch_size]) for batch in share]
    ids, labels = (torch.cat(column).tolist() for column in zip(*seen))
    dist.all_gather_object(both, ids)
    assert sorted(both[0] + both[1]) == list(range(200)) and len(set(labels)) == communities
with pytest.raises(ValueError, match="different .'locality order'"):
    raysample.train.prepare_loader(ordered, near=rank == 0)
seeded = raysample.NeighborLoader(edges(num_nodes=2), [1], seed=rank)
(own := raysample.train.prepare_loader(seeded)).load_state_dict(own.state_dict())
try:
    raysample.train.prepare_loader(raysample.NeighborLoader(edges(num_nodes=2), [1], [rank]))
except ValueError as error:
    print(error)
"""


def test_plain_torch_distributed_ranks_agree_on_a_seed(tmp_path):
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}}
    path = stored(community_graph(2, 100, 3000, inside=1), tmp_path, 2, locality=True)
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, tmp_path / "meet", rank, path],
            stdout=subprocess.PIPE,
            **options,
        )
        for rank in "01"
    ]
    assert all(b"different ['input_nodes']" in rank.communicate()[0] for rank in ranks)


def test_two_trainers_on_two_cpus_beside_eight_partitions(local_ray, tmp_path):
    def work(loader):
        import ray.train
        import torch.distributed as dist
        from torch_geometric.nn import SAGEConv

        def of_all_ranks(own):
            dist.all_gather_object(both := [None, None], own)
            return both[0] + both[1]

        conv, epochs, losses = SAGEConv(5, 5), [], []
        optimizer = torch.optim.Adam(conv.parameters(), 0.05)
        for _ in range(2):
            seen = []
            for batch in loader.iter_batches(ray.train.get_dataset_shard("train")):
                (layer,), own = layers(batch), batch.x[: batch.batch_size]
                losses.append((conv((batch.x, own), layer.adj_t) - own).square().mean())
                optimizer.zero_grad()
                losses[-1].backward()
                optimizer.step()
                seen.append(batch.input_id.tolist())
            epochs.append(of_all_ranks(seen))
        epochs.append(of_all_ranks([b.input_id.tolist() for b in train.prepare_loader(loader)]))
        return epochs, losses[0].item(), losses[-1].item()

    with serve_graph(stored(plain_graph(), tmp_path, 8)) as graph:
        loader = NeighborLoader(graph, [3], batch_size=10, shuffle=True)
        epochs, first, last = train.fit(work, loader, 2, datasets={"train": loader.to_dataset()})
    assert all(sorted(i for ids in epoch for i in ids) == list(range(200)) for epoch in epochs)
    assert sorted(epochs[0]) != sorted(epochs[1]) and last < first / 2


def test_ray_trains_own_prepare_data_loader_gives_fresh_negatives(local_ray):
    def work(loader):
        import ray.train.torch

        prepared, epochs = ray.train.torch.prepare_data_loader(loader), []
        for epoch in range(2):
            prepared.sampler.set_epoch(epoch)
            epochs.append([batch.n_id[batch.dst_neg_index].tolist() for batch in prepared])
        return epochs

    loader = LinkNeighborLoader(plain_graph(50, 60), [1], neg_sampling="triplet", batch_size=10)
    first, second = train.fit(work, loader, 2)
    assert len(first) == 3 and first != second


def test_more_workers_than_the_cluster_can_hold_is_an_error(local_ray):
    with pytest.raises(ValueError, match="'workers' is 3, but the cluster has only 2 CPUs"):
        train.fit(print, None, 3)


def test_fit_is_quiet_sets_up_the_ranks_and_returns_to_the_cpu(local_ray, capfd):
    def work(names):
        train.save_checkpoint({})
        time.sleep(3)
        # From here on, this worker's tensors say that they are on a GPU which the driver lacks.
        torch.serialization.register_package(0, lambda _: "cuda:77", lambda *_: None)
        return [os.environ[name] for name in names], torch.nn.Linear(2, 3), lambda: 5

    names = ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK"]
    settings, model, function = train.fit(work, names, 1)
    assert settings == ["0", "1", "0", "1", "0"]
    assert model(torch.ones(2)).shape == (3,) and function() == 5
    shown = capfd.readouterr().err
    routine = "Failed to query", "Requesting resources", "training worker group", "torch.jit.script"
    assert not [message for message in (*routine, "Reporting training") if message in shown]


def test_state_is_saved_without_pickle(tmp_path):
    state = {
        "a": [torch.ones(2).bfloat16(), torch.tensor(3)],
        1: {("x", "y"): None},
        "b": (0.5, "c"),
    }
    train.save_state(state, path := tmp_path / "state.npz")
    assert frozen(train.load_state(path)) == frozen(state) and train.load_state(path)["b"] == (
        0.5,
        "c",
    )
    with pytest.raises(TypeError):
        train.save_state({"code": print}, path)
    assert frozen(train.load_state(path)) == frozen(state)


def test_a_share_needs_the_ranks_to_have_met(monkeypatch):
    loader = NeighborLoader(plain_graph(), [1])
    monkeypatch.setenv("WORLD_SIZE", "1")
    assert len(train.prepare_loader(loader)) == len(loader)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="init_process_group"):
        train.prepare_loader(loader)
