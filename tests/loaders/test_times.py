"""Times that may have been rounded, or left out."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import EdgeSamplerInput, NodeSamplerInput

from raysample import LinkNeighborLoader, NeighborLoader, NeighborSampler, open_graph
from tests.graphs import stored

SECONDS = 1_700_000_000 + 10 * torch.arange(50)
FRACTIONS = torch.arange(1, 51).double() / 10


def star(times):
    """Edge `i` goes from node `i + 1` to node 0."""
    sources = torch.arange(len(times)) + 1
    return Data(
        edge_index=torch.stack([sources, sources * 0]), edge_time=times, num_nodes=len(times) + 1
    )


@pytest.mark.parametrize(
    ("exact", "rounded"),
    [
        (SECONDS, SECONDS.float()),
        (SECONDS.double(), SECONDS.float().numpy()),
        (FRACTIONS, FRACTIONS.float()),
        (torch.arange(300, 350), torch.arange(300, 350).bfloat16()),
        (SECONDS.numpy().astype("datetime64[s]") + np.timedelta64(1, "ns"), SECONDS.double() * 1e9),
    ],
)
def test_rounded_seed_times_are_refused_at_every_door(exact, rounded, tmp_path):
    data = star(exact)
    graph, (src, dst) = open_graph(stored(data, tmp_path, time_attr="edge_time")), data.edge_index
    with pytest.raises(ValueError, match="'edge_label_time' is b?float"):
        LinkNeighborLoader(graph, [-1], data.edge_index, edge_label_time=rounded)
    with pytest.raises(ValueError, match="'input_time' is"):
        NeighborLoader(data, [-1], dst, rounded, time_attr="edge_time")
    with pytest.raises(ValueError, match="cannot tell"):
        NeighborSampler(graph, [1]).sample_negatives(src, rounded)
    with pytest.raises(ValueError, match="'edges' is"):
        graph.view((None, rounded[20]))


@pytest.mark.parametrize(
    ("times", "seed", "visible"),
    [
        (torch.arange(9), 4.0, 5),
        (torch.arange(9).double(), 4.0, 5),
        (FRACTIONS, 0.5, 5),
        (SECONDS, 3e9, 50),
        (SECONDS, np.inf, 50),
    ],
)
def test_narrow_seed_times_that_leave_no_doubt_are_taken(times, seed, visible):
    (batch,) = NeighborLoader(star(times), [-1], [0], torch.tensor([seed]), time_attr="edge_time")
    assert batch.num_edges == visible


@pytest.mark.parametrize("exact", [SECONDS, FRACTIONS])
@pytest.mark.parametrize("in_store", [False, True])
def test_a_graphs_rounded_times_show_neither_the_label_nor_the_future(exact, in_store, tmp_path):
    data = star(exact.float())
    graph = open_graph(stored(data, tmp_path, time_attr="edge_time")) if in_store else data
    links = LinkNeighborLoader(graph, [-1], data.edge_index, None, exact, time_attr="edge_time")
    nodes = NeighborLoader(graph, [-1], [0] * 50, exact, time_attr="edge_time")
    for label, (link, node) in enumerate(zip(links, nodes)):
        assert set(range(label - 13)) <= set(link.e_id.tolist()) <= set(range(label))
        assert set(range(label - 13)) <= set(node.e_id.tolist()) <= set(range(label + 1))


def test_an_edge_whose_time_was_rounded_up_is_no_negative():
    data = star(torch.tensor([0.1, 0.1]))  # as float32, a little more than 0.1
    drawn = NeighborSampler(data, [], time_attr="edge_time", seed=0).sample_negatives([1], 0.1, 50)
    assert 0 not in drawn


def test_pairs_on_a_timed_store_need_times_or_a_word(tmp_path):
    data = star(torch.arange(5))
    graph, first = open_graph(stored(data, tmp_path, time_attr="edge_time")), data.edge_index[:, :1]
    with pytest.raises(ValueError, match="'edge_label_time'.* time_attr=False"):
        LinkNeighborLoader(graph, [-1], first)
    with pytest.raises(ValueError, match="'edge_label_time'"):
        NeighborSampler(graph, [-1]).sample_from_edges(EdgeSamplerInput(None, *first))
    assert next(iter(LinkNeighborLoader(graph, [-1], first, time_attr=False))).num_edges == 4


def test_last_without_seed_times_gives_the_latest_edges(tmp_path):
    data = star(torch.arange(20) * 7 % 20)
    graph = open_graph(stored(data, tmp_path, time_attr="edge_time"))
    (batch,) = NeighborLoader(graph, [3], [0], temporal_strategy="last")
    sampler = NeighborSampler(graph, [3], temporal_strategy="last")
    alone = sampler.sample_from_nodes(NodeSamplerInput(None, torch.tensor([0])))
    assert batch.edge_time.tolist() == data.edge_time[alone.edge].tolist() == [17, 18, 19]
    for source, time_attr in (data, None), (graph, False):
        with pytest.raises(ValueError, match="'temporal_strategy' is 'last'"):
            NeighborLoader(source, [3], temporal_strategy="last", time_attr=time_attr)


def test_a_seeds_rounded_time_does_not_pass_the_exact_times_of_another_type():
    """The user's float32 time was 1_700_000_100 before it was rounded up by 28 seconds."""
    data = HeteroData(
        user={"time": torch.tensor([1_700_000_100.0]), "num_nodes": 1}, item={"num_nodes": 3}
    )
    stamps = 1_700_000_000 + torch.tensor([0, 110, 120]).double()
    data["item", "to", "user"].update({"edge_index": star(stamps).edge_index, "time": stamps})
    data["item", "to", "user"].edge_index[0] -= 1
    (batch,) = NeighborLoader(data, [-1], "user", time_attr="time")
    assert batch["item"].n_id.tolist() == [0]
