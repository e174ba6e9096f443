"""What release 0.2.0 wrote still opens, and resumes exactly."""

import json
from pathlib import Path

import pytest
import torch

import raysample
from raysample.train import load_state
from tests.jobs.conftest import in_process  # noqa: F401 (a fixture)
from tests.jobs.running import run_job
from tests.released import make

FOLDER = Path(__file__).parent / "0.2.0"


@pytest.mark.parametrize(("name", "data"), [("plain", make.plain_data), ("typed", make.typed_data)])
def test_a_written_store_opens(name, data):
    graph = raysample.open_graph(FOLDER / f"{name}.graph")
    assert make.contents(graph.to_pyg()) == make.contents(data())


def test_a_built_store_keeps_its_keys_and_times():
    graph, events = raysample.open_graph(FOLDER / "timed.graph"), make.events().to_pydict()
    for ids, keys in zip(graph.edge_index(), (events["src"], events["dst"])):
        assert graph.node_keys(ids) == keys
        assert graph.node_ids(keys).equal(ids)
    assert graph.view(("2020-01-03", "2020-01-06")).to_pyg().e_id.tolist() == [2, 3, 4]


@pytest.mark.parametrize("kind", make.KINDS)
def test_a_state_resumes_with_the_same_batches(kind):
    saved, loader = json.loads((FOLDER / f"{kind}.json").read_text()), make.loader_of(kind, FOLDER)
    assert 0 < len(saved["rest"]) < len(saved["next"])
    loader.load_state_dict(saved["state"])
    assert make.digests(loader) == saved["rest"]
    assert make.digests(loader) == saved["next"]


def test_a_job_resumes_and_ends_with_the_same_weights(request, tmp_path):
    request.getfixturevalue("in_process").append(load_state(FOLDER / "checkpoint.npz"))
    graph = FOLDER / "plain.graph"
    figures = run_job("train_node.py", "--graph", graph, "--save", tmp_path, *make.TRAINING)
    assert figures["resumed_at"] == [1, 8]
    torch.testing.assert_close(
        load_state(tmp_path / "model.npz")["weights"],
        load_state(FOLDER / "plain.model" / "model.npz")["weights"],
    )


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("name", ["plain", "timed"])
def test_a_saved_model_gives_the_same_embeddings(name, tmp_path):
    found = make.embeddings(FOLDER / f"{name}.graph", FOLDER / f"{name}.model", tmp_path / "out")
    torch.testing.assert_close(found, load_state(FOLDER / "embeddings.npz")[name])
