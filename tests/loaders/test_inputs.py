"""The forms in which a graph may come."""

import numpy as np
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData, TensorAttr
from torch_geometric.testing import MyFeatureStore, MyGraphStore
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import to_torch_csr_tensor

from raysample import LinkNeighborLoader, NeighborLoader, layers, open_graph
from tests.graphs import pairs_of, plain_graph, same, stored, typed_graph


def first(data, seeds=None, **options):
    return next(iter(NeighborLoader(data, [-1, -1], seeds, batch_size=5, seed=0, **options)))


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_feature_and_graph_stores(layout, dtype, tmp_path):
    data, key = plain_graph().coalesce(), ("v", "to", "v")
    features, graph = MyFeatureStore(), MyGraphStore()
    for name in ("x", "born"):
        features.put_tensor(data[name], group_name="v", attr_name=name, index=None)
    adjacency = to_torch_csr_tensor(
        data.edge_index.flip(0) if layout == "csc" else data.edge_index, size=200
    )
    compressed = adjacency.crow_indices(), adjacency.col_indices()
    index = {"coo": data.edge_index, "csr": compressed, "csc": compressed[::-1]}[layout]
    graph.put_edge_index(
        tuple(own.to(dtype) for own in index), edge_type=key, layout=layout, size=(200, 200)
    )
    expected = first(data, time_attr="born")
    for source in (
        (features, graph),
        open_graph(stored((features, graph), tmp_path, time_attr="born")),
    ):
        batch = first(source, TensorAttr("v"), time_attr="born")
        assert sorted(pairs_of(batch, key)) == sorted(pairs_of(expected))
        assert batch["v"].x.equal(data.x[batch["v"].n_id])
    assert len(LinkNeighborLoader((features, graph), [1], key)) == data.num_edges


def test_stores_without_types():
    data, features, graph = plain_graph(), MyFeatureStore(), MyGraphStore()
    features.put_tensor(data.x, group_name=None, attr_name="x", index=None)
    graph.put_edge_index(tuple(data.edge_index), edge_type=None, layout="coo", size=(200, 200))
    batch = first((features, graph), torch.arange(5))
    assert isinstance(batch, Data) and batch.x.equal(first(data).x)


@pytest.mark.parametrize(
    "convert", [torch.Tensor.int, EdgeIndex, lambda e: e.T.contiguous().T, torch.Tensor.numpy]
)
def test_forms_of_edge_index(convert):
    data = plain_graph()
    assert same(
        [first(plain_graph().update({"edge_index": convert(data.edge_index)}))], [first(data)]
    )


def test_features_are_read_where_they_are(tmp_path):
    data = plain_graph()
    np.save(tmp_path / "x.npy", data.x.numpy())
    data.mapped, data.strided = np.load(tmp_path / "x.npy", mmap_mode="r"), data.x[:, ::2]
    data.learned, data.sparse = torch.nn.Parameter(data.x.clone()), data.x.to_sparse()
    data.pos = torch.cat([data.x, data.x])  # more rows than nodes
    loader = NeighborLoader(data, [2], batch_size=7)
    data.x += 1
    batch = next(iter(loader))
    rows = plain_graph().x[batch.n_id]
    assert batch.x.equal(rows + 1) and batch.strided.equal(batch.x[:, ::2])
    assert all(
        own.equal(rows) for own in (batch.mapped, batch.learned, batch.sparse.to_dense(), batch.pos)
    )
    batch.learned.sum().backward()
    assert data.learned.grad.any(1).nonzero().view(-1).equal(batch.n_id.sort().values)


def test_a_script_may_change_the_loaders_data():
    loader = NeighborLoader(plain_graph(), [2], batch_size=7)
    del loader.data.x, loader.data.y
    loader.data.num_nodes, loader.data.n_id = 200, torch.arange(200) + 1000
    batch = next(iter(loader))
    assert "x" not in batch and batch.n_id[0] == 1000 and batch.num_nodes == len(batch.n_id)


def test_a_tensor_frame():
    import torch_frame

    data, kind = plain_graph(), torch_frame.numerical
    data.tf = torch_frame.TensorFrame({kind: data.x}, {kind: list("abcde")})
    batch = first(data)
    assert batch.tf.feat_dict[kind].equal(batch.x)


def test_an_adjacency_matrix_comes_back_as_one(tmp_path):
    data = plain_graph().coalesce()
    adj_t = to_torch_csr_tensor(data.edge_index.flip(0), data.edge_weight + 1, size=200)
    source = Data(x=data.x, adj_t=adj_t)
    batch = first(source)
    inner = sum(batch.num_sampled_nodes[:2])
    assert batch.adj_t.to_dense()[:inner].equal(adj_t.to_dense()[batch.n_id[:inner]][:, batch.n_id])
    assert layers(batch)[0].adj_t.to_dense().equal((batch.adj_t.to_dense()[:inner] > 0).float())
    assert open_graph(stored(source, tmp_path)).to_pyg().edge_weight.equal(adj_t.values())


def test_an_adjacency_matrix_beside_edge_index_stays_beside_it():
    data = Data(x=torch.ones(200, 1), edge_index=plain_graph().edge_index).coalesce()
    data.edge_weight = torch.rand(data.num_edges)
    data = ToSparseTensor(remove_edge_index=False, layout=torch.sparse_csr)(data.sort(False))
    batch = next(iter(NeighborLoader(data, [3, 3], batch_size=9)))
    assert batch.adj_t.col_indices().equal(batch.edge_index[0])
    assert batch.adj_t.values().equal(batch.edge_weight)


def test_edges_in_adj_are_not_taken_for_none():
    with pytest.raises(ValueError, match="edges are in 'adj'"):
        NeighborLoader(Data(x=torch.ones(4, 1), adj=torch.eye(4).to_sparse_csr()), [2])


def test_pygs_other_spellings():
    data, mask = typed_graph(), torch.arange(60) % 2 == 0
    fanouts = {key: [2, number] for number, key in enumerate(data.edge_types)}
    joined = {"__".join(key): own for key, own in fanouts.items()}
    assert same(
        NeighborLoader(data, joined, ("user", mask.nonzero()), batch_size=9, seed=0),
        NeighborLoader(data, fanouts, ("user", mask.nonzero().ravel()), batch_size=9, seed=0),
    )


def test_a_type_without_attributes_has_the_nodes_that_its_edges_name():
    data = HeteroData({"user": {"x": torch.ones(2, 1)}, "unused": {}})
    data["tag", "on", "user"].edge_index = torch.tensor([[6, 3], [0, 1]])
    (batch,) = NeighborLoader(data, [2], "user", batch_size=2)
    assert batch["tag"].n_id.tolist() == [6, 3] and not len(batch["unused"].n_id)
    assert len(NeighborLoader(data, [2], "tag")) == 7
    data["word", "in", "user"].adj_t = torch.eye(2, 5).to_sparse_csr()
    assert len(NeighborLoader(data, [2], "word")) == 5
    data["tag"].y = torch.ones(9)
    with pytest.raises(ValueError, match="set 'num_nodes'"):
        NeighborLoader(data, [2], "user")
