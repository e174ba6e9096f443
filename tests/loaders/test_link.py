"""Link batches: their fields, and what they hide."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import HeteroData

from raysample import LinkNeighborLoader, open_graph
from tests import oracle
from tests.graphs import (
    FOLLOWS,
    RATED,
    RATES,
    edges,
    pairs_of,
    plain_graph,
    same,
    stored,
    typed_graph,
)


def test_own_edges_are_hidden_in_both_directions():
    data = plain_graph(30, 100)
    data = edges(*torch.cat([data.edge_index, data.edge_index.flip(0)], 1).T.tolist(), num_nodes=30)
    for hide in (True, False):
        for batch in LinkNeighborLoader(data, [-1], batch_size=10, exclude_supervision=hide):
            src, dst = batch.n_id[batch.edge_label_index].tolist()
            labelled = {*zip(src, dst), *zip(dst, src)}
            assert set(pairs_of(batch)) & labelled == (set() if hide else labelled)
            assert batch.n_id[: batch.num_sampled_nodes[0]].tolist() == sorted({*src, *dst})


def test_a_citation_is_hidden_and_the_papers_others_are_not():
    data = edges((2, 0), (0, 2), (2, 1), (1, 2), num_nodes=3, year=torch.tensor([1, 2, 3]))
    batch = next(iter(LinkNeighborLoader(data, [-1], time_attr="year")))
    assert pairs_of(batch) == [(1, 2)] and batch.edge_label_time.tolist() == [3]


def ratings(*rows, reverse=RATED):
    data, (user, item, time) = HeteroData(), torch.tensor(rows).T
    data["user"].num_nodes, data["item"].num_nodes = 2, 5
    data[RATES].update({"edge_index": torch.stack([user, item]), "time": time})
    data[reverse].update({"edge_index": torch.stack([item, user]), "time": time})
    return data


def test_simultaneous_events_do_not_see_each_other():
    data = ratings((0, 0, 7), (0, 1, 7), (0, 2, 7), (0, 3, 6))
    batches = list(LinkNeighborLoader(data, [-1, -1], RATES, time_attr="time"))[:3]
    assert all(set(pairs_of(batch, RATED)) == {(3, 0)} for batch in batches)


def test_a_pairs_earlier_events_are_history():
    data = ratings((0, 0, 1), (0, 0, 5), (0, 0, 9))
    (batch,) = LinkNeighborLoader(data, [-1], (RATES, (5, 6)), time_attr="time")
    assert batch[RATES].time.tolist() == batch[RATED].time.tolist() == [1]
    assert batch[RATES].input_id.tolist() == [1]


def test_a_reverse_type_is_found_by_its_edges_or_named():
    key = ("item", "sold_to", "user")
    data = ratings((0, 0, 1), (0, 1, 2), reverse=key)
    assert pairs_of(next(iter(LinkNeighborLoader(data, [-1], RATES))), key) == [(1, 0)]
    data[key].edge_index, data[key].time = torch.tensor([[0, 2, 4], [0, 0, 1]]), None
    assert len(pairs_of(next(iter(LinkNeighborLoader(data, [-1], RATES))), key)) == 2
    named = LinkNeighborLoader(data, [-1], RATES, reverse_edge_type=key)
    assert pairs_of(next(iter(named)), key) == [(2, 0)]


@settings(max_examples=100)
@given(
    st.integers(0, 99),
    st.sampled_from([RATES, FOLLOWS]),
    st.sampled_from([None, ("binary", 0.5), ("binary", 1.5), ("triplet", 1), ("triplet", 3)]),
    st.sampled_from([None, ("born",), ("edge_time",)]),
    st.booleans(),
    st.lists(st.integers(-1, 3), max_size=2),
)
def test_fan_outs_stay_full_without_the_answer(seed, key, sampling, time_attr, disjoint, fanouts):
    data = typed_graph(6, 8, 30, seed)
    index, times = data[key].edge_index[:, :4], time_attr and [3, 9, 14, 19]
    (batch,) = LinkNeighborLoader(
        data, fanouts, (key, index), None, times, neg_sampling=sampling, time_attr=time_attr,
        disjoint=disjoint, batch_size=4, seed=seed,
    )  # fmt: skip
    src, dst = batch[key[0]], batch[key[2]]
    if sampling and sampling[0] == "triplet":
        rows = torch.cat([src.src_index, src.src_index.repeat_interleave(sampling[1])])
        cols = torch.cat([dst.dst_pos_index, dst.dst_neg_index.view(-1)])
    else:
        rows, cols = batch[key].edge_label_index
    pairs = list(zip(src.n_id[rows].tolist(), dst.n_id[cols].tolist()))
    assert pairs[:4] == list(map(tuple, index.T.tolist()))
    if "batch" in src:
        assert src.batch[rows].equal(dst.batch[cols]) and src.batch[rows[:4]].tolist() == [
            0,
            1,
            2,
            3,
        ]
    if times and "edge_label_time" in batch[key]:
        assert batch[key].edge_label_time.equal(torch.tensor(times)[src.batch[rows]])

    def hidden(own, edge):
        if time_attr == ("edge_time",) and own != FOLLOWS:
            return False  # by time instead
        pair = tuple(data[own].edge_index[:, edge].tolist())
        is_reverse = own == {RATES: RATED, FOLLOWS: FOLLOWS}[key]
        return (own == key and pair in pairs) or (is_reverse and pair[::-1] in pairs)

    options = {"time_attr": time_attr, "time_strict": time_attr == ("edge_time",)}
    by_type = dict.fromkeys(data.edge_types, fanouts)
    oracle.check_directional(data, batch, by_type, times, options, is_link=True, hidden=hidden)


def test_labels():
    data, index = plain_graph(), torch.tensor([[0, 1, 2], [3, 4, 5]])

    def labels(given, **more):
        return next(iter(LinkNeighborLoader(data, [1], index, given, batch_size=3, **more))).get(
            "edge_label"
        )

    assert labels(None) is None and labels(torch.eye(3).bfloat16()).equal(torch.eye(3).bfloat16())
    assert labels(None, neg_sampling_ratio=0.5).equal(torch.tensor([1.0, 1, 1, 0, 0]))
    assert labels(torch.tensor([0, 2, 1]), neg_sampling="binary").tolist() == [1, 3, 2, 0, 0, 0]
    assert labels(torch.tensor([4, 2, 1]), neg_sampling="binary").tolist() == [4, 2, 1, 0, 0, 0]


def test_a_mask_chooses_labels_that_a_view_hides(tmp_path):
    data = plain_graph()
    data.is_test = torch.arange(1500) % 3 == 0
    view = open_graph(stored(data, tmp_path)).view(~data.is_test)
    (batch,) = LinkNeighborLoader(view, [-1], "is_test", "edge_weight", batch_size=500)
    assert batch.n_id[batch.edge_label_index].equal(data.edge_index[:, data.is_test])
    assert batch.edge_label.equal(data.edge_weight[batch.input_id]) and not batch.is_test.any()


def test_a_label_type_that_the_graph_lacks():
    key, index = ("user", "buys", "item"), torch.tensor([[0, 1], [5, 6]])
    (batch,) = LinkNeighborLoader(
        typed_graph(), [2], (key, index), neg_sampling="binary", batch_size=2
    )
    assert batch["item"].n_id[batch[key].edge_label_index[1, :2]].tolist() == [5, 6]


@pytest.mark.parametrize("sampling", [None, ("binary", 1.5), ("triplet", 2)])
@pytest.mark.parametrize("time_attr", [None, "born", "edge_time"])
def test_partitions_leave_no_trace(sampling, time_attr, tmp_path):
    data, options = (
        typed_graph(),
        {"neg_sampling": sampling, "time_attr": time_attr, "batch_size": 64, "seed": 0},
    )
    graphs = [
        data,
        *(open_graph(stored(data, tmp_path, parts, time_attr=time_attr)) for parts in (3, 8)),
    ]
    whole, *others = (
        list(LinkNeighborLoader(own, [2, 2], RATES, shuffle=True, **options)) for own in graphs
    )
    hooked = LinkNeighborLoader(
        data, [2, 2], RATES, shuffle=True, transform_sampler_output=lambda o: o, **options
    )
    assert all(same(whole, own) for own in (*others, hooked))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"edge_label_index": torch.tensor([[0], [200]])}, "'edge_label_index' holds the id 200"),
        ({"edge_label_index": torch.zeros(3, 4).long()}, "must have shape"),
        ({"edge_label_index": (0, 5)}, "has no times"),
        ({"edge_label": torch.ones(3)}, "'edge_label' must hold numbers for 1500"),
        (
            {"edge_label": torch.ones(1500), "neg_sampling": "triplet"},
            "'edge_label' needs to be undefined",
        ),
        ({"edge_label_time": 4}, "Received conflicting 'edge_label_time' and 'time_attr'"),
        (
            {"edge_label_index": [[0], [1]], "time_attr": "edge_time"},
            "'edge_label_time' is not set",
        ),
        ({"neg_sampling": "hard"}, "'neg_sampling' cannot be 'hard'"),
        ({"neg_sampling": ("triplet", 1.5)}, "needs to be an integer"),
        (
            {"neg_sampling": ("binary", 1, torch.ones(3))},
            "'src_weight' needs to match the number of nodes",
        ),
    ],
)
def test_bad_arguments_fail_when_the_loader_is_made(arguments, words):
    with pytest.raises(ValueError, match=words):
        LinkNeighborLoader(plain_graph(), [2], **arguments)


@pytest.mark.parametrize("timed", [("user", "item"), ("user",), ("item",)])
def test_a_time_range_goes_by_the_later_end(timed, tmp_path):
    data, generator = typed_graph(), torch.Generator().manual_seed(0)
    for key in timed:
        data[key].time = torch.randint(20, (data[key].num_nodes,), generator=generator)
    ends = zip(("user", "item"), data[RATES].edge_index)
    later = torch.stack([data[key].time[ids] for key, ids in ends if key in timed]).amax(0)
    graph = open_graph(stored(data, tmp_path, time_attr="time"))
    for span, expected in ((None, 15), later < 15), ((15, None), later >= 15):
        (batch,) = LinkNeighborLoader(graph, [2], (RATES, span), batch_size=999)
        assert batch[RATES].input_id.equal(expected.nonzero().ravel())
        assert batch[RATES].edge_label_time.equal(later[expected])
        assert graph.view(span).to_pyg()[RATES].e_id.equal(batch[RATES].input_id)


def test_a_reverse_type_without_times_is_not_sampled_by_time(tmp_path):
    data = typed_graph()
    del data[RATED].edge_time
    graph = open_graph(stored(data, tmp_path, time_attr="edge_time"))
    with pytest.raises(ValueError, match="rev_rates.* would show the future"):
        LinkNeighborLoader(graph, [2], RATES)
    assert next(iter(LinkNeighborLoader(graph, [2], RATES, time_attr=False)))
    assert next(iter(LinkNeighborLoader(graph, {RATES: [2], RATED: [0], FOLLOWS: [2]}, RATES)))
