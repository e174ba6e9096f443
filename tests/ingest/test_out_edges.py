"""Out-edges in a build, and in a store that is there."""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from typer.testing import CliRunner

from raysample import NeighborLoader, build_graph, open_graph, prune_graph, repartition_graph
from raysample.cli import app
from raysample.ingest.rows import InputError
from tests.graphs import same

BOTH = {"sample_direction": "both", "batch_size": 20, "seed": 0}


def followed_by(path, key):
    graph = open_graph(path)
    batch = NeighborLoader(graph, [-1], sample_direction="backward")(graph.node_ids([key]))
    return graph.node_keys(batch.n_id[1:])


def test_a_build_stores_them_and_an_append_keeps_them(tmp_path):
    (file := tmp_path / "edges.csv").write_text("src,dst\nann,bo\ncy,ann\n")
    path, more = tmp_path / "g", pa.table({"src": ["ann"], "dst": ["di"]})
    result = CliRunner().invoke(app, ["build", str(path), "--edges", str(file), "--out-edges"])
    assert "Out-edges are stored" in result.output and followed_by(path, "ann") == ["bo"]
    with pytest.raises(InputError, match="takes no --out-edges"):
        build_graph(path, more, append=True, out_edges=True)
    assert build_graph(path, more, append=True)["out_edges"]
    assert followed_by(path, "ann") == ["bo", "di"]


def test_a_released_store_gets_them_and_keeps_its_files(tmp_path):
    path = shutil.copytree(Path(__file__).parents[1] / "released/0.2.0/plain.graph", tmp_path / "g")
    files, before = set(path.glob("*/*.bin")), open_graph(path)
    expected = [batch.e_id for batch in NeighborLoader(before.to_pyg(), [2, 2], **BOTH)]
    assert CliRunner().invoke(app, ["repartition", str(path), "--out-edges"]).exit_code == 0
    after = open_graph(path)
    assert same((batch.e_id for batch in NeighborLoader(after, [2, 2], **BOTH)), expected)
    assert after.fingerprint == before.fingerprint and not after.schema.is_ordered
    assert not repartition_graph(path, out_edges=False)["out_edges"]
    prune_graph(path)
    assert set(path.glob("*/*.bin")) == files and same(
        [open_graph(path).to_pyg()], [before.to_pyg()]
    )
    assert repartition_graph(path, 3, out_edges=True)["out_edges"]
    assert same(
        (batch.e_id for batch in NeighborLoader(open_graph(path), [2, 2], **BOTH)), expected
    )
