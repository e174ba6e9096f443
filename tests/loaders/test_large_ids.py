"""Ids past 2^31, in a store of sparse files that holds only the few edges that are sampled.

The files are so long that the check of their made-up checksums, in the background, never ends.
"""

import numpy as np
import pytest

from raysample import LinkNeighborLoader, NeighborLoader, open_graph, serve_graph
from raysample.store.location import Location
from raysample.store.manifest import ArrayEntry, File, Manifest
from raysample.store.schema import NODE, RELATION, Column, EdgeType, NodeType, Schema
from raysample.store.writer import drafting
from tests.graphs import pairs_of

NODES, EDGES = 2**32 + 10, 2**33
LAST = NODES - 1  # in partition 1 of 2, whose last column it is
SOURCES, EDGE_IDS = [2**31 + 4, 2**32 + 1, 5], [2**31 + 1, 2**32 + 2, 7]


@pytest.fixture
def store(tmp_path):
    rows = NODES // 2
    arrays = {
        "e0/colptr": ArrayEntry(0, "<i8", (rows + 1,)),
        "e0/edges": ArrayEntry(1 << 35, "<i8", (3, 2)),
        "n0/columns/y": ArrayEntry(1 << 36, "|u1", (rows,)),
    }
    nodes = NodeType(id="n0", key=NODE, count=NODES, columns={"y": Column("uint8")})
    edges = EdgeType(id="e0", key=(NODE, RELATION, NODE), count=EDGES)
    with drafting(Location.of(tmp_path / "g"), False) as draft:
        files = [File(f"{draft.folder}/{part}.bin", 1 << 39, "", arrays) for part in (0, 1)]
        for part, file in enumerate(files):
            with (tmp_path / "g" / file.path).open("wb") as stream:
                stream.truncate(file.size)
                writes = {
                    (1 << 36) + node // 2: bytes([node % 251])
                    for node in SOURCES
                    if node % 2 == part
                }
                if part:
                    writes |= {
                        8 * rows: np.int64(3).tobytes(),
                        1 << 35: np.array([SOURCES, EDGE_IDS]).T.tobytes(),
                    }
                for offset, content in writes.items():
                    stream.seek(offset)
                    stream.write(content)
        schema = Schema(heterogeneous=False, node_types=(nodes,), edge_types=(edges,))
        draft.publish(Manifest(schema, tuple((file,) for file in files)))
    return tmp_path / "g"


def check(graph):
    for disjoint in (False, True):
        (batch,) = NeighborLoader(graph, [-1, 2], [LAST], disjoint=disjoint)
        assert batch.n_id.tolist() == [LAST, *SOURCES] and batch.e_id.tolist() == EDGE_IDS
        assert batch.y.tolist() == [0, *(node % 251 for node in SOURCES)]
    (batch,) = LinkNeighborLoader(
        graph, [2], [[SOURCES[0]], [LAST]], neg_sampling=("binary", 50), seed=0
    )
    assert sorted(pairs_of(batch)) == [(5, LAST), (2**32 + 1, LAST)]
    assert batch.neg_mask.all() and 20 < (batch.n_id > 2**31).sum() < 80


def test_in_process(store):
    check(open_graph(store))


def test_through_actors(store, local_ray, monkeypatch):
    from raysample.store.manifest import Manifest

    monkeypatch.setattr(Manifest, "partition_bytes", lambda _: [1, 1])  # as the disk counts them
    with serve_graph(store, local_reads=False) as graph:
        check(graph)
