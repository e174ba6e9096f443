import errno
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import fs
from torch_geometric.data import Data

import raysample
from raysample import append_graph, open_graph, write_graph
from raysample.appending import segments
from raysample.store.checksums import CheckedOutput
from raysample.store.location import Location
from raysample.store.manifest import read_manifest
from tests.appending.pieces import STORED, batches, joined, pieces
from tests.graphs import community_graph, frozen, plain_graph, stored

SIZES = st.tuples(*[st.sampled_from([0, 0, 1, 7, 30])] * 4)


def manifest_of(path):
    return read_manifest(Location.of(path))


def files_of(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@settings(max_examples=30)
@given(st.lists(SIZES, min_size=1, max_size=6), st.integers(1, 4), st.booleans(), st.booleans())
def test_appends_give_the_batches_of_a_store_written_at_once(
    tmp_path_factory, as_if_large, sizes, parts, locality, is_remote
):
    folder, (first, *more) = tmp_path_factory.mktemp("g"), pieces([(20, 25, 90, 30), *sizes])
    path, where = folder / "grown", {}
    if is_remote:
        path, where = (
            "grown",
            {"filesystem": fs.SubTreeFileSystem(str(folder), fs.LocalFileSystem())},
        )
    write_graph(first, path, parts, locality=locality, **STORED, **where)
    before = batches(old := open_graph(path, **where))
    with mock.patch.object(segments, "MOST", 3):
        versions = [append_graph(path, piece, **where) for piece in more]
    assert versions == list(range(2, len(more) + 2))
    at_once = open_graph(stored(joined([first, *more]), folder, 2, **STORED))
    expected, grown = batches(at_once), old.refresh()
    assert batches(grown) == expected
    assert [t.mirrors for t in grown.schema.edge_types] == [
        t.mirrors for t in at_once.schema.edge_types
    ]
    assert batches(old) == batches(open_graph(path, version=1, **where)) == before
    raysample.prune_graph(path, **where)
    raysample.add_column(
        path, ("user", "x"), at_once.column(("user", "x")), overwrite=True, **where
    )
    assert batches(open_graph(path, **where)) == expected
    raysample.repartition_graph(path, 3, **where)
    assert batches(open_graph(path, **where)) == expected


def test_no_old_row_is_written_again_and_small_appends_are_compacted(tmp_path):
    path = stored(Data(x=torch.ones(1000, 500), edge_index=torch.zeros(2, 1).long()), tmp_path, 2)
    for step in range(30):
        append_graph(path, Data(x=torch.full((10, 500), 2.0 + step)))
    manifest = manifest_of(path)
    assert sum(version.new_size for version in manifest.history[1:]) < 3 * 30 * 10 * 2000
    assert all(len(files) <= segments.MOST + 1 for files in manifest.partitions)
    expected = torch.cat([torch.ones(1000), torch.arange(2.0, 32).repeat_interleave(10)])
    assert open_graph(path).x.equal(expected[:, None].expand(-1, 500))


def test_new_nodes_lie_near_their_neighbors(tmp_path):
    data = community_graph()
    path, count = stored(data, tmp_path, 4, locality=True), data.num_nodes
    cut, new = manifest_of(path).cut, torch.arange(count, count + 80)
    friends = [torch.randperm(count)[:40], new[:40]]  # some know only other new nodes
    edge_index = torch.stack([torch.cat(friends), new])
    append_graph(path, Data(x=data.x[:80], y=data.y[:80], edge_index=edge_index))
    assert manifest_of(path).cut == cut
    crowd = torch.stack([torch.zeros(800).long(), torch.arange(800) + count + 80])
    append_graph(path, Data(x=data.x, y=data.y, edge_index=crowd))
    assert max(manifest_of(path).schema.node_types[0].rows_by_partition) < 0.5 * (2 * count + 80)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.zeros(4, 6)}, r"'x' of the nodes has rows of float32\[6\].*float32\[5\]"),
        ({"x": torch.zeros(4, 5).double()}, "float64.*float32"),
        ({"y": torch.zeros(3).long()}, "'y' of the nodes has 3 rows, but there are 4"),
        ({"colour": torch.zeros(4)}, "no attribute 'colour'"),
        ({"y": None}, "'y' of the nodes is missing.*force=True"),
        ({"edge_time": None}, "'edge_time' of the edges is missing"),
        ({"edge_index": torch.full((2, 9), 204)}, r"the id 204, which is out of range \[0, 204\)"),
        ({"edge_index": torch.full((2, 9), -1)}, "the id -1"),
        ({"edge_weight": torch.full((9,), -1.0)}, "weight -1"),
        ({"edge_attr": torch.full((9, 2), 99.0)}, "int8, which cannot hold the value 99"),
    ],
)
def test_what_does_not_fit_is_refused_and_changes_nothing(tmp_path, change, message):
    options = {"time_attr": "edge_time", "weight_attr": "edge_weight"}
    path = stored(plain_graph(), tmp_path, compress={"edge_attr": "int8"}, **options)
    before, more = files_of(path), plain_graph(4, 9)
    more.edge_attr /= 10
    for name, value in change.items():
        setattr(more, name, value)
    with pytest.raises(ValueError, match=message):
        append_graph(path, more)
    assert files_of(path) == before


