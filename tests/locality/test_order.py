import json
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data, HeteroData

import raysample
from raysample import NeighborLoader, NeighborSampler, StoreError, open_graph, write_graph
from raysample.locality import adjacency, layout, regions, source
from raysample.sampling.partitions import read_rows
from raysample.store import manifest as manifests
from raysample.store import mapping
from raysample.store.location import Location
from tests.graphs import RATES, community_graph, edges, plain_graph, same, stored, typed_graph
from tests.loaders.kinds import KINDS, STORED


def manifest_of(path):
    return manifests.read_manifest(Location.of(path))


def order_of(path):
    """Each node's position in the order, by type."""
    graph = open_graph(path)
    return [
        read_rows(graph.partitions, f"{t.id}/order", np.arange(t.count)).tolist()
        for t in graph.schema.node_types
    ]


def cut_of(path):
    """The share of edges whose ends lie in different partitions, from the partitions' own ids."""
    graph, apart = open_graph(path), 0
    owners = {t.key: np.empty(t.count) for t in graph.schema.node_types}
    for partition in graph.partitions.held:
        for node_type in graph.schema.node_types:
            owners[node_type.key][partition.ids(node_type)] = partition.index
    for key in graph.num_edges_dict:
        src, dst = graph.edge_index(key).numpy()
        apart += (owners[key[0]][src] != owners[key[2]][dst]).sum()
    assert manifest_of(path).cut == apart
    return apart / graph.num_edges


def small_pieces():
    """Small graphs then take the way of large ones."""
    sizes = {
        source: {"STRETCH_BYTES": 900, "STRETCH_EDGES": 300},
        adjacency: {"WINDOW_ENTRIES": 700, "STRETCH_EDGES": 300},
        regions: {"METIS_ENTRIES": 500},
    }
    return [mock.patch.multiple(module, **values) for module, values in sizes.items()]


@pytest.fixture
def in_pieces():
    patches = small_pieces()
    for patch in patches:
        patch.start()
    yield
    for patch in patches:
        patch.stop()


def rich_graph(users, items, count, seed):
    data = typed_graph(users, items, count, seed)
    data["item"].title = [f"item {i}" for i in range(items)]
    data[RATES].edge_attr = torch.arange(6.0 * count).view(count, 6)  # wide enough to lie near
    data[RATES].note = [f"edge {i}" for i in range(count)]
    data.constant = torch.eye(2)
    return data


@settings(max_examples=12)
@given(st.integers(20, 60), st.integers(2, 90), st.integers(30, 500), st.integers(1, 9), st.data())
def test_an_order_leaves_no_trace(tmp_path_factory, users, items, count, parts, drawn):
    data = rich_graph(users, items, count, drawn.draw(st.integers(0, 99)))
    plain = open_graph(stored(data, tmp_path_factory.mktemp("plain"), 1, **STORED))
    first, second, third = small_pieces()
    with first, second, third:
        path = stored(data, tmp_path_factory.mktemp("ordered"), parts, locality=True, **STORED)
    ordered = open_graph(path)
    assert ordered.fingerprint == plain.fingerprint and same([ordered.to_pyg()], [data])
    for make in KINDS:
        assert same(make(ordered), make(plain))
    for options in ({}, {"subgraph_type": "induced"}, {"subgraph_type": "bidirectional"}):
        made = (
            NeighborLoader(g, [2, 2], "item", time_attr=False, **options) for g in (ordered, plain)
        )
        assert same(*([setattr(loader, "seed", 0) or loader([0, 1])] for loader in made))


def test_a_direct_call_of_the_sampler_looks_places_up(tmp_path):
    from torch_geometric.sampler import NodeSamplerInput

    graphs = plain_graph(), open_graph(stored(plain_graph(), tmp_path, locality=True))
    seeds = NodeSamplerInput(None, torch.arange(20))
    outputs = [NeighborSampler(g, [3, 3], seed=0).sample_from_nodes(seeds) for g in graphs]
    assert same(*([out.node, out.row, out.col, out.edge] for out in outputs))


@pytest.mark.parametrize("is_large", [False, True])
def test_one_order_serves_any_number_of_partitions(tmp_path, request, is_large):
    if is_large:
        request.getfixturevalue("in_pieces")
    data, orders = community_graph(8, 400, 20_000), []
    for parts in (2, 4, 8):
        path = stored(data, tmp_path, parts, locality=True)
        best = 0.1 * (1 - 1 / parts)
        assert cut_of(path) < 1.5 * best
        sizes = manifest_of(path).partition_bytes()
        assert max(sizes) < 1.12 * np.mean(sizes)
        orders.append(order_of(path))
    assert orders[0] == orders[1] == orders[2] and sorted(orders[0][0]) == list(range(3200))
    assert cut_of(stored(data, tmp_path, 3, locality=True)) < 0.3
    assert cut_of(stored(data, tmp_path, 3)) > 0.6


