"""Columns as features, targets, masks, times and weights."""

import datetime
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from raysample.ingest import attributes
from raysample.ingest.rows import InputError

EDGES = pa.table({"src": [0, 1], "dst": [1, 2]})
NODES = """name,ID,f_1,f_2,kind,tags,split
c,2,NA,true,b,,test
a,0,1.5,\\N,10,x|y,Train
b,1,-2e0,false,,y | z,
"""
NAN = float("nan")


@pytest.mark.parametrize("x", ["f_1,F_2", "f_*", "3-4", ["f_1", 4]])
def test_features(x, build, write, chunked):
    options = {"categories": "kind,name", "lists": "tags", "split": "split", "num_partitions": 2}
    stored = build(EDGES, nodes=write(NODES, "nodes.csv"), x=x, **options)
    columns = stored.schema.node_type(None).columns
    expected = [[1.5, NAN, 1, 1, 0], [-2, 0, 0, 1, 1], [NAN, 1, 0, 0, 0]]
    np.testing.assert_array_equal(stored.node("x"), np.array(expected, np.float32), strict=True)
    assert columns["x"].names == ("f_1", "f_2", "tags=x", "tags=y", "tags=z")
    assert stored.node("x_cat").tolist() == [[0, 0], [-1, 1], [1, 2]]
    assert columns["x_cat"].labels == (("10", "b"), ("a", "b", "c"))
    masks = [stored.node(f"{split}_mask").tolist() for split in ("train", "val", "test")]
    assert masks == [[True, False, False], [False] * 3, [False, False, True]]


@pytest.mark.parametrize(
    ("given", "expected", "labels"),
    [
        ("3,,0", np.array([3, -1, 0]), ()),
        ("3,n/a,0.5", np.array([3, NAN, 0.5], np.float32), ()),
        ("dog,,cat", np.array([1, -1, 0]), (("cat", "dog"),)),
        ("TRUE,NA,FALSE", np.array([1, -1, 0]), (("FALSE", "TRUE"),)),
        ("1,#N/A,0", np.array([1, -1, 0]), ()),
        ("(0;5],(5;9],(0;5]", np.array([0, 1, 0]), (("(0;5]", "(5;9]"),)),
        ("1.1.1,2,5+", np.array([0, 1, 2]), (("1.1.1", "2", "5+"),)),
    ],
)
def test_targets(given, expected, labels, build, write, chunked):
    text = "id,y\n" + "".join(f"{at},{y}\n" for at, y in enumerate(given.split(",")))
    stored = build(EDGES, nodes=write(text, "nodes.csv"), y="y")
    np.testing.assert_array_equal(stored.node("y"), expected, strict=True)
    assert stored.schema.node_type(None).columns["y"].labels == labels
    assert labels or not any("words among" in text for text in stored.remarks())


@pytest.mark.parametrize("odd", ["1,5", "15%", "$1,200.50", "?"])
def test_numbers_in_another_style_are_no_classes(odd, build, write, chunked):
    with pytest.raises(InputError, match=f"'y'.*look like numbers, but '{re.escape(odd)}'"):
        build(EDGES, nodes=write(f"id\ty\n0\t3\n1\t{odd}\n2\tNA\n", "nodes.csv"), y="y")


@pytest.mark.parametrize(
    ("both", "one", "separator"),
    [
        ("['a', 'b, c']", "['a']", None),
        ("['a' 'b, c']", "['a']", None),
        ('["a","b\\u002c c"]', '["a"]', None),
        ("a|b, c", "a", None),
        ("a; b, c", "a", ";"),
    ],
)
def test_spellings_of_lists(both, one, separator, build, chunked):
    nodes = pa.table({"id": [0, 1, 2, 3], "g": [both, one, "[]", None]})
    stored = build(EDGES, nodes=nodes, lists="g", list_separator=separator)
    assert stored.schema.node_type(None).columns["x"].names == ("g=a", "g=b, c")
    assert stored.node("x").tolist() == [[1, 1], [1, 0], [0, 0], [0, 0]]


