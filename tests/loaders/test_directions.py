"""`sample_direction`: following out-edges."""

import copy
from collections import Counter
from itertools import accumulate, pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import HeteroData
from torch_geometric.sampler import NodeSamplerInput
from torch_geometric.transforms import ToSparseTensor

import raysample
from raysample import LinkNeighborLoader, NeighborLoader, NeighborSampler, open_graph
from tests import oracle
from tests.appending import pieces
from tests.graphs import FOLLOWS, RATED, RATES, pairs_of, plain_graph, same, stored, typed_graph
from tests.loaders.test_options import cases

BACKWARD, BOTH = {"sample_direction": "backward"}, {"sample_direction": "both"}


def turned(data):
    """A graph or a batch with every edge, and its type's name, turned round."""
    other = HeteroData({key: data[key].to_dict() for key in data.node_types})
    for key in data.edge_types:
        other[key[::-1]].update(data[key].to_dict() | {"edge_index": data[key].edge_index.flip(0)})
    return other


@settings(max_examples=60)
@given(cases(), st.sampled_from(["directional", "induced"]))
def test_backward_is_forward_on_the_turned_graph(case, kind):
    data, fanouts, options = case
    batch = next(iter(NeighborLoader(data, fanouts, subgraph_type=kind, **options, **BACKWARD)))
    other, fanouts = turned(data), {key[::-1]: own for key, own in fanouts.items()}
    assert same([turned(batch)], NeighborLoader(other, fanouts, subgraph_type=kind, **options))
    if kind == "directional":
        oracle.check_directional(other, turned(batch), fanouts, options.get("input_time"), options)


@settings(max_examples=60)
@given(cases())
def test_both_is_the_graph_beside_its_turned_self_with_each_edge_once(case):
    data, fanouts, options = case
    doubled, twins = copy.copy(data), {key: (key[2], f"{key[1]}_", key[0]) for key in fanouts}
    for key, twin in twins.items():
        doubled[twin].update(turned(data)[key[::-1]].to_dict())
    both_fanouts = fanouts | {twins[key]: own for key, own in fanouts.items()}
    whole = next(iter(NeighborLoader(doubled, both_fanouts, **options)))
    times = options.get("input_time")
    oracle.check_directional(doubled, whole, both_fanouts, times, options)
    batch, induced, bidirectional = (
        next(iter(NeighborLoader(data, fanouts, subgraph_type=kind, **options, **BOTH)))
        for kind in ("directional", "induced", "bidirectional")
    )
    assert all(same(b.n_id_dict.values(), whole.n_id_dict.values()) for b in (batch, induced))
    oracle.check_attributes(data, batch)

    def by_hop(store, flipped=False):
        ends = store.edge_index.flip(0) if flipped else store.edge_index
        listed = list(zip(*ends.tolist(), store.e_id.tolist()))
        return [listed[a:b] for a, b in pairwise([0, *accumulate(store.num_sampled_edges)])]

    for key, twin in twins.items():
        inward, outward, expected = [], [], []
        for ins, outs in zip(by_hop(whole[key]), by_hop(whole[twin], flipped=True)):
            inward += (ins := [edge for edge in ins if edge not in outward])
            outward += (outs := [edge for edge in outs if edge not in inward])
            expected.append(ins + outs)
        assert by_hop(batch[key]) == expected
        found = sorted(zip(induced[key].e_id.tolist(), induced[key].edge_index[1].tolist()))
        assert found == oracle.induced_edges(data, induced, key, times, options)
    expected = {*pairs_of(batch, RATES), *(pair[::-1] for pair in pairs_of(batch, RATED))}
    assert set(pairs_of(bidirectional, RATES)) == expected


@settings(max_examples=25)
@given(cases(), st.integers(1, 5), st.booleans(), st.booleans(), st.sampled_from([BACKWARD, BOTH]))
def test_a_store_and_its_views_give_the_batches_of_the_graph_in_memory(
    tmp_path_factory, as_if_large, case, parts, locality, is_view, direction
):
    data, fanouts, options = case
    attrs = {name: options[name] for name in ("time_attr", "weight_attr")}
    path = stored(
        data, tmp_path_factory.mktemp("g"), parts, locality=locality, out_edges=True, **attrs
    )
    graphs = [open_graph(path), NeighborSampler(data, [], **attrs).graph]
    if is_view:
        graphs = [g.view({RATES: torch.arange(data[RATES].num_edges) % 3 > 0}) for g in graphs]
    options |= direction | {"batch_size": 2}
    assert same(*(NeighborLoader(graph, fanouts, **options) for graph in graphs))


@pytest.mark.parametrize("direction", [BACKWARD, BOTH])
def test_views_hide_out_edges(direction, tmp_path):
    data = plain_graph()
    graph = open_graph(stored(data, tmp_path, out_edges=True))
    specs = [["drop_node:p=0.2", "drop_edge:p=0.2"]]
    split = graph.view(torch.arange(1500) % 3 > 0)
    (augmented,) = raysample.MultiViewLoader(split, aug_types=specs, seed=0).get_aug_graphs()
    for view in graph, split, augmented, split.view(torch.arange(1500) % 2 > 0):
        (batch,) = NeighborLoader(view, [-1], batch_size=200, **direction)
        assert batch.e_id.sort().values.equal(view.to_pyg().get("e_id", torch.arange(1500)))


