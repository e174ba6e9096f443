"""Draws have exactly the stated distribution."""

from collections import Counter
from itertools import permutations

import pytest
import torch
from scipy.stats import chisquare

import raysample
from tests.graphs import edges, stored


def star(degree, **attributes):
    return edges(*((i + 1, 0) for i in range(degree)), num_nodes=degree + 1, **attributes)


def draws(data, fanout, count, **options):
    """The edge ids that each of many copies of the centre draws."""
    (batch,) = raysample.NeighborLoader(
        data, [fanout], [0] * count, batch_size=count, seed=0, **options
    )
    return batch.e_id.view(count, -1)


def fits(observed, chances):
    counts = Counter(observed)
    assert set(counts) <= set(chances)
    total = sum(chances.values())
    expected = [chance / total * len(observed) for chance in chances.values()]
    return chisquare([counts[key] for key in chances], expected).pvalue > 1e-3


def test_a_hub_is_sampled_uniformly():
    assert fits(draws(star(40_000), 10, 100_000).view(-1).tolist(), dict.fromkeys(range(40_000), 1))


@pytest.mark.parametrize(
    "weights", [None, [1, 2, 3, 10], [5, 0, 1, 1, 9, 2, 0, 3], [1e15, 1, 2, 3, 4]]
)
@pytest.mark.parametrize("replace", [False, True])
def test_pairs_follow_successive_draws(weights, replace):
    own = weights or [1] * 4
    data = star(len(own), w=torch.tensor(own, dtype=torch.float64))
    found = draws(data, 2, 30_000, replace=replace, weight_attr=weights and "w")
    chances = Counter()
    for i, j in [*permutations(range(len(own)), 2), *((i, i) for i in range(len(own) * replace))]:
        chances[frozenset((i, j))] += (
            own[i] / sum(own) * own[j] / (sum(own) - own[i] * (not replace))
        )
    chances = {pair: chance for pair, chance in chances.items() if chance > 1e-9}
    observed = [frozenset(pair) for pair in found.tolist()]
    assert fits(observed, chances) if len(chances) > 1 else set(observed) == set(chances)


@pytest.mark.parametrize("fanout", [2, -1])
def test_weight_zero_is_never_drawn(fanout):
    data = star(3, w=torch.tensor([0.0, 0, 1]))
    assert draws(data, fanout, 50, weight_attr="w").tolist() == [[2]] * 50


@pytest.mark.parametrize("bad", [-1.0, float("inf"), float("nan")])
def test_bad_weights_are_refused(bad):
    with pytest.raises(ValueError, match=f"'w' holds the weight {bad}"):
        draws(star(3, w=torch.tensor([1, bad, 1])), 1, 1, weight_attr="w")


def test_weights_within_a_time_window():
    data = star(60, w=torch.arange(60.0), t=torch.arange(60))
    found = draws(data, 1, 30_000, weight_attr="w", time_attr="t", input_time=40, time_window=20)
    assert fits(found.view(-1).tolist(), {i: i for i in range(20, 41)})


@pytest.mark.parametrize("every", [2, 25])
def test_a_view_keeps_fan_outs_full_and_uniform(every, tmp_path):
    view = raysample.open_graph(stored(star(200), tmp_path)).view(torch.arange(200) % every == 0)
    found = draws(view, 3, 10_000)
    assert found.size(1) == 3 and fits(
        found.view(-1).tolist(), dict.fromkeys(range(0, 200, every), 1)
    )


def test_an_augmented_view_keeps_fan_outs_full_and_uniform():
    data = edges(*((i % 7, 0) for i in range(100)), num_nodes=7)
    (view,) = raysample.MultiViewLoader(
        data, aug_types=[["add_edge:ratio=2", "drop_edge:p=0.6"]], seed=0
    ).get_aug_graphs()
    explicit = view.to_pyg()
    surviving = explicit.e_id[explicit.edge_index[1] == 0].tolist()
    found = draws(view, 4, 10_000)
    assert min(surviving) < 100 <= max(surviving) and found.size(1) == 4
    assert fits(found.view(-1).tolist(), dict.fromkeys(surviving, 1))


@pytest.mark.parametrize("stop", [3, 63, 64, 65, 128, 500])
def test_a_long_run_of_hidden_edges_ends_where_it_should(stop, tmp_path):
    data = star(1000, edge_time=torch.arange(1000))
    view = raysample.open_graph(stored(data, tmp_path, time_attr="edge_time")).view((None, stop))
    options = {"input_time": 2000, "temporal_strategy": "last"}
    assert draws(view, 3, 1, **options).tolist() == [[stop - 3, stop - 2, stop - 1]]
    assert draws(view, -1, 1).tolist() == [list(range(stop))]
