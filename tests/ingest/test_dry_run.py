"""`build --dry-run`."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pytest
from typer.testing import CliRunner

from raysample import InputError, build_graph, cli
from raysample.ingest import records


def test_it_shows_roles_and_first_rows_and_writes_nothing(write, tmp_path):
    edges = write("Sales\nWhen;To;From\n31.01.2024;bo;ann\n01.02.2024;cy;bo\n")
    nodes = write("v,id,part\n[1 2],ann,train\n[3 0.1],bo,dev\n[5 6],cy,\n", "nodes.csv")
    command = f"build {tmp_path}/g --edges {edges} --time when --nodes {nodes} --x v --split part"
    shown = CliRunner().invoke(cli.app, [*command.split(), "--dry-run"]).output
    for fact in (
        "src = From; dst = To; time = When",
        "src = 'ann'; dst = 'bo'; time = '2024-01-31 00:00:00'",
        "key = 'bo'; split = 'val'; x = [3.0, 0.1]",
        "3 nodes, 2 edges",
    ):
        assert fact in shown
    as_json = CliRunner().invoke(cli.app, [*command.split(), "--dry-run", "--json"]).output
    assert json.loads(as_json)["edge_types"][0]["first_rows"][1]["dst"] == "cy"
    assert not (tmp_path / "g").exists()


@pytest.mark.parametrize("name", ["edges.csv", "edges.csv.gz"])
def test_it_estimates_from_the_start_alone(name, write, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "BLOCK", 1 << 16)
    rows = np.random.default_rng(0).integers(5000, size=(60_000, 3))
    text = ("".join(f"{a},{b},{t}\n" for a, b, t in rows) + "1,,2\n").encode()
    file = write(gzip.compress(text) if name.endswith("gz") else text, name)
    options = {"time": 3, "undirected": True}
    estimate = build_graph(tmp_path / "g", file, **options, dry_run=True)["estimate"]
    built = build_graph(tmp_path / "g", file, **options, skip_bad_rows=True)
    built["bytes"] = built["partitions"][0]["bytes"]
    assert estimate == pytest.approx({field: built[field] for field in estimate}, rel=0.1)


def test_it_counts_references_reverses_and_splits_as_a_build_does(write, tmp_path):
    write("id,day,tags\nb,20,x|y\na,10,x\n", "orders.csv")
    write("id,order\n7,b\n5,a\n6,a\n", "lines.csv")
    lines = 'file = "lines.csv"\nreferences = { order = "orders" }\ntime_from = "order"'
    orders = 'file = "orders.csv"\ntime = "day"\nlists = "tags"'
    config = write(f"reverse = true\n[nodes.lines]\n{lines}\n[nodes.orders]\n{orders}", "g.toml")
    write("0 r 1\n1 r 2\n2 r 2\n", "kg/train.txt")
    write("2 s 0\n", "kg/test.txt")
    for options in ({"config": config}, {"triples": tmp_path / "kg", "undirected": True}):
        estimate = build_graph(tmp_path / "g", **options, dry_run=True)["estimate"]
        built = build_graph(tmp_path / "g", **options, overwrite=True)
        for field in ("num_nodes", "num_edges"):
            assert estimate[field] == built[field]


def test_it_follows_an_earlier_build_and_stops_where_a_build_would(write, tmp_path):
    build_graph(store := tmp_path / "g", pa.table({"a": [1], "b": [2], "t": [5]}), time="t")
    preview = build_graph(store, write("t,b,a\n6,4,3\n"), append=True, dry_run=True)
    assert preview["edge_types"][0]["first_rows"] == [{"src": 3, "dst": 4, "time": 6}]
    with pytest.raises(InputError, match="line 2: the time 't' is missing"):
        build_graph(store, write("t,b,a\n,4,3\n"), append=True, dry_run=True)
