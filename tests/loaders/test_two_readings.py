"""Input that could mean two things, and options that could be dropped."""

import copy

import pandas as pd
import pytest
import torch
from torch_geometric.sampler import NegativeSampling

from raysample import (
    LinkNeighborLoader,
    MultiViewLoader,
    NeighborLoader,
    NeighborSampler,
    open_graph,
)
from tests.graphs import edges, plain_graph, same, stored, typed_graph


def test_integers_that_may_be_a_mask_or_ids(tmp_path):
    data = plain_graph()
    data.marked, data.edge_marked = data.train_mask.byte(), (data.edge_time < 5).long()
    graph, marked = open_graph(stored(data, tmp_path)), data.train_mask.nonzero().ravel()
    for refused in (
        lambda: NeighborLoader(data, [1], data.marked),
        lambda: MultiViewLoader(data, input_nodes=data.marked.tolist()),
        lambda: graph.column("x", data.marked.numpy()),
    ):
        with pytest.raises(ValueError, match="200 zeros and ones"):
            refused()
    assert next(iter(NeighborLoader(graph, [], "marked", batch_size=200))).n_id.equal(marked)
    assert len(LinkNeighborLoader(graph, [], data.edge_marked)) == data.edge_marked.sum()
    assert len(NeighborLoader(data, [], data.marked, torch.arange(200), time_attr="born")) == 200


def test_a_pandas_mask_whose_index_is_out_of_order():
    data = plain_graph()
    mask = pd.Series(data.train_mask.numpy())
    assert len(NeighborLoader(data, [1], mask)) == mask.sum()
    with pytest.raises(ValueError, match="'input_nodes' has a pandas index"):
        NeighborLoader(data, [1], mask[::-1])


def test_labels_keep_their_meaning_beside_binary_negatives():
    def labels(stars, chosen):
        data = edges((0, 1), (1, 2), (2, 3), num_nodes=9, stars=stars)
        loader = LinkNeighborLoader(data, [], torch.tensor(chosen), "stars", neg_sampling="binary")
        return [batch.edge_label[0].item() for batch in loader]

    stars = torch.tensor([0, 255, 255], dtype=torch.uint8)
    assert labels(stars, [True, True, False]) == [1, 256]
    assert labels(stars, [False, False, True]) == [256]
    with pytest.raises(ValueError, match="'edge_label' holds both 0 and negative"):
        labels(torch.tensor([-1, 0, 1]), [True] * 3)


def through_torch(data):
    data.x[3:] += 1
    data.x[:3] += 1


def through_numpy(data):
    torch.as_tensor(data.x).numpy()[:] += 1


def one_row(data):
    data.x[150] += 1


@pytest.mark.parametrize("change", [through_torch, through_numpy, one_row])
@pytest.mark.parametrize("pad", [False, True])
def test_each_batch_has_the_features_as_they_are_when_it_is_delivered(change, pad):
    data = plain_graph()
    for step, batch in enumerate(NeighborLoader(data, [2], batch_size=2, pad=pad)):
        real = batch.n_id >= 0
        assert batch.x[real].equal(data.x[batch.n_id[real]]) and not batch.x[~real].any()
        if step % 7 == 5:
            change(data)


def test_views_and_arrays_follow_changes_too():
    data = plain_graph()
    data.x = data.x.numpy()
    for step, ((inputs, _, blocks),) in enumerate(MultiViewLoader(data, 2, fanouts=2)):
        assert blocks[0].srcdata["x"].tolist() == data.x[inputs.numpy()].tolist()
        data.x += step == 5


@pytest.mark.parametrize(
    "option",
    [
        {"num_neighbors": [9]},
        {"replace": True},
        {"disjoint": True},
        {"directed": False},
        {"subgraph_type": "induced"},
        {"temporal_strategy": "last"},
        {"time_attr": "born"},
        {"weight_attr": "edge_weight"},
        {"time_window": 0},
        {"time_strict": True},
        {"exclude_supervision": False},
        {"sample_direction": "backward"},
        {"data": plain_graph(seed=1)},
    ],
    ids=lambda option: next(iter(option)),
)
def test_an_option_that_the_given_sampler_contradicts_is_refused(option):
    data = plain_graph()
    arguments = {"data": data, "num_neighbors": [2], "neighbor_sampler": NeighborSampler(data, [2])}
    with pytest.raises(ValueError, match=f"'{next(iter(option))}'.*'neighbor_sampler'"):
        LinkNeighborLoader(**arguments | option)


