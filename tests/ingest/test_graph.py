"""Built stores, as the rest of the library reads them."""

import pyarrow as pa
import torch

import raysample
from raysample.bess import KGDataset
from tests.s3 import s3  # noqa: F401

EDGES = pa.table(
    {"src": ["b", "007", "a"], "dst": ["a", "a", "b"], "at": [3, 1, 2], "w": [0.1, 2.0, 3.0]}
)
NODES = pa.table({"id": ["a", "b", "007"], "size": [1.0, 2.0, 3.0]})
OPTIONS = {"time": "at", "weight": "w", "nodes": NODES, "x": "size", "num_partitions": 2}


def test_a_built_store_is_the_one_that_write_graph_would_give(tmp_path):
    raysample.build_graph(tmp_path / "built", EDGES, **OPTIONS, undirected=True)
    graph = raysample.open_graph(tmp_path / "built")
    assert graph.node_ids(["b", "007"]).tolist() == [2, 0]
    assert graph.node_keys([1, 0]) == ["a", "007"]
    data = graph.to_pyg()
    assert data.edge_index.tolist() == [[2, 0, 1, 1, 1, 2], [1, 1, 2, 2, 0, 1]]
    assert data.x.tolist() == [[3], [1], [2]]
    raysample.write_graph(data, tmp_path / "written", time_attr="time", weight_attr="edge_weight")
    assert raysample.open_graph(tmp_path / "written").fingerprint == graph.fingerprint


def test_a_store_built_on_s3_is_served_from_there(s3, local_ray):  # noqa: F811
    raysample.build_graph(s3.uri("served"), EDGES, **OPTIONS)
    with raysample.serve_graph(s3.uri("served")) as graph:
        seeds = {"input_nodes": graph.node_ids(["a"]), "input_time": torch.tensor([2])}
        [batch] = raysample.NeighborLoader(graph, [-1], **seeds)
        assert graph.node_keys(batch.n_id) == ["a", "007"]
        assert batch.x.tolist() == [[1], [3]]


def test_triples_become_a_knowledge_graph(data_dir, tmp_path):
    raysample.build_graph(tmp_path / "g", triples=data_dir / "codex-s", num_partitions=2)
    dataset = KGDataset.from_graph(raysample.open_graph(tmp_path / "g"))
    head, relation, tail = dataset.triples["valid"][0]
    assert [len(dataset.triples[part]) for part in ("train", "valid", "test")] == [
        32888,
        1827,
        1828,
    ]
    names = dataset.entity_dict[head], dataset.relation_dict[relation], dataset.entity_dict[tail]
    assert names == ("Q928", "P530", "Q41")
