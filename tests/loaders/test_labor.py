"""Layer-neighbor sampling: its chances, its shared draws and its norms."""

from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import binomtest
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from raysample import LaborLoader, NeighborLoader, NeighborSampler, layers, open_graph
from tests import oracle
from tests.graphs import edges, plain_graph, same, stored, typed_graph


def chances(weights, fanout):
    """The paper's: `min(1, c * weight)`, with the `c` at which the weighted mean varies as a
    uniform sample's would. For equal weights that is the fan-out over the degree."""
    shares = np.array(weights, float) / sum(weights)
    if not 0 < fanout < len(shares):
        return np.full(len(shares), float(fanout != 0))

    def excess(c):
        variance = sum(share**2 / min(1, c * share) - share**2 for share in shares)
        return variance - (1 / fanout - 1 / len(shares))

    return np.minimum(1, brentq(excess, 1e-3, 1 / shares.min()) * shares)


@given(
    st.integers(0, 99),
    st.lists(st.integers(-1, 3), min_size=1, max_size=3),
    st.lists(st.integers(0, 6), min_size=1, max_size=5),
    st.sampled_from([None, ("edge_time",), ("born", "edge_time")]),
    st.sampled_from([{}, {"time_strict": True}, {"time_window": 9}]),
    st.sampled_from([None, "edge_weight"]),
)
def test_one_number_for_each_source_explains_a_hop(seed, fanouts, seeds, time_attr, more, weights):
    data, times = typed_graph(7, 9, 60, seed), time_attr and [(5 * node) % 21 for node in seeds]
    options = {"time_attr": time_attr, "weight_attr": weights} | (more if times else {})
    (batch,) = LaborLoader(
        data, fanouts, ("user", seeds), times, batch_size=5, seed=seed, **options
    )
    assert batch["user"].n_id[: len(seeds)].tolist() == seeds
    oracle.check_attributes(data, batch)
    for hop, fanout in enumerate(fanouts):
        taken, left = defaultdict(lambda: [1]), defaultdict(lambda: [0])  # chances, by source
        for key in data.edge_types:
            store, (row, col) = batch[key], batch[key].edge_index
            ends = torch.stack([batch[key[0]].n_id[row], batch[key[2]].n_id[col]])
            assert ends.equal(data[key].edge_index[:, store.e_id])
            nodes, counts = oracle.identities(batch[key[2]]), batch[key[2]].num_sampled_nodes
            for position in range(sum(counts[:hop]), sum(counts[: hop + 1])):
                node, tree = nodes[position]
                allowed, _ = oracle.visible(data, key, node, times and times[tree], options)
                drawn = store.e_id[col == position].tolist()
                assert len(set(drawn)) == len(drawn) and set(drawn) <= set(allowed)
                norms = dict(zip(drawn, store.edge_norm[col == position].tolist()))
                sizes = data[key].get(weights, torch.ones(60))[allowed].tolist()
                for edge, size, chance in zip(allowed, sizes, chances(sizes, fanout)):
                    source = key[0], int(data[key].edge_index[0, edge])
                    (taken if edge in norms else left)[source].append(chance)
                    if edge in norms:
                        assert norms[edge] == pytest.approx(len(drawn) * size / sum(sizes) / chance)
        for source in {*taken, *left}:
            assert max(left[source]) < min(taken[source]) - 1e-9
    assert len(layers(batch)) == len(fanouts)


@pytest.mark.parametrize("weights", [None, "edge_weight"])
def test_each_edge_has_its_chance_and_the_mean_is_unbiased(weights):
    """Node 0 has a repeated edge, and shares some neighbors with node 1."""
    pairs = [(source, 0) for source in (2, 2, 2, 3, 4, 5, 6, 7)] + [(s, 1) for s in (2, 3, 8, 9)]
    weight = torch.tensor([1, 2, 1, 3, 20, 1, 2, 0.5, 1, 9, 9, 1])
    data = edges(*pairs, x=torch.arange(10.0) ** 2, edge_weight=weight)
    weight, rounds = weight if weights else torch.ones(12), 3000
    loader = LaborLoader(data, [3], batch_sampler=[[0, 1]] * rounds, weight_attr=weights, seed=0)
    counts, means = torch.zeros(12), []
    for batch in loader:
        counts[batch.e_id] += 1
        src, dst = batch.edge_index
        means.append(scatter(batch.edge_norm * batch.x[src], dst, dim_size=2, reduce="mean"))
    expected = [*chances(weight[:8].tolist(), 3), *chances(weight[8:].tolist(), 3)]
    assert weights or expected == pytest.approx([3 / 8] * 8 + [3 / 4] * 4)
    for count, chance in zip(counts.int().tolist(), expected):
        assert binomtest(count, rounds, chance).pvalue > 1e-4
    (src, dst), means = data.edge_index, torch.stack(means)
    whole = scatter(weight * data.x[src], dst) / scatter(weight, dst)
    assert ((means.mean(0) - whole).abs() < 4 * means.std(0) / rounds**0.5).all()


