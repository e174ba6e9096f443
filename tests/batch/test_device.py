import pytest
import torch
from torch_geometric.nn import SAGEConv

from raysample import Layer, NeighborLoader, layers, open_graph
from raysample.batch.device import Device, keep_on_device
from tests.graphs import plain_graph, same, stored, typed_graph
from tests.loaders.kinds import KINDS, STORED

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def devices(value):
    if torch.is_tensor(value):
        return {value.device.type}
    value = vars(value) if isinstance(value, Layer) else value
    value = value.to_dict() if hasattr(value, "to_dict") else value
    value = list(value.values()) if isinstance(value, dict) else value
    return set().union(*map(devices, value)) if isinstance(value, list | tuple) else set()


def test_every_tensor_goes_to_the_device():
    data = plain_graph().update(
        {"learned": torch.nn.Parameter(torch.ones(200)), "centre": torch.ones(3)}
    )
    batch = next(iter(NeighborLoader(data, [2], batch_size=4, device="meta")))
    assert devices(batch) == {"meta"}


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
@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("fits", [False, True])
def test_batches_on_a_gpu_equal_those_on_the_cpu(make, fits, tmp_path, monkeypatch):
    if not fits:
        monkeypatch.setattr(Device, "room", lambda _: 0)
    graph = open_graph(stored(typed_graph(), tmp_path, **STORED))
    batches = list(make(graph, device="cuda"))
    assert devices(batches) == {"cuda"} and bool(graph.resident) == fits
    assert same(batches, make(graph))


@cuda
@pytest.mark.parametrize("fits", [False, True])
def test_a_slow_step_still_sees_its_own_batch(fits, tmp_path, monkeypatch):
    """The GPU reads each batch long after Python has dropped it and the loader has gone on."""
    if not fits:
        monkeypatch.setattr(Device, "room", lambda _: 0)
    data = plain_graph(20_000, 400_000).update({"x": torch.randn(20_000, 64)})
    graph, x, wrong = open_graph(stored(data, tmp_path)), data.x.cuda(), []
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in NeighborLoader(graph, [10, 10], batch_size=100, device="cuda", attrs=["x"]):
            torch.cuda._sleep(10**7)
            wrong.append((batch.x != x[batch.n_id.clamp(0, len(x) - 1)]).any())
        assert len(wrong) == 200 and not torch.stack(wrong).any()


@cuda
def test_layers_on_a_gpu_give_the_gradients_of_the_cpu():
    found = []
    for device in "cpu", "cuda":
        torch.manual_seed(0)
        convs = torch.nn.ModuleList([SAGEConv(5, 8), SAGEConv(8, 3)]).to(device)
        options = {"batch_size": 50, "replace": True, "seed": 0, "device": device}
        batch = next(iter(NeighborLoader(plain_graph(), [9, 9], **options)))
        h = batch.x
        for conv, layer in zip(convs, layers(batch)):
            h = conv((h, h[: layer.num_dst]), layer.adj_t)
        h.square().mean().backward()
        found.append([h.cpu(), *(weight.grad.cpu() for weight in convs.parameters())])
    torch.testing.assert_close(*found)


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


@cuda
@pytest.mark.parametrize("narrow", ["float16", "bfloat16", "int8"])
@pytest.mark.parametrize("fits", [False, True])
def test_compressed_rows_become_the_same_floats_on_a_gpu(narrow, fits, tmp_path, monkeypatch):
    if not fits:
        monkeypatch.setattr(Device, "room", lambda _: 0)
    path = stored(typed_graph(), tmp_path, locality=True, compress={"x": narrow}, **STORED)
    for make in KINDS:
        assert same(make(open_graph(path), device="cuda"), make(open_graph(path)))