def test_force_fills_in_and_clips(tmp_path):
    path = stored(plain_graph(), tmp_path, compress={"x": "int8"})
    append_graph(path, Data(x=torch.full((1, 5), 99.0)), force=True)
    graph = open_graph(path)
    assert graph.x[-1].equal(graph.x[:-1].amax(0)) and graph.column("y", [200]).tolist() == [0]


def test_a_keyed_store_needs_new_keys(tmp_path):
    (edges := tmp_path / "edges.csv").write_text("src,dst\nann,bo\n")
    raysample.build_graph(path := tmp_path / "g", edges, num_partitions=2)
    more = Data(num_nodes=2, edge_index=torch.tensor([[3], [0]]))
    for keys, message in [
        (None, "a key for each"),
        (["cy", "bo"], "'bo'"),
        (["cy", "cy"], "twice"),
    ]:
        with pytest.raises(ValueError, match=message):
            append_graph(path, more, keys=keys)
    append_graph(path, more, keys=["zoe", "cy"])
    assert open_graph(path).node_ids(["cy", "ann", "zoe"]).tolist() == [3, 0, 2]


@pytest.mark.parametrize("name", ["plain", "timed", "typed"])
def test_a_released_store_takes_an_append(tmp_path, name):
    (Path(__file__).parents[1] / f"released/0.2.0/{name}.graph").copy(path := tmp_path / "g")
    old, schema = open_graph(path), open_graph(path).schema
    whole, more = old.to_pyg(), old.to_pyg()
    for store in more.node_stores if schema.heterogeneous else ():
        store.clear()
    if not schema.heterogeneous:
        more = Data(**{k: more[k] for k in ("edge_index", *schema.edge_types[0].columns)})
    append_graph(path, more)
    assert old.refresh().num_edges == 2 * old.num_edges
    assert frozen(open_graph(path, version=1).to_pyg()) == frozen(whole)
    grown, twice = old.refresh(), tmp_path / "twice"
    write_graph(grown, twice)
    assert open_graph(twice).fingerprint == grown.fingerprint


def test_ids_may_outgrow_32_bits(tmp_path):
    first, more = pieces([(20, 25, 90, 30), (5, 0, 40, 0)])
    path = stored(first, tmp_path, locality=True, **STORED)
    expected = batches(open_graph(stored(joined([first, more]), tmp_path, 1, **STORED)))

    def narrow_up_to_100(count):
        return torch.zeros(0, dtype=torch.int32 if count < 100 else torch.int64).numpy().dtype

    with mock.patch("raysample.store.schema.integers_up_to", narrow_up_to_100):
        append_graph(path, more)
        assert open_graph(path).schema.index_dtype.itemsize == 8
        assert batches(open_graph(path)) == expected


def test_a_full_disk_at_any_point_leaves_the_last_version(tmp_path):
    path = stored(plain_graph(), tmp_path, 2)
    before, put = files_of(path), CheckedOutput._put
    for room in range(0, 200, 7):
        left = iter(range(room))

        def put_while_there_is_room(output, content, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            put(output, content)

        try:
            with mock.patch.object(CheckedOutput, "_put", put_while_there_is_room):
                append_graph(path, plain_graph(4, 9))
            break
        except OSError:
            assert files_of(path) == before
    assert room > 14 and open_graph(path).num_nodes == 204


KILLED = """
import os, sys, raysample
from raysample.store import commits
from tests.graphs import plain_graph

raysample.write_graph(plain_graph(), sys.argv[1] + "-warm", 2)
raysample.append_graph(sys.argv[1] + "-warm", plain_graph(4, 9))
for survived in range(100):  # each child dies at a later write to disk
    if not os.fork():
        left = iter(range(survived))
        commits.sync = lambda location: next(left, None) is None and os._exit(9)
        raysample.append_graph(sys.argv[1], plain_graph(4, 9))
        os._exit(0)
    os.wait()
    print(count := len(raysample.open_graph(sys.argv[1]).to_pyg().x), flush=True)
    if count > 200:
        break
"""


def test_a_kill_at_any_point_leaves_a_whole_version(tmp_path):
    path, root = stored(plain_graph(), tmp_path, 2), Path(__file__).parents[2]
    counts = subprocess.check_output(
        [sys.executable, "-c", KILLED, path], cwd=root, text=True
    ).split()
    assert len(counts) > 5 and counts == ["200"] * (len(counts) - 1) + ["204"]
    assert len(list(path.glob("data-*"))) == 2
