import pytest
import torch

from raysample import NeighborLoader, open_graph
from raysample.batch.device import Device, keep_on_device
from tests.graphs import plain_graph, same, stored, typed_graph
from tests.loaders.kinds import STORED, links, nodes, padded_links

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_every_tensor_goes_to_the_device():
    data = plain_graph().update(
        {"learned": torch.nn.Parameter(torch.ones(200)), "centre": torch.ones(3)}
    )
    batch = next(iter(NeighborLoader(data, [2], batch_size=4, device="meta")))
    assert {value.device.type for _, value in batch if torch.is_tensor(value)} == {"meta"}


def test_attributes_stay_on_the_device_as_far_as_they_fit(tmp_path):
    data = plain_graph()
    graph = open_graph(stored(data, tmp_path))
    payload = keep_on_device(graph.payload(), "cpu", data.x.nbytes + 300, graph.resident)
    nodes = graph.schema.node_types[0]
    assert set(payload.foreign) == {("n0", "x"), ("n0", "train_mask")}
    assert set(payload.attributes.tables[0].columns) == {"y", "born"}
    assert payload.index(nodes, "x", torch.tensor([7, -1])).equal(
        torch.stack([data.x[7], torch.zeros(5)])
    )


@cuda
@pytest.mark.parametrize("make", [nodes, links, padded_links])
@pytest.mark.parametrize("fits", [False, True])
def test_batches_on_a_gpu_equal_those_on_the_cpu(make, fits, tmp_path, monkeypatch):
    if not fits:
        monkeypatch.setattr(Device, "room", lambda _: 0)
    graph = open_graph(stored(typed_graph(), tmp_path, **STORED))
    batches = list(make(graph, device="cuda"))
    assert all(batch["user"].x.is_cuda for batch in batches) and bool(graph.resident) == fits
    assert same((batch.cpu() for batch in batches), make(graph))


@cuda
def test_features_that_are_on_a_gpu_already():
    data = plain_graph()
    on_gpu, on_cpu = (
        next(iter(NeighborLoader(own, [2], batch_size=9, seed=0)))
        for own in (data.clone().cuda(), data)
    )
    assert on_gpu.x.is_cuda and on_gpu.edge_index.is_cuda and same([on_gpu.cpu()], [on_cpu])


@cuda
def test_pinned_batches():
    assert next(iter(NeighborLoader(plain_graph(), [2], pin_memory=True))).x.is_pinned()
