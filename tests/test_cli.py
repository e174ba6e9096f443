"""The commands, run as a user runs them."""

import contextlib
import json
import os
import pty
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raysample.ingest.options import build_graph
from raysample.store.location import Location
from raysample.store.manifest import read_manifest
from raysample.store.reading import verify_checksums

COMMAND = [sys.executable, "-m", "raysample"]


def run(*arguments, command=COMMAND, **options):
    return subprocess.run([*command, *arguments], capture_output=True, text=True, **options)


def assert_one_error(result, *words):
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("Error: ")
    assert all(word in line for word in words), line


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("edges.csv").write_text("From,To,When\nann,bob,2024-01-02\nbob,cy,2024-03-14\n")
    Path("nodes.csv").write_text(
        "id,a,b,kind,part\nann,1,2,x,train\nbob,3,4,y,val\ncy,5,6,x,test\n"
    )


@pytest.fixture
def store():
    build_graph("g", "edges.csv")
    return Path("g")


@pytest.fixture
def large_edges():
    ends = np.random.default_rng(0).integers(50_000, size=(2, 3_000_000))
    pq.write_table(pa.table(list(ends), ["src", "dst"]), "large.parquet")
    return ["build", "g", "--edges", "large.parquet", "--partitions", "16", "--overwrite"]


def whole_edge_count(path):
    store = Location.of(path)
    verify_checksums(store, manifest := read_manifest(store))
    return manifest.schema.edge_types[0].count


def test_build_and_info_show_the_same_summary():
    options = "--edges edges.csv --time when --undirected --partitions 2 --nodes nodes.csv"
    options += " --x a --x b --y kind --split part"
    built = run(
        "build", "g", *options.split(), command=[Path(sys.executable).with_name("raysample")]
    )
    assert (built.returncode, built.stderr) == (0, "")
    for fact in ("3 nodes, 4 edges", "time = When", "x float32[2]", "2024-01-02 to 2024-03-14"):
        assert fact in built.stdout
    assert run("info", "g").stdout == built.stdout
    summary = json.loads(run("info", "g", "--json", "--verify").stdout)
    assert [part["edges"] for part in summary["partitions"]] == [2, 2]
    assert (summary["edge_types"][0]["max_in_degree"], summary["verified"]) == (2, True)


@pytest.mark.parametrize("arguments", ["build g --edges edges.csv --overwrite", "info g"])
def test_small_jobs_load_neither_ray_nor_torch(arguments, store):
    result = run(*arguments.split(), command=[sys.executable, "-X", "importtime", *COMMAND[1:]])
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "numpy" in loaded
    assert not loaded & {"ray", "torch"}


def test_a_terminal_shows_progress():
    ours, theirs = pty.openpty()
    command, shown = [*COMMAND, "build", "g", "--edges", "edges.csv"], b""
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        with contextlib.suppress(OSError):
            while text := os.read(ours, 4096):
                shown += text
    os.close(ours)
    assert b"Writing partitions" in shown


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("info absent", ["no store", "absent"]),
        ("info .", ["not a store"]),
        ("build h --edges edges.csv --time stamp", ["'stamp'", "'When'"]),
        ("build h --edges edges.csv --weight to", ["edges.csv, line 2", "'bob'"]),
        ("build h --config graph.toml --time 3", ["--time", "--config"]),
        ("build g --edges edges.csv", ["already exists", "--overwrite"]),
        ("build . --edges edges.csv --overwrite", ["never replaced"]),
    ],
)
def test_one_clear_error(arguments, words, store):
    assert_one_error(run(*arguments.split()), *words)
    assert sorted(path.name for path in Path().iterdir()) == ["edges.csv", "g", "nodes.csv"]


def test_damaged_stores(store):
    [part], manifest = store.rglob("*.bin"), store / "manifest.json"
    part.write_bytes(b"\xff" + part.read_bytes()[1:])
    assert run("info", "g").returncode == 0
    assert_one_error(run("info", "g", "--verify"), "Partition 0", "checksum")
    part.write_bytes(part.read_bytes()[:-1])
    assert_one_error(run("info", "g"), "Partition 0", "cut off")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    assert_one_error(run("info", "g"), "version 99", "Upgrade")


def stopped_at(arguments, pattern, how):
    """Send a signal once a file that matches is there."""
    old = set(Path("g").glob(pattern))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE) as process:
        while not set(Path("g").glob(pattern)) - old:
            assert process.poll() is None
            time.sleep(0.001)
        process.send_signal(how)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode


def test_a_killed_build_leaves_the_old_store_and_the_next_one_tidies_up(store, large_edges):
    for pattern in ("data-*", "data-*/scratch/*", "data-*/part-1.bin"):
        stopped_at(large_edges, pattern, signal.SIGKILL)
        assert whole_edge_count(store) == 2
        assert len(list(store.glob("data-*"))) == 2
    assert run(*large_edges).returncode == 0
    assert whole_edge_count(store) == 3_000_000
    assert run("prune", store).returncode == 0
    assert {file.suffix for file in store.glob("data-*/*")} == {".bin"}
    assert len(list(store.glob("data-*/part-*"))) == 16


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_build_leaves_nothing(how, store, large_edges):
    before = set(store.rglob("*"))
    stopped_at(large_edges, "data-*/part-1.bin", how)
    assert set(store.rglob("*")) == before


def test_a_write_that_fails_leaves_the_old_store(store, large_edges):
    before = set(store.rglob("*"))
    limit = resource.RLIMIT_FSIZE, (1 << 22, 1 << 22)
    result = run(*large_edges, preexec_fn=lambda: resource.setrlimit(*limit))
    assert_one_error(result, "File too large")
    assert "cannot be read" not in result.stderr
    assert (set(store.rglob("*")), whole_edge_count(store)) == (before, 2)