def test_batches_have_as_many_edges_and_fewer_nodes():
    data = plain_graph(1000, 50_000)
    labor, usual = (
        list(kind(data, [5], batch_size=100, seed=0)) for kind in (LaborLoader, NeighborLoader)
    )
    assert sum(batch.num_edges for batch in labor) == pytest.approx(5000, rel=0.1)
    assert sum(b.num_nodes for b in labor) < 0.6 * sum(b.num_nodes for b in usual)


def test_a_node_may_draw_far_more_than_its_fanout():
    """Repeated edges come all together, or not at all."""
    data = edges(*[(1, 0), (2, 0)] * 50, num_nodes=3)
    sizes = {batch.num_edges for batch in LaborLoader(data, [10], [0] * 400, seed=0)}
    assert sizes == {0, 50, 100}


@pytest.mark.parametrize("options", [{}, {"weight_attr": "edge_weight"}, {"input_time": 9}])
def test_partitions_and_an_order_leave_no_trace(options, tmp_path):
    data, names = plain_graph(), {"time_attr": "edge_time", "weight_attr": "edge_weight"}
    options = options | {"batch_size": 32, "shuffle": True, "seed": 0}
    options["time_attr"] = "edge_time" if "input_time" in options else False
    one, three, ordered = (
        LaborLoader(open_graph(stored(data, tmp_path, parts, **names, **more)), [3, 2], **options)
        for parts, more in ((1, {}), (3, {}), (4, {"locality": True}))
    )
    expected = list(one)
    assert same(three, expected) and same(ordered, expected)


def test_a_view_counts_only_the_edges_that_it_shows(tmp_path):
    data = plain_graph()
    is_shown = data.edge_time < 9
    view = open_graph(stored(data, tmp_path)).view(is_shown)
    shown = Data(edge_index=data.edge_index[:, view.to_pyg().e_id], num_nodes=200)
    for ours, expected in zip(*(LaborLoader(g, [2], batch_size=50, seed=0) for g in (view, shown))):
        assert is_shown[ours.e_id].all() and ours.n_id.equal(expected.n_id)
        torch.testing.assert_close(ours.edge_norm, expected.edge_norm)


@pytest.mark.parametrize(
    "options",
    [
        {"replace": True},
        {"disjoint": True},
        {"subgraph_type": "induced"},
        {"temporal_strategy": "last", "time_attr": "born"},
        {"pad": True},
        {"transform_sampler_output": print},
        {"sample_direction": "backward"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_option_without_a_meaning_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LaborLoader(plain_graph(), [2], **options)


def test_the_graphs_own_edge_norm_is_not_replaced():
    data = plain_graph()
    data.edge_norm = torch.zeros(data.num_edges)
    with pytest.raises(ValueError, match="sets 'edge_norm', which is also an attribute"):
        LaborLoader(data, [2])
    assert LaborLoader(data, [-1], attrs=["x"])([0, 1]).edge_norm.unique().tolist() == [1]


@pytest.mark.parametrize("options", [{}, {"time_attr": "edge_time", "input_time": 9}])
def test_seeds_of_several_types_with_all_edges_are_as_usual(options):
    seeds, options = {"item": [4, 4, 7], "user": [2, 9]}, options | {"batch_size": 2}

    def contents(batch):
        """With times, the two loaders list a hop's new nodes in different orders."""
        nodes = {key: oracle.identities(batch[key]) for key in batch.node_types}
        found = {
            key: (batch[key].input_id.tolist(), nodes[key][: batch[key].batch_size])
            for key in nodes
        }
        for key, store in batch.edge_items():
            ends = zip(*store.edge_index.tolist(), store.e_id.tolist())
            found[key] = sorted((nodes[key[0]][row], nodes[key[2]][col], e) for row, col, e in ends)
        return found

    ours, usual = (
        list(map(contents, kind(typed_graph(), [-1, -1], seeds, **options)))
        for kind in (LaborLoader, NeighborLoader)
    )
    assert len(ours) == 3 and ours == usual


def test_a_samplers_options_count_and_belong_to_the_state():
    data = plain_graph()
    loader = LaborLoader(data, None, neighbor_sampler=NeighborSampler(data, [2]), input_id=data.y)
    state, loader.node_sampler.num_neighbors = loader.state_dict(), [-1, -1]
    batch = loader([5])
    assert batch.e_id.equal(NeighborLoader(data, [-1, -1])([5]).e_id)
    assert batch.input_id == data.y[5]
    with pytest.raises(ValueError, match="num_neighbors"):
        loader.load_state_dict(state)