def test_commas_in_lists_need_a_separator(build, chunked):
    nodes = pa.table({"id": [0, 1, 2], "g": ["a", "b", "a, b"]})
    with pytest.raises(InputError, match="'g'.*--list-separator ','"):
        build(EDGES, nodes=nodes, lists="g")
    shapes = [build(EDGES, nodes=nodes, lists="g", list_separator=s).node("x").shape for s in ",|"]
    assert shapes == [(3, 2), (3, 3)]


def test_list_columns(build, chunked):
    vectors, words = [[1, 2], None, [3, None]], [["a"], None, ["b", "a"]]
    nodes = pa.table({"id": [0, 1, 2], "v": vectors, "words": words})
    stored = build(EDGES, nodes=nodes, x="v", lists="words", y="v")
    expected = np.array([[1, 2, 1, 0], [NAN, NAN, 0, 0], [3, NAN, 1, 1]])
    np.testing.assert_array_equal(stored.node("x"), expected)
    np.testing.assert_array_equal(stored.node("y"), expected[:, :2])
    with pytest.raises(InputError, match="row 3: 'v' does not have 2 values"):
        build(EDGES, nodes=pa.table({"id": [0, 1, 2], "v": [[1, 2], [3, 4], [5]]}), x="v")


@pytest.mark.parametrize("order", "CF")
def test_npy_rows_follow_the_node_table_or_are_the_ids(order, build, write, tmp_path, chunked):
    x, file = np.arange(12.0).reshape(4, 3).copy(order), tmp_path / "x.npy"
    np.save(file, x)
    assert build(EDGES, x=str(file), num_partitions=3).node("x").tolist() == x.tolist()
    nodes = write("id,n\n2,0\n,0\n0,0\n1,0\n", "nodes.csv")
    assert build(EDGES, nodes=nodes, x=file, skip_bad_rows=True).node("x").tolist() == [
        x[row].tolist() for row in (2, 3, 0)
    ]
    with pytest.raises(InputError, match="has 4 rows, but there are 3 nodes"):
        build(EDGES, nodes=pa.table({"id": [0, 1, 2]}), x=file)


def test_npy_files_that_are_refused(build, tmp_path):
    np.save(file := tmp_path / "x.npy", np.array([{}, {}, {}]))
    with pytest.raises(InputError, match="rows of numbers.*object"):
        build(EDGES, x=file)
    np.save(file, np.zeros((3, 9)))
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(InputError, match="cut off"):
        build(EDGES, x=file)


@pytest.mark.parametrize(
    ("given", "kind", "expected"),
    [
        (["1700000000123456789", "-1"], "integer", [1700000000123456789, -1]),
        (["1700000000", "1700000000.25"], "float", [1700000000.0, 1700000000.25]),
        (["1970-01-01 00:00:00.000000001", "1969-12-31"], "datetime", [1, -86400 * 10**9]),
        (pa.array([1, 2], pa.timestamp("s", "Asia/Tokyo")), "datetime", [10**9, 2 * 10**9]),
        ([datetime.date(1970, 1, 2)] * 2, "datetime", [86400 * 10**9] * 2),
    ],
)
def test_times_are_exact(given, kind, expected, build, chunked):
    stored = build(EDGES.append_column("t", [given]), time="t")
    assert (stored.schema.times.kind, stored.edge("time").tolist()) == (kind, expected)


@pytest.mark.parametrize("far", ["9999-12-31", datetime.date(9999, 12, 31)])
def test_a_date_out_of_range_does_not_wrap(far, build):
    with pytest.raises(InputError, match="row 1.*1678 and 2262.*9999-12-31"):
        build(EDGES.append_column("t", [[far, far]]), time="t")


def test_node_and_edge_times_together(build):
    nodes, edges = pa.table({"id": [0, 1, 2], "t": [5, 1, 9]}), EDGES.append_column("t", [[3, 4]])
    stored = build(edges, time="t", nodes=nodes, node_time="t", num_partitions=2)
    assert stored.schema.times.attrs == ("time", "edge_time")
    assert (stored.node("time").tolist(), stored.edge("edge_time").tolist()) == ([5, 1, 9], [3, 4])
    assert stored.sampled("time").tolist() == [5, 4]
    with pytest.raises(InputError, match="all dates or all numbers"):
        build(EDGES.append_column("t", [["2020-01-01"] * 2]), time="t", nodes=nodes, node_time="t")


