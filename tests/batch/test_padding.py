import pytest
import torch
from torch_geometric.nn import SAGEConv, to_hetero

from raysample import LinkNeighborLoader, NeighborLoader
from tests.graphs import FOLLOWS, RATES, plain_graph, typed_graph


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = SAGEConv(5, 5), SAGEConv(5, 5)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


def form(batch):
    return {
        (store._key, name): (value.shape, value.dtype) if torch.is_tensor(value) else str(value)
        for store in batch.stores
        for name, value in store.items()
        if name != "batch_size"
    }


@pytest.mark.parametrize("options", [{}, {"time_attr": "born", "input_time": 10}])
def test_padding_fixes_the_shapes_and_changes_no_output(options):
    data, model = plain_graph(), Model()
    plain, padded = (
        list(NeighborLoader(data, [3, 2], batch_size=64, seed=0, pad=pad, **options))
        for pad in (False, True)
    )
    assert padded[0].num_sampled_nodes == [65, 193, 385] and padded[0].num_sampled_edges == [
        192,
        384,
    ]
    for small, large in zip(plain, padded):
        assert form(large) == form(padded[0]) and large.batch_size == small.batch_size
        assert large.n_id[large.node_mask].equal(small.n_id) and large.e_id[large.edge_mask].equal(
            small.e_id
        )
        assert not large.x[~large.node_mask].any() and not large.edge_attr[~large.edge_mask].any()
        torch.testing.assert_close(
            model(large.x, large.edge_index)[large.node_mask], model(small.x, small.edge_index)
        )


@pytest.mark.parametrize("sampling", [None, ("binary", 0.5), ("triplet", 1), ("triplet", 3)])
@pytest.mark.parametrize(("key", "time_attr"), [(RATES, "edge_time"), (FOLLOWS, None)])
def test_padded_links_score_alike(sampling, key, time_attr):
    data = typed_graph()
    model = to_hetero(Model(), data.metadata())
    options = {"neg_sampling": sampling, "time_attr": time_attr, "batch_size": 99, "seed": 0}
    plain, padded = (
        list(LinkNeighborLoader(data, [2, 2], key, pad=pad, **options)) for pad in (False, True)
    )

    def ends(batch):
        h, links = model(batch.x_dict, batch.edge_index_dict), batch[key]
        if "edge_label_index" in links:
            real = links.get("edge_label_mask", slice(None))
            return [h[end][index[real]] for end, index in zip(key[::2], links.edge_label_index)]
        real, dst = links.get("input_mask", slice(None)), batch[key[2]]
        return [
            h[key[0]][batch[key[0]].src_index[real]],
            h[key[2]][dst.dst_neg_index[real]],
            dst.neg_mask[real],
        ]

    for small, large in zip(plain, padded):
        assert form(large) == form(padded[0])
        torch.testing.assert_close(ends(large), ends(small))


def test_tighter_sizes_are_kept_or_refused():
    def first(nodes):
        pad = {"nodes": [4, nodes], "edges": [60]}
        return next(iter(NeighborLoader(plain_graph(), [-1], range(4), batch_size=4, pad=pad)))

    assert first(50).x.shape == (56, 5) and first(50).edge_index.shape == (2, 60)
    with pytest.raises(ValueError, match="but 'pad' allows 5"):
        first(5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"num_neighbors": [-1]}, "fan-out is -1"),
        ({"subgraph_type": "induced"}, "needs hops"),
        ({"pad": {"nodes": [1]}}, "list of 2"),
        ({"pad": 5}, "must be True or a dict"),
        ({"num_neighbors": [1000] * 3}, "the limit is"),
    ],
)
def test_what_cannot_be_padded_is_refused(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        NeighborLoader(plain_graph(), **{"num_neighbors": [2], "pad": True} | options)


def test_a_mask_of_the_graphs_own_is_not_taken_for_the_paddings():
    data = plain_graph().update({"edge_mask": torch.zeros(1500, dtype=torch.bool)})
    with pytest.raises(ValueError, match="'pad' sets 'edge_mask'"):
        NeighborLoader(data, [2], pad=True)
    assert next(iter(NeighborLoader(data, [2], pad=True, attrs=["x"]))).edge_mask.any()
