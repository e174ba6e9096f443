"""A damaged store gives an error that names the file, or the batches of the sound one."""

import contextlib
import io
import os
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from pyarrow import fs

import raysample
from raysample import LinkNeighborLoader, NeighborLoader, StoreError, open_graph
from raysample.kernels import pages
from raysample.store import checksums, mapping, waiting
from raysample.store.location import Location
from raysample.store.manifest import encode, read_manifest
from tests.graphs import frozen, plain_graph, stored


@contextlib.contextmanager
def flipped(file, offset, bit=0):
    content = file.read_bytes()
    damaged = bytearray(content)
    damaged[offset] ^= 1 << bit
    file.write_bytes(damaged)
    try:
        yield
    finally:
        file.write_bytes(content)


def batches(graph):
    nodes = NeighborLoader(graph, [4, 4], "train_mask", 15, weight_attr="edge_weight", seed=0)
    pairs = torch.arange(200).view(2, -1)
    links = LinkNeighborLoader(graph, [3], pairs, None, 10, neg_sampling="binary", seed=0)
    return frozen([nodes(range(50)), links(range(100))])


@pytest.fixture
def large(tmp_path, as_if_large):
    data = plain_graph(20_000, 60_000)
    data.train_mask[1000:] = False
    return stored(
        data, tmp_path, 2, time_attr="edge_time", weight_attr="edge_weight", locality=True
    )


def outcomes(path, opened, count):
    """Of so many flipped bits, how many were errors. The others must leave no trace."""
    sound, rng, errors = batches(opened(path)), np.random.default_rng(0), 0
    for file in rng.choice(sorted(path.rglob("*.bin")), count):
        with flipped(file, rng.integers(file.stat().st_size), int(rng.integers(8))):
            try:
                assert batches(opened(path)) == sound
            except StoreError as error:
                assert f"{file.name} fails its checksum" in str(error)
                errors += 1
    return errors


def test_a_small_store_and_a_copy_are_checked_in_full(tmp_path):
    path = stored(plain_graph(), tmp_path, 2, time_attr="edge_time", weight_attr="edge_weight")
    other = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    assert outcomes(path, open_graph, 20) == 20
    assert outcomes(path, lambda _: open_graph(path.name, filesystem=other), 20) == 20


def test_a_large_store_is_checked_as_it_is_read(large):
    assert 20 < outcomes(large, open_graph, 100) < 100


def test_only_the_damaged_rows_are_refused(large):
    ((file, *_), _) = read_manifest(Location.of(large)).partitions
    graph, entry = open_graph(large), file.arrays["n0/columns/x"]
    first, last = graph.partitions.held[0].array("n0/ids")[[0, -1]]
    expected = graph.column("x", [first])
    with flipped(large / file.path, entry.offset + entry.size - 1):
        graph = open_graph(large)
        assert graph.column("x", [first]).equal(expected)
        for _ in range(2):
            with pytest.raises(StoreError, match=f"Partition 0 .* {file.path}"):
                graph.column("x", [last])


def test_a_file_that_is_cut_off_while_it_is_open_is_no_crash(large):
    graph = open_graph(large)
    os.truncate(next(large.rglob("part-0.bin")), 4096)
    with pytest.raises(StoreError, match="part-0.bin"):
        graph.column("x")


@pytest.mark.parametrize("long_check", [0, 2**30], ids=["in the background", "on first use"])
def test_a_file_without_a_table_is_checked_as_a_whole(large, monkeypatch, long_check):
    monkeypatch.setattr(mapping, "LONG_CHECK", long_check)
    manifest = read_manifest(Location.of(large))
    files = tuple(
        tuple(replace(f, piece_checksums=0) for f in some) for some in manifest.partitions
    )
    (large / "manifest.json").write_bytes(encode(replace(manifest, partitions=files)))
    with flipped(next(large.rglob("part-1.bin")), -1):
        graph = open_graph(large)
        with pytest.raises(StoreError, match="part-1.bin"):
            for _ in range(1 if long_check else 200):
                graph.column("x", range(99))
                time.sleep(0.05)


@given(st.lists(st.sampled_from([8, 64, 4096, 5000, 70_000, 300_000]), min_size=1, max_size=12))
def test_the_table_does_not_depend_on_how_the_bytes_came(sizes):
    content = np.random.default_rng(0).bytes(sum(sizes))
    output, done = checksums.CheckedOutput(stream := io.BytesIO()), 0
    for size in sizes:
        output.write(content[done : (done := done + size)])
    if offset := output.finish():
        pieces = np.arange(-(-len(content) // pages.PIECE))
        table = pages.checksums(np.frombuffer(content, np.int64), pieces, 0).tobytes()
        assert offset == len(content) and stream.getvalue() == content + table
    else:
        assert len(content) < checksums.LEAST_WITH_TABLE and stream.getvalue() == content


def test_a_map_holds_no_descriptor(tmp_path):
    path, before = stored(plain_graph(), tmp_path, 20), psutil.Process().num_fds()
    with open_graph(path):
        assert psutil.Process().num_fds() <= before


def test_a_file_system_that_stops_answering_is_an_error(tmp_path, monkeypatch):
    class Stalling(fs.FSSpecHandler):
        def open_input_stream(self, path):
            time.sleep(3 if path.endswith(".bin") else 0)
            return super().open_input_stream(path)

    import fsspec

    monkeypatch.setattr(waiting, "FILE_SECONDS", 0.5)
    path, stalling = stored(plain_graph(), tmp_path), Stalling(fsspec.filesystem("file"))
    with pytest.raises(TimeoutError, match="3.graph' has not answered"):
        raysample.open_graph(path, filesystem=fs.PyFileSystem(stalling))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux moves pages")
def test_an_array_that_is_read_throughout_moves_to_huge_pages(large, monkeypatch):
    moved = []
    monkeypatch.setattr(mapping, "LEAST_HUGE", 0)
    monkeypatch.setattr(mapping, "_COLLAPSED_AT_ONCE", 1 << 16)
    monkeypatch.setattr(mapping, "_madvise", lambda *advice: moved.append(advice))
    graph = open_graph(large)
    list(NeighborLoader(graph, [5], batch_size=5000, attrs=[], time_attr=False))
    for thread in threading.enumerate():
        if thread.name == "pages":
            thread.join()

    def is_moved(name):
        array = graph.partitions.held[0].stored[f"{graph.schema.edge_types[0].id}/{name}"].unchecked
        ranges = [(at, at + size) for at, size, advice in moved if advice == mapping._COLLAPSE]
        pages = range(array.ctypes.data + 4096, array.ctypes.data + array.nbytes - 4096, 4096)
        return all(any(start <= page < stop for start, stop in ranges) for page in pages)

    assert is_moved("edges") and is_moved("colptr")
