"""Users' own recipes."""

import threading
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raysample
from raysample import Edges, NeighborLoader, RecipeLoader, open_graph
from raysample.kernels.ragged import Ragged
from raysample.sampling.block import Group
from raysample.sampling.partitions import LocalPartitions
from tests import oracle
from tests.graphs import pairs_of, plain_graph, same, stored, typed_graph
from tests.loaders.recipes import Neighbors


@given(
    st.integers(0, 99),
    st.lists(st.integers(-1, 3), max_size=3),
    st.lists(st.integers(0, 6), min_size=1, max_size=5, unique=True),
    st.sampled_from([None, ("edge_time",), ("born", "edge_time")]),
    st.sampled_from([None, "edge_weight"]),
)
def test_neighbor_sampling_as_a_recipe_obeys_the_oracle(seed, fanouts, seeds, time_attr, weights):
    data, options = typed_graph(7, 9, 60, seed), {"time_attr": time_attr, "weight_attr": weights}
    times = time_attr and [(5 * node) % 21 for node in seeds]
    recipe = Neighbors(tuple(fanouts))
    (batch,) = RecipeLoader(data, recipe, ("user", seeds), times, batch_size=5, **options)
    assert batch["user"].n_id[: len(seeds)].tolist() == seeds
    oracle.check_directional(data, batch, dict.fromkeys(data.edge_types, fanouts), times, options)
    oracle.check_attributes(data, batch)


@dataclass(frozen=True)
class Calls:
    function: object

    def sample(self, hops):
        return self.function(hops)


def test_a_recipe_follows_a_view_and_gives_pygs_fields(tmp_path):
    data = plain_graph()
    view = open_graph(stored(data, tmp_path)).view(data.edge_time < 9)
    every = Calls(lambda hops: [hops.ask(hops.seeds, -1)])
    assert same(
        *(
            kind(view, how, batch_size=50)
            for kind, how in ((RecipeLoader, every), (NeighborLoader, [-1]))
        )
    )


def test_made_up_edges_have_no_id_and_attributes_of_zero():
    recipe = Calls(lambda hops: [Edges(hops.rng.integers(200, size=3), hops.seeds[::-1])])
    loader = RecipeLoader(plain_graph(), recipe, [7, 7, 3, 9], batch_size=4, seed=0)
    (first,), (second,) = loader, loader
    assert first.n_id[:4].tolist() == [7, 7, 3, 9] and first.edge_index[1].tolist() == [0, 1, 2, 3]
    assert first.edge_index[0, 0] == first.edge_index[0, 1]
    assert first.e_id.tolist() == [-1] * 4 and not first.edge_attr.any()
    assert pairs_of(first) != pairs_of(second) and raysample.layers(first)[0].num_dst == 4


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (lambda hops: [hops.ask([200], 1)], {}, "'nodes' holds the id 200"),
        (lambda hops: [hops.ask(hops.seeds, -2)], {}, "'fanout' must be at least -1"),
        (lambda hops: [Edges(np.array([1]), np.array([2]))], {}, "hop 1 must end in"),
        (lambda hops: [hops.ask(hops.seeds, 1)] * 2, {}, "hop 2 must end in"),
        (lambda hops: [Edges([200], [0])], {}, "holds the id 200"),
        (lambda hops: [Edges([1, 2], [0])], {}, "vectors of one length"),
        (lambda hops: [Edges([1], [0], [1500])], {}, "'e_id' holds the id 1500"),
        (lambda hops: [Edges([1], [0], seed=[0])], {"time_attr": "born"}, "may lie in its future"),
        (lambda hops: [Edges([0], [0], [7], [0])], {"time_attr": "born"}, "may lie in its future"),
        (lambda hops: hops.ask(hops.seeds, 1), {}, "must be a list of `Edges`"),
        (lambda hops: [hops.ask(hops.seeds, 1)], {"time_attr": "born"}, "'seed' must hold 1"),
    ],
)
def test_a_recipes_mistakes_are_named(function, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        next(iter(RecipeLoader(plain_graph(), Calls(function), **options)))


def test_a_recipes_fields_are_its_identity():
    with pytest.raises(TypeError, match="'recipe' must be a frozen dataclass"):
        RecipeLoader(typed_graph(), print, "user")
    first, second = (RecipeLoader(typed_graph(), Neighbors((n,)), "user") for n in (1, 2))
    with pytest.raises(ValueError, match="different 'recipe.fanouts'"):
        second.load_state_dict(first.state_dict())
    one, other = np.zeros(9999), np.arange(9999) == 5000  # which `repr` leaves out
    first, second = (RecipeLoader(plain_graph(), Calls({"a": [x * 1.0]})) for x in (one, other))
    with pytest.raises(ValueError, match="different 'recipe.function'"):
        second.load_state_dict(first.state_dict())


def test_a_made_up_edge_has_no_entry_of_a_list():
    data = plain_graph()
    data.edge_name = [str(edge) for edge in range(data.num_edges)]
    batch = next(iter(RecipeLoader(data, Calls(lambda hops: [Edges([1, 2], [0, 0], [-1, 4])]))))
    assert batch.edge_name == [None, "4"]


def test_a_recipe_may_go_back_on_its_hops():
    def second_thoughts(hops):
        hops.frontier([Edges([7], [0]), Edges([8], [7])])
        first = [Edges([5, 3], [0, 0], norm=[2.0, 0.5]), Edges([3], [0])]
        assert hops.frontier([first])[0].tolist() == [5, 3]
        return [first, Edges([0], [3])]

    batch = RecipeLoader(plain_graph(), Calls(second_thoughts))([0])
    assert batch.n_id.tolist() == [0, 5, 3] and batch.edge_norm.tolist() == [2, 0.5, 1, 1]


def wander(hops):
    """Batches differ in how often and how they ask."""
    found = []
    for _ in range(hops.rng.integers(1, 4)):
        nodes, _ = hops.frontier(found)
        found.append(hops.ask(nodes, int(hops.rng.integers(3)), replace=hops.seeds[0] % 2))
    return found


def sample_steps(function, needs_calls, draw=LocalPartitions.draw):
    """Eighty steps as one group, and the number of calls to the partitions."""
    recipe = RecipeLoader(plain_graph(), Calls(function))._recipe()
    group = Group(Ragged.of_matrix(np.arange(160).reshape(80, 2)), np.arange(80), np.zeros(80, int))
    with (
        mock.patch.object(LocalPartitions, "needs_calls", needs_calls),
        mock.patch.object(LocalPartitions, "draw", autospec=True, side_effect=draw) as calls,
    ):
        block = recipe.sample(group)
    return {
        name: [part.tolist() for part in rows] for name, rows in block.items()
    }, calls.call_count


def test_batches_share_their_calls_to_actors():
    (alone, many), (together, few) = sample_steps(wander, False), sample_steps(wander, True)
    assert together == alone and few < many / 3


@pytest.mark.parametrize("where", ["recipe", "partitions"])
def test_an_error_leaves_no_batch_waiting(where):
    def fails_once(hops):
        hops.ask(hops.seeds, 1)
        return [hops.ask(hops.seeds, 1 // int(hops.seeds[0] != 10))]

    arguments = (fails_once, True) if where == "recipe" else (wander, True, ZeroDivisionError)
    with pytest.raises(ZeroDivisionError):
        sample_steps(*arguments)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("recipe")]
