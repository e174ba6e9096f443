"""A layer with more edges than cells, under cuSPARSE's rule but on the CPU."""

import pickle

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.nn import SAGEConv

from raysample import NeighborLoader, layers
from raysample.batch.sparse import Crowded
from tests.graphs import edges, plain_graph


class AsCusparse(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        for one in args if "mm" in str(func) else ():
            if torch.is_tensor(one) and one.layout in (torch.sparse_csr, torch.sparse_csc):
                assert len(one.values()) <= one.size(0) * one.size(1), "nnz > matrix size"
        return func(*args, **kwargs or {})


@pytest.fixture
def batch():
    data = edges((1, 0), (2, 0), x=torch.randn(3, 5))
    return NeighborLoader(data, [15], replace=True, seed=0)([0])


@pytest.mark.parametrize("aggr", ["mean", "sum"])
def test_outputs_and_gradients_count_every_repeat(batch, aggr, monkeypatch):
    def through(adjacency):
        h = conv((x, x[:1]), adjacency)
        return h, *torch.autograd.grad(h.square().sum(), x)

    (layer,), conv = layers(batch), SAGEConv(5, 8, aggr).double()
    x = batch.x.double().requires_grad_()
    expected = through(layer.edge_index)
    torch.testing.assert_close(through(layer.adj_t.to(x.dtype)), expected)
    monkeypatch.setattr(Crowded, "is_cuda", True, raising=False)
    with AsCusparse():
        torch.testing.assert_close(through(layer.adj_t.to(x.dtype)), expected)


def test_plain_products_and_their_transposes(batch, monkeypatch):
    (layer,) = layers(batch)
    counts = layer.edge_index[0].bincount(minlength=3)[None].float()
    monkeypatch.setattr(Crowded, "is_cuda", True, raising=False)
    with AsCusparse():
        torch.testing.assert_close(layer.adj_t @ batch.x, counts @ batch.x)
        torch.testing.assert_close(layer.adj_t.t() @ batch.x[:1], counts.T @ batch.x[:1])


def test_it_can_be_pickled_and_printed(batch):
    (layer,) = layers(batch)
    copy = pickle.loads(pickle.dumps(layer.adj_t))
    assert type(copy) is Crowded and copy.col_indices().equal(layer.edge_index[0])
    assert "nnz=15" in repr(copy)


def test_any_other_layer_is_a_plain_tensor():
    (layer,) = layers(NeighborLoader(plain_graph(), [3])(list(range(9))))
    assert type(layer.adj_t) is torch.Tensor
