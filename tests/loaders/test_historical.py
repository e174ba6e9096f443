"""Historical negatives: a source's earlier destinations."""

from pathlib import Path
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, chisquare
from torch_geometric.data import HeteroData

from raysample import LinkNeighborLoader, NeighborSampler, open_graph
from raysample.sampling import historical, out_edges
from tests.graphs import FOLLOWS, RATED, RATES, edges, plain_graph, same, stored, typed_graph


def share_of(share, amount=4, mode="triplet"):
    return {"neg_sampling": {"mode": mode, "amount": amount, "historical": share}}


def events_of(data, time_attr):
    """(source, destination, time), where an edge is no older than its ends."""
    stamps = [data.edge_time] if "edge_time" in time_attr else []
    stamps += list(data.born[data.edge_index]) if "born" in time_attr else []
    return list(zip(*data.edge_index.tolist(), torch.stack(stamps).amax(0).tolist()))


@settings(max_examples=80)
@given(
    st.integers(0, 999),
    st.integers(2, 9),
    st.sampled_from([("born",), ("edge_time",), ("born", "edge_time")]),
    st.booleans(),
    st.booleans(),
)
def test_the_share_is_any_earlier_destination_and_nothing_else(
    seed, nodes, time_attr, is_view, binary
):
    data, labels = plain_graph(nodes, 6 * nodes, seed), plain_graph(nodes, 8, seed + 1)
    data.edge_time, data.born, now = data.edge_time // 3, data.born // 5, labels.edge_time // 3
    graph, events = NeighborSampler(data, [], time_attr=time_attr).graph, events_of(data, time_attr)
    if is_view:
        graph = graph.view(torch.arange(len(events)) % 3 > 0)
        events = [events[edge] for edge in graph.to_pyg().e_id.tolist()]
    links = list(zip(*labels.edge_index.tolist(), now.tolist()))
    simultaneous = {*events, *links}
    if graph.reverses().is_undirected(graph.schema.edge_types[0]):
        simultaneous |= {(dst, src, time) for src, dst, time in simultaneous}

    def negatives(share):
        options = share_of(share, 200, "binary" if binary else "triplet")
        (batch,) = LinkNeighborLoader(
            graph, [], labels.edge_index, None, now, batch_size=8, seed=seed, **options
        )
        if binary:
            return batch.n_id[batch.edge_label_index[:, 8:]].view(2, 200, 8).permute(2, 1, 0)
        ends = batch.src_index[:, None].expand(8, 200), batch.dst_neg_index
        return batch.n_id[torch.stack(ends, 2)]

    for (src, _, time), mixed, random in zip(links, negatives(0.75), negatives(0)):
        earlier = {d for s, d, t in events if s == src != d and t < time}
        allowed = {(src, d) for d in earlier if (src, d, time) not in simultaneous}
        count = 150 if allowed else 0
        assert set(map(tuple, mixed[:count].tolist())) == allowed
        assert mixed[count:].equal(random[count:])


@pytest.mark.parametrize("simultaneous", [0, 70])
def test_destinations_are_equally_likely_however_often_they_were_met(simultaneous, monkeypatch):
    monkeypatch.setattr(historical, "_AT_ONCE", 5000)
    met = [(0, dst) for dst in range(1, 81) for _ in range(dst % 9 + 1)]
    again = [(0, dst) for dst in range(1, simultaneous + 1)]
    time = torch.tensor([n % 50 for n in range(len(met))] + [50] * len(again) + [51])
    data = edges(*met, *again, (0, 90), time=time, num_nodes=100)
    sampler = NeighborSampler(data, [], time_attr="time", seed=0)
    counts = sampler.sample_negatives([0], 50, 20_000, dst=[80], historical=1)[0].bincount()
    assert len(counts) == 80 and not counts[: simultaneous + 1].any()
    assert chisquare(counts[simultaneous + 1 :]).pvalue > 1e-3


