"""Which edges are the reverse of which, as labels, negatives, views and times see it."""

import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToUndirected

import raysample
from raysample import LinkNeighborLoader, NeighborLoader, NeighborSampler, open_graph
from tests.graphs import RATES, pairs_of, same, stored

BY, ADVERTS = ("item", "rated_by", "user"), ("item", "advertised_to", "user")


def shop(reversed_ones=slice(None), rated_ones=slice(None), size=40):
    """Every seventh pair is a rating. `rated_by` has no name that tells."""
    data = HeteroData(user={"num_nodes": size}, item={"num_nodes": size})
    links = torch.cartesian_prod(torch.arange(size), torch.arange(size))[::7].T
    data[RATES].edge_index, data[BY].edge_index = (
        links[:, rated_ones],
        links.flip(0)[:, reversed_ones],
    )
    return data


def labels_of(batch, key):
    src, dst = batch[key].edge_label_index
    return set(zip(batch[key[0]].n_id[src].tolist(), batch[key[2]].n_id[dst].tolist()))


def turned(pairs):
    return {(dst, src) for src, dst in pairs}


NEAR = [
    shop(slice(3, None)),
    shop(slice(100)),
    shop(rated_ones=slice(150)),
    shop(slice(9, None), slice(-9)),
]


@pytest.fixture(params=["memory", "opened", "served"])
def door(request, tmp_path):
    if request.param == "served":
        request.getfixturevalue("local_ray")

    def through(data, **options):
        if request.param == "memory":
            return raysample.graph.memory.MemoryGraph(data, **options)
        path = stored(data, tmp_path, 2, **options)
        graph = open_graph(path) if request.param == "opened" else raysample.serve_graph(path)
        request.addfinalizer(graph.close)
        return graph

    return through


@pytest.mark.parametrize("data", [*NEAR, shop(slice(50, None), size=300)])
def test_a_near_mirror_hides_labels_and_held_out_edges(data, tmp_path):
    for graph in data, open_graph(stored(data, tmp_path)):
        batch = next(iter(LinkNeighborLoader(graph, [-1], RATES, batch_size=60)))
        assert pairs_of(batch, BY) and not turned(pairs_of(batch, BY)) & labels_of(batch, RATES)
    is_train = torch.arange(data[RATES].num_edges) % 4 > 0
    held_out = set(map(tuple, data[RATES].edge_index[:, ~is_train].T.tolist()))
    shown = set(map(tuple, graph.view({RATES: is_train}).edge_index(BY).T.tolist()))
    assert shown == set(map(tuple, data[BY].edge_index.T.tolist())) - turned(held_out)


def test_a_link_that_only_the_reverse_type_has_is_no_negative(door):
    graph = door(shop(rated_ones=slice(150)))
    drawn = NeighborSampler(graph, [], seed=0).sample_negatives([39], amount=400, edge_type=RATES)
    assert set(drawn[0].tolist()) == {item for item in range(40) if (39 * 40 + item) % 7}


def test_the_twin_of_a_reverse_does_not_give_the_label_back():
    data = ToUndirected()(shop(slice(100)))
    batch = next(iter(LinkNeighborLoader(data, [-1], RATES, batch_size=60)))
    for key in data.edge_types:
        shown = set(pairs_of(batch, key))
        assert not (shown if key[0] == "user" else turned(shown)) & labels_of(batch, RATES)


def test_a_wider_type_with_its_own_twin_stays_visible():
    """Each rated item was viewed first, which is a hint and not the answer."""
    data, views = shop(rated_ones=slice(50)), ("user", "views", "item")
    data[views].edge_index = data[BY].edge_index.flip(0)
    batch = next(iter(LinkNeighborLoader(data, [-1], RATES, batch_size=50)))
    assert labels_of(batch, RATES) <= turned(pairs_of(batch, BY)) & set(pairs_of(batch, views))


def test_labels_of_a_type_that_the_graph_lacks_are_hidden_in_their_reverse():
    data = shop()
    links = data[RATES].edge_index
    del data[RATES]
    batch = next(iter(LinkNeighborLoader(data, [-1], (RATES, links), batch_size=8)))
    assert pairs_of(batch, BY) and not turned(pairs_of(batch, BY)) & labels_of(batch, RATES)


@pytest.mark.parametrize("options", [{}, {"subgraph_type": "induced"}])
def test_a_near_mirror_without_times_is_not_sampled_by_time(options):
    data = shop(slice(3, None))
    data[RATES].time = torch.arange(data[RATES].num_edges)
    fanouts = {RATES: [2], BY: [0 if options else 2]}
    with pytest.raises(ValueError, match="rated_by.* would show the future"):
        NeighborLoader(data, fanouts, "user", 5, time_attr="time", **options)


