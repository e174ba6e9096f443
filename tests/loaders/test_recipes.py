"""Users' own recipes."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raysample
from raysample import Edges, NeighborLoader, RecipeLoader, open_graph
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