def test_users_lie_near_their_items(tmp_path):
    users, items = community_graph(4, 200, 6000, inside=1).edge_index
    data = HeteroData({"user": {"num_nodes": 800}, "item": {"num_nodes": 800}})
    data[RATES].edge_index = torch.stack([users, items])
    assert cut_of(stored(data, tmp_path, 4, locality=True)) < 0.05


def test_wide_edge_attributes_lie_with_their_edges(tmp_path):
    graph = open_graph(stored(rich_graph(60, 90, 500, 0), tmp_path, locality=True))
    rates = graph.schema.edge_type(RATES)
    for partition in graph.partitions.held:
        rows = partition.array(rates.column_array("edge_attr"))
        assert (rows[:, 0] == 6 * partition.get(rates, "edges")[:, 1]).all()


@pytest.mark.parametrize(
    "data",
    [
        edges(num_nodes=0),
        edges((0, 0), num_nodes=1),
        edges(num_nodes=3000),
        edges(*((leaf, 0) for leaf in range(3000)), num_nodes=3000),
        Data(x=torch.empty(5, 0), edge_index=torch.tensor([[0, 0, 0], [1, 1, 1]])),
    ],
    ids=["empty", "loop", "no edges", "star", "repeats"],
)
def test_odd_graphs_get_an_order_quietly(tmp_path, in_pieces, capfd, data):
    assert same([open_graph(stored(data, tmp_path, 7, locality=True)).to_pyg()], [data])
    assert capfd.readouterr() == ("", "")


def test_large_graphs_have_an_order_by_default(tmp_path, monkeypatch):
    def is_ordered(**options):
        return manifest_of(stored(plain_graph(), tmp_path, 1, **options)).schema.is_ordered

    assert not is_ordered()
    for name, size in (("LARGE_EDGES", 1500), ("LARGE_ATTRIBUTES", 30_000)):
        with monkeypatch.context() as patch:
            patch.setattr(layout, name, size)
            assert is_ordered() and not is_ordered(locality=False)
    with pytest.raises(TypeError, match="'locality' must be True, False or None .*'no'"):
        is_ordered(locality="no")


def test_a_build_gives_the_same_order_and_keeps_the_keys(tmp_path, capsys):
    src, dst = (pa.array(f"n{i}" for i in ids) for ids in community_graph().edge_index.tolist())
    options = {"locality": True, "progress": True}
    table = pa.table({"src": src, "dst": dst})
    summary = raysample.build_graph(built := tmp_path / "built", table, num_partitions=4, **options)
    assert summary["locality"] and summary["edges_cut"] == cut_of(built) < 0.15
    graph = open_graph(built)
    assert graph.node_keys(graph.edge_index()[0]) == src.to_pylist()
    assert graph.node_ids(dst).equal(graph.edge_index()[1])
    write_graph(graph, tmp_path / "written", 3, **options)
    assert order_of(tmp_path / "written") == order_of(built)


def test_progress_is_shown_on_a_terminal(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    stored(plain_graph(), tmp_path, locality=True, progress=True)
    assert "Bisecting" in capsys.readouterr().err


def test_a_column_can_be_added(tmp_path):
    path = stored(rich_graph(60, 90, 500, 0), tmp_path, locality=True)
    cut = manifest_of(path).cut
    for name, values in [
        (("user", "age"), list(range(60))),
        (("user", "name"), [str(i) for i in range(60)]),
        ((RATES, "stars"), list(range(500))),
    ]:
        raysample.add_column(path, name, values if name[1] == "name" else torch.tensor(values))
        assert list(open_graph(path).column(name)) == values
    assert manifest_of(path).cut == cut


def test_only_what_needs_format_2_has_it(tmp_path):
    def document(**options):
        return json.loads(
            (stored(plain_graph(), tmp_path, **options) / "manifest.json").read_text()
        )

    assert document()["version"] == 1
    assert document(compress={"x": "int8"})["store"]["needs"] == ["compression"]
    assert document(locality=True)["version"] == 2
    with (
        mock.patch.object(manifests, "_FEATURES", ("compression",)),
        pytest.raises(StoreError, match=r"needs \['locality'\].*Upgrade"),
    ):
        open_graph(tmp_path / "3.graph")


@pytest.mark.parametrize("place", [-1, 2**31 - 1, 300])
def test_a_damaged_directory_is_an_error(tmp_path, place):
    path = stored(plain_graph(), tmp_path, locality=True)
    (file,) = manifest_of(path).partitions[0]
    with (path / file.path).open("r+b") as stream:
        stream.seek(file.arrays["n0/places"].offset)
        stream.write(np.int32(place).tobytes())
    with pytest.raises(StoreError, match="part-0.bin fails its checksum"):
        open_graph(path)
    with (
        mock.patch.object(mapping, "SMALL_STORE", 0),
        mock.patch.object(mapping.MappedFile, "check"),
    ):
        for read in (lambda g: g.column("x"), lambda g: NeighborLoader(g, [2], attrs=[])([0])):
            with pytest.raises(StoreError, match="places are damaged"):  # before a late check
                read(open_graph(path))