def test_a_view_goes_by_pairs_where_a_twins_times_are_not_the_same(door):
    data = shop()
    data[RATES].time = torch.arange(data[RATES].num_edges)
    data[BY].time = data[RATES].time + 1
    view = door(data, time_attr="time").view({RATES: data[RATES].time < 100})
    assert view.edge_index(BY).equal(data[BY].edge_index[:, :100])


def test_a_named_reverse_is_checked_as_a_found_one_is(tmp_path):
    data = shop(slice(0))
    data[RATES].time = torch.arange(data[RATES].num_edges)
    data[ADVERTS].edge_index = torch.tensor([[0, 1, 2], [0, 0, 0]])
    with pytest.raises(ValueError, match="advertised_to.* would show the future"):
        LinkNeighborLoader(data, [2], RATES, time_attr="time", reverse_edge_type=ADVERTS)
    view = open_graph(stored(data, tmp_path)).view({RATES: data[RATES].time > 0})
    with pytest.raises(ValueError, match="the view has hidden none"):
        LinkNeighborLoader(view, [2], RATES, reverse_edge_type=ADVERTS)


@pytest.mark.parametrize("time_attr", [None, "time"])
def test_a_bidirectional_batch_does_not_turn_another_type_into_its_label(time_attr):
    data = shop()
    del data[BY]
    data[ADVERTS].edge_index = torch.cartesian_prod(torch.arange(40), torch.arange(40))[::3].T
    data[RATES].time = torch.full((data[RATES].num_edges,), 5)
    data[ADVERTS].time = torch.zeros(data[ADVERTS].num_edges).long()
    options = {"subgraph_type": "bidirectional", "time_attr": time_attr, "batch_size": 60}
    batch = next(iter(LinkNeighborLoader(data, [-1], RATES, **options)))
    assert pairs_of(batch, RATES) and not set(pairs_of(batch, RATES)) & labels_of(batch, RATES)


def test_bidirectional_needs_some_type_with_a_reverse():
    data = shop()
    del data[BY]
    with pytest.raises(ValueError, match="'subgraph_type' is 'bidirectional'"):
        NeighborLoader(data, [2], "item", subgraph_type="bidirectional")


def triples(*rows):
    head, relation, tail = torch.tensor(rows).T
    return Data(edge_index=torch.stack([head, tail]), edge_type=relation, num_nodes=9)


def test_another_relation_is_another_link(door):
    others = [(4, 0, 5), (5, 0, 6), (6, 1, 7), (7, 1, 0)]
    graph = door(triples((0, 0, 1), (1, 0, 0), (0, 0, 1), (0, 1, 1), (1, 2, 0), *others))
    is_label = torch.arange(9) == 0
    assert graph.view(~is_label).to_pyg().e_id.tolist() == [2, 3, 4, 5, 6, 7, 8]
    (batch,) = LinkNeighborLoader(graph, [-1], is_label)
    assert sorted(batch.e_id.tolist()) == [3, 4, 8]
    (batch,) = LinkNeighborLoader(graph, [-1], [[0], [1]])  # a bare pair may have any relation
    assert batch.e_id.tolist() == [8]


def test_an_inverse_relation_is_the_same_link(door):
    rows = [(0, 0, 1), (0, 1, 1), (1, 1, 2), (2, 0, 0)]
    graph = door(triples(*rows, *((tail, relation + 2, head) for head, relation, tail in rows)))
    is_label = torch.arange(8) == 0
    (batch,) = LinkNeighborLoader(graph, [-1], is_label)
    for ids in batch.e_id.tolist(), graph.view(~is_label).to_pyg().e_id.tolist():
        assert 1 in ids and 0 not in ids and 4 not in ids


@pytest.mark.parametrize("labels", ["test_mask", (3, None)])
def test_a_split_of_an_undirected_build_has_each_row_once(labels, tmp_path):
    rows = ["a,b,t,part", "0,1,0,train", "2,2,1,train", "1,2,2,train", "3,3,3,test", "3,0,4,test"]
    (file := tmp_path / "edges.csv").write_text("\n".join([*rows, "0,3,5,test"]))
    options = {"time": "t", "edge_split": "part", "undirected": True, "num_partitions": 2}
    raysample.build_graph(path := tmp_path / "graph", file, **options)
    (batch,) = LinkNeighborLoader(open_graph(path), [1], labels, batch_size=9)
    assert batch.input_id.tolist() == [3, 4, 5]
    assert len(LinkNeighborLoader(open_graph(path), [1])) == 10  # all edges, as in PyG


