import pyarrow as pa
import pytest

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


def test_codes_must_mean_what_they_did_in_training(tmp_path):
    def towns(*names):
        nodes = pa.table({"id": range(3), "age": [3.0, 4.0, 5.0], "town": names})
        options = {"nodes": nodes, "x": "age", "categories": "town", "overwrite": True}
        raysample.build_graph(tmp_path / "g", pa.table({"src": [0], "dst": [1]}), **options)
        return raysample.open_graph(tmp_path / "g")

    features = job("harness.py").feature_names(towns("Bonn", "Ulm", "Ulm"))
    save_state(job("sage.py").Sage([1, 2]).saved([2]) | {"features": features}, tmp_path / "m.npz")
    saved, embedder = load_state(tmp_path / "m.npz"), job("embed.py").Embedder
    embedder(saved, towns("Ulm", "Bonn", "Bonn"))
    with pytest.raises(ValueError, match="other columns or categories in x_cat"):
        embedder(saved, towns("Aachen", "Bonn", "Bonn"))
