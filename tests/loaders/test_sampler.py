import copy
import pickle
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import HeteroData
from torch_geometric.data.lightning import LightningLinkData, LightningNodeData
from torch_geometric.loader import LinkLoader, NodeLoader
from torch_geometric.sampler import BaseSampler, NodeSamplerInput

from raysample import NeighborLoader, NeighborSampler, open_graph
from raysample.kernels import walk
from raysample.sampling import hops, single
from tests import oracle
from tests.graphs import RATES, pairs_of, plain_graph, same, stored, typed_graph


@pytest.mark.parametrize("workers", [0, 2])
def test_inside_pygs_node_loader(workers):
    data, options = typed_graph(), {"time_attr": ("edge_time",)}
    sampler = NeighborSampler(data, [2, 3], seed=0, **options)
    loader = NodeLoader(
        data, sampler, "user", torch.full((60,), 9), batch_size=30, num_workers=workers
    )
    first, second = list(loader), list(loader)
    assert isinstance(sampler, BaseSampler) and pairs_of(first[0], RATES) != pairs_of(
        second[0], RATES
    )
    for batch in first:
        oracle.check_directional(
            data, batch, dict.fromkeys(data.edge_types, (2, 3)), [9] * 30, options
        )
        oracle.check_attributes(data, batch)


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_inside_pygs_link_loader(mode):
    data = typed_graph()
    loader = LinkLoader(
        data, NeighborSampler(data, [-1]), RATES, neg_sampling=(mode, 2), batch_size=8
    )
    batch, positives = next(iter(loader)), data[RATES].edge_index[:, :8]
    if mode == "binary":
        src, dst = batch[RATES].edge_label_index[:, :8]
        assert batch[RATES].edge_label.tolist() == [1] * 8 + [0] * 16
    else:
        src, dst = batch["user"].src_index, batch["item"].dst_pos_index
        assert batch["item"].dst_neg_index.shape == (8, 2)
    assert torch.stack([batch["user"].n_id[src], batch["item"].n_id[dst]]).equal(positives)
    assert not set(pairs_of(batch, RATES)) & set(map(tuple, positives.T.tolist()))


@given(
    st.lists(st.integers(-1, 7), max_size=3),
    st.lists(st.integers(0, 59), min_size=1, max_size=20),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["directional", "bidirectional"]),
)
def test_the_compiled_hop_loop_gives_what_the_interpreted_one_does(
    fanouts, seeds, typed, replace, subgraph
):
    data = typed_graph() if typed else plain_graph()
    index = NodeSamplerInput(None, torch.tensor(seeds).long(), None, "user" if typed else None)
    outputs = []
    for small, is_compiled in (single._SMALL, True), (0, False):
        sampler = NeighborSampler(data, fanouts, subgraph, replace, seed=0)
        with (
            mock.patch.object(single, "_SMALL", small),
            mock.patch.object(hops, "sample", wraps=hops.sample) as interpreted,
        ):
            outputs.append([vars(sampler.sample_from_nodes(index)) for _ in range(2)])
        assert interpreted.called != is_compiled
    assert same(*outputs)


@pytest.mark.parametrize("fanouts", [[-1, -1], [3, 3, 3], [10**9]])
def test_a_batch_that_outgrows_the_compiled_loop_is_made_whole_and_tried_there_once(fanouts):
    index, outputs = NodeSamplerInput(None, torch.arange(20)), []
    for small, tries in (single._SMALL, 3), (30, 1):
        sampler = NeighborSampler(plain_graph(), fanouts, seed=0)
        with (
            mock.patch.object(single, "_SMALL", small),
            mock.patch.object(walk, "walk_plain", wraps=walk.walk_plain) as compiled,
        ):
            outputs.append([vars(sampler.sample_from_nodes(index)) for _ in range(3)])
        assert compiled.call_count == tries
    assert same(*outputs)


def test_a_sampler_that_has_run_can_be_sent_and_notices_a_closed_graph(tmp_path):
    graph = open_graph(stored(plain_graph(), tmp_path, 2))
    sampler, index = NeighborSampler(graph, [3, 2], seed=0), NodeSamplerInput(None, torch.arange(9))
    sampler.sample_from_nodes(index)
    sent = pickle.loads(pickle.dumps(sampler))
    assert same(*([vars(one.sample_from_nodes(index))] for one in (sampler, sent)))
    graph.close()
    with pytest.raises(ValueError, match="closed"):
        sampler.sample_from_nodes(index)


def test_a_graph_without_edge_types_gives_its_seeds():
    data = HeteroData({"user": {"x": torch.ones(5, 1)}})
    output = NeighborSampler(data, [2]).sample_from_nodes(
        NodeSamplerInput(None, torch.tensor([3, 1]), None, "user")
    )
    assert output.node["user"].tolist() == [3, 1] and output.num_sampled_nodes == {"user": [2, 0]}
    for options in {"disjoint": True}, {"subgraph_type": "induced"}:
        (batch,) = NeighborLoader(data, [2], "user", batch_size=5, **options)
        assert batch["user"].n_id.tolist() == [0, 1, 2, 3, 4]


def test_copies_take_their_own_fan_outs():
    sampler = NeighborSampler(plain_graph(), [1], replace=True)
    for other in (copy.copy(sampler), copy.deepcopy(sampler), pickle.loads(pickle.dumps(sampler))):
        other.num_neighbors = [3, 0]
        seeds = NodeSamplerInput(None, torch.tensor([0]))
        assert other.sample_from_nodes(seeds).num_sampled_edges == [3, 0]
        assert sampler.sample_from_nodes(seeds).num_sampled_edges == [1]
    with pytest.raises(ValueError, match="id 200"):
        sampler.sample_from_nodes(NodeSamplerInput(None, torch.tensor([200])))


def test_a_loader_follows_its_sampler():
    data = plain_graph()
    sampler = NeighborSampler(data, [1], replace=True)
    loader = NeighborLoader(data, None, [0], neighbor_sampler=sampler)
    assert next(iter(loader)).num_edges == 1
    loader.node_sampler.num_neighbors = [4]
    assert next(iter(loader)).num_edges == 4


def test_inside_lightning_data_modules():
    data = plain_graph()
    sampler, common = NeighborSampler(data, [2], replace=True), {"batch_size": 4, "num_workers": 0}
    nodes = LightningNodeData(data, input_val_nodes=torch.arange(8), node_sampler=sampler, **common)
    assert (
        next(iter(nodes.train_dataloader())).num_edges
        == next(iter(nodes.val_dataloader())).num_edges
        == 8
    )
    links = LightningLinkData(data, data.edge_index, link_sampler=sampler, **common)
    assert next(iter(links.train_dataloader())).edge_label_index.shape == (2, 4)
