"""Versions, pruning, and writers that meet."""

import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

import raysample
from raysample import NeighborLoader, StoreError, append_graph, open_graph, prune_graph
from raysample.store import commits, leases, writer
from raysample.store.location import Location
from tests.graphs import plain_graph, same, stored
from tests.s3 import s3  # noqa: F401


@pytest.fixture
def path(tmp_path):
    """Its versions have 200, 200, 204 and 50 nodes."""
    path = stored(plain_graph(), tmp_path, 2)
    raysample.add_column(path, "y", torch.ones(200).long(), overwrite=True)
    append_graph(path, plain_graph(4, 9))
    raysample.write_graph(plain_graph(50), path, 3, overwrite=True)
    return path


def size(path):
    return sum(file.stat().st_size for file in path.rglob("data-*/*"))


def test_every_version_opens_and_travels_until_it_is_pruned(path):
    graphs = [pickle.loads(pickle.dumps(open_graph(path, version=n))) for n in range(1, 5)]
    assert [(graph.version, len(graph.x)) for graph in graphs] == [
        (1, 200),
        (2, 200),
        (3, 204),
        (4, 50),
    ]
    assert [graph.new_nodes() for graph in graphs] == [
        range(200),
        range(0),
        range(200, 204),
        range(50),
    ]
    assert graphs[0].column("y").equal(plain_graph().y) and graphs[1].column("y").all()
    before, pruned = size(path), prune_graph(path, keep=2)
    assert pruned == {"removed": [1, 2], "served": [], "bytes": before - size(path)}
    assert same([open_graph(path, version=3).to_pyg()], [graphs[2].to_pyg()])
    with pytest.raises(StoreError, match=r"no version 2, since it was pruned: it has \[3, 4\]"):
        open_graph(path, version=2)
    assert prune_graph(path)["removed"] == [3] and len(list(path.glob("data-*"))) == 1
    assert graphs[0].x.equal(plain_graph().x) and graphs[0].refresh().version == 4


@pytest.mark.parametrize(
    ("version", "message"), [(0, "at least 1"), (5, "no version 5"), ("1", "integer")]
)
def test_a_wrong_version_is_named(path, version, message):
    with pytest.raises((ValueError, TypeError), match=message):
        open_graph(path, version=version)


def test_a_lease_spares_its_version_until_it_runs_out(path):
    lease = leases.Lease(Location.of(path), 2)
    assert prune_graph(path) | {"bytes": 0} == {"removed": [1, 3], "served": [2], "bytes": 0}
    assert open_graph(path, version=lease.version).column("y").all()
    os.utime(next(path.glob(".raysample-served-*")), (0, time.time() - leases.LIFE_SECONDS))
    assert prune_graph(path)["removed"] == [2]


def test_a_state_says_which_version_to_open(path):
    def loader(version):
        return NeighborLoader(open_graph(path, version=version), [2], range(9), seed=0)

    state = loader(2).state_dict()
    loader(1).load_state_dict(state)  # only an attribute differs
    with pytest.raises(ValueError, match="this graph is version 3: pass version=2"):
        loader(3).load_state_dict(state)


def test_a_view_cannot_be_refreshed(path):
    with pytest.raises(ValueError, match="make a view after that"):
        open_graph(path).view(torch.ones(1500).bool()).refresh()


@pytest.mark.parametrize("where", ["local", "s3"])
def test_of_two_writers_one_wins_and_the_other_is_told(tmp_path, request, where):
    path = request.getfixturevalue("s3").uri("two-writers") if where == "s3" else tmp_path / "g"
    raysample.write_graph(plain_graph(), path, 2, locality=True)
    commit, total = writer.Draft.commit, 200
    for _ in range(4):
        both = threading.Barrier(2, timeout=30)

        def commit_together(draft, manifest, both=both):
            both.wait()
            commit(draft, manifest)

        def append(count, both=both):
            try:
                return append_graph(path, plain_graph(count, 9)) and count
            except StoreError as error:
                assert "Another process" in str(error)
                if where == "local":
                    both.wait()
                return 0

        with (
            mock.patch.object(writer.Draft, "commit", commit_together),
            ThreadPoolExecutor() as pool,
        ):
            loser, winner = sorted(pool.map(append, [3, 5]))
        total += winner
        assert loser == 0 < winner and len(open_graph(path).to_pyg().x) == total
    assert prune_graph(path)["removed"] == [1, 2, 3, 4] and len(open_graph(path).x) == total
    names = [child.base_name for child in Location.of(path).children()]
    assert not any(name.startswith(commits.CLAIM) for name in names)


def test_the_claim_of_a_killed_writer_runs_out(s3, monkeypatch):  # noqa: F811
    raysample.write_graph(plain_graph(), path := s3.uri("claimed"))
    monkeypatch.setattr(commits, "STALE_SECONDS", 8)  # the commit may take half of it
    (Location.of(path) / f"{commits.CLAIM}killed").write(b"")
    began = time.monotonic()
    assert append_graph(path, plain_graph(4, 9)) == 2 and time.monotonic() - began > 6
