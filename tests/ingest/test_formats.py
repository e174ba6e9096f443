"""Parquet, Matrix Market, triples and configuration files."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse

from raysample.ingest.rows import InputError


def test_parquet_folder_whose_files_differ_in_types_and_order(build, tmp_path, chunked):
    (folder := tmp_path / "edges").mkdir()
    pq.write_table(pa.table({"a": pa.array([1, 2], pa.uint8()), "b": [2, 3]}), folder / "0.parquet")
    pq.write_table(pa.table({"B": [1], "a": pa.array([2**40], pa.uint64())}), folder / "1")
    assert build(folder).pairs() == [(1, 2), (2, 3), (2**40, 1)]
    (folder / "2.parquet").write_bytes((folder / "1").read_bytes()[:-9])
    with pytest.raises(InputError, match="2.parquet' cannot be read"):
        build(folder)


@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
def test_matrix_market_agrees_with_scipy(symmetry, build, tmp_path, chunked):
    dense = np.array([[1, 2, 0, 0], [2, 0, 0.5, 0], [0, 0.5, 0, 0], [0, 0, 0, 0]])
    dense[0, 2] = 7 * (symmetry == "general")
    scipy.io.mmwrite(file := tmp_path / "m.mtx", scipy.sparse.coo_array(dense), symmetry=symmetry)
    stored, found = build(file, weight="value"), np.zeros((4, 4))
    np.add.at(found, (stored.sampled("src"), stored.sampled("dst")), stored.edge("edge_weight"))
    assert found.tolist() == dense.tolist()
    assert stored.keys() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("coordinate pattern general\n2 2 2\n1 2\n", "announces 2 entries and has 1"),
        ("coordinate pattern general\n2 2 1\n1 3\n", "line 3: 'column' is not in.*found 3"),
        ("coordinate pattern general\n2 3 1\n1 3\n", "2 x 3.*--src-type"),
        ("coordinate pattern general\n", "damaged Matrix Market head"),
        ("array real general\n1 1\n1\n", "needs a coordinate one"),
    ],
)
def test_matrices_that_are_refused(text, message, build, write):
    with pytest.raises(InputError, match=message):
        build(write(f"%%MatrixMarket matrix {text}", "m.mtx"))


def test_triples(build, write, tmp_path, chunked):
    write("New York\tin\tUSA\nParis\tnear\tRome\n", "kg/train.txt")
    write("Rome\tin\tItaly\n", "kg/dev.tsv")
    write("Oslo\tfar from\tLima\n", "kg/test.txt")
    stored = build(triples=tmp_path / "kg", num_partitions=2)
    assert stored.pairs()[::3] == [("New York", "USA"), ("Oslo", "Lima")]
    assert stored.schema.edge_type(None).columns["edge_type"].labels == (
        ("far from", "in", "near"),
    )
    assert stored.edge("edge_type").tolist() == [1, 2, 1, 0]
    masks = [stored.edge(f"{split}_mask").tolist() for split in ("train", "val", "test")]
    assert masks == [[1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    with pytest.raises(InputError, match="must hold one train file"):
        build(triples=tmp_path)


SHOP = """
reverse = true
[nodes.lines]
file = "lines.csv"
references = { order = "orders", coupon = "coupons" }
optional = ["coupon"]
time_from = "order"
[nodes.orders]
file = "orders.csv"
time = "day"
[nodes.coupons]
file = "../coupons.csv"
[[edges]]
file = "likes.csv"
src_type = "users"
name = "likes"
dst_type = "coupons"
"""
LINES = "id,order,coupon\n7,b,\n5,a,1\n"


@pytest.fixture
def shop(write):
    write("id,day\nb,20\na,10\n", "shop/orders.csv")
    write("id\n1\n2\n", "coupons.csv")
    write("user,coupon\nann,2\n", "shop/likes.csv")

    def config(text=SHOP, lines=LINES):
        write(lines, "shop/lines.csv")
        return write(text, "shop/graph.toml")

    return config


def test_foreign_keys_and_inherited_times(shop, build, chunked):
    stored = build(config=shop(), num_partitions=2)
    assert stored.pairs(("lines", "order", "orders")) == [(7, "b"), (5, "a")]
    assert stored.pairs("coupon") == [(5, 1)]
    assert stored.pairs("rev_likes") == [(2, "ann")]
    assert stored.node("time", "lines").tolist() == [10, 20]
    assert stored.sampled("time", "rev_order").tolist() == [20, 10]
    timed = {own.key[1] for own in stored.schema.edge_types if own.timed}
    assert timed == {"order", "rev_order", "coupon"}


def test_a_dangling_key_loses_its_edge_or_with_its_time_its_node(shop, build, chunked):
    for row, message in (("8,z,1", "'order'.*'orders'.*'z'"), ("9,a,3", "'coupon'.*found 3")):
        with pytest.raises(InputError, match=f"lines.csv, line 4: {message}"):
            build(config=shop(lines=f"{LINES}{row}\n"))
    stored = build(config=shop(lines=LINES + "8,z,1\n9,a,3\n5,b,2\n"), skip_bad_rows=True)
    assert (stored.keys("lines"), stored.pairs("coupon")) == ([5, 7, 9], [(5, 1)])
    assert stored.summary["skipped_rows"] == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('optional = ["coupon"]', "", "line 2: 'coupon' is missing.*'optional'"),
        ("time =", "tiem =", "unknown field `tiem`"),
        ("reverse = true", "reverse = yes", "graph.toml.*line 2"),
        ('= "orders",', '= "order",', "refers to 'order'"),
        ('time = "day"', "", "a table that has none"),
        ('time = "day"', 'references = { day = "lines" }\ntime_from = "day"', "circle"),
        ('time_from = "order"', 'time_from = "id"', "not among the references"),
        ('file = "orders.csv"', "file = 3", "must be given as a path"),
        ('"coupons"\n', '"coupons"\n' + SHOP[SHOP.index("[[") :], "Two tables give the edge type"),
    ],
)
def test_bad_configuration(old, new, message, shop, build):
    with pytest.raises(InputError, match=message):
        build(config=shop(SHOP.replace(old, new)))
