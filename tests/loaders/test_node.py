import gc
import threading
from datetime import datetime, timedelta

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler
from torch_geometric.data import Data

from raysample import NeighborLoader, open_graph
from tests.graphs import (
    FOLLOWS,
    RATES,
    edges,
    frozen,
    pairs_of,
    plain_graph,
    same,
    stored,
    typed_graph,
)


def test_a_batch_has_pygs_fields():
    data = plain_graph()
    loader = NeighborLoader(data, [3, 2], data.train_mask, batch_size=16)
    batch, seeds = next(iter(loader)), data.train_mask.nonzero().view(-1)
    ours = {"n_id", "e_id", "input_id", "batch_size", "num_sampled_nodes", "num_sampled_edges"}
    assert set(batch.keys()) == set(data.keys()) | ours
    assert {batch[name].dtype for name in ("n_id", "e_id", "input_id", "edge_index")} == {
        torch.int64
    }
    assert (
        batch.batch_size == 16
        and batch.n_id[:16].equal(seeds[:16])
        and batch.input_id.equal(seeds[:16])
    )
    assert batch.n_id[batch.edge_index].equal(data.edge_index[:, batch.e_id]) and batch.validate()
    assert loader.data is data and len(loader.dataset) == len(seeds)
    assert len(loader) == len(iter(loader)) == len(list(loader)) == -(-len(seeds) // 16)


def test_a_later_edge_is_not_reached_through_an_earlier_one():
    data = edges((1, 0), (0, 1), (1, 2), (1, 0), (2, 0), num_nodes=3, time=torch.arange(1, 6))
    (batch,) = NeighborLoader(data, [-1, -1], [1], torch.tensor([1]), time_attr="time")
    assert batch.num_edges == 0 and batch.seed_time.tolist() == [1]


def test_repeated_seeds_stay():
    data = plain_graph()
    (batch,) = NeighborLoader(data, [2], [3, 3, 5], batch_size=3)
    assert batch.n_id[:3].tolist() == [3, 3, 5] and batch.edge_index[1].tolist() == [
        0,
        0,
        1,
        1,
        2,
        2,
    ]
    assert batch.n_id[batch.edge_index].equal(data.edge_index[:, batch.e_id])


@pytest.mark.parametrize(
    ("data", "fanouts"),
    [
        (edges((0, 1), num_nodes=9), [2, 2]),
        (edges(num_nodes=9), [2]),
        (plain_graph(), [0, 2]),
        (plain_graph(), []),
    ],
)
def test_a_seed_without_edges_is_a_valid_batch(data, fanouts):
    (batch,) = NeighborLoader(data, fanouts, [8])
    assert batch.n_id.tolist() == [8] and batch.edge_index.shape == (2, 0) and batch.num_nodes == 1
    assert batch.num_sampled_nodes == [1, *batch.num_sampled_edges] == [1] + [0] * len(fanouts)


def test_as_many_edges_as_nodes():
    data = plain_graph(50, 50)
    batch = next(iter(NeighborLoader(data, [2], batch_size=20)))
    for names, ids in ((("x", "y"), batch.n_id), (("edge_attr", "edge_weight"), batch.e_id)):
        assert all(batch[name].equal(data[name][ids]) for name in names)


def test_close_float_times_are_told_apart():
    time = torch.tensor([1289241911.72836, 1289241911.72837], dtype=torch.float64)
    data = edges((1, 0), (2, 0), num_nodes=3, time=time)
    loader = NeighborLoader(data, [-1], [0, 0], time, time_attr="time")
    assert [batch.num_edges for batch in loader] == [1, 2]


def test_datetimes(tmp_path):
    days = np.array(["2020-01-01", "2020-01-05", "2020-01-09"], "datetime64[D]")
    data = edges((1, 0), (2, 0), (3, 0), num_nodes=4, time=days)
    graph = open_graph(stored(data, tmp_path, time_attr="time"))
    (batch,) = NeighborLoader(graph, [-1], [0], datetime(2020, 1, 8), time_window=timedelta(days=3))
    assert pairs_of(batch) == [(2, 0)] and batch.time.numpy().view("datetime64[ns]") == days[1]
    with pytest.raises(ValueError, match="Pass datetimes"):
        NeighborLoader(graph, [-1], [0], 1578441600)


def test_a_store_with_times_is_sampled_by_them_unless_told_not_to(tmp_path):
    data = edges((1, 0), (2, 0), num_nodes=3, time=torch.tensor([5, 1, 9]))
    graph = open_graph(stored(data, tmp_path, time_attr="time"))
    assert pairs_of(next(iter(NeighborLoader(graph, [-1], [0])))) == [(1, 0)]
    assert next(iter(NeighborLoader(graph, [-1], [0], time_attr=False))).num_edges == 2
    with pytest.raises(ValueError, match="'time_attr' is 'other'"):
        NeighborLoader(graph, [-1], time_attr="other")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"input_nodes": [200]}, "'input_nodes' holds the id 200"),
        ({"input_nodes": [-1]}, "'input_nodes' holds the id -1"),
        ({"input_nodes": [0.5]}, "'input_nodes' must hold integer"),
        ({"input_nodes": "tran_mask"}, "'input_nodes' is 'tran_mask'.*train_mask"),
        ({"input_nodes": "y"}, "'input_nodes' must be a mask"),
        ({"input_nodes": torch.ones(7, dtype=torch.bool)}, "mask of 200"),
        ({"num_neighbors": [-2]}, "'num_neighbors'.*-2"),
        ({"num_neighbors": [1.5]}, "'num_neighbors'.*1.5"),
        ({"num_neighbors": 3}, "'num_neighbors' must be a list"),
        ({"input_time": 3}, "Received conflicting 'input_time' and 'time_attr'"),
        ({"time_attr": "absent"}, "neither a node-level or edge-level attribute"),
        ({"time_attr": "edge_time"}, "Seed time needs to be specified"),
        ({"time_attr": "born", "input_time": [1, 2]}, "'input_time' must hold one time, or 200"),
        ({"time_attr": "born", "input_time": float("nan")}, "'input_time' has no time"),
        ({"time_attr": "born", "time_window": -1}, "'time_window'.*-1"),
        ({"time_window": 0}, "'time_window' is 0"),
        ({"weight_attr": "y"}, "'weight_attr' is 'y'"),
        ({"subgraph_type": "all"}, "'subgraph_type'.*'all'"),
        ({"temporal_strategy": "first"}, "'temporal_strategy'.*'first'"),
        ({"batch_size": 0}, "'batch_size'.*0"),
        ({"batchsize": 4}, "'batchsize'"),
        ({"seed": "a"}, "'seed'.*'a'"),
        ({"device": "gpu"}, "'device'.*'gpu'"),
        ({"attrs": ["z"]}, r"'attrs' names \['z'\]"),
        ({"neighbor_sampler": object()}, "'neighbor_sampler' must be"),
        ({"shuffle": True, "sampler": [0]}, "mutually exclusive"),
        ({"data": "papers.graph"}, "open_graph"),
        ({"data": edges((0, 5), num_nodes=3)}, "'edge_index' holds the id 5"),
        ({"data": edges((-1, 0), num_nodes=3)}, "'edge_index' holds the id -1"),
        ({"data": typed_graph()}, "'input_nodes' must be a node type"),
        ({"data": typed_graph(), "num_neighbors": {RATES: [1]}}, "Missing number of neighbors"),
        ({"data": typed_graph(), "num_neighbors": {("a", "b", "c"): [1]}}, "Not all edge types"),
        (
            {
                "data": typed_graph(),
                "num_neighbors": {RATES: [1], "rev_rates": [1], FOLLOWS: [1, 1]},
            },
            "must be the same",
        ),
    ],
)
def test_bad_arguments_fail_when_the_loader_is_made(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        NeighborLoader(**{"data": plain_graph(), "num_neighbors": [2]} | arguments)


def test_epochs_differ_and_can_be_named():
    def make(seed):
        torch.manual_seed(seed)
        return NeighborLoader(plain_graph(), [2], batch_size=64, shuffle=True)

    loader, twin = make(0), make(0)
    first, second = list(loader), list(loader)
    assert sorted(torch.cat([batch.input_id for batch in second]).tolist()) == list(range(200))
    assert not same(first, second) and not same(first, make(1))
    twin.set_epoch(1)
    assert same(twin, second)


def test_held_batches_never_change():
    data = Data(x=torch.randn(5000, 64), edge_index=torch.randint(5000, (2, 50_000)))
    loader = NeighborLoader(data, [5, 5], batch_size=500)
    held = [
        (batch.x[3:], batch.n_id[3:], frozen(batch.edge_index), batch.edge_index)
        for batch in loader
    ]
    assert len(list(loader)) == 10
    assert all(x.equal(data.x[ids]) and before == frozen(now) for x, ids, before, now in held)


def test_a_broken_pass_leaves_no_threads():
    before = set(threading.enumerate())
    loader = NeighborLoader(plain_graph(), [2], num_workers=3)
    for _ in loader:
        assert set(threading.enumerate()) - before
        break
    gc.collect()
    assert set(threading.enumerate()) <= before and len(list(loader)) == 200


def test_data_loader_arguments():
    def ids(**arguments):
        loader = NeighborLoader(plain_graph(10, 30), [1], **arguments)
        found = [batch.input_id.tolist() for batch in loader]
        assert len(found) == len(loader)
        return found

    assert ids(batch_size=4, drop_last=True, pin_memory=True, persistent_workers=True) == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
    ]
    assert ids(batch_size=2, sampler=[7, 7, 1]) == [[7, 7], [1]]
    assert ids(batch_sampler=[[3], [1, 2, 9]]) == [[3], [1, 2, 9]]
    assert ids(batch_size=9, sampler=DistributedSampler(range(10), 2, 1, shuffle=False)) == [
        [1, 3, 5, 7, 9]
    ]
    assert ids(input_nodes=[], shuffle=True) == []
    shuffled = {"batch_sampler": BatchSampler(RandomSampler(range(10)), 5, False)}
    assert ids(seed=1, **shuffled) == ids(seed=1, **shuffled) != ids(seed=2, **shuffled)
    first, again = (ids(shuffle=True, generator=torch.Generator().manual_seed(5)) for _ in "ab")
    assert first == again != sorted(first)
    with pytest.raises(ValueError, match="'sampler' holds the id 10"):
        ids(sampler=[10])


