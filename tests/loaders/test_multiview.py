import tracemalloc

import pytest
import torch
from torch_geometric.data import Data

from raysample import LinkNeighborLoader, MultiViewLoader, NeighborLoader, open_graph
from tests.graphs import RATES, frozen, pairs_of, plain_graph, same, stored, typed_graph

SPECS = [
    "none",
    "drop_edge:p=0.3",
    "drop_node:p=0.3",
    "add_edge:ratio=0.4",
    "feat_dropout:p=0.3",
    "random_mask:p=0.4",
    "node_shuffle",
    [
        "drop_node:p=0.2",
        "add_edge:ratio=1",
        "node_shuffle",
        "drop_edge:p=0.2",
        "drop_node:p=0.2",
        "feat_dropout",
    ],
]


def view(data, spec):
    return MultiViewLoader(data, aug_types=[spec], seed=0).get_aug_graphs()[0]


@pytest.mark.parametrize("make", [plain_graph, typed_graph])
def test_sampling_a_view_equals_sampling_its_copy(make, tmp_path):
    loader = MultiViewLoader(open_graph(stored(make(), tmp_path)), 16, 2, aug_types=SPECS, seed=0)
    steps = list(loader)
    assert len(steps) == len(loader) and same(
        steps, MultiViewLoader(make(), 16, 2, aug_types=SPECS, seed=0)
    )
    assert all(frozen(own[1]) == frozen(step[0][1]) for step in steps for own in step)
    for number, graph in enumerate(loader.get_aug_graphs()):
        explicit = graph.to_pyg()
        assert graph.num_edges == explicit.num_edges
        assert same(
            (step[number] for step in steps), (step[0] for step in MultiViewLoader(explicit, 16, 2))
        )
        seeds = "user" if make is typed_graph else None
        assert same(
            *(
                NeighborLoader(own, [-1], seeds, subgraph_type="induced", batch_size=9)
                for own in (graph, explicit)
            )
        )


def test_each_view_does_what_it_says():
    data = plain_graph(2000, 20_000).update({"x": torch.rand(2000, 200) + 1})
    none, fewer, thinned, more, dotted, striped, shuffled, _ = (
        view(data, spec).to_pyg() for spec in SPECS
    )
    assert same([none], [data])
    assert fewer.num_edges == pytest.approx(14_000, rel=0.02) and fewer.edge_index.equal(
        data.edge_index[:, fewer.e_id]
    )
    kept = thinned.x.any(1)
    assert kept.sum() == pytest.approx(1400, rel=0.05) and thinned.x[kept].equal(data.x[kept])
    assert thinned.edge_index.equal(data.edge_index[:, kept[data.edge_index].all(0)])
    assert more.num_edges == 28_000 and more.edge_index[:, :20_000].equal(data.edge_index)
    assert not more.edge_attr[20_000:].any()
    assert all(3 < ends.bincount().float().var() < 5 for ends in more.edge_index[:, 20_000:])
    for masked, share in ((dotted, 0.3), (striped, 0.4)):
        assert (masked.x == 0).float().mean() == pytest.approx(share, abs=0.08)
        assert masked.x.equal(data.x * (masked.x != 0)) and masked.y.equal(data.y)
    assert dotted.x.any(0).all() and striped.x.any(0).equal(striped.x.all(0))
    assert not shuffled.x.equal(data.x) and shuffled.x.unique(dim=0).equal(data.x.unique(dim=0))


def test_every_destination_of_a_layer_draws_that_layers_fan_out():
    data = plain_graph(100, 4000)
    ((inputs, outputs, blocks),) = next(
        iter(MultiViewLoader(data, 8, fanouts=[2, 5], shuffle=True))
    )
    assert blocks[0].num_src == len(inputs) and blocks[0].num_dst == blocks[1].num_src
    assert blocks[0].srcdata["x"].equal(data.x[inputs]) and blocks[-1].dstdata["y"].equal(
        data.y[outputs]
    )
    for block, fanout in zip(blocks, (2, 5)):
        assert block.adj_t.to_dense().sum(1).tolist() == [fanout] * block.num_dst
        assert inputs[block.edge_index].equal(data.edge_index[:, block.edata["e_id"]])


