import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import raysample
from tests.graphs import RATED, RATES, edges, pairs_of, plain_graph, same, stored, typed_graph


def rich_graph():
    data = plain_graph()
    data.half_, data.brain = data.x.half(), data.x.bfloat16()
    data.pair_index, data.empty = torch.arange(400).view(2, 200), torch.zeros(200, 0)
    data.words = [f"n/{i}'" for i in range(200)]
    data.title, data.centre, data.scale = "a graph", torch.ones(3, 2), torch.tensor(2.0)
    return data


@pytest.mark.parametrize("make", [rich_graph, typed_graph, lambda: edges(num_nodes=2)])
@pytest.mark.parametrize("parts", [1, 3, 8])
def test_a_store_holds_the_whole_graph(make, parts, tmp_path):
    data = make()
    with raysample.open_graph(stored(data, tmp_path, parts)) as graph:
        assert (graph.num_nodes, graph.num_edges) == (data.num_nodes, data.num_edges)
        assert graph.num_partitions == parts
        assert same([graph.to_pyg(), pickle.loads(pickle.dumps(graph)).to_pyg()], [data, data])
        loaders = (raysample.MultiViewLoader(own, 30, 2, 2, seed=0) for own in (graph, data))
        assert same(*loaders)
    with pytest.raises(ValueError, match="closed"):
        graph.to_pyg()


def test_every_kind_of_attribute_reaches_batches_alike(tmp_path):
    data = rich_graph()
    graph = raysample.open_graph(stored(data, tmp_path))
    batches = [
        list(raysample.NeighborLoader(own, [3], batch_size=70, seed=0)) for own in (data, graph)
    ]
    assert same(*batches)
    batch = batches[0][0]
    assert batch.brain.equal(data.brain[batch.n_id]) and batch.title == "a graph"
    assert batch.pair_index.equal(data.pair_index[:, batch.n_id])
    assert batch.words == [data.words[i] for i in batch.n_id]


def test_what_cannot_be_stored_is_named(tmp_path):
    with pytest.raises(TypeError, match="'model' cannot be stored"):
        stored(plain_graph().update({"model": object()}), tmp_path)
    assert not list(tmp_path.iterdir())


def test_columns_and_keys(tmp_path):
    data = typed_graph()
    graph = raysample.open_graph(stored(data, tmp_path))
    assert graph.column(("item", "x"), [5, 5, 2]).equal(data["item"].x[[5, 5, 2]])
    assert graph.column("born").equal(data["item"].born)
    assert graph.node_keys(graph.node_ids([7, 3], "item"), "item") == [7, 3]
    with pytest.raises(ValueError, match=r"pass \(type, name\)"):
        graph.column("x")
    with pytest.raises(ValueError, match="id 90"):
        graph.column("born", [90])
    with pytest.raises(KeyError, match="60"):
        graph.node_ids([60], "user")


def test_add_column_serves_new_readers_and_spares_running_ones(tmp_path):
    path = stored(plain_graph(), tmp_path)
    running = raysample.open_graph(path)
    raysample.add_column(path, "score", torch.arange(200.0))
    raysample.add_column(path, "note", [str(i) for i in range(1500)])
    with pytest.raises(ValueError, match="overwrite=True"):
        raysample.add_column(path, "y", np.zeros(200))
    with pytest.raises(ValueError, match="7 rows"):
        raysample.add_column(path, "short", np.zeros(7))
    raysample.add_column(path, "y", np.ones((200, 2), np.int16), overwrite=True)
    batch = next(iter(raysample.NeighborLoader(raysample.open_graph(path), [3], batch_size=9)))
    assert batch.score.equal(batch.n_id.float()) and batch.note == list(
        map(str, batch.e_id.tolist())
    )
    assert batch.y.dtype == torch.int16 and batch.y.all()
    assert same([running.to_pyg()], [plain_graph()])
    assert same([pickle.loads(pickle.dumps(running)).to_pyg()], [plain_graph()])


