"""Evaluation, out-edges and several types give the same batches on every way to a trainer."""

import pickle
from itertools import islice

import pytest
import torch

from raysample import LinkNeighborLoader, NeighborLoader, open_graph, serve_graph
from tests.graphs import FOLLOWS, RATED, RATES, same, stored, typed_graph
from tests.loaders.kinds import STORED

COMMON = {"batch_size": 100, "shuffle": True, "seed": 0}
HISTORICAL = {"mode": "triplet", "amount": 3, "historical": 0.5}


def seeds_both_ways(graph):
    seeds = {"user": None, "item": range(50)}
    options = COMMON | {"batch_size": 20}
    return NeighborLoader(graph, [3, 2], seeds, 12, sample_direction="both", **options)


def fixed_historical(graph):
    links = [RATES, RATED]
    return LinkNeighborLoader(graph, [2], links, neg_sampling=HISTORICAL, resample=False, **COMMON)


def historical_in_a_view(graph):
    view = graph.view({RATES: torch.arange(500) % 3 > 0})
    return LinkNeighborLoader(
        view, [2], RATES, neg_sampling=HISTORICAL, sample_direction="backward", **COMMON
    )


def given_backward(graph):
    rows = [list(range(link % 4)) for link in range(250)]
    return LinkNeighborLoader(
        graph, [2, 2], [RATES, FOLLOWS], neg_candidates={FOLLOWS: rows}, time_attr=False,
        sample_direction="backward", **COMMON,
    )  # fmt: skip


KINDS = [seeds_both_ways, fixed_historical, historical_in_a_view, given_backward]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """In a locality order, and by id."""
    folder = tmp_path_factory.mktemp("stores")
    return [
        stored(typed_graph(), folder, parts, locality=parts > 1, out_edges=True, **STORED)
        for parts in (2, 1)
    ]


@pytest.fixture(scope="module")
def served(local_ray, paths):
    with serve_graph(paths[0], local_reads=False) as graph:
        yield graph


@pytest.mark.parametrize("make", KINDS)
def test_actors_and_ray_data_leave_no_trace(make, paths, served):
    loader, local = make(served), make(open_graph(paths[1]))
    expected = [*local, *local]
    assert same([*loader, *loader], expected)
    assert same(loader.iter_batches(loader.to_dataset(2, features=True)), expected)


@pytest.mark.parametrize("make", KINDS)
def test_a_state_or_a_pickle_resumes_exactly(make, paths):
    first, resumed = (make(open_graph(path)) for path in paths)
    list(islice(batches := iter(first), 2))
    resumed.load_state_dict(first.state_dict())
    copied, expected = pickle.loads(pickle.dumps(resumed)), [*batches, *first]
    assert all(same([*loader, *loader], expected) for loader in (resumed, copied))


@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("near", [False, True])
def test_ranks_share_out_every_input(make, near, paths):
    def inputs(loaders):
        stores = (store for loader in loaders for batch in loader for store in batch.stores)
        return sorted((s._key, n) for s in stores if "input_id" in s for n in s.input_id.tolist())

    whole = make(open_graph(paths[0]))
    stretches = whole.near_stretches([[0], [1], [1]]) if near else [None] * 3
    start = whole.share_start()
    shares = [whole.shard(rank, 3, 0, None, start, stretches[rank]) for rank in range(3)]
    assert inputs(shares) == inputs([whole])
    assert same(shares[1], shares[1]) == (make is fixed_historical)
