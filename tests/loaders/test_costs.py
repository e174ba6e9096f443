"""Memory follows the batch, and what cannot fit is refused."""

import time
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data, HeteroData

import raysample
from raysample import LinkNeighborLoader, NeighborLoader, NeighborSampler, open_graph
from raysample.kernels import buffers
from raysample.pipeline import threads
from raysample.sampling import draws, hubs
from raysample.store import runs
from raysample.store.capacity import MEMORY
from tests.graphs import RATES, frozen, plain_graph, same, stored, typed_graph
from tests.serving.processes import soon


def peak_bytes(work):
    work()  # which compiles
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("nodes", [None, "train_mask"])
@pytest.mark.parametrize("when", [None, 5])
def test_a_first_batch_takes_no_memory_for_each_node(tmp_path, nodes, when):
    count, edges = 3_000_000, torch.arange(200).view(2, -1)
    data = Data(edge_index=edges, born=torch.arange(count) % 9, train_mask=torch.arange(count) < 99)
    data.num_nodes = count
    graph = open_graph(stored(data, tmp_path, 2, time_attr="born"))

    def first_batch():
        loader = NeighborLoader(graph, [2], nodes, when, batch_size=1024, shuffle=True)
        loader([0, 1]), loader.state_dict()
        LinkNeighborLoader(graph, [2], edges, None, 5, neg_sampling="binary")([0, 1])

    assert peak_bytes(first_batch) < 1.5 * count


@pytest.mark.parametrize("when", [None, 5])
def test_all_nodes_are_the_same_inputs_as_their_list(when):
    options = {
        "input_time": when,
        "time_attr": "born",
        "batch_size": 30,
        "shuffle": True,
        "seed": 0,
    }
    unlisted, listed = (
        NeighborLoader(plain_graph(), [2], n, **options) for n in (None, range(200))
    )
    assert unlisted.state_dict() == listed.state_dict() and same(unlisted, listed)


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: NeighborLoader(plain_graph(), [-1, 3], **options),
        lambda **options: NeighborLoader(
            typed_graph(), [3, 3], "user", subgraph_type="induced", **options
        ),
        lambda **options: LinkNeighborLoader(
            typed_graph(), [2], RATES, neg_sampling="binary", **options
        ),
        lambda **options: raysample.MultiViewLoader(plain_graph(), fanouts=[4, 4], **options),
    ],
)
def test_groups_that_have_no_room_are_split_and_give_the_same_batches(make, monkeypatch):
    expected = list(make(batch_size=4, seed=0))
    monkeypatch.setattr(threads, "_SAMPLING_BYTES", 20_000)
    assert same(loader := make(batch_size=4, seed=0), expected)
    assert loader._threads.fitting_steps < 20


def test_what_cannot_fit_is_refused_before_its_memory_is_taken():
    data = plain_graph()
    wide = Data(edge_index=data.edge_index, x=torch.zeros(200, 100_000))
    requests = {
        "'num_neighbors'": lambda: NeighborLoader(data, [2**24], replace=True)(
            np.zeros(MEMORY // 2**26, int)
        ),
        "'amount'": lambda: LinkNeighborLoader(data, [1], neg_sampling=("binary", 2**20))(
            np.zeros(MEMORY // 2**22, int)
        ),
        "'attrs'": lambda: NeighborLoader(wide, [], disjoint=True)(np.zeros(MEMORY // 10**5, int)),
    }
    for argument, request in requests.items():

        def refused(argument=argument, request=request):
            with pytest.raises(ValueError, match=rf"at least [\d,.]+ GB.*Lower.*{argument}"):
                request()

        assert peak_bytes(refused) < MEMORY / 100


def test_an_idle_pool_gives_its_memory_back(monkeypatch):
    monkeypatch.setattr(buffers, "SWEEP_SECONDS", 0.1)
    pool = buffers.keep()
    buffers.empty(2**28 + 1, np.uint8)
    assert pool.idle[2**29] and soon(lambda: not pool.idle[2**29])


@settings(max_examples=25)
@given(st.integers(0, 99), st.booleans(), st.booleans(), st.sampled_from([None, 4]))
def test_shortcuts_around_hubs_change_no_batch(seed, is_view, weighted, window):
    data = plain_graph(30, 1500, seed)
    options = {"time_attr": ("born", "edge_time"), "time_window": window, "seed": 0}
    options |= {"weight_attr": "edge_weight" if weighted else None, "subgraph_type": "induced"}

    def batches():
        graph = NeighborSampler(data, [], **options).graph
        graph = graph.view(torch.arange(1500) % 3 > 0) if is_view else graph
        pairs, when = data.edge_index[:, :60], data.edge_time[:60]
        links = LinkNeighborLoader(
            graph, [2], pairs, None, when, neg_sampling=("binary", 9), **options
        )
        return frozen([links(range(60)), NeighborLoader(graph, [2, 2], **options)(range(30))])

    expected = batches()
    with (
        mock.patch.multiple(hubs, LONG=1, WORTHWHILE=1),
        mock.patch.object(hubs, "_shortened", wraps=hubs._shortened) as shortened,
        mock.patch.object(draws, "_LONG_COLUMNS", 0),
        mock.patch.object(runs, "RUN_EDGES", 64),
    ):
        assert batches() == expected and shortened.called


def test_negatives_are_found_where_few_pairs_are_left():
    is_edge = torch.rand(300, 300, generator=torch.Generator().manual_seed(0)) > 3e-4
    data = HeteroData({"a": {"num_nodes": 300}, "b": {"num_nodes": 300}})
    data["a", "to", "b"].edge_index = is_edge.nonzero().T
    batch = LinkNeighborLoader(data, [1], ("a", "to", "b"), neg_sampling="binary")(range(500))
    src, dst = batch["to"].edge_label_index[:, 500:]
    found = set(zip(batch["a"].n_id[src].tolist(), batch["b"].n_id[dst].tolist()))
    assert found == set(map(tuple, (~is_edge).nonzero().tolist()))


def test_weights_that_change_in_place_are_ranked_anew():
    sampler, weight = NeighborSampler(raysample.ring_graph(50), []), torch.zeros(50)
    for node in (20, 30):
        weight.zero_()[node] = 1
        assert sampler.sample_negatives([0], amount=3, dst_weight=weight).tolist() == [[node] * 3]


def test_leaving_a_pass_calls_off_the_work_that_waits():
    def wait_for_ever(number):
        while number:
            threads.waiting.stop_if_called_off()
            time.sleep(0.01)

    results, began = threads._ahead(wait_for_ever, range(9), 2), time.monotonic()
    next(results)
    results.close()
    assert time.monotonic() - began < 5
