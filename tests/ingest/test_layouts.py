"""Graphs that are not a table with a row for each edge, and node tables without keys."""

import json

import numpy as np
import pyarrow as pa
import pytest

from raysample import build_graph, open_graph
from raysample.ingest.rows import InputError

PAIRS = [(0, 1), (0, 2), (1, 2), (2, 0)]
EDGES = pa.table(list(zip(*PAIRS)), ["src", "dst"])


@pytest.mark.parametrize("dtype", ["int32", ">i8", "float64"])
@pytest.mark.parametrize("order", "CF")
def test_edges_as_an_array_either_way_round(order, dtype, build, tmp_path, chunked):
    for array in (np.array(PAIRS, dtype), np.array(PAIRS, dtype).T):
        np.save(file := tmp_path / "edges.npy", array.copy(order))
        assert build(file).pairs() == PAIRS


def test_json_lines(build, write, chunked):
    rows = [{"at": "1970-01-02", "to": dst, "who": {"id": src}} for src, dst in PAIRS]
    text = "\r\n\n".join(map(json.dumps, rows))
    stored = build(write(text), src="who.id", dst="to", time="at")
    assert (stored.pairs(), set(stored.edge("time"))) == (PAIRS, {86_400 * 10**9})
    for last, message in (('{"who": {"id": 1}}', "'to' is missing"), ("{1}", "not one JSON")):
        with pytest.raises(InputError, match=f"line 8: {message}"):
            build(write(f"{text}\n{last}"), src="who.id", dst="to")


def test_json_lines_below_a_comment_and_with_pythons_nan(build, write):
    rows = [{"src": "NaN", "dst": "b", "f": float("nan")}, {"src": "b", "dst": "c", "f": 2}]
    text = "```json\n// exported\n" + "\n".join(map(json.dumps, rows)) + "\n```"
    stored = build(write(text), edge_attr="f")
    assert stored.pairs() == [("NaN", "b"), ("b", "c")]
    np.testing.assert_array_equal(stored.edge("edge_attr"), [[np.nan], [2]])


@pytest.mark.parametrize(
    ("content", "kind"),
    [('[\n {"a": 1}]', "one JSON document"), ("<?xml ?>", "XML"), (b"\x1f\x8b\x08", "compressed")],
)
def test_other_formats_are_refused_by_name(content, kind, build, write):
    with pytest.raises(InputError, match=kind):
        build(write(content))


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("g.adjlist", "# by networkx\n0 1 2\n1 2\n2 0\n3\n", {}),
        ("g.csv", "0, 1, 2\n1, 2,\n2, 0\n", {"adjacency": True}),
        ("g.csv", 'a,b\n0,"[1, 2]"\n1,[2]\n2,[0]\n3,[]\n', {}),
        ("g.csv", "neighbors,node\n1|2,0\n2,1\n0,2\n", {}),
        ("g.csv", "node,neighbours\n0,1 2\n1,2\n2,0\n", {}),
        ("g.txt", '{"a": 0, "b": [1, 2]}\n{"a": 1, "b": [2]}\n{"a": 2, "b": [0]}\n', {}),
    ],
)
def test_adjacency_lists(name, text, options, build, write, chunked):
    assert build(write(text, name), **options).pairs() == PAIRS


def test_neighbors_keep_their_line_and_their_other_columns(build, write):
    file = write("""a,b,t\nann,"['bo', 'cy']",5\nbo,[],6\ncy,['di'],7\n""")
    assert build(file, time="t").edge("time").tolist() == [5, 5, 7]
    with pytest.raises(InputError, match="line 4: 'b' is not in the node table"):
        build(file, nodes=pa.table({"id": ["ann", "bo", "cy"]}))


def test_keys_that_look_like_lists_at_both_ends_are_keys(build, write):
    assert build(write("src\tdst\n[0, 1]\t[1, 1]\n")).pairs() == [("[0, 1]", "[1, 1]")]


def test_ragged_integers_are_not_cut_to_two_columns(build, write):
    with pytest.raises(InputError, match="adjacency list. Pass --adjacency"):
        build(write("0 1 2\n1 2 3\n2 0\n"))


def test_triples_in_one_file(build, write):
    file = write("part,object,subject,predicate\ntrain,bo,ann,likes\ntest,cy,bo,knows\n")
    stored = build(triples=file, edge_split="part")
    assert stored.pairs() == [("ann", "bo"), ("bo", "cy")]
    assert (stored.edge("edge_type").tolist(), stored.edge("test_mask").tolist()) == (
        [1, 0],
        [0, 1],
    )


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("0.5,1\n1.5,0\n2.5,1\n", {"x": 1, "y": 2}),
        ("y,f\n1,0.5\n0,1.5\n1,2.5\n", {"x": "*", "y": "y"}),
        ("n,f,y\n2,0.5,1\n0,1.5,0\n1,2.5,1\n", {"x": "f", "y": "y", "key": "row-number"}),
    ],
)
def test_without_a_key_row_i_is_node_i(text, options, build, write, chunked):
    stored = build(EDGES, nodes=write(text, "nodes.csv"), **options)
    assert (stored.node("x").tolist(), stored.node("y").tolist()) == (
        [[0.5], [1.5], [2.5]],
        [1, 0, 1],
    )


def test_a_skipped_row_keeps_its_number(build, write, chunked):
    nodes = write("f\n0.5\nbad\n2.5\n", "nodes.csv")
    assert build(write("src,dst\n0,2\n"), nodes=nodes, x="f", skip_bad_rows=True).keys() == [0, 2]


def test_a_stray_duplicate_does_not_make_a_key_a_feature(build, write):
    with pytest.raises(InputError, match="'paper' is a duplicate.*--key row-number"):
        build(EDGES, nodes=write("paper,f\n0,0.5\n2,0.5\n1,0.5\n2,0.5\n", "nodes.csv"), x="*")


def test_events_without_a_key_are_nodes_and_can_be_appended(write, tmp_path):
    def config(rows, more=""):
        write(f"user,at\n{rows}", "views.csv")
        views = 'file = "views.csv"\ntime = "at"\nreferences = { user = "users" }'
        return write(f'[nodes.users]\nfile = "users.csv"\n{more}\n[nodes.views]\n{views}', "g.toml")

    write("id,last\n7,1\n8,0\n", "users.csv")
    build_graph(store := tmp_path / "g", config=config("7,10\n7,11\n8,12\n"))
    build_graph(store, config=config("8,13\n"), append=True)
    data = open_graph(store).to_pyg()
    assert data["views"].time.tolist() == [10, 11, 12, 13]
    assert data["user"].edge_index.tolist() == [[0, 1, 2, 3], [0, 0, 1, 1]]
    with pytest.raises(InputError, match="views.csv' are in the store already"):
        build_graph(store, config=config("8,13\n"), append=True)
    with pytest.raises(InputError, match="Other tables refer to 'views'"):
        build_graph(tmp_path / "h", config=config("7,1\n7,2\n", 'references = { last = "views" }'))
