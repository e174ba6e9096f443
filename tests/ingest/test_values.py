"""Numbers, vectors, labels, keys and times, as other programs write them."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raysample import build_graph, open_graph
from raysample.ingest.rows import InputError

EDGES = pa.table({"src": [0, 1], "dst": [1, 2]})
NAN = float("nan")


@pytest.fixture
def nodes(write):
    """A node table with these fields in its column `v`."""

    def table(*fields, delimiter="\t"):
        rows = (f"{key}{delimiter}{field}\n" for key, field in enumerate(fields))
        return write(f"id{delimiter}v\n{''.join(rows)}", "nodes.csv")

    return table


@pytest.mark.parametrize(
    "fields",
    [
        ["1.200", "0,5", "-1.234.567,25"],
        ["1,200", "0.5", "-1,234,567.25"],
        ["1 200", "0,5", "-1\u202f234\u202f567,25"],
        ["1'200", "5e-1", "-1'234'567.25"],
    ],
)
@pytest.mark.parametrize("role", ["x", "y"])
def test_decimal_marks_and_thousands(role, fields, build, nodes, chunked):
    stored = build(EDGES, nodes=nodes(*fields, delimiter=";"), **{role: "v"})
    assert stored.node(role).ravel().tolist() == [1200, 0.5, -1234567.25]


@pytest.mark.parametrize(("field", "delimiter"), [("1,250", "\t"), ("1.250", ";")])
def test_a_mark_that_may_be_either_is_not_guessed(field, delimiter, build, nodes):
    file = nodes("7", field, "9", delimiter=delimiter)
    with pytest.raises(InputError, match="line 3: 'v' may have decimals or thousands.*--decimal"):
        build(EDGES, nodes=file, x="v")
    found = {mark: build(EDGES, nodes=file, x="v", decimal=mark).node("x")[1, 0] for mark in ".,"}
    assert (found.pop(field[1]), *found.values()) == (1.25, 1250)


def test_a_typeset_minus_is_a_minus(build, nodes):
    stored = build(EDGES, nodes=nodes("\N{MINUS SIGN}1.5", "2", "3"), x="v")
    assert stored.node("x")[0] == -1.5


def test_weights_and_times_take_decimal_commas(build, write):
    stored = build(write("a;b;w;t\n1;2;0,5;10,25\n2;3;2;11\n"), weight="w", time="t")
    assert stored.edge("edge_weight").tolist() == [0.5, 2]
    assert stored.edge("time").tolist() == [10.25, 11]


@pytest.mark.parametrize(
    "form", ["[{}, {}]", "[ {}  {} ]", '"[{}\n {}]"', "{} {}", "{{{},{}}}", "{};{}", "({}, {})"]
)
def test_vectors_as_text(form, build, nodes, chunked):
    file = nodes(form.format(0.5, "-1e1"), "", form.format("2.", "nan"))
    expected = [[0.5, -10], [NAN, NAN], [2, NAN]]
    np.testing.assert_array_equal(build(EDGES, nodes=file, x="v").node("x"), expected)


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        ("[1 ... 2]", {"x": "v"}, "line 4: 'v' is not a list of numbers"),
        ("[1]", {"x": "v"}, "line 4: 'v' does not have 2 values"),
        ("[0.5 1]", {"lists": "v"}, "'v' holds vectors of numbers, which belong in --x"),
    ],
)
def test_vectors_that_are_refused(last, options, message, build, nodes):
    with pytest.raises(InputError, match=message):
        build(EDGES, nodes=nodes("[0.5 1]", "[1.5 2]", last), **options)


@pytest.mark.parametrize(
    ("given", "separator"),
    [
        (["b|a", "b", None], None),
        (["['a', 'b']", "['b']", None], None),
        ([["a", "b"], ["b"], None], None),
        (["1,2", "2", None], ","),
        (["[1, 1]", "[0, 1]", None], None),
    ],
)
def test_several_labels(given, separator, build, chunked):
    table = pa.table({"id": [0, 1, 2], "v": given})
    stored = build(EDGES, nodes=table, y="v", list_separator=separator)
    np.testing.assert_array_equal(stored.node("y"), [[1, 1], [0, 1], [NAN, NAN]])


@pytest.mark.parametrize("given", [["[3, 12]", "[12]", "[]"], [[3, 12], [12], []]])
def test_integers_in_lists_of_many_lengths_are_labels(given, build):
    stored = build(EDGES, nodes=pa.table({"id": [0, 1, 2], "v": given}), y="v")
    assert stored.node("y").tolist() == [[1, 1], [0, 1], [0, 0]]


def test_labels_between_commas_need_a_separator(build, nodes):
    with pytest.raises(InputError, match="several labels each. Pass --list-separator ','"):
        build(EDGES, nodes=nodes("art, law", "art", "bio"), y="v")
    assert build(EDGES, nodes=nodes("Salem, OR", "Bend, OR", "Ulm"), y="v").node("y").shape == (3,)


def test_appended_labels_keep_their_columns(nodes, write, tmp_path):
    build_graph(store := tmp_path / "g", EDGES, nodes=nodes("a|b", "c", "a"), y="v")
    build_graph(store, nodes=write("id,v\n3,b\n", "more.csv"), append=True)
    assert open_graph(store).column("y")[3].tolist() == [0, 1, 0]
    with pytest.raises(InputError, match=r"\['d'\].*--force"):
        build_graph(store, nodes=write("id,v\n4,d\n", "more.csv"), append=True)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('"id","v"\n0,"cat"\n1,NA\n2,"NA"\n', {}, [1, -1, 0]),
        ("id,v\n0,cat\n1,#N/A\n2,dog\n", {}, [0, -1, 1]),
        ("id,v\n0,EU\n1,NA\n2,SA\n", {"missing": "NA,?"}, [0, -1, 1]),
        ("id,v\n0,EU\n1,NA\n2,SA\n", {"missing": ""}, [0, 1, 2]),
    ],
)
def test_missing_classes(text, options, expected, build, write):
    stored = build(EDGES, nodes=write(text, "nodes.csv"), y="v", **options)
    assert stored.node("y").tolist() == expected


def test_a_class_that_may_be_none_is_not_guessed(build, nodes):
    with pytest.raises(InputError, match="line 3: 'NA' in 'v' may be a class.*--missing NA"):
        build(EDGES, nodes=nodes("EU", "NA", "SA"), y="v")


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([Decimal(7), Decimal(100_000)], pa.decimal128(38, 10)),
        pa.array([Decimal(7), Decimal(100_000)], pa.decimal64(9, 0)),
        "7,7\n1e+05,100000\n",
        "7.0,7\n100000.0,100000\n",
        f"{7:.18e} {7:.18e}\n{1e5:.18e} {1e5:.18e}\n",
    ],
)
def test_integer_keys_in_other_forms(keys, build, write):
    edges = write(keys) if isinstance(keys, str) else pa.table({"a": keys, "b": keys})
    assert build(edges).pairs() == [(7, 7), (100_000, 100_000)]


@pytest.mark.parametrize(
    "pairs", [[("250.0", "250.1"), ("250", "250.0")], [("2.0", "a"), ("web", "b"), ("net", "c")]]
)
def test_keys_among_fractions_or_words_keep_their_point_zero(pairs, build, write):
    text = "src,dst\n" + "".join(f"{src},{dst}\n" for src, dst in pairs)
    assert build(write(text)).pairs() == pairs


def test_a_code_is_one_node_though_only_another_file_has_fractions(build, write):
    files = [write("src,dst\n250.0,401.0\n", "a.csv"), write("src,dst\n250.0,250.1\n", "b.csv")]
    assert build(files).pairs() == [("250.0", "401.0"), ("250.0", "250.1")]


def test_edges_find_the_codes_of_a_node_table(build, write):
    nodes = write("id,v\n250.0,1\n250.1,2\n401.0,3\n", "nodes.csv")
    assert build(write("src,dst\n250.0,401.0\n"), nodes=nodes).pairs() == [("250.0", "401.0")]


def test_an_append_finds_the_codes_of_the_store(write, tmp_path):
    build_graph(path := tmp_path / "codes", edges=write("src,dst\n250.0,250.1\n401.0,250.1\n"))
    build_graph(path, edges=write("src,dst\n250.0,401.0\n", "more.csv"), append=True)
    graph = open_graph(path)
    assert (graph.num_nodes, graph.num_edges) == (3, 3)


def test_uuid_keys_are_their_text(build, tmp_path):
    keys = [uuid.UUID(int=2**127 + 5), uuid.UUID(int=0xABC)]
    ends = pa.array([key.bytes for key in keys], pa.uuid())
    pq.write_table(pa.table({"a": ends[:1], "b": ends[1:]}), file := tmp_path / "e.parquet")
    assert build(file).pairs() == [tuple(map(str, keys))]


@pytest.mark.parametrize("key", ["1.23457E+18", "1,23457E+11", "1e+15", f"{2**53 + 2}.0", 2.0**60])
def test_keys_that_lost_digits_are_refused_without_advice_to_skip(key, build, write):
    text = f"src;dst\n1;2\n2;3\n{key};1\n"
    edges = (
        write(text) if isinstance(key, str) else pa.table({"src": [1, 2, key], "dst": [2, 3, 1]})
    )
    with pytest.raises(InputError, match="lost digits.*export the keys again[^-]*$"):
        build(edges)


def test_a_key_with_an_unusual_space_is_remarked_on(build, write):
    [remark] = build(write("src,dst\nIda Voss,Bo\nIda\u00a0Voss,Bo\n")).remarks().values()
    assert "line 3" in remark.example and "Ida\\xa0Voss" in remark.example


def test_int96_times_neither_wrap_nor_round(build, tmp_path):
    def saved(times):
        options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
        pq.write_table(EDGES.append_column("t", times), tmp_path / "e.parquet", **options)
        return tmp_path / "e.parquet"

    stored = build(saved(pa.array([1, 1001], pa.timestamp("ns"))), time="t")
    assert stored.edge("time").tolist() == [1, 1001]
    with pytest.raises(InputError, match="row 2.*2262.*9999-12-31"):
        build(saved(pa.array([datetime.datetime(y, 12, 31) for y in (2020, 9999)])), time="t")


@pytest.mark.parametrize("locality", [False, True])
@pytest.mark.parametrize("kind", ["npy", "column"])
def test_half_precision_stays_half_in_the_store(kind, locality, tmp_path):
    def features(x):
        np.save(tmp_path / "x.npy", x)
        table = pa.table(
            {"id": range(len(x)), "v": pa.FixedSizeListArray.from_arrays(x.ravel(), 999)}
        )
        return {"x": tmp_path / "x.npy"} if kind == "npy" else {"nodes": table, "x": "v"}

    x = np.random.default_rng(0).random((5, 999)).astype(np.float16)
    summary = build_graph(store := tmp_path / "g", EDGES, **features(x[:3]), locality=locality)
    assert summary["partitions"][0]["bytes"] < 3 * 999 * 3
    build_graph(store, EDGES, **features(x[:4]), append=True)
    np.testing.assert_array_equal(open_graph(store).column("x"), x[:4].astype("f"), strict=True)
    with pytest.raises(InputError, match="came as float16.*--force"):
        build_graph(store, EDGES, **features(np.r_[x[:4], x[4:] / np.float32(3)]), append=True)
    summary = build_graph(tmp_path / "h", EDGES, **features(x), compress={"x": "int8"})
    assert summary["node_types"][0]["attributes"]["x"]["compressed"] == "int8"
