"""`build --append` and `build --like`."""

import json

import pyarrow as pa
import pytest
import torch
from msgspec.structs import replace
from typer.testing import CliRunner

from raysample import InputError, LinkNeighborLoader, build_graph, cli, open_graph
from raysample.store.location import Location
from raysample.store.manifest import encode, read_manifest
from tests.graphs import frozen

USERS = "id,age,town,tags,y,split\n"
ROLES = {"x": "age", "categories": "town", "lists": "tags", "y": "y", "split": "split"}
EVENTS = {"time": "when", "relation": "kind", "weight": "w", "time_format": "%d.%m.%Y"}


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.csv").write_text(text)
        return path

    return write


@pytest.fixture
def store(tmp_path, file):
    nodes = file(USERS + "bo,30,Ulm,rock|jazz,yes,train\ncy,40,Bonn,folk,no,test\n")
    edges = file("a,b,when,kind,w\nbo,cy,02.01.2026,likes,1\n")
    build_graph(
        tmp_path / "g", edges, nodes=nodes, undirected=True, num_partitions=2, **ROLES, **EVENTS
    )
    return tmp_path / "g"


def test_new_keys_and_categories_take_the_next_ids_and_codes(store, file):
    nodes = file(
        "Split;ID;age;town;tags;y\nval;al;20;Aachen;jazz;maybe\ntrain;bo;30;Ulm;jazz|rock;yes\n"
    )
    edges = file("w,kind,when,a,b\n2,follows,01.01.2026,al,bo\n")
    assert build_graph(store, edges, nodes=nodes, append=True)["version"] == 2
    graph = open_graph(store)
    data, (users, links) = graph.to_pyg(), graph.schema.tables
    assert graph.node_keys(range(3)) == ["bo", "cy", "al"] and graph.node_ids("al").item() == 2
    assert data.x.tolist() == [[30, 0, 1, 1], [40, 1, 0, 0], [20, 0, 1, 0]]
    assert data.x_cat.ravel().tolist() == [1, 0, 2] and data.y.tolist() == [1, 0, 2]
    assert users.columns["x_cat"].labels == (("Bonn", "Ulm", "Aachen"),)
    assert links.columns["edge_type"].labels == (("likes", "follows"),)
    assert data.edge_index.tolist() == [[0, 1, 2, 0], [1, 0, 0, 2]]
    assert data.edge_weight.tolist() == [1, 1, 2, 2] and data.val_mask.tolist() == [0, 0, 1]
    assert data.time[2] == data.time[0] - 86_400 * 10**9
    (batch,) = LinkNeighborLoader(graph, [1], (None, None), batch_size=9)
    assert batch.input_id.tolist() == [0, 2]  # each row once, without its mirror


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (
            "bo,31,Ulm,rock|jazz,yes,train",
            "bo,cy",
            "'bo' is in the store already, with another 'x'",
        ),
        ("al,20,Ulm,ska,yes,train", "bo,cy", r"\['ska'\].*no column.*--force"),
        ("al,20,Ulm,rock,yes,train", "bo,zoe", "line 2: 'b' is not in the node table"),
    ],
)
def test_what_would_be_lost_is_refused(store, file, nodes, edges, message):
    edges = file(f"a,b,when,kind,w\n{edges},03.01.2026,likes,1\n")
    with pytest.raises(InputError, match=message):
        build_graph(store, edges, nodes=file(f"{USERS}{nodes}\n"), append=True)
    assert open_graph(store).version == 1 and len(list(store.glob("data-*"))) == 1


def test_a_file_is_appended_once_unless_the_user_insists(store, file):
    text = "a,b,when,kind,w\ncy,bo,03.01.2026,likes,1\n"

    def run(*more):
        return CliRunner().invoke(
            cli.app, ["build", str(store), "--append", "--edges", str(file(text)), *more]
        )

    assert "Version 2: " in run().output
    assert "are in the store already" in str(run().exception)
    assert json.loads(run("--force", "--json").output)["num_edges"] == 6
    assert "takes no --partitions" in str(run("--partitions", "3").exception)
    listed = json.loads(CliRunner().invoke(cli.app, ["info", str(store), "--json"]).output)[
        "versions"
    ]
    assert [(one["version"], one["action"], one["num_edges"]) for one in listed] == [
        (1, "write", 2), (2, "append", 4), (3, "append", 6),
    ]  # fmt: skip
    assert "removed: 1, 2" in CliRunner().invoke(cli.app, ["prune", str(store)]).output
    assert "are in the store already" in str(run().exception)


