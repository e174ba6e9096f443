import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch_geometric.sampler import NodeSamplerInput

import raysample
from tests.graphs import plain_graph, same, stored


@pytest.fixture
def store(tmp_path):
    return stored(plain_graph(), tmp_path)


def test_a_missing_store_is_named(tmp_path):
    with pytest.raises(raysample.StoreError, match="no store at .*absent"):
        raysample.open_graph(tmp_path / "absent")


@pytest.mark.parametrize(
    ("pattern", "words"), [("*/part-1.bin", "Partition 1.*cut off"), ("*.json", "cut off")]
)
def test_a_cut_off_store_is_refused(store, pattern, words):
    (file,) = store.glob(pattern)
    os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(raysample.StoreError, match=words):
        raysample.open_graph(store)


def test_a_newer_format_is_refused(store):
    manifest = store / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(raysample.StoreError, match="version 99.*Upgrade"):
        raysample.open_graph(store)


def test_damaged_edges_give_an_error_and_no_crash(store):
    for file in store.glob("*/*.bin"):
        file.write_bytes(b"\x7f" * file.stat().st_size)
    with pytest.raises(raysample.StoreError, match="damaged"):
        list(raysample.NeighborLoader(raysample.open_graph(store), [2], batch_size=50))
    with pytest.raises(raysample.StoreError, match="damaged"):
        sampler = raysample.NeighborSampler(raysample.open_graph(store), [2])
        sampler.sample_from_nodes(NodeSamplerInput(None, torch.arange(50)))


def test_only_a_store_is_replaced_and_only_when_asked(store, tmp_path):
    with pytest.raises(raysample.StoreError, match="overwrite=True"):
        raysample.write_graph(plain_graph(), store)
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "draft.txt").write_text("mine")
    with pytest.raises(raysample.StoreError, match="never replaced"):
        raysample.write_graph(plain_graph(), tmp_path / "thesis", overwrite=True)
    assert [file.name for file in (tmp_path / "thesis").iterdir()] == ["draft.txt"]


def test_a_reader_keeps_its_graph_when_the_store_is_replaced(store):
    graph = raysample.open_graph(store)
    raysample.write_graph(plain_graph(seed=1), store, overwrite=True)
    assert same([graph.to_pyg()], [plain_graph()])
    assert same([raysample.open_graph(store).to_pyg()], [plain_graph(seed=1)])


CRASH = """
import os, sys, torch, raysample
from raysample.store import commits
from tests.graphs import plain_graph

new = plain_graph()
new.y *= 0
for survived in range(100):  # each child dies at a later write to disk
    if not os.fork():
        left = iter(range(survived))
        commits.sync = lambda location: next(left, None) is None and os._exit(9)
        {action}
        os._exit(0)
    status = os.wait()[1]
    print(raysample.open_graph(sys.argv[1]).column("y").sum().item(), flush=True)
    if not status:
        break
"""


@pytest.mark.parametrize(
    "action",
    [
        "raysample.write_graph(new, sys.argv[1], 3, overwrite=True)",
        "raysample.add_column(sys.argv[1], 'y', new.y, overwrite=True)",
    ],
)
def test_a_crash_at_any_point_leaves_the_old_store_or_the_new(store, action):
    command = [sys.executable, "-c", CRASH.format(action=action), store]
    root, old = Path(__file__).parents[2], float(plain_graph().y.sum())
    sums = list(map(float, subprocess.check_output(command, cwd=root, text=True).split()))
    assert len(sums) > 5 and sums == [old] * sums.count(old) + [0] * sums.count(0) and sums[-1] == 0
    raysample.prune_graph(store)
    assert len(list(store.glob("data-*"))) <= 2


def test_format_1_still_opens():
    graph = raysample.open_graph(Path(__file__).parent / "format-1.graph")
    data = graph.to_pyg()
    assert data["user"].name == ["ann", "bo", "cy"] and data.title == "format 1"
    assert data["item"].x.equal(torch.arange(4, dtype=torch.bfloat16).view(2, 2))
    assert data["rates"].edge_index.tolist() == [[0, 2, 1], [1, 1, 0]]
    loader = raysample.NeighborLoader(graph, [5], ("item", [1]), 10, weight_attr="weight")
    assert next(iter(loader))["user"].n_id.tolist() == [2]
