"""Whose rows an attribute holds, where its length is not the number of nodes."""

import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.testing import MyFeatureStore, MyGraphStore

import raysample
from tests.graphs import stored


def path_graph(num_edges=5, **attributes):
    ends = torch.arange(num_edges)
    return Data(edge_index=torch.stack([ends % 6, (ends + 1) % 6]), num_nodes=6, **attributes)


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("typed", [False, True])
def test_attributes_with_the_spare_rows_of_x_are_sliced(typed, is_stored, tmp_path):
    rows = torch.arange(9)
    data = path_graph(y=rows, x=rows[:, None], score=rows, words=list("012345678"))
    data.table = torch.arange(20)
    if typed:
        edge_index = data.pop("edge_index")
        data = HeteroData(v=data.to_dict())
        data["v", "to", "v"].edge_index = edge_index
    graph = raysample.open_graph(stored(data, tmp_path)) if is_stored else data
    (batch,) = raysample.NeighborLoader(graph, [1], ("v", [4]) if typed else [4])
    nodes = batch["v"] if typed else batch
    assert nodes.x[:, 0].tolist() == nodes.y.tolist() == nodes.score.tolist() == [4, 3]
    assert nodes.words == ["4", "3"] and len(nodes.table) == 20


def test_the_name_decides_where_spare_rows_are_as_many_as_the_edges():
    rows = torch.arange(9)
    (batch,) = raysample.NeighborLoader(path_graph(9, x=rows, y=rows, edge_attr=rows), [-1], [1])
    assert batch.y.equal(batch.n_id) and batch.edge_attr.equal(batch.e_id)


@pytest.mark.parametrize(
    ("num_edges", "sizes"),
    [(9, {"x": 9, "score": 9}), (5, {"x": 6, "y": 9}), (5, {"test_mask": 9}), (5, {"x": 4})],
)
def test_rows_that_fit_both_or_neither_are_refused(num_edges, sizes):
    data = path_graph(num_edges, **{name: torch.arange(size) for name, size in sizes.items()})
    with pytest.raises(ValueError, match=f"'{list(sizes)[-1]}' has"):
        raysample.NeighborLoader(data, [1])


def test_a_label_of_the_whole_graph_stays_whole():
    (batch,) = raysample.NeighborLoader(path_graph(y=torch.tensor([7, 8])), [1], [4])
    assert batch.y.tolist() == [7, 8]


@pytest.mark.parametrize("rows", [{"shop": 2, "good": 5}, {"shop": 8, "good": 7}, {}])
def test_each_type_in_a_pair_of_stores_has_its_own_size(rows, tmp_path):
    features, edges = MyFeatureStore(), MyGraphStore()
    shops, goods = torch.arange(5) % 2, torch.arange(5)
    edges.put_edge_index((shops, goods), ("shop", "sells", "good"), "coo", size=(2, 5))
    edges.put_edge_index((goods, shops), ("good", "sold_by", "shop"), "coo", size=(5, 2))
    for key, count in rows.items():
        features.put_tensor(torch.arange(count), group_name=key, attr_name="score", index=None)
    graph = raysample.open_graph(stored((features, edges), tmp_path))
    assert graph.num_nodes_dict == {"shop": 2, "good": 5}
    for source in graph, (features, edges):
        (batch,) = raysample.NeighborLoader(source, [-1], ("shop", [1]))
        assert all(batch[key].score.equal(batch[key].n_id) for key in rows)


def test_a_stored_feature_may_have_spare_rows_but_not_too_few():
    features, edges = MyFeatureStore(), MyGraphStore()
    edges.put_edge_index(tuple(path_graph().edge_index), None, "coo", size=(6, 6))
    features.put_tensor(torch.arange(9), group_name=None, attr_name="score", index=None)
    (batch,) = raysample.NeighborLoader((features, edges), [1], [4])
    assert batch.score.tolist() == [4, 3]
    features.put_tensor(torch.arange(3), group_name=None, attr_name="short", index=None)
    with pytest.raises(ValueError, match="'short' has 3 rows"):
        raysample.NeighborLoader((features, edges), [1])