@pytest.mark.parametrize("mutual", [False, True])
def test_a_label_that_has_happened_is_no_negative(mutual, door):
    past = torch.tensor([[6, 7], [7, 6]] if mutual else [[6], [7]])
    data = Data(edge_index=past, edge_time=torch.zeros(past.size(1)).long(), num_nodes=8)
    labels, times = [[0, 3, 0, 0], [1, 0, 2, 4]], [1, 1, 2, 3]
    options = {"neg_sampling": ("triplet", 200), "batch_size": 4, "seed": 0}
    (batch,) = LinkNeighborLoader(
        door(data, time_attr="edge_time"), [1], labels, None, times, **options
    )
    drawn = set(batch.n_id[batch.dst_neg_index[2]].tolist())
    assert drawn == ({4, 5} if mutual else {3, 4, 5})


def test_in_a_nearly_undirected_graph_no_edges_reverse_is_a_negative():
    ring = torch.stack([torch.arange(12), (torch.arange(12) + 1) % 12])
    data = Data(edge_index=torch.cat([ring[:, 1:], ring.flip(0)], 1), num_nodes=12)
    drawn = NeighborSampler(data, [], seed=0).sample_negatives([0], amount=200)
    assert set(drawn[0].tolist()) == set(range(2, 11))


def test_a_stored_label_is_hidden_even_if_it_is_asked_about_later():
    data = Data(
        edge_index=torch.tensor([[0, 1, 2], [1, 0, 1]]), time=torch.tensor([1, 1, 2]), num_nodes=4
    )
    is_label = torch.tensor([True, False, False])
    (batch,) = LinkNeighborLoader(data, [-1], is_label, edge_label_time=9, time_attr="time")
    assert batch.e_id.tolist() == [2]


def test_a_wider_reverse_is_still_one_after_to_undirected():
    """Only `rates` was split, and then each type got a twin."""
    data = ToUndirected()(shop(rated_ones=slice(100)))
    batch = next(iter(LinkNeighborLoader(data, [-1], RATES, batch_size=60)))
    for key in data.edge_types:
        shown = set(pairs_of(batch, key))
        assert not (shown if key[0] == "user" else turned(shown)) & labels_of(batch, RATES)


@pytest.mark.parametrize("with_zeros", [False, True])
def test_labels_of_an_absent_type_find_a_reverse_that_has_only_some_of_them(with_zeros):
    data = shop(slice(100))
    links, values = data[RATES].edge_index, None
    del data[RATES]
    if with_zeros:  # as many given negatives as links
        links = links[:, :50]
        links = torch.cat([links, torch.stack([links[0], (links[1] + 1) % 40])], 1)
        values = (torch.arange(100) < 50).float()
    batch = next(iter(LinkNeighborLoader(data, [-1], (RATES, links), values, batch_size=8)))
    assert pairs_of(batch, BY) and not turned(pairs_of(batch, BY)) & labels_of(batch, RATES)


def test_one_relation_among_many_may_have_an_inverse(door):
    """Relation 1 is relation 0 turned round. The many others have no reverse at all."""
    forward = [(node, 0, node + 20) for node in range(20)]
    others = [(head, 2, tail) for head in range(20) for tail in range(20, 40)]
    data = triples(*forward, *((tail, 1, head) for head, _, tail in forward), (20, 3, 0), *others)
    data.num_nodes = 40
    graph, is_label = door(data), torch.arange(data.num_edges) == 0
    (batch,) = LinkNeighborLoader(graph, [-1], is_label)
    for ids in batch.e_id.tolist(), graph.view(~is_label).to_pyg().e_id.tolist():
        assert 0 not in ids and 20 not in ids and 40 in ids and 41 in ids


@pytest.mark.parametrize("early", [slice(None), slice(0, None, 10)])
def test_a_reverse_that_is_stamped_earlier_does_not_give_the_label_away(early, door):
    data = shop()
    data[RATES].time = 10 * torch.arange(data[RATES].num_edges)
    data[BY].time = data[RATES].time.clone()
    data[BY].time[early] -= 1
    batches = list(LinkNeighborLoader(door(data, time_attr="time"), [-1], RATES))
    assert not any(turned(pairs_of(batch, BY)) & labels_of(batch, RATES) for batch in batches)
    assert pairs_of(batches[-1], BY)


def test_stored_labels_without_times_need_some_if_their_reverses_have_them(door):
    data = shop()
    data[BY].time = torch.arange(data[BY].num_edges)
    with pytest.raises(ValueError, match="'edge_label_time'"):
        LinkNeighborLoader(door(data, time_attr="time"), [2], RATES)


def test_negatives_follow_a_reverse_that_is_named_later():
    data = shop(slice(0))
    data[ADVERTS].edge_index = torch.stack([torch.arange(30), torch.zeros(30).long()])
    options = {"neg_sampling": ("triplet", 50), "seed": 0}
    later = LinkNeighborLoader(data, [], RATES, **options)
    later.link_sampler.reverse_edge_type = ADVERTS
    assert same(later, LinkNeighborLoader(data, [], RATES, reverse_edge_type=ADVERTS, **options))
    batch = next(iter(later))
    assert batch["item"].n_id[batch["item"].dst_neg_index].min() >= 30
