import pyarrow as pa
import pytest
import torch
from torch_geometric.data import Data

import raysample
from raysample.train import load_state, save_state
from tests.jobs.running import job


def ratings(path, users, parts=1):
    edges = pa.table({"user": users, "movie": [7] * len(users), "time": range(len(users))})
    options = {"src_type": "user", "dst_type": "movie", "num_partitions": parts, "use_ray": False}
    raysample.build_graph(path, edges, time="time", undirected=True, **options)
    return raysample.open_graph(path)


@pytest.mark.parametrize("keys", [[0, 1, 2, 3], ["a", "b", "c", "d"]])
def test_id_embeddings_are_only_for_the_keys_from_training(keys, tmp_path):
    temporal, embedder = job("temporal.py"), job("embed.py").Embedder
    trained = ratings(tmp_path / "trained", keys[1:])
    same = ratings(tmp_path / "same", keys[:0:-1] * 2, parts=2)
    shifted, grown = ratings(tmp_path / "shifted", keys[:3]), ratings(tmp_path / "grown", keys)

    def saved(with_ids):
        model = temporal.TemporalSage(temporal.describe(trained, 4, 1, with_ids, 9))
        save_state(model.saved([2]) | {"features": {}}, tmp_path / "model.npz")
        return load_state(tmp_path / "model.npz")

    recorded = saved(True)
    for model, graph in (recorded, same), (saved(False), grown):
        embedder(model, graph)
    for model, graph in (recorded, shifted), (recorded, grown):
        with pytest.raises(ValueError, match="each 'user' .* other keys"):
            embedder(model, graph)


def test_a_node_that_was_appended_has_no_id_embedding(tmp_path):
    temporal, trained = job("temporal.py"), ratings(tmp_path / "g", ["b", "c"])
    model = temporal.TemporalSage(temporal.describe(trained, 4, 1, True, 9))
    raysample.build_graph(
        tmp_path / "g", pa.table({"user": ["a"], "movie": [7], "time": [9]}), append=True
    )
    job("embed.py").Embedder(model.saved([2]) | {"features": {}}, trained.refresh())
    start = model.starts[0]
    rows = start(Data(n_id=torch.arange(3))) - start.numbers(torch.ones(1))
    assert rows[:2].allclose(start.ids.weight, atol=1e-6) and not rows[2].any()


def test_a_later_graphs_features_are_matched_by_name(tmp_path):
    def people(towns, tags, x="age"):
        nodes = pa.table({"id": range(2), x: [3.0, 4.0], "town": towns, "tags": tags})
        options = {"nodes": nodes, "x": x, "categories": "town", "lists": "tags", "overwrite": True}
        raysample.build_graph(tmp_path / "g", pa.table({"src": [0], "dst": [1]}), **options)
        return raysample.open_graph(tmp_path / "g")

    features = job("harness.py").feature_names(people(["Bonn", "Ulm"], ["folk|jazz", "rock"]))
    save_state(job("sage.py").Sage([4, 2]).saved([2]) | {"features": features}, tmp_path / "m.npz")
    saved, embedder = load_state(tmp_path / "m.npz"), job("embed.py").Embedder
    later = people(["Ulm", "Aachen"], ["rock|ska", "blues|jazz"])
    batch = embedder(saved, later).matches(later.to_pyg())
    assert batch.x.tolist() == [[3, 0, 0, 1], [4, 0, 1, 0]] and batch.x_cat.tolist() == [[1], [-1]]
    with pytest.raises(ValueError, match="trained on 'age' in x of node, which this graph lacks"):
        embedder(saved, people(["Bonn", "Ulm"], ["folk|jazz", "rock"], x="height"))


def test_a_job_starts_from_a_saved_model_that_fits(tmp_path):
    harness, sage = job("harness.py"), job("sage.py").Sage
    old, more_classes = sage([3, 4, 2]), sage([3, 4, 5])
    harness._check_fits(old.saved([2]), more_classes)
    harness.start_from(old.saved([2]), more_classes)
    assert all(
        new[: len(one)].equal(one) for one, new in zip(old.parameters(), more_classes.parameters())
    )
    with pytest.raises(ValueError, match="--init has the shape .* convs"):
        harness._check_fits(old.saved([2]), sage([3, 8, 2]))
