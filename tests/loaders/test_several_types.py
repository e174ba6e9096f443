"""Seeds and links of several types in one loader."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import HeteroData

from raysample import LinkNeighborLoader, NeighborLoader
from tests import oracle
from tests.graphs import FOLLOWS, RATED, RATES, pairs_of, plain_graph, same, typed_graph
from tests.loaders.test_options import cases


@settings(max_examples=50)
@given(cases(), st.integers(0, 2), st.integers(1, 4))
def test_each_type_of_seeds_has_its_own_fields(case, num_items, batch_size):
    data, fanouts, options = case
    seeds = {"item": [data["item"].num_nodes - 1] * num_items, "user": options["input_nodes"][1]}
    if is_timed := "input_time" in options:
        options["input_time"] = {"item": torch.arange(num_items) + 9, "user": options["input_time"]}
    options |= {"input_nodes": seeds, "batch_size": batch_size, "shuffle": True}
    seen = []
    for batch in NeighborLoader(data, fanouts, **options):
        times = []
        for key, ids in seeds.items():
            store, positions = batch[key], batch[key].input_id.tolist()
            assert store.n_id[: store.batch_size].tolist() == [ids[n] for n in positions]
            seen += [(key, position) for position in positions]
            if is_timed:
                assert store.seed_time.tolist() == [
                    options["input_time"][key][n] for n in positions
                ]
                assert (store.batch[: store.batch_size] - len(times)).tolist() == [
                    *range(len(positions))
                ]
                times += store.seed_time.tolist()
        assert 0 < batch["item"].batch_size + batch["user"].batch_size <= batch_size
        oracle.check_directional(data, batch, fanouts, times if is_timed else None, options)
    assert sorted(seen) == [(key, n) for key, ids in seeds.items() for n in range(len(ids))]


def described(batch, key):
    """A type's positives and its real negatives, as pairs of ids."""
    store, src, dst = batch[key], batch[key[0]].n_id, batch[key[2]].n_id
    if "src_index" in store:
        sources = src[store.src_index]
        beside = sources[:, None].expand_as(store.neg_mask)[store.neg_mask]
        ends = (
            (sources, dst[store.dst_pos_index]),
            (beside, dst[store.dst_neg_index][store.neg_mask]),
        )
    else:
        index, count = store.edge_label_index, len(store.input_id)
        parts = index[:, :count], index[:, store.edge_label == 0]
        ends = [(src[part[0]], dst[part[1]]) for part in parts]
    return [list(zip(first.tolist(), second.tolist())) for first, second in ends]


@settings(max_examples=50)
@given(st.integers(0, 99), st.integers(1, 9), st.sampled_from(["binary", "triplet"]), st.booleans())
def test_each_type_of_links_has_its_own_fields_and_all_are_hidden(seed, batch_size, mode, disjoint):
    data = typed_graph(6, 7, 24, seed)
    links = {key: data[key].edge_index[:, :5] for key in (FOLLOWS, RATES)}
    fanouts, seen = dict.fromkeys(data.edge_types, (3, 2)), []
    loader = LinkNeighborLoader(
        data, fanouts, links, neg_sampling=(mode, 2), disjoint=disjoint, batch_size=batch_size,
        shuffle=True, seed=seed,
    )  # fmt: skip
    for batch in loader:
        asked = {}
        for key, pairs in links.items():
            positives, negatives = described(batch, key)
            assert positives == list(map(tuple, pairs[:, batch[key].input_id].T.tolist()))
            assert not {*negatives} & set(map(tuple, data[key].edge_index.T.tolist()))
            asked[key] = {*positives, *negatives}
            seen += [(key, position) for position in batch[key].input_id.tolist()]
        asked[RATED] = {pair[::-1] for pair in asked[RATES]}
        asked[FOLLOWS] |= {pair[::-1] for pair in asked[FOLLOWS]}

        def hidden(key, edge, asked=asked):
            return tuple(data[key].edge_index[:, edge].tolist()) in asked[key]

        oracle.check_directional(data, batch, fanouts, None, {}, True, hidden=hidden)
    assert sorted(seen) == [(key, position) for key in links for position in range(5)]


def test_each_link_sees_its_own_past():
    data = typed_graph()
    times = {FOLLOWS: torch.arange(250) % 20}
    loader = LinkNeighborLoader(
        data,
        [-1],
        [FOLLOWS, RATES],
        None,
        times,
        time_attr="edge_time",
        batch_size=99,
        shuffle=True,
    )
    for batch in loader:
        now = torch.cat([batch[key].edge_label_time for key in (FOLLOWS, RATES)])
        expected = [
            times[FOLLOWS][batch[FOLLOWS].input_id],
            data[RATES].edge_time[batch[RATES].input_id],
        ]
        assert now.equal(torch.cat(expected))
        trees = [batch["user"].batch[batch[key].edge_label_index[0]] for key in (FOLLOWS, RATES)]
        assert torch.cat(trees).equal(torch.arange(len(now)))
        assert (batch[RATED].edge_time < now[batch["user"].batch[batch[RATED].edge_index[1]]]).all()


