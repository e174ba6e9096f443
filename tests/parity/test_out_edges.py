"""Out-edges against PyG's own samplers, in an environment with pyg-lib.

With types, and from its bidirectional sampler, PyG's `e_id` does not match its own `edge_index`.
So there only the pairs are compared.
"""

import pytest
import torch
from torch_geometric.loader import NodeLoader
from torch_geometric.sampler import BidirectionalNeighborSampler, NeighborSampler

import raysample
from tests.graphs import pairs_of
from tests.parity.test_parity import described, graph, peers  # noqa: F401 (a fixture)

pytestmark = pytest.mark.parity
SEEDS = torch.tensor([3, 11, 7])


@pytest.mark.parametrize("typed", [False, True])
def test_backward_is_pygs(typed):
    data, seeds = graph(typed, 0), ("user", SEEDS) if typed else SEEDS
    sampler = NeighborSampler(data, [-1, -1], sample_direction="backward")
    (theirs,) = NodeLoader(data, sampler, seeds, batch_size=3)
    (ours,) = raysample.NeighborLoader(
        data, [-1, -1], seeds, sample_direction="backward", batch_size=3
    )
    if not typed:
        assert described(ours) == described(theirs)
    for key in data.edge_types if typed else ():
        assert sorted(pairs_of(ours, key)) == sorted(pairs_of(theirs, key))
        assert ours[key].num_sampled_edges == theirs[key].num_sampled_edges


def test_both_has_the_nodes_and_edges_of_pygs_bidirectional_sampler():
    data = graph(False, 0)
    (theirs,) = NodeLoader(data, BidirectionalNeighborSampler(data, [-1, -1]), SEEDS, batch_size=3)
    (ours,) = raysample.NeighborLoader(data, [-1, -1], SEEDS, sample_direction="both", batch_size=3)
    assert sorted(ours.n_id.tolist()) == sorted(theirs.n_id.tolist())
    assert set(pairs_of(ours)) == set(pairs_of(theirs))