def test_a_share_that_is_no_whole_number_holds_on_average():
    data = edges((0, 1), (2, 3), (3, 4), time=torch.zeros(3), num_nodes=5)
    sampler = NeighborSampler(data, [], time_attr="time", seed=0)
    found = sampler.sample_negatives([0] * 4000, 1.0, 3, dst=[4] * 4000, historical=0.4) == 1
    assert found[:, 0].all() and not found[:, 2].any()
    assert binomtest(int(found[:, 1].sum()), 4000, 0.2).pvalue > 1e-3


def test_an_event_that_only_the_reverse_type_has_counts_at_its_time():
    data = HeteroData(user={"num_nodes": 1}, item={"num_nodes": 5})
    data[RATES].update({"edge_index": torch.tensor([[0, 0], [1, 2]]), "time": torch.tensor([1, 1])})
    data[RATED].update({"edge_index": torch.tensor([[2], [0]]), "time": torch.tensor([5])})
    sampler = NeighborSampler(data, [], time_attr="time", seed=0)
    found = sampler.sample_negatives([0, 0], [5, 6], 50, edge_type=RATES, historical=1)
    assert [set(row) for row in found.tolist()] == [{1}, {1, 2}]


def test_a_time_that_may_have_been_rounded_is_not_earlier():
    data = edges((0, 1), (0, 2), time=torch.tensor([1e9, 2e9], dtype=torch.float32), num_nodes=3)
    sampler = NeighborSampler(data, [], time_attr="time", seed=0)
    found = sampler.sample_negatives([0], 2 * 10**9 + 20, 50, historical=1)
    assert found.unique().tolist() == [1]


@pytest.mark.parametrize("out_edges_stored", [False, True])
def test_a_graph_pays_at_most_one_pass(out_edges_stored, tmp_path, as_if_large):
    data, times = typed_graph(), {"time_attr": ("born", "edge_time")}
    options = share_of(0.5) | {"batch_size": 100, "seed": 0}
    expected = list(LinkNeighborLoader(data, [2], RATES, **times, **options))
    graph = open_graph(stored(data, tmp_path, locality=True, out_edges=out_edges_stored, **times))
    with mock.patch.object(out_edges, "by_source", wraps=out_edges.by_source) as sorted_by_source:
        assert all(same(LinkNeighborLoader(graph, [2], RATES, **options), expected) for _ in "ab")
    assert sorted_by_source.call_count == (0 if out_edges_stored else 1)


def test_a_store_from_an_earlier_release_has_them():
    graph = open_graph(Path(__file__).parents[1] / "released/0.2.0/timed.graph")
    options = {"time_attr": graph.schema.times.attrs, "batch_size": 64, "seed": 0}
    stored_, in_memory, random = (
        [batch.n_id for batch in LinkNeighborLoader(data, [2], **share_of(share), **options)]
        for data, share in ((graph, 0.5), (graph.to_pyg(), 0.5), (graph, 0))
    )
    assert same(stored_, in_memory) and not same(stored_, random)


def test_a_state_knows_the_share():
    first, second = (
        LinkNeighborLoader(plain_graph(), [], time_attr="edge_time", **share_of(share))
        for share in (0.5, 0.25)
    )
    with pytest.raises(ValueError, match="different 'neg_sampling'"):
        second.load_state_dict(first.state_dict())


@pytest.mark.parametrize("share", [-0.1, 1.5, float("nan"), "half", None, True])
def test_a_share_must_lie_from_0_to_1(share):
    with pytest.raises(ValueError, match="'historical' must be a share from 0 to 1"):
        LinkNeighborLoader(plain_graph(), [], time_attr="edge_time", **share_of(share))


def test_they_need_times(tmp_path):
    graph = open_graph(stored(typed_graph(), tmp_path, time_attr="edge_time"))
    for data, options in ((typed_graph(), {}), (graph, {"time_attr": False})):
        with pytest.raises(ValueError, match="'historical' is 0.5, but the links have no times"):
            LinkNeighborLoader(data, [], RATES, **share_of(0.5), **options)
    for key in FOLLOWS, ("user", "blocks", "user"):
        with pytest.raises(ValueError, match="'historical' is 0.5, but the graph has no edges"):
            LinkNeighborLoader(graph, [], (key, [[0], [1]]), None, 5, **share_of(0.5))
