"""A served graph while its store changes, and the commands that operate it."""

import json

import pytest
from typer.testing import CliRunner

import raysample
from raysample import append_graph, cli, open_graph, prune_graph, serve_graph
from tests.appending.pieces import STORED, batches, joined, pieces
from tests.graphs import plain_graph, stored
from tests.s3 import s3  # noqa: F401
from tests.serving.processes import kill_actor, soon, stopped

pytestmark = pytest.mark.usefixtures("local_ray")


def test_each_graph_keeps_its_version_through_appends_restarts_and_pruning(tmp_path, s3):  # noqa: F811
    first, *more = pieces([(20, 25, 90, 30), (3, 0, 30, 5), (0, 4, 0, 0), (9, 9, 9, 9)])
    raysample.write_graph(first, path := s3.uri("growing"), 2, locality=True, **STORED)

    def at_once(count):
        return batches(open_graph(stored(joined([first, *more[:count]]), tmp_path, 1, **STORED)))

    old = serve_graph(path, local_reads=False)
    for piece in more:
        append_graph(path, piece)
    with old.refresh() as new:
        assert new.partitions._actors == old.partitions._actors and new.version == 4
        assert prune_graph(path) | {"bytes": 0} == {"removed": [2, 3], "served": [1], "bytes": 0}
        kill_actor(old, 0)
        assert batches(new) == at_once(3) and batches(old) == at_once(0)
        old.close()
        assert prune_graph(path)["removed"] == [1] and len(new.column(("user", "x"))) == 32


def command(*arguments):
    result = CliRunner().invoke(cli.app, list(map(str, arguments)), catch_exceptions=False)
    return json.loads(result.stdout.splitlines()[-1]) if "--json" in arguments else result.stdout


def test_a_graph_is_kept_up_listed_joined_and_stopped(tmp_path):
    path = stored(plain_graph(), tmp_path, 2)
    assert "Serving version 1" in command("serve", path, "--name", "daily/graph")
    append_graph(path, plain_graph(4, 9))
    assert prune_graph(path)["served"] == [1]
    with serve_graph(name="daily/graph") as graph:
        assert graph.version == 2 and graph.x.equal(open_graph(path).x)
        (pid,) = graph.partitions.ask(lambda _: __import__("os").getpid(), {1: ()}).values()
    assert prune_graph(path)["removed"] == [1]
    (listed,) = command("ls", "--json")
    assert listed.pop("memory_bytes") > 0 and listed == {
        "name": "daily/graph", "path": str(path), "version": 2, "num_nodes": 204, "num_edges": 1509,
        "num_partitions": 2, "replicas": 1, "nodes": ["127.0.0.1"], "health": "ok",
        "silent_partitions": [],
    }  # fmt: skip
    with stopped(pid):
        assert "daily/graph: down" in (text := command("ls")) and "silent partitions: [1]" in text
    raysample.repartition_graph(path, 3)
    with pytest.raises(ValueError, match="served with 2 partitions, but version 3 has 3"):
        serve_graph(name="daily/graph")
    command("stop", "daily/graph")
    assert soon(lambda: not command("ls", "--json")) and prune_graph(path)["removed"] == [2]
    with pytest.raises(ValueError, match="no graph is being served"):
        command("stop", "daily/graph")
