import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import raysample
from raysample import MultiViewLoader, NeighborLoader, open_graph, repartition_graph
from raysample.batch import widening
from raysample.batch.tensors import as_tensor
from tests.graphs import RATES, edges, plain_graph, same, stored, typed_graph

NARROW = ["float16", "bfloat16", "int8"]
PAIRS = [(own, narrow) for own in ("float32", "float64") for narrow in NARROW]
PAIRS += [("float16", "int8"), ("bfloat16", "int8")]


def read_back(x, folder, narrow):
    return open_graph(stored(edges(x=x), folder, 2, compress={"x": narrow})).column("x")


@settings(max_examples=30)
@given(st.sampled_from(PAIRS), st.sampled_from([(), (1,), (7,), (2, 3)]), st.integers(0, 99))
def test_values_come_back_in_their_own_dtype_within_a_step(tmp_path_factory, pair, shape, seed):
    (own, narrow), generator = pair, torch.Generator().manual_seed(seed)
    x, scales, shifts = (torch.randn(n, *shape, generator=generator) for n in (40, 1, 1))
    x = (x * (3 * scales).exp().clamp(max=99) + shifts).to(getattr(torch, own))
    x[seed % 40] = torch.nan
    found = read_back(x, tmp_path_factory.mktemp("narrow"), narrow)
    assert found.dtype == x.dtype and found.isnan().equal(x.isnan())
    x, found = (values[torch.arange(40) != seed % 40] for values in (x, found))
    if narrow != "int8":
        assert found.equal(x.to(getattr(torch, narrow)).to(x.dtype))
    else:
        half_step = (x.double().amax(0) - x.double().amin(0)) / 508
        rounding = 4 * torch.finfo(x.dtype).eps * x.abs().amax(0)
        assert ((found.double() - x.double()).abs() <= half_step + rounding).all()


def test_int8_keeps_constants_zeros_and_columns_without_values(tmp_path):
    x = torch.tensor([[0, 7.5, torch.nan], [1, 7.5, torch.nan], [0, 7.5, torch.nan]])
    assert same([read_back(x, tmp_path, "int8")], [x])


@pytest.mark.parametrize("narrow", NARROW)
def test_batches_and_views_are_those_of_the_rounded_graph(tmp_path, narrow):
    data = plain_graph()
    path = stored(data, tmp_path, locality=True, compress={"x": narrow, "edge_attr": narrow})
    graph = open_graph(path)
    rounded, views = graph.to_pyg(), [["random_mask", "feat_dropout", "node_shuffle", "add_edge"]]
    assert not rounded.x.equal(data.x) and rounded.x.allclose(data.x, atol=0.02)
    for make in (
        lambda g: NeighborLoader(g, [3, 2], batch_size=50, seed=0),
        lambda g: NeighborLoader(g, [3, 2], batch_size=60, seed=0, pad=True),
        lambda g: MultiViewLoader(g, 50, 1, [3], views, seed=0),
    ):
        assert same(make(graph), make(rounded))
    loader = NeighborLoader(graph, [2], batch_size=200, attrs=["x"])
    (batch,) = loader
    assert loader.stats()["bytes"]["local"] == batch.x.numel() * (1 if narrow == "int8" else 2)


@pytest.mark.parametrize(("own", "narrow"), PAIRS)
def test_torch_widens_to_the_same_bits(tmp_path, own, narrow):
    """As a GPU does it."""
    x = torch.randn(50, 2, 3, generator=torch.Generator().manual_seed(0)).to(getattr(torch, own))
    graph = open_graph(stored(edges(x=x), tmp_path, 1, compress={"x": narrow}))
    column = graph.schema.node_types[0].columns["x"]
    rows = as_tensor(graph.partitions.array("n0/columns/x").copy(), widening.as_stored(column))
    assert widening.widened(rows, column).equal(graph.column("x"))


def test_a_type_can_be_named_and_a_store_compressed_later(tmp_path):
    path = stored(data := typed_graph(), tmp_path, compress={("user", "x"): torch.float16})
    assert open_graph(path).column(("item", "x")).equal(data["item"].x)
    summary = repartition_graph(path, 2, compress={"x": "float16", (RATES, "edge_weight"): "int8"})
    assert [t["attributes"]["x"]["compressed"] for t in summary["node_types"]] == ["float16"] * 2
    for key in ("user", "item"):
        assert open_graph(path).column((key, "x")).equal(data[key].x.half().float())
    with pytest.raises(ValueError, match="'x' of 'user', which is stored as float16 already"):
        repartition_graph(path, compress={"x": "int8"})
    raysample.add_column(path, ("user", "x"), data["user"].x, overwrite=True)
    assert open_graph(path).column(("user", "x")).equal(data["user"].x)


@pytest.mark.parametrize(
    ("compress", "value", "message"),
    [
        ({"z": "int8"}, 0, r"names 'z', but the attributes are \['born', .*'x'"),
        ({"x": "int4"}, 0, "'x' as one of .*'int4'"),
        ({"y": "int8"}, 0, "'y', which does not hold floats .*int64"),
        ({"edge_weight": "float16"}, 0, "'edge_weight', by which the store is sampled"),
        ("int8", 0, "must be a dict"),
        ({"x": "float16"}, 70_000, "'x' as float16, which cannot hold the value 70000.0 in row 17"),
        ({"x": "bfloat16"}, 3.4e38, "'x' as bfloat16, which cannot hold .* in row 17"),
        ({"x": "int8"}, -torch.inf, "'x' as int8, which cannot hold the value -inf in row 17"),
    ],
)
def test_what_cannot_be_compressed_is_named(tmp_path, compress, value, message):
    path, data = stored(plain_graph(), tmp_path), plain_graph()
    before, data.x[17, 3] = sorted(path.rglob("*")), value
    with pytest.raises((ValueError, TypeError), match=message):
        stored(data, tmp_path, weight_attr="edge_weight", compress=compress)
    assert sorted(path.rglob("*")) == before
