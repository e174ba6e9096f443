"""Partitions on the reader's own node are read in place, and the others through their actors."""

import pickle
from unittest import mock

import pytest

from raysample import open_graph, serve_graph
from raysample.serving import calls
from tests.graphs import same, stored, typed_graph
from tests.loaders.kinds import KINDS, STORED, links, nodes

pytestmark = pytest.mark.usefixtures("local_ray")


def out_edges(graph):
    return nodes(graph, sample_direction="both")


def historical(graph):
    return links(graph, neg_sampling={"mode": "triplet", "amount": 2, "historical": 0.5})


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maps")
    return stored(typed_graph(), folder, 3, locality=True, out_edges=True, **STORED)


def test_only_the_actors_of_partitions_that_are_not_mapped_are_called(path):
    with serve_graph(path, cache_bytes=0) as graph:
        for far in set(), {1}:
            for part in far:  # as if it were on another node
                graph.partitions._maps.give_up(part)
            for make in *KINDS, out_edges, historical:
                served, local = make(graph), make(open_graph(path))
                with mock.patch.object(calls, "call", wraps=calls.call) as call:
                    assert same([served(range(20))], [local(range(20))])
                assert {part for asked in call.call_args_list for part in asked.args[0]} == far


def test_a_process_that_is_sent_a_graph_again_keeps_its_maps(path):
    with serve_graph(path) as graph:
        sent = pickle.dumps(graph)
        first = pickle.loads(sent).partitions.mapped
        assert len(first) == 3 and pickle.loads(sent).partitions.mapped is first
        pickle.loads(sent).close()
        assert pickle.loads(sent).partitions.mapped is not first