def test_a_reverse_type_has_the_same_ids_and_attributes(build, write, chunked):
    file = write("u,i,w,s\n1,1,0.5,train\n1,2,2,test\n3,1,0,val\n")
    options = {"src_type": "user", "dst_type": "item", "edge_name": "buys", "num_partitions": 2}
    stored = build(file, weight="w", edge_attr="w,i", edge_split="s", undirected=True, **options)
    assert stored.pairs("buys") == [(1, 1), (1, 2), (3, 1)]
    assert stored.pairs(("item", "rev_buys", "user")) == [(1, 1), (2, 1), (1, 3)]
    assert stored.schema.weight_attr == "edge_weight"
    for name in ("buys", "rev_buys"):
        assert stored.edge("edge_weight", name).tolist() == [0.5, 2, 0]
        assert stored.edge("edge_attr", name).tolist() == [[0.5, 1], [2, 2], [0, 1]]
        assert stored.edge("test_mask", name).tolist() == [False, True, False]


def test_mirroring_what_is_mirrored_is_remarked_on(build, write):
    assert not build(write("1,2\n2,3\n"), undirected=True).remarks()
    [text] = build(write("1,2\n2,1\n"), undirected=True).remarks()
    assert "had their reverse already" in text


def test_a_vocabulary_has_a_limit(build):
    ids = np.arange(attributes.MAX_LIST_ITEMS + 1)
    with pytest.raises(InputError, match="10,001 distinct values"):
        build(EDGES, nodes=pa.table({"id": ids}), lists="id")


@pytest.mark.parametrize(
    ("given", "options", "expected"),
    [
        (["0.1", "1.700000000100000000e9"], {}, [0.1, 1700000000.1]),
        ([f"{0.1:.18e}", "1700000000.1234567"], {}, [0.1, 1700000000.1234567]),
        ([Decimal(2**53 + 1), Decimal(1)], {}, [2**53 + 1, 1]),
        (["1970/01/01 00:00:00.0000019", "1970-01-01T00:00:00.999999999Z"], {}, [1900, 10**9 - 1]),
        (["1969/12/31 23:59:59.999999001", "1970/01/01"], {}, [-999, 0]),
        (
            ["1970 00:00.000001999", "1970 00:01.000000000"],
            {"time_format": "%Y %M:%S.%n"},
            [1999, 10**9],
        ),
    ],
)
def test_times_keep_their_last_digit(given, options, expected, build):
    stored = build(EDGES.append_column("t", [given]), time="t", **options)
    assert stored.edge("time").tolist() == expected


@pytest.mark.parametrize(
    "given",
    [
        ["0.5", str(2**53 + 1)],
        ["0.5", "1700000000.000000001"],
        [Decimal("0.5"), Decimal("1700000000.000000001")],
        ["2024-01-31", "2024-01-31 00:00:00.0000000001"],
    ],
)
def test_a_time_that_would_be_rounded_is_refused(given, build):
    with pytest.raises(InputError, match="row 2: the time 't' (has more digits|is finer)"):
        build(EDGES.append_column("t", [given]), time="t")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_narrowest_float_among_the_times_is_recorded(dtype, build, chunked):
    nodes = pa.table({"id": [0, 1, 2], "t": np.array([0.5, 1, 2], dtype)})
    stored = build(EDGES.append_column("t", [[3.0, 4.0]]), time="t", nodes=nodes, node_time="t")
    assert stored.schema.times.float_dtype == dtype
    assert stored.node("time").tolist() == [0.5, 1, 2]
    stored = build(nodes.append_column("to", [[1, 1, 0]]), time="t", undirected=True)
    assert stored.schema.times.float_dtype == dtype
    assert stored.edge("time").tolist() == [0.5, 1, 2, 0.5, 2]
    assert stored.schema.edge_type(None).added_mirrors == 2
