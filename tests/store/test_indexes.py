"""A large store's indexes change no batch, and spare the passes over the graph."""

from unittest import mock

import pyarrow as pa
import pytest
import torch
from pyarrow import fs

import raysample
from raysample import LinkNeighborLoader, NeighborLoader, open_graph
from raysample.sampling import candidates, indexing, keys, splits
from raysample.store import runs
from tests.graphs import RATES, frozen, stored, typed_graph


def graph_with_masks():
    data = typed_graph(300, 400, 2000)
    data["user"].few = torch.arange(300) % 29 == 3
    data["user"].many = torch.arange(300) % 2 == 0
    data[RATES].few = torch.arange(2000) % 37 == 5
    return data


def batches(graph):
    weights = {"src_weight": torch.arange(300.0) % 3, "dst_weight": torch.arange(400.0) % 2}
    common = {"batch_size": 20, "shuffle": True, "seed": 0}
    loaders = [
        *(NeighborLoader(graph, [2], ("user", name), 9, **common) for name in ("few", "many")),
        *(
            LinkNeighborLoader(graph, [2], (RATES, "few"), neg_sampling=sampling, **common)
            for sampling in ("binary", {"mode": "binary"} | weights)
        ),
    ]
    return frozen([list(loader) for loader in loaders])


@pytest.mark.parametrize(("parts", "locality"), [(1, False), (3, False), (4, True)])
def test_indexes_change_no_batch(tmp_path, monkeypatch, request, parts, locality):
    monkeypatch.setattr(candidates, "CHUNK", 128)
    options = {"time_attr": ("born", "edge_time"), "locality": locality}
    expected = batches(open_graph(stored(graph_with_masks(), tmp_path, 2, **options)))
    request.getfixturevalue("as_if_large")
    other = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    raysample.write_graph(graph_with_masks(), "remote", parts, filesystem=other, **options)
    for path in (tmp_path / "remote", stored(graph_with_masks(), tmp_path, parts, **options)):
        with (
            mock.patch.object(runs.Run, "__init__", side_effect=AssertionError("a pass")),
            mock.patch.object(splits, "sample_of", side_effect=AssertionError("a pass")),
        ):
            assert batches(open_graph(path)) == expected


@pytest.mark.usefixtures("as_if_large")
def test_a_view_ranks_by_the_edges_that_it_shows(tmp_path, monkeypatch):
    def of_view():
        graph = open_graph(stored(graph_with_masks(), tmp_path, time_attr="edge_time"))
        return batches(graph.view((8, None)))

    with_indexes = of_view()
    monkeypatch.setattr(indexing, "LEAST_ROWS", 10**9)
    assert of_view() == with_indexes


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("step", [50, 2])
def test_a_replaced_mask_takes_its_index_along(tmp_path, step):
    path, mask = stored(graph_with_masks(), tmp_path), torch.arange(300) % step == 1
    raysample.add_column(path, ("user", "few"), mask, overwrite=True)
    (batch,) = NeighborLoader(open_graph(path), [], ("user", "few"), batch_size=300)
    assert batch["user"].n_id.equal(mask.nonzero().ravel())


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("name", [lambda n: f"user-{n}", lambda n: 7 * n - 90], ids=["text", "int"])
@pytest.mark.parametrize("mask", [-1, 7 << 40], ids=["few", "many collisions"])
def test_keys_are_found_through_their_index(tmp_path, monkeypatch, name, mask):
    hashes = keys._hashes
    monkeypatch.setattr(keys, "_hashes", lambda values: hashes(values) & mask)
    names = list(map(name, range(500)))
    edges = pa.table({"src": names, "dst": names[::-1]})
    raysample.build_graph(tmp_path / "g", edges, num_partitions=3, locality=True)
    monkeypatch.setattr(keys, "index", None)
    graph = open_graph(tmp_path / "g")
    assert graph.node_keys(graph.node_ids(names[::-3] * 2)) == names[::-3] * 2
    with pytest.raises(KeyError, match=str(name(500))):
        graph.node_ids([name(3), name(500)])