@pytest.mark.parametrize("direction", [BACKWARD, BOTH])
@pytest.mark.parametrize("relations", [False, True])
def test_labels_and_their_reverses_are_hidden_and_nothing_else(direction, relations):
    data = typed_graph(9, 9, 200)
    for key in (RATES, RATED) if relations else ():
        data[key].edge_type = torch.arange(200) % 3
    links = [
        (*pair, edge % 3 * relations) for edge, pair in enumerate(data[RATES].edge_index.T.tolist())
    ]
    batch = LinkNeighborLoader(data, [-1] * 4, RATES, **direction)(range(20))
    shown = Counter(edge for edge, link in enumerate(links) if link not in links[:20])
    assert all(Counter(batch[key].e_id.tolist()) == shown for key in (RATES, RATED))


@pytest.mark.parametrize("direction", [BACKWARD, BOTH])
def test_a_link_sees_only_earlier_out_edges(direction):
    data = typed_graph()
    for batch in LinkNeighborLoader(
        data, [-1], RATES, time_attr="edge_time", batch_size=99, **direction
    ):
        for key in RATES, RATED:
            store, now = batch[key], batch[RATES].edge_label_time
            assert (
                store.num_edges
                and (store.edge_time < now[batch[key[0]].batch[store.edge_index[0]]]).all()
            )


@pytest.mark.parametrize("direction", [BACKWARD, BOTH])
def test_padding_has_room_for_out_edges(direction):
    fanouts = {RATES: [3, 0], RATED: [0, 2], FOLLOWS: [1, 1]}
    plain, padded = (
        NeighborLoader(typed_graph(), fanouts, "user", batch_size=7, seed=0, pad=pad, **direction)
        for pad in (False, True)
    )
    for batch, fixed in zip(plain, padded, strict=True):
        for key in fanouts:
            real = [
                pair for pair, is_real in zip(pairs_of(fixed, key), fixed[key].edge_mask) if is_real
            ]
            assert real == pairs_of(batch, key)


def test_a_sampler_gives_edges_the_way_round_that_they_are():
    seeds = NodeSamplerInput(None, torch.tensor([3]))
    found = [
        NeighborSampler(raysample.ring_graph(), [1, 1], **direction).sample_from_nodes(seeds)
        for direction in (BACKWARD, BOTH)
    ]
    assert [[v.tolist() for v in (out.node, out.row, out.col, out.edge)] for out in found] == [
        [[3, 4, 5], [0, 1], [1, 2], [4, 5]],
        [[3, 2, 4, 1, 5], [1, 0, 3, 2], [0, 2, 1, 4], [3, 4, 2, 5]],
    ]


@pytest.mark.parametrize("locality", [False, True])
def test_out_edges_stay_through_every_change(locality, tmp_path):
    def batches(graph):
        common = {"batch_size": 16, "seed": 0, "attrs": [], **BOTH}
        negatives = {"mode": "triplet", "amount": 2, "historical": 0.5}
        return [
            *NeighborLoader(graph, [3, 2], "user", 12, weight_attr="edge_weight", **common),
            *LinkNeighborLoader(graph, [2], RATES, neg_sampling=negatives, **common),
        ]

    parts = list(pieces.pieces([(20, 25, 90, 30), (7, 0, 30, 0), (0, 7, 0, 7)]))
    path = stored(parts[0], tmp_path, locality=locality, out_edges=True, **pieces.STORED)
    for piece in parts[1:]:
        raysample.append_graph(path, piece)
    expected = batches(NeighborSampler(pieces.joined(parts), [], **pieces.STORED).graph)
    assert same(batches(open_graph(path)), expected)
    raysample.add_column(path, ("user", "y"), torch.zeros(27))
    assert same(batches(open_graph(path)), expected)
    raysample.repartition_graph(path, 2)
    assert same(batches(open_graph(path)), expected)
    assert same(batches(open_graph(stored(open_graph(path), tmp_path / "copy"))), expected)


def test_what_has_no_out_edges_is_refused(tmp_path):
    graph = open_graph(stored(plain_graph(), tmp_path))
    for make in NeighborLoader, LinkNeighborLoader, NeighborSampler:
        with pytest.raises(ValueError, match="'both', but.*repartition STORE --out-edges"):
            make(graph, [2], **BOTH)
    (added,) = raysample.MultiViewLoader(plain_graph(), aug_types=["add_edge"]).get_aug_graphs()
    with pytest.raises(ValueError, match="'both', but.*'add_edge'"):
        NeighborLoader(added, [2], **BOTH)
    with pytest.raises(ValueError, match="'both', but an 'adj_t'"):
        NeighborLoader(ToSparseTensor(layout=torch.sparse_csr)(raysample.ring_graph()), [2], **BOTH)
    with pytest.raises(ValueError, match="'sample_direction' must be one of.*'up'"):
        NeighborLoader(plain_graph(), [2], sample_direction="up")
    with pytest.raises(TypeError, match="'out_edges' must be.*'yes'"):
        stored(plain_graph(), tmp_path, out_edges="yes")


def test_a_state_knows_the_direction():
    state = NeighborLoader(plain_graph(), [2], **BACKWARD).state_dict()
    for other in {}, BOTH:
        with pytest.raises(ValueError, match="different 'sample_direction'"):
            NeighborLoader(plain_graph(), [2], **other).load_state_dict(state)
