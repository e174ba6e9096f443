import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from torch_geometric.data import HeteroData
from typer.testing import CliRunner

from raysample import StoreError, open_graph, prune_graph, repartition_graph, write_graph
from raysample.cli import app
from tests.graphs import community_graph, plain_graph, same, stored
from tests.loaders.kinds import KINDS, STORED
from tests.locality.test_order import cut_of, manifest_of, order_of, rich_graph
from tests.s3 import s3  # noqa: F401


def test_any_layout_becomes_any_other(tmp_path):
    data = rich_graph(60, 90, 500, 0)
    path, orders = stored(data, tmp_path, 3, **STORED), []
    plain, original = open_graph(path), manifest_of(path)
    for options, parts, is_ordered in [
        ({"num_partitions": 2}, 2, False),
        ({}, 2, True),
        ({"num_partitions": 5}, 5, True),
        ({"num_partitions": 1, "locality": True}, 1, True),
        ({"num_partitions": 3, "locality": False}, 3, False),
    ]:
        summary = repartition_graph(path, **options)
        assert (summary["num_partitions"], summary["locality"]) == (parts, is_ordered)
        prune_graph(path)
        assert summary["edges_cut"] == cut_of(path) and len(list(path.glob("data-*/*"))) == parts
        assert same([open_graph(path).to_pyg()], [data])
        assert all(same(make(open_graph(path)), make(plain)) for make in KINDS[:3])
        orders += [order_of(path)] if is_ordered else []
    assert orders[0] == orders[1] == orders[2] and manifest_of(path).schema == original.schema


@pytest.mark.parametrize("name", ["plain", "timed", "typed"])
def test_a_released_store_gets_an_order(tmp_path, name):
    released = Path(__file__).parents[1] / f"released/0.2.0/{name}.graph"
    repartition_graph(path := shutil.copytree(released, tmp_path / "graph"), 3, locality=True)
    old, new = open_graph(released), open_graph(path)
    assert new.fingerprint == old.fingerprint and same([new.to_pyg()], [old.to_pyg()])


def test_a_store_without_any_array(tmp_path):
    path = stored(HeteroData({"user": {"num_nodes": 3}}), tmp_path, 1)
    repartition_graph(path, 2)
    assert open_graph(path).num_nodes == 3


KILLED = """
import os, signal, sys, raysample
from raysample.store import commits
sync, left = commits.sync, int(sys.argv[2])
def die_at(location):
    global left
    if (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    sync(location)
commits.sync = die_at
raysample.repartition_graph(sys.argv[1], 2, locality=True)
"""


def test_a_kill_leaves_the_old_store(tmp_path):
    path = stored(plain_graph(), tmp_path, 3)
    for syncs in ("0", "3"):
        done = subprocess.run([sys.executable, "-c", KILLED, path, syncs])
        graph = open_graph(path)
        assert done.returncode == -signal.SIGKILL and graph.num_partitions == 3
        assert same([graph.to_pyg()], [plain_graph()])
    assert repartition_graph(path)["locality"] and len(list(path.glob("data-*"))) == 2


def test_damage_does_not_get_new_checksums(tmp_path):
    path = stored(plain_graph(), tmp_path)
    with next(path.glob("data-*/part-1.bin")).open("r+b") as file:
        file.write(b"damage")
    with pytest.raises(StoreError, match="part-1.bin fails its checksum"):
        repartition_graph(path)
    with pytest.raises(StoreError, match="There is no store"):
        repartition_graph(tmp_path / "absent")


def test_on_s3(s3):  # noqa: F811
    data, uri = community_graph(), s3.uri("ordered")
    write_graph(data, uri, 2, locality=True)
    assert repartition_graph(uri, 4)["edges_cut"] < 0.15
    assert same([open_graph(uri).to_pyg()], [data])


def test_the_commands(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

    pairs = community_graph().edge_index.T.tolist()
    (file := tmp_path / "edges.csv").write_text("".join(f"{a},{b},0.5\n" for a, b in pairs))
    build = "build", (path := tmp_path / "g"), "--edges", file, "--edge-attr", 3, "--overwrite"
    assert "Nodes lie by id; 7" in run(*build, "--partitions", 4)
    assert "in a locality order" in run("repartition", path)
    assert f"{cut_of(path):.1%} of the edges are cut" in run("info", path)
    assert json.loads(run("repartition", path, "--partitions", 8, "--json"))["num_partitions"] == 8
    text = run(*build, "--locality", "--compress", "edge_attr=INT8")
    assert "in a locality order" in text and "edge_attr float32[1] (stored as int8)" in text
    with pytest.raises(ValueError, match="NAME=TYPE.*'int8'"):
        run("repartition", path, "--compress", "int8")