def test_a_label_of_the_reverse_type_is_no_negative():
    data = HeteroData(user={"num_nodes": 1}, item={"num_nodes": 4})
    data[RATES].edge_index = data[RATED].edge_index = torch.tensor([[0], [0]])
    links = {RATES: [[0], [1]], RATED: [[2], [0]]}
    (batch,) = LinkNeighborLoader(data, [], links, neg_sampling=("triplet", 40), batch_size=2)
    assert set(described(batch, RATES)[1]) == {(0, 3)}


def test_labels_and_candidates_go_by_type():
    data = typed_graph()
    (batch,) = LinkNeighborLoader(
        data, [2], {"rates": [[1, 2], [3, 4]], FOLLOWS: [[5], [6]]}, {RATES: [7, 8]},
        neg_candidates={"follows": [[9, 10]]}, input_id={FOLLOWS: [11]}, batch_size=3,
    )  # fmt: skip
    assert batch[RATES].edge_label.tolist() == [7, 8] and batch[FOLLOWS].input_id.tolist() == [11]
    assert described(batch, FOLLOWS) == [[(5, 6)], [(5, 9), (5, 10)]]


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: NeighborLoader(
            typed_graph(), [2], {"user": None, "item": [4]}, **options
        ),
        lambda **options: LinkNeighborLoader(
            typed_graph(),
            [2],
            [RATES, FOLLOWS],
            neg_sampling=("binary", 0.3),
            disjoint=True,
            **options,
        ),
    ],
)
def test_padding_and_hooks_take_several_types(make):
    options = {"batch_size": 30, "shuffle": True, "seed": 0}
    plain, padded = list(make(**options)), list(make(pad=True, **options))
    assert same(make(transform_sampler_output=lambda output: output, **options), plain)
    for batch, fixed in zip(plain, padded, strict=True):
        for store in (store for store in batch.stores if "input_id" in store):
            other = fixed[store._key]
            assert (
                other.input_id[other.input_mask].equal(store.input_id) and len(other.input_id) == 31
            )
        assert [p for p in pairs_of(fixed, RATED) if p != (-1, -1)] == pairs_of(batch, RATED)


def test_a_state_knows_each_type():
    first, second = (NeighborLoader(typed_graph(), [2], {"user": [1], "item": [n]}) for n in (2, 3))
    with pytest.raises(ValueError, match="different 'input_nodes'"):
        second.load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_nodes": {}}, "'input_nodes' must name some types"),
        ({"input_nodes": {"cat": None}}, "'input_nodes' names a type.*'cat'"),
        ({"data": plain_graph()}, "'input_nodes' is by type, but the graph has no types"),
        ({"input_id": [1, 2]}, "'input_id' must be a dict by type"),
        ({"input_nodes": {"user": [2]}, "input_id": {"item": [1]}}, "'input_id' names 'item'"),
        ({"input_time": {"user": 1, "item": 0.5}, "time_attr": "born"}, "integers for some types"),
    ],
)
def test_bad_seeds_are_refused(options, message):
    arguments = {"data": typed_graph(), "input_nodes": {"user": [2], "item": [3]}}
    with pytest.raises(ValueError, match=message):
        NeighborLoader(num_neighbors=[2], **arguments | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_label_index": {RATES: None, "rates": None}}, "each once"),
        ({"edge_label": torch.ones(750)}, "'edge_label' must be a dict by type"),
        ({"reverse_edge_type": RATED}, "'reverse_edge_type'.*one type"),
        ({"neg_sampling": {"mode": "triplet", "dst_weight": torch.ones(90)}}, "one node type"),
    ],
)
def test_bad_links_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        LinkNeighborLoader(typed_graph(), [2], **{"edge_label_index": [RATES, FOLLOWS]} | options)


def test_no_type_may_see_the_future_beside_one_with_times():
    graph = NeighborLoader(
        typed_graph(), [], "item", time_attr=("born", "edge_time")
    ).node_sampler.graph
    with pytest.raises(ValueError, match="'user' have no times.*'input_time'"):
        NeighborLoader(graph, [2], {"user": None, "item": None})
    with pytest.raises(ValueError, match="'follows', 'user'. have no times.*'edge_label_time'"):
        LinkNeighborLoader(graph, [2], [RATES, FOLLOWS])