@pytest.mark.parametrize("typed", [False, True])
def test_transforms_and_calls(typed):
    data, seeds = (typed_graph(), "user") if typed else (plain_graph(), None)

    def make(**more):
        return NeighborLoader(data, [2, 2], seeds, batch_size=20, seed=0, disjoint=True, **more)

    assert same(make(transform_sampler_output=lambda output: output), make())
    assert list(make(transform=lambda batch: batch.num_nodes)) == [b.num_nodes for b in make()]
    batch = make()([4, 2])
    assert (batch["user"] if typed else batch).n_id[:2].tolist() == [4, 2]


def test_features_follow_what_the_output_transform_returns():
    def mirrored(output):
        output.node = 199 - output.node
        return output

    data = plain_graph()
    (batch,) = NeighborLoader(data, [2], [0], transform_sampler_output=mirrored)
    assert batch.n_id[0] == 199 and batch.x.equal(data.x[batch.n_id])


def test_attrs_leaves_the_others_unread(tmp_path):
    data = typed_graph()
    data["item"].wide = torch.zeros(90, 1024)
    loader = NeighborLoader(
        open_graph(stored(data, tmp_path)), [2], "user", batch_size=60, attrs={"item": ["x"]}
    )
    (batch,) = loader
    assert "x" in batch["item"] and "wide" not in batch["item"] and "x" not in batch["user"]
    assert loader.stats()["bytes"] == {"local": batch["item"].x.nbytes, "cache": 0, "remote": 0}
