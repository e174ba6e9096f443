import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.nn import GATConv, GraphConv, HeteroConv, SAGEConv
from torch_geometric.utils import to_torch_csr_tensor

from raysample import (
    LaborLoader,
    LinkNeighborLoader,
    NeighborLoader,
    TrimToLayer,
    layers,
    trim_to_layer,
)
from tests.graphs import FOLLOWS, RATED, RATES, plain_graph, typed_graph


def result(out, convs):
    """The seeds' outputs and the weights' gradients."""
    weights = list(convs.parameters())
    return out, torch.autograd.grad(
        out.square().sum(), weights, allow_unused=True, materialize_grads=True
    )


def untrimmed(convs, batch):
    h = batch.x
    for conv in convs:
        h = conv(h, batch.edge_index).tanh()
    return result(h[: batch.num_sampled_nodes[0]], convs)


def trimmed(convs, batch, adjacency):
    h = batch.x
    for depth, conv in enumerate(convs):
        h, adjacency, _ = TrimToLayer()(
            depth, batch.num_sampled_nodes, batch.num_sampled_edges, h, adjacency
        )
        h = conv(h, adjacency).tanh()
    return result(h[: batch.num_sampled_nodes[0]], convs)


def layered(convs, batch, form):
    h = batch.x
    for conv, layer in zip(convs, layers(batch)):
        assert layer.num_src == len(h) and batch.edge_index[:, layer.edges].equal(layer.edge_index)
        h = conv(layer.bipartite(h), getattr(layer, form)).tanh()
    return result(h, convs)


@pytest.mark.parametrize("options", [{}, {"replace": True}, {"time_attr": "born"}, {"pad": True}])
@pytest.mark.parametrize("kind", [NeighborLoader, LinkNeighborLoader])
def test_trimming_changes_no_output_or_gradient(kind, options):
    batch = next(iter(kind(plain_graph(), [3, 3, 2], batch_size=6, seed=0, **options)))
    sage = torch.nn.ModuleList(SAGEConv(5, 5) for _ in range(3))
    gat = torch.nn.ModuleList(GATConv(5, 5, add_self_loops=False) for _ in range(3))
    for convs, form in ((sage, "adj_t"), (sage, "edge_index"), (gat, "edge_index")):
        torch.testing.assert_close(layered(convs, batch, form), untrimmed(convs, batch))
        torch.testing.assert_close(trimmed(convs, batch, batch.edge_index), untrimmed(convs, batch))


def test_a_csr_matrix_is_trimmed_alike():
    batch = next(iter(NeighborLoader(plain_graph().coalesce(), [3, 3, 2], batch_size=6)))
    convs = torch.nn.ModuleList(SAGEConv(5, 5) for _ in range(3))
    adj_t = to_torch_csr_tensor(batch.edge_index.flip(0), size=batch.num_nodes)
    torch.testing.assert_close(trimmed(convs, batch, adj_t), untrimmed(convs, batch))


@pytest.mark.parametrize("fanouts", [[2, 2], {RATES: [2, 2], RATED: [0, 0], FOLLOWS: [2, 0]}])
def test_types_are_trimmed_alike_and_keep_their_keys(fanouts):
    batch = next(iter(NeighborLoader(typed_graph(), fanouts, "user", batch_size=6)))
    convs = torch.nn.ModuleList(SAGEConv(5, 5) for _ in batch.edge_types)

    def step(h, own, adjacency):
        sent = [
            (key[2], conv((h[key[0]], own[key[2]]), adjacency[key]))
            for key, conv in zip(batch.edge_types, convs)
        ]
        return {key: sum(rows for dst, rows in sent if dst == key).tanh() for key in h}

    whole = cut = bipartite = batch.x_dict
    index, counts = (
        batch.edge_index_dict,
        (batch.num_sampled_nodes_dict, batch.num_sampled_edges_dict),
    )
    for depth, layer in enumerate(layers(batch)):
        whole = step(whole, whole, batch.edge_index_dict)
        cut, index, _ = trim_to_layer(depth, *counts, cut, index)
        assert set(index) == set(layer.adj_t) == set(batch.edge_types) and set(cut) == {
            "user",
            "item",
        }
        cut = step(cut, cut, index)
        bipartite = step(
            bipartite, {k: rows[: layer.num_dst[k]] for k, rows in bipartite.items()}, layer.adj_t
        )
    expected = result(whole["user"][:6], convs)
    torch.testing.assert_close(result(cut["user"][:6], convs), expected)
    torch.testing.assert_close(result(bipartite["user"], convs), expected)