def test_nodes_may_come_without_edges(store, file):
    build_graph(store, nodes=file(USERS + "al,20,Ulm,ska|rock,no,val\n"), append=True, force=True)
    assert open_graph(store).x[2].tolist() == [20, 0, 0, 1]


@pytest.mark.parametrize("locality", [False, True])
@pytest.mark.parametrize("later", [[3, 4], [9, 70]], ids=["keys stay ids", "they do not"])
def test_types_and_their_reverses_are_as_in_the_first_build(tmp_path, locality, later):
    first = {"u": [0, 1, 2], "m": ["a", "b", "a"], "t": [1.5, 2.0, 3.0]}
    more = {"u": [*later, 0], "m": ["c", "a", "c"], "t": [4, 1, 4]}
    options = {"src_type": "user", "dst_type": "movie", "edge_name": "rates", "time": "t"}
    options |= {"undirected": True, "num_partitions": 2, "locality": locality}
    build_graph(tmp_path / "grown", pa.table(first), **options)
    build_graph(tmp_path / "grown", pa.table(more), append=True)
    build_graph(tmp_path / "whole", pa.table({k: first[k] + more[k] for k in first}), **options)
    grown, whole = open_graph(tmp_path / "grown"), open_graph(tmp_path / "whole")
    assert (
        frozen(grown.to_pyg()) == frozen(whole.to_pyg()) and grown.fingerprint == whole.fingerprint
    )
    assert grown.node_keys(range(5), "user") == [0, 1, 2, *later]
    with pytest.raises(InputError, match="keys of 'user' are integers, unlike 'ann'"):
        build_graph(tmp_path / "grown", pa.table(more | {"u": ["1", "ann", "2"]}), append=True)


def test_tables_may_refer_to_stored_rows(tmp_path, file):
    def config(orders, users=None):
        text = f'reverse = true\n[nodes.order]\nfile = "{file("id,user\n" + orders)}"\n'
        text += 'references = {user = "user"}\ntime_from = "user"\n'
        return file(text + (f'[nodes.user]\nfile = "{file(users)}"\ntime = "t"\n' if users else ""))

    build_graph(tmp_path / "g", config=config("o1,ann\n", "id,t\nann,5\nbo,7\n"))
    build_graph(tmp_path / "g", config=config("o2,bo\n"), append=True)
    data = open_graph(tmp_path / "g").to_pyg()
    assert (
        data["order"].time.tolist() == [5, 7]
        and data["rev_user"].edge_index.tolist() == [[0, 1]] * 2
    )


@pytest.mark.parametrize("rows", ["1,2\n", "1,2\n2,1\n"])
def test_a_store_that_does_not_say_why_it_has_mirrors_keeps_them_once(tmp_path, file, rows):
    build_graph(path := tmp_path / "g", file("a,b\n0,1\n1,0\n"))
    manifest = read_manifest(Location.of(path))
    origins = tuple(replace(origin, options={}) for origin in manifest.schema.origins)
    manifest = replace(manifest, schema=replace(manifest.schema, origins=origins))
    (path / "manifest.json").write_bytes(encode(manifest))
    build_graph(path, file("a,b\n" + rows), append=True)
    assert open_graph(path).edge_index().tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]


def test_a_build_like_another_has_its_columns_and_codes(store, tmp_path, file):
    nodes = file(USERS + "al,20,Aachen,ska|rock,yes,train\nzoe,25,Ulm,jazz,yes,test\n")
    edges = file("a,b,when,kind,w\nal,zoe,05.01.2026,likes,1\n")
    summary = build_graph(tmp_path / "other", edges, nodes=nodes, like=store)
    old, new = open_graph(store), open_graph(tmp_path / "other")
    assert [t.columns for t in new.schema.tables] == [t.columns for t in old.schema.tables]
    assert new.x.equal(torch.tensor([[20.0, 0, 0, 1], [25, 0, 1, 0]])) and new.num_edges == 2
    assert new.column("x_cat").ravel().tolist() == [-1, 1]
    assert [remark["example"] for remark in summary["node_types"][0]["remarks"]] == [
        "'ska'",
        "'Aachen'",
    ]