def test_options_that_the_given_sampler_has_too_are_taken(tmp_path):
    data, options = plain_graph(), {"time_attr": "born", "subgraph_type": "induced", "seed": 0}
    sampler = NeighborSampler(data, [2], **options)
    given = NeighborLoader(copy.copy(data), [2], neighbor_sampler=sampler, **options)
    assert same(given, NeighborLoader(data, [2], **options))
    graph = open_graph(stored(data, tmp_path))
    with pytest.raises(ValueError, match="'data' has other edges"):
        NeighborLoader(
            graph.view(data.edge_time < 5), [2], neighbor_sampler=NeighborSampler(graph, [2])
        )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"neg_sampling": "triplet", "neg_sampling_ratio": 2}, "only one of"),
        ({"neg_sampling": ("triplet", 1, torch.ones(200))}, "'src_weight' has no use"),
        ({"directed": False, "subgraph_type": "bidirectional"}, "directed=False"),
    ],
)
def test_an_option_that_another_would_override_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        LinkNeighborLoader(plain_graph(), [2], **options)


@pytest.mark.parametrize("option", ["exclude_supervision", "reverse_edge_type"])
def test_a_node_loader_takes_no_option_for_links(option):
    with pytest.raises(TypeError, match=option):
        NeighborLoader(plain_graph(), [2], **{option: False})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("neg_sampling", NegativeSampling("binary")),
        ("edge_label_index", None),
        ("num_neighbors", [3]),
        ("shuffle", True),
        ("time_attr", "born"),
        ("data", plain_graph(seed=1)),
    ],
)
def test_an_option_that_cannot_be_set_later_says_so(name, value):
    with pytest.raises(AttributeError, match=f"'{name}' cannot"):
        setattr(LinkNeighborLoader(plain_graph(), [2]), name, value)


def test_options_that_are_set_later_take_effect():
    data, options = plain_graph(), {"batch_size": 500, "shuffle": True}
    loader = LinkNeighborLoader(data, [2], neg_sampling="binary", pad=True, **options)
    loader.seed, loader.pad, loader.attrs, loader.neg_sampling.amount = 5, False, ["y"], 3
    loader.link_sampler.replace = True
    options |= {"seed": 5, "attrs": ["y"], "neg_sampling": ("binary", 3), "replace": True}
    assert same(loader, LinkNeighborLoader(data, [2], **options))
    with pytest.raises(AttributeError, match="'time_attr' cannot"):
        loader.link_sampler.time_attr = "born"
    loader.neg_sampling.dst_weight = torch.ones(200)
    with pytest.raises(ValueError, match="only the amount can change"):
        next(iter(loader))


@pytest.mark.parametrize("size", [90, 75])
def test_zeros_and_ones_that_may_be_another_types_mask_or_a_padded_one(size):
    with pytest.raises(ValueError, match=f"{size} zeros and ones"):
        NeighborLoader(typed_graph(60, 90), [1], ("user", torch.arange(size) % 2))


@pytest.mark.parametrize("hook", ["collate_fn", "filter_fn"])
def test_a_subclass_whose_hook_would_never_run_is_refused(hook):
    subclass = type("Hooked", (NeighborLoader,), {hook: lambda self, batch: batch})
    with pytest.raises(TypeError, match=f"overrides '{hook}'"):
        subclass(plain_graph(), [2])


def test_a_subclass_may_keep_values_under_the_names_of_options(tmp_path):
    class Keeping(NeighborLoader):
        def __init__(self, data, num_neighbors):
            super().__init__(data, num_neighbors)
            self.data, self.num_neighbors = data, num_neighbors

    assert len(list(Keeping(open_graph(stored(plain_graph(), tmp_path)), [2]))) == 200


def test_attributes_come_from_data_and_not_from_the_given_samplers_graph(tmp_path):
    data, other = plain_graph(), plain_graph()
    other.x = other.x + 1
    sampler, graph = NeighborSampler(other, [2]), open_graph(stored(data, tmp_path))
    for source in data, graph:
        for kind in NeighborLoader, LinkNeighborLoader:
            batch = next(iter(kind(source, [2], neighbor_sampler=sampler)))
            assert batch.x.equal(data.x[batch.n_id])