@settings(max_examples=20)
@given(
    st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=3),
    st.sampled_from([(NeighborLoader, "user"), (LaborLoader, "item"), (LinkNeighborLoader, RATES)]),
    st.sampled_from([{}, {"time_attr": "edge_time"}, {"pad": True}]),
    st.sampled_from(["adj_t", "edge_index"]),
)
def test_a_typed_model_on_layers_is_the_untrimmed_one(hops, inputs, options, form):
    """Fan-outs of 0 leave types without nodes or edges, in some hops or in all."""
    (kind, seeds), data = inputs, typed_graph()
    fanouts = dict(zip(data.edge_types, map(list, zip(*hops))))
    options = {} if kind is LaborLoader else options
    times = {"input_time": 12} if kind is NeighborLoader and "time_attr" in options else {}
    batch = next(iter(kind(data, fanouts, seeds, batch_size=6, seed=0, **options, **times)))
    torch.manual_seed(0)
    convs = torch.nn.ModuleList(
        HeteroConv({key: GraphConv(5, 5, "mean") for key in data.edge_types}) for _ in hops
    )
    weights = {key: batch[key].get("edge_norm") for key in data.edge_types}
    weights = weights if kind is LaborLoader and form == "edge_index" else {}
    whole = h = batch.x_dict
    for conv, layer in zip(convs, layers(batch), strict=True):
        assert layer.num_src == {key: len(rows) for key, rows in h.items()}
        whole = conv(whole, batch.edge_index_dict, edge_weight_dict=weights)
        kept = {key: values[layer.edges[key]] for key, values in weights.items()}
        h = conv(layer.bipartite(h), getattr(layer, form), edge_weight_dict=kept)
        whole, h = ({key: rows.tanh() for key, rows in one.items()} for one in (whole, h))
    expected = torch.cat([whole[key][: batch[key].num_sampled_nodes[0]] for key in h])
    torch.testing.assert_close(result(torch.cat([*h.values()]), convs), result(expected, convs))


def test_adj_t_has_the_dtype_of_x():
    data = plain_graph().apply(torch.Tensor.double, "x")
    assert layers(next(iter(NeighborLoader(data, [2]))))[0].adj_t.dtype == torch.float64


@pytest.mark.parametrize("kind", ["induced", "bidirectional"])
def test_a_batch_without_hops_cannot_be_trimmed(kind):
    batch = next(iter(NeighborLoader(plain_graph(), [2, 2], subgraph_type=kind)))
    with pytest.raises(ValueError, match="cannot be trimmed"):
        layers(batch)
    with pytest.raises(ValueError, match="cannot be trimmed"):
        trim_to_layer(
            1,
            batch.get("num_sampled_nodes"),
            batch.get("num_sampled_edges"),
            batch.x,
            batch.edge_index,
        )


@pytest.mark.parametrize("change", ["sort", "relabel"])
def test_reordered_edges_are_refused(change):
    batch = next(iter(NeighborLoader(plain_graph(), [5, 5], batch_size=4, seed=0)))
    if change == "relabel":
        batch.edge_index[0] = batch.num_nodes - 1 - batch.edge_index[0]
    else:
        batch = batch.sort()
    with pytest.raises(ValueError, match="not in hop order"):
        layers(batch)


def test_adj_t_takes_the_dtype_of_mixed_precision():
    batch = next(iter(NeighborLoader(plain_graph(), [3, 3], batch_size=4)))
    h = batch.x
    with torch.autocast("cpu", torch.bfloat16):
        for conv, layer in zip([SAGEConv(5, 8), SAGEConv(8, 3)], layers(batch)):
            h = conv((h, h[: layer.num_dst]), layer.adj_t.to(h.dtype))
    assert h.shape == (4, 3) and h.dtype == torch.bfloat16
