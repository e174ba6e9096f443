import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raysample import LinkNeighborLoader, NeighborLoader, open_graph
from raysample.pipeline.epoch import Start
from tests.graphs import community_graph, same, stored, typed_graph
from tests.loaders.kinds import KINDS, STORED

DATA = community_graph(4, 50, 2000, inside=0.97)


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    """By their number of partitions."""
    folder = tmp_path_factory.mktemp("near")
    return {parts: open_graph(stored(DATA, folder, parts, locality=True)) for parts in (1, 3, 4)}


def shares(loader, ranks, near=True, mapped=None):
    """What `prepare_loader` returns on each rank."""
    stretches = loader.near_stretches(mapped or [[]] * ranks) if near and ranks > 1 else None
    return [
        loader.shard(rank, ranks, 0, None, Start(), stretches[rank] if stretches else None)
        for rank in range(ranks)
    ]


def shuffled(graph, size=200, **options):
    return NeighborLoader(graph, [2], range(size), shuffle=True, seed=0, attrs=["y"], **options)


@settings(max_examples=60)
@given(
    st.integers(0, 200),
    st.integers(1, 12),
    st.lists(
        st.tuples(st.integers(1, 5), st.booleans(), st.integers(0, 4)), min_size=1, max_size=4
    ),
)
def test_each_input_comes_once_however_often_the_ranks_change(graphs, size, batch_size, legs):
    state, seen = None, []
    for number, (ranks, near, steps) in enumerate(legs):
        loaders = shares(
            shuffled(graphs[(1, 3, 4)[number % 3]], size, batch_size=batch_size), ranks, near
        )
        is_last, counts, states = number == len(legs) - 1, set(), []
        for loader in loaders:
            if state:
                loader.load_state_dict(json.loads(json.dumps(state)))
            batches = iter(loader)
            counts.add(len(batches))
            for _ in range(len(batches) if is_last else min(steps, len(batches))):
                seen += next(batches).input_id.tolist()
            states.append(loader.state_dict())
        assert len(counts) == 1 and all(one == states[0] for one in states)
        state = states[0]
    assert sorted(seen) == list(range(size))


def test_each_rank_shuffles_inputs_that_lie_together(graphs):
    def purity(labels):
        return np.bincount(labels).max() / len(labels)

    links = LinkNeighborLoader(graphs[3], [1], batch_size=99, shuffle=True)
    for share in shares(links, 4):
        assert purity(np.concatenate([b.y[b.edge_label_index[0]] for b in share])) > 0.75
    for near in (True, False):
        for share in shares(shuffled(graphs[3], batch_size=50), 4, near):
            (first,), (second,) = share, share
            assert (purity(first.y[:50]) > 0.75) == near and not first.input_id.equal(
                second.input_id
            )
            assert (set(first.input_id.tolist()) == set(second.input_id.tolist())) == near


def test_ranks_take_the_stretch_on_their_machine_and_a_step_stays_the_same(graphs):
    loader, mapped = shuffled(graphs[4], batch_size=8), [[2], [0], [3], [1]]
    assert loader.near_stretches(mapped) == [2, 0, 3, 1]
    assert sorted(loader.near_stretches([[2, 3], [0, 1], [0, 1], [2, 3]])[1:3]) == [0, 1]
    elsewhere = shares(shuffled(graphs[3], batch_size=8), 4)
    for share, (part,) in zip(shares(loader, 4, mapped=mapped), mapped):
        assert same(share, elsewhere[part])


def test_without_near_shares_an_order_leaves_no_trace(graphs):
    for near, options in [
        (False, {"shuffle": True}),
        (True, {}),
        (True, {"sampler": [5, 3, 9, 1]}),
    ]:
        ordered, plain = (
            NeighborLoader(g, [2], batch_size=2, **options) for g in (graphs[3], DATA)
        )
        assert all(same(*pair) for pair in zip(shares(ordered, 2, near), shares(plain, 2)))


@pytest.mark.parametrize("make", KINDS)
def test_every_kind_resumes_a_near_share_exactly(tmp_path, make):
    graph = open_graph(stored(typed_graph(), tmp_path, locality=True, **STORED))
    (_, first), (_, second) = (shares(make(graph), 2) for _ in "ab")
    batches = iter(first)
    next(batches), next(batches)
    second.load_state_dict(state := first.state_dict())
    second.set_epoch(0)
    assert state["deals"] == [[0, 2]] and same([*batches, *first], [*second, *second])


def test_an_epoch_that_began_with_one_shuffle_ends_with_it(graphs):
    old, new = (shares(shuffled(graph, batch_size=8), 2)[1] for graph in (DATA, graphs[4]))
    batches = iter(old)
    next(batches), next(batches)
    new.load_state_dict(old.state_dict())
    assert same(batches, new) and not same(old, new)


def test_a_near_state_needs_its_order(graphs):
    share = shares(shuffled(graphs[4], batch_size=8), 2)[0]
    next(iter(share))
    with pytest.raises(ValueError, match="different 'locality order'"):
        shuffled(DATA, batch_size=8).load_state_dict(share.state_dict())
