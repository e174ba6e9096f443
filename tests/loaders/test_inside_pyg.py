"""The parts of PyG that take a loader."""

import pytest
import torch
from torch_geometric import loader as pyg
from torch_geometric.data import HeteroData
from torch_geometric.nn import GraphSAGE

from raysample import LinkNeighborLoader, NeighborLoader, open_graph
from tests.graphs import pairs_of, plain_graph, same, stored


@pytest.mark.parametrize("in_store", [False, True])
@pytest.mark.parametrize("cache", [False, True])
def test_a_models_layer_wise_inference(in_store, cache, tmp_path):
    data, model = plain_graph(), GraphSAGE(5, 4, num_layers=2).eval()
    loader = NeighborLoader(
        open_graph(stored(data, tmp_path)) if in_store else data, [-1], batch_size=64
    )
    torch.testing.assert_close(model.inference(loader, cache=cache), model(data.x, data.edge_index))


def count_transforms(batch):
    batch.transforms = batch.get("transforms", 0) + 1
    return batch


@pytest.mark.parametrize(("workers", "filter_per_worker"), [(0, True), (0, False), (1, None)])
def test_zip_loader(workers, filter_per_worker):
    data = plain_graph()
    nodes = NeighborLoader(data, [2], transform=count_transforms, seed=0)
    options = {"batch_size": 150, "num_workers": workers, "filter_per_worker": filter_per_worker}
    zipped = pyg.ZipLoader([nodes, LinkNeighborLoader(data, [2])], **options)
    (first, links), (last, _) = zipped
    assert first.input_id.equal(links.input_id) and last.input_id.tolist() == list(range(150, 200))
    assert first.transforms == 1 and first.x.equal(data.x[first.n_id])
    assert pairs_of(next(iter(zipped))[0]) != pairs_of(first), "each epoch draws anew"


@pytest.mark.parametrize("wrapper", [pyg.CachedLoader, pyg.PrefetchLoader])
def test_wrappers(wrapper):
    ours, twin = (NeighborLoader(plain_graph(), [2], batch_size=64, seed=0) for _ in "ab")
    assert same(wrapper(ours, device="cpu"), twin)


def test_an_imbalanced_sampler_evens_out_the_classes():
    data = plain_graph()
    data.y = (torch.arange(200) < 10).long()
    loader = NeighborLoader(data, [], sampler=pyg.ImbalancedSampler(data), batch_size=200, seed=0)
    assert 70 < next(iter(loader)).y.sum() < 130


def test_our_loaders_are_instances_of_pygs():
    assert isinstance(NeighborLoader(plain_graph(), [1]), pyg.NeighborLoader)
    assert isinstance(LinkNeighborLoader(plain_graph(), [1]), pyg.LinkNeighborLoader)


def test_labels_named_by_two_node_types_that_no_edge_joins():
    data = HeteroData(user={"num_nodes": 3}, item={"num_nodes": 4})
    (batch,) = LinkNeighborLoader(data, [], (("user", "item"), [[2], [3]]))
    assert batch["user", "item"].edge_label_index.shape == (2, 1) and batch["item"].n_id == 3
