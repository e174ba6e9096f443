import pytest
import torch
from torch_geometric.nn import SAGEConv

from raysample import Layer, NeighborLoader, layers, open_graph
from raysample.batch.device import Device, keep_on_device
from raysample.doctor.gpus import check_gpus
from tests.graphs import edges, plain_graph, same, stored, typed_graph
from tests.loaders.kinds import KINDS, STORED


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


@pytest.mark.gpu
@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("fits", [False, True])
def test_batches_on_a_gpu_equal_those_on_the_cpu(make, fits, tmp_path, monkeypatch):
    if not fits:
        monkeypatch.setattr(Device, "room", lambda _: 0)
    graph = open_graph(stored(typed_graph(), tmp_path, **STORED))
    batches = list(make(graph, device="cuda"))
    assert devices(batches) == {"cuda"} and bool(graph.resident) == fits
    assert same(batches, make(graph))


@pytest.mark.gpu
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


@pytest.mark.gpu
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


@pytest.mark.gpu
def test_features_that_are_on_a_gpu_already():
    data = plain_graph()
    on_gpu, on_cpu = (
        next(iter(NeighborLoader(own, [2], batch_size=9, seed=0)))
        for own in (data.clone().cuda(), data)
    )
    assert on_gpu.x.is_cuda and on_gpu.edge_index.is_cuda and same([on_gpu.cpu()], [on_cpu])


@pytest.mark.gpu
def test_pinned_batches():
    assert next(iter(NeighborLoader(plain_graph(), [2], pin_memory=True))).x.is_pinned()


@pytest.mark.gpu
@pytest.mark.parametrize("narrow", ["float16", "bfloat16", "int8"])
@pytest.mark.parametrize("fits", [False, True])
def test_compressed_rows_become_the_same_floats_on_a_gpu(narrow, fits, tmp_path, monkeypatch):
    if not fits:
        monkeypatch.setattr(Device, "room", lambda _: 0)
    path = stored(typed_graph(), tmp_path, locality=True, compress={"x": narrow}, **STORED)
    for make in KINDS:
        assert same(make(open_graph(path), device="cuda"), make(open_graph(path)))


@pytest.mark.gpu
@pytest.mark.parametrize("aggr", ["mean", "sum"])
def test_a_layer_with_more_edges_than_cells_on_a_gpu(aggr):
    data, found = edges((1, 0), (2, 0), x=torch.randn(3, 5)), []
    for device in "cpu", "cuda":
        torch.manual_seed(0)
        conv = SAGEConv(5, 8, aggr).to(device)
        batch = NeighborLoader(data, [15], replace=True, seed=0, device=device)([0])
        (layer,), x = layers(batch), batch.x.requires_grad_()
        (h := conv((x, x[:1]), layer.adj_t)).square().sum().backward()
        found.append([h.cpu(), x.grad.cpu(), (layer.adj_t.to(x.dtype) @ x).cpu()])
    torch.testing.assert_close(*found)


@pytest.mark.gpu
@pytest.mark.parametrize("fits", [False, True])
def test_padded_attributes_of_any_dtype_on_a_gpu(fits, tmp_path, monkeypatch):
    if not fits:
        monkeypatch.setattr(Device, "room", lambda _: 0)
    names = "uint8", "uint16", "uint32", "uint64", "float16", "bfloat16", "float64", "complex64"
    columns = {f"as_{n}": (100 * torch.rand(200, 3)).to(getattr(torch, n)) for n in names}
    graph = open_graph(stored(plain_graph().update(columns), tmp_path))
    on_gpu, on_cpu = (
        NeighborLoader(graph, [3], batch_size=64, pad=True, seed=0, device=device)
        for device in ("cuda", None)
    )
    assert same(on_gpu, on_cpu)


@pytest.mark.gpu
def test_padded_batches_do_not_wait_for_the_trainers_gpu_work(tmp_path):
    graph = open_graph(stored(plain_graph(), tmp_path))
    loader = NeighborLoader(graph, [3], batch_size=20, pad=True, device="cuda")
    list(loader)  # so that the attributes are there, and no kernel is new
    next(batches := iter(loader))
    torch.cuda._sleep(10**10)  # some seconds
    (done := torch.cuda.Event()).record()
    next(batches)
    assert not done.query()


@pytest.mark.gpu
def test_many_epochs_reserve_no_more_memory_than_a_few():
    data = plain_graph(20_000, 400_000).update({"x": torch.randn(20_000, 256)})
    loader = NeighborLoader(data, [10], range(2000), batch_size=500, device="cuda", num_workers=2)
    torch.cuda.empty_cache()
    before, reserved = torch.cuda.memory_reserved(), []
    for _ in range(20):
        list(loader)
        torch.cuda.synchronize()
        reserved.append(torch.cuda.memory_reserved() - before)
    assert reserved[-1] <= 2 * reserved[2]


@pytest.mark.gpu
def test_a_late_copy_of_a_pinned_batch_still_reads_that_batch():
    data = plain_graph(20_000, 400_000).update({"x": torch.randn(20_000, 64)})
    options = {"batch_size": 20, "attrs": ["x"], "pin_memory": True, "num_workers": 2}
    x, wrong = data.x.cuda(), []
    for batch in NeighborLoader(data, [10, 10], **options):
        torch.cuda._sleep(10**7)
        batch = batch.to("cuda", non_blocking=True)
        wrong.append((batch.x != x[batch.n_id]).any())
    assert len(wrong) == 1000 and not torch.stack(wrong).any()


@pytest.mark.gpu
def test_doctor_finds_the_gpus_fit():
    count = torch.cuda.device_count()
    assert [finding.status for finding in check_gpus(count)] == ["ok"] * count
    assert [finding.status for finding in check_gpus(count + 1)] == ["failed"]
