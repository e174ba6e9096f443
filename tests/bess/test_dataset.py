import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import raysample
from raysample.bess import KGDataset
from tests.bess.samplers import TYPES


def by_key(data, part):
    entities, relations = data.entity_dict, data.relation_dict
    return [[entities[h], relations[r], entities[t]] for h, r, t in data.triples[part].tolist()]


def test_a_random_split_has_each_triple_once():
    triples = np.random.default_rng(0).integers([61, 5, 61], size=(200, 3))
    data = KGDataset.from_triples(triples, type_offsets=TYPES)
    assert (data.n_entity, data.n_relation_type) == (61, 5)
    assert {p: len(own) for p, own in data.triples.items()} == {
        "train": 140,
        "valid": 30,
        "test": 30,
    }
    assert sorted(np.concatenate(list(data.original_triple_ids.values()))) == list(range(200))
    for part, rows in data.original_triple_ids.items():
        np.testing.assert_array_equal(
            data.triples[part], triples[rows].astype(np.int32), strict=True
        )
        assert np.array_equal(data.ht_types[part], np.digitize(triples[rows, ::2], [20, 45]))


def test_files_keep_their_keys_and_order(tmp_path):
    parts = {
        "train": [["007", "likes", "7"], ["7", "knows", "12"], ["12", "likes", "007"]],
        "test": [["99", "hates", "7"]],
    }
    for part, rows in parts.items():
        (tmp_path / f"{part}.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    data = KGDataset.from_files(tmp_path / "train.tsv", test=tmp_path / "test.tsv")
    assert (data.n_entity, data.n_relation_type) == (4, 3)
    assert {part: by_key(data, part) for part in data.triples} == parts


def test_files_go_by_their_header(tmp_path):
    (file := tmp_path / "train.csv").write_text("head,tail,relation\nann,bo,likes\n")
    for data in (KGDataset.from_folder(tmp_path), KGDataset.from_files(file)):
        assert by_key(data, "train") == [["ann", "likes", "bo"]]


@pytest.mark.parametrize(("name", "sizes"), [("codex-s", (2034, 42)), ("wn18rr", (40943, 11))])
def test_public_data(data_dir, name, sizes):
    data = KGDataset.from_folder(data_dir / name)
    assert (data.n_entity, data.n_relation_type) == sizes
    for part in ("train", "valid", "test"):
        lines = (data_dir / name / f"{part}.txt").read_text().splitlines()
        assert by_key(data, part) == [line.split("\t") for line in lines]


def test_a_graph_or_its_view(tmp_path):
    edges = torch.tensor([[3, 1, 0], [0, 2, 1]])
    data = Data(edge_index=edges, edge_type=torch.tensor([2, 0, 1]), num_nodes=5)
    raysample.write_graph(data, tmp_path / "kg", num_partitions=2)
    graph = raysample.open_graph(tmp_path / "kg")
    assert KGDataset.from_graph(graph).triples["train"].tolist() == [
        [3, 2, 0],
        [1, 0, 2],
        [0, 1, 1],
    ]
    view = KGDataset.from_graph(graph.view(torch.tensor([False, True, True])))
    assert (view.n_entity, view.n_relation_type) == (5, 3)
    assert view.original_triple_ids["train"].tolist() == [1, 2]

    raysample.write_graph(Data(edge_index=edges, num_nodes=5), tmp_path / "plain")
    with pytest.raises(ValueError, match="'edge_type'"):
        KGDataset.from_graph(raysample.open_graph(tmp_path / "plain"))


def test_bad_arguments():
    one = {"train": np.array([[0, 1, 2]])}
    for message, attempt in {
        r"heads and tails\)' holds the id 2": lambda: KGDataset(2, 2, one, {}),
        r"relations\)' holds the id 1": lambda: KGDataset(3, 1, one, {}),
        r"shape \[n, 3\]": lambda: KGDataset(3, 2, {"train": np.array([[0, 1]])}, {}),
        "has 1 keys": lambda: KGDataset(3, 2, one, {}, entity_dict=["a"]),
        "'neg_tails.*one for each": lambda: KGDataset(
            3, 2, one, {}, neg_tails={"train": [[0], [1]]}
        ),
        "'split'": lambda: KGDataset.from_triples(one["train"], (0.5, 0.1, 0.1)),
    }.items():
        with pytest.raises(ValueError, match=message):
            attempt()
    with pytest.raises(TypeError, match="integer"):
        KGDataset.from_triples(np.ones((4, 3)))