def test_a_view_hides_held_out_edges_and_their_reverses(tmp_path):
    data = edges((0, 1), (1, 0), (1, 2), (2, 1), (2, 0), num_nodes=3)
    data.train_mask = torch.tensor([False, True, True, True, True])
    view = raysample.open_graph(stored(data, tmp_path)).view(edges="train_mask")
    assert view.num_edges == 3 and view.to_pyg().e_id.tolist() == [2, 3, 4]
    (batch,) = raysample.NeighborLoader(view, [-1], batch_size=3)
    assert sorted(pairs_of(batch)) == [(1, 2), (2, 0), (2, 1)]


def test_a_view_by_mask_or_time_covers_reverse_types(tmp_path):
    data = typed_graph()
    graph = raysample.open_graph(stored(data, tmp_path, time_attr="edge_time"))
    early = data[RATES].edge_time < 8
    for spec in ((None, 8), slice(0, 8), {RATES: early}):
        shown = graph.view(edges=spec).to_pyg()
        assert all(shown[key].e_id.equal(early.nonzero().view(-1)) for key in (RATES, RATED))
    with pytest.raises(ValueError, match="'edges' is 'absent'"):
        graph.view(edges="absent")


def test_the_in_process_path_needs_no_ray_and_importing_changes_nothing(tmp_path):
    path = stored(Data(num_nodes=3), tmp_path)
    code = f"""
import os, sys
before = dict(os.environ)
import raysample
assert dict(os.environ) == before and not {{"torch", "numba", "ray"}} & set(sys.modules)
loader = raysample.NeighborLoader(raysample.open_graph({str(path)!r}), [2])
assert len(list(raysample.train.prepare_loader(loader))) == 3 and "ray" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_add_column_goes_by_the_keys_that_rows_have(tmp_path):
    links = pd.DataFrame({"src": ["ann", "bo"], "dst": ["bo", "cy"]})
    raysample.build_graph(path := tmp_path / "people.graph", edges=links)
    ranks = pd.Series({"cy": 3.0, "ann": 1.0, "bo": 2.0})
    given = {"a": ranks, "b": ranks.to_dict(), "c": ranks.to_frame(), "d": ranks.astype(str)}
    for name, values in given.items():
        raysample.add_column(path, name, values)
        graph = raysample.open_graph(path)
        found = graph.column(name, graph.node_ids(["ann", "bo", "cy"]))
        assert np.array(list(found), float).ravel().tolist() == [1, 2, 3]
    for keys, words in (["cy", "ann", "di"], "key 'di'"), (["cy", "ann", "cy"], "twice"):
        with pytest.raises(ValueError, match=words):
            raysample.add_column(path, "e", ranks.set_axis(keys))
    with pytest.raises(TypeError, match="one number type"):
        raysample.add_column(path, "e", pd.DataFrame({"rank": ranks, "old": ranks > 1}))
    for values in {0: 1, 1: 2}, pd.Series({1: 2, 0: 1}).rename_axis("e_id"):
        with pytest.raises(TypeError, match="have no keys"):
            raysample.add_column(path, "e", values)
    raysample.add_column(path, "tags", {"cy": ["x", "y"], "ann": [], "bo": None})
    assert raysample.open_graph(path).column("tags") == [[], None, ["x", "y"]]


@pytest.mark.parametrize("born", [[0, 0], [5, 0], [5, 9], [6, 1]])
def test_a_view_hides_a_reverse_by_its_own_time_alone(born, tmp_path):
    data = edges((0, 1), (1, 0), (0, 1), (1, 0), time=torch.tensor(born), num_nodes=2)
    data.edge_time = torch.tensor([5, 5, 9, 9])
    graph = raysample.open_graph(stored(data, tmp_path, time_attr=("time", "edge_time")))
    assert graph.view(torch.tensor([True, True, True, False])).to_pyg().e_id.tolist() == [0, 1]
    assert graph.view(torch.tensor([False, True, True, True])).to_pyg().e_id.tolist() == [2, 3]


def numbered_store(keys, folder):
    links = pd.DataFrame({"src": keys[:-1], "dst": keys[1:]})
    raysample.build_graph(folder / "numbered.graph", edges=links)
    return folder / "numbered.graph"


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize("keys", [[30, 10, 40, 20], [3, 1, 4, 2], [3 << 40, 1, 4 << 40, 2]])
def test_an_unnamed_index_of_keys_goes_by_key(keys, as_frame, tmp_path):
    path, scores = numbered_store(keys, tmp_path), pd.Series({key: key / 2 for key in keys})
    raysample.add_column(path, "score", scores.to_frame() if as_frame else scores)
    found = raysample.open_graph(path).column("score")
    assert found.flatten().tolist() == [key / 2 for key in sorted(keys)]
    with pytest.raises(ValueError, match="key 99"):
        raysample.add_column(path, "typo", scores.set_axis([*keys[:3], 99]))


@pytest.mark.parametrize("keys", [[30, 10, 40, 20], [2, 0, 3, 1], list("cadb")])
@pytest.mark.parametrize("index", [[2, 0, 3, 1], [2, 0, 1]], ids=["nodes", "edges"])
def test_shuffled_row_numbers_are_refused_and_others_go_by_position(keys, index, tmp_path):
    path, rows = numbered_store(keys, tmp_path), list(range(len(index)))
    with pytest.raises(ValueError, match="index.*sort_index.*to_numpy"):
        raysample.add_column(path, "score", pd.Series(rows, index))
    for leftover in rows, [7 * number + 100 for number in index]:
        raysample.add_column(path, "score", pd.Series(rows, leftover), overwrite=True)
        assert raysample.open_graph(path).column("score").tolist() == rows


def test_an_index_of_pairs_must_list_the_edges_in_order(tmp_path):
    path = numbered_store(list("cadb"), tmp_path)
    scores = pd.Series({("c", "a"): 0, ("a", "d"): 1, ("d", "b"): 2})
    with pytest.raises(ValueError, match="index.*pairs"):
        raysample.add_column(path, "score", scores.sort_index())
    raysample.add_column(path, "score", scores)
    assert raysample.open_graph(path).column("score").tolist() == [0, 1, 2]


@pytest.mark.parametrize("keys", [list("abc"), [10, 20, 30]])
@pytest.mark.parametrize("times", [np.float32([1, 2, 3]), pd.date_range("2024", periods=3)])
@pytest.mark.parametrize(
    "options", [{}, {"undirected": True}, {"src_type": "u", "dst_type": "v", "undirected": True}]
)
def test_a_graph_that_is_written_again_loses_nothing(keys, times, options, tmp_path):
    """The first has as many edges as nodes."""
    links = pd.DataFrame({"src": keys, "dst": keys[1:] + keys[:1], "at": times, "w": [1, 2, 3]})
    roles = {"time": "at", "weight": "w", "relation": "how"}
    raysample.build_graph(tmp_path / "a", links.assign(how=list("xyx")), **roles, **options)
    old = raysample.open_graph(tmp_path / "a")
    raysample.write_graph(old, tmp_path / "b", 2)
    new = raysample.open_graph(tmp_path / "b")
    assert (new.fingerprint, new.schema.times) == (old.fingerprint, old.schema.times)
    assert new.schema.edge_types == old.schema.edge_types
    assert same([new.to_pyg()], [old.to_pyg()])
    assert new.node_ids(keys, new.schema.node_types[0].key).tolist() == [0, 1, 2]
    raysample.write_graph(old, tmp_path / "c", time_attr=False)
    assert raysample.open_graph(tmp_path / "c").schema.times is None


def test_a_written_view_counts_the_mirrors_that_it_shows(tmp_path):
    links = pd.DataFrame({"src": [0, 1, 2], "dst": [1, 2, 3], "split": ["train", "test", "train"]})
    raysample.build_graph(tmp_path / "a", links, edge_split="split", undirected=True)
    raysample.write_graph(raysample.open_graph(tmp_path / "a").view("train_mask"), tmp_path / "b")
    (edge_type,) = raysample.open_graph(tmp_path / "b").schema.edge_types
    assert (edge_type.count, edge_type.added_mirrors) == (4, 2)