@pytest.mark.parametrize("resample", [False, True])
def test_views_are_fixed_unless_resampled(resample):
    loader = MultiViewLoader(
        plain_graph(), 200, aug_types=["drop_edge"] * 2, resample=resample, seed=0
    )
    (first,), (second,) = list(loader), list(loader)
    assert not same(first[:1], first[1:]) and same(first, second) != resample


def test_features_that_need_gradients_get_the_same_view():
    data, learned = plain_graph(), plain_graph()
    learned.x.requires_grad_()
    x = view(learned, SPECS[-1]).to_pyg().x
    assert x.requires_grad and x.equal(view(data, SPECS[-1]).to_pyg().x)


def test_link_rules_hold_on_a_view():
    graph = view(typed_graph(10, 12, 50), ["drop_edge", "add_edge:ratio=0.5"])
    shown = set(map(tuple, graph.edge_index(RATES).T.tolist()))
    negatives = set()
    for batch in LinkNeighborLoader(
        graph, [-1], RATES, neg_sampling_ratio=40, batch_size=4, seed=0
    ):
        src, dst = batch[RATES].edge_label_index
        pairs = list(zip(batch["user"].n_id[src].tolist(), batch["item"].n_id[dst].tolist()))
        assert not set(pairs) & set(pairs_of(batch, RATES))
        negatives |= set(pairs[len(batch[RATES].input_id) :])
    assert negatives == {(u, i) for u in range(10) for i in range(12)} - shown


def test_views_take_no_memory():
    data = Data(x=torch.zeros(100_000, 8), edge_index=torch.randint(100_000, (2, 2_000_000)))

    def peak(specs):
        tracemalloc.start()
        loader = MultiViewLoader(data, 4, fanouts=3, aug_types=specs, input_nodes=range(8))
        assert len(list(loader)) == 2
        found = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return found

    peak(SPECS)  # compiles
    assert peak(SPECS[1:5]) < 1.05 * peak(["none"])


@pytest.mark.parametrize(
    "spec", ["drop_edges", "drop_edge:p=1.5", "drop_edge:q=0.1", "drop_edge:p=__import__('os')", 3]
)
def test_a_wrong_spec_lists_the_valid_ones(spec):
    with pytest.raises(ValueError, match="valid views are none, drop_edge:p=.*node_shuffle"):
        MultiViewLoader(plain_graph(), aug_types=[spec])


def test_a_view_of_features_needs_features():
    with pytest.raises(ValueError, match="changes features"):
        MultiViewLoader(plain_graph(), aug_types=["node_shuffle"], attrs=["y"])


def test_no_type_of_seeds_is_no_seeds():
    loader = MultiViewLoader(typed_graph(), input_nodes={})
    ((inputs, _, _),) = loader([])
    assert list(loader) == [] and not any(map(len, inputs.values()))


def test_views_are_sampled_by_weight():
    options = {"fanouts": 3, "weight_attr": "edge_weight"}
    for _, _, (block,) in next(
        iter(MultiViewLoader(plain_graph(), aug_types=SPECS[:3], **options))
    ):
        assert len(weights := block.edata["edge_weight"]) > 100 and weights.all()
    with pytest.raises(ValueError, match="'add_edge' adds have no times or weights"):
        MultiViewLoader(plain_graph(), aug_types=["add_edge"], **options)


@pytest.mark.parametrize("width", [1, 2, 3, 101])
def test_masked_columns_are_zero_in_small_and_streamed_gathers(width):
    data = Data(x=torch.rand(30_000, width) + 1, edge_index=torch.zeros(2, 0).long())
    loader = MultiViewLoader(data, 30_000, aug_types=["random_mask"] * 8, seed=0)
    found = torch.stack([blocks[0].srcdata["x"] for *_, blocks in next(iter(loader))])
    kept = found[:, :1] != 0
    assert found.equal(data.x * kept) and kept.any() and not kept.all()
