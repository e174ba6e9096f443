"""Induced subgraphs too large for the oracle."""

from unittest import mock

import pytest
import torch
from torch_geometric.utils import subgraph

from raysample import NeighborLoader
from raysample.kernels import frontier
from tests.graphs import plain_graph


@pytest.mark.parametrize("nodes", [900, 30_000], ids=["more edges than were guessed", "sparse"])
def test_every_edge_among_the_nodes_is_there(nodes):
    data = plain_graph(nodes, 900_000)
    options = {"subgraph_type": "induced", "batch_size": 100, "num_workers": 1, "seed": 0}
    for batch in NeighborLoader(data, [9, 4], range(500), **options):
        *_, expected = subgraph(batch.n_id, data.edge_index, return_edge_mask=True)
        assert batch.e_id.sort().values.equal(expected.nonzero().ravel())
        assert batch.n_id[batch.edge_index].equal(data.edge_index[:, batch.e_id])


@pytest.mark.parametrize("disjoint", [False, True])
def test_partitions_answer_with_few_edges_from_elsewhere(disjoint):
    data = plain_graph(30_000, 900_000)
    options = {"subgraph_type": "induced", "disjoint": disjoint, "batch_size": 100, "seed": 0}
    with mock.patch.object(frontier, "drop_unknown", wraps=frontier.drop_unknown) as drop:
        (batch,) = NeighborLoader(data, [9, 4], range(100), **options)
    read = torch.bincount(data.edge_index[1])[batch.n_id].sum()
    assert 0 <= len(drop.call_args.args[0]) - batch.num_edges < 0.03 * read
