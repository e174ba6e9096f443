"""A bad row is an error with its file, row and value, or is skipped and counted."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raysample.ingest.rows import InputError

EDGES = "src,dst,time,weight\n1,2,10,1\n{}\n3,1,30,3\n"
NODES = "id,size,split\n1,0.5,train\n{}\n2,1.5,valid\n3,2.5,none\n"
OPTIONS = {"time": "time", "weight": "weight", "x": "size", "split": "split", "num_partitions": 2}


@pytest.mark.parametrize(
    ("edge", "node", "message"),
    [
        (",2,20,1", "", "edges.csv, line 3: 'src' is missing"),
        ("2,\\N,20,1", "", "edges.csv, line 3: 'dst' is missing"),
        ("2", "", "edges.csv, line 3: 'dst' is missing"),
        ("2,9,20,1", "", r"edges.csv, line 3: 'dst' is not in the node table.*found 9"),
        ("x,2,20,1", "", r"line 3: 'src' is not in the node table.*found 'x'"),
        ("2,3,,1", "", "line 3: the time 'time' is missing"),
        ("2,3,soon,1", "", "line 3: the time 'time' is not a number.*'soon'"),
        ("2,3,1e999,1", "", "line 3: the time 'time' is not finite.*'1e999'"),
        ("2,3,20,-1", "", "line 3: the weight 'weight'.*'-1'"),
        ("2,3,20,heavy", "", "line 3: 'weight' is not a number.*'heavy'"),
        ("2,3,20,1,5", "", "line 3: the row has more than 4 fields.*'2,3,20,1,5'"),
        ("", "1,9.5,test", r"nodes.csv, line 3: the key 'id' is a duplicate.*found 1"),
        ("", ",9.5,test", "nodes.csv, line 3: 'id' is missing"),
        ("", "4,big,test", "nodes.csv, line 3: 'size' is not a number.*'big'"),
        ("", "4,1e39,test", "nodes.csv, line 3: 'size' is not a finite float32.*'1e39'"),
        ("", "4,1,trian", "nodes.csv, line 3: 'split' is not train, val, test.*'trian'"),
    ],
)
def test_bad_row(edge, node, message, build, write, chunked, tmp_path):
    def files(edge, node):
        return {"edges": write(EDGES.format(edge)), "nodes": write(NODES.format(node), "nodes.csv")}

    with pytest.raises(InputError, match=message):
        build(**files(edge, node), **OPTIONS)
    assert not (tmp_path / "out.graph").exists()
    clean = build(**files("", ""), **OPTIONS, undirected=True)
    skipped = build(**files(edge, node), **OPTIONS, undirected=True, skip_bad_rows=True)
    assert skipped.content() == clean.content()
    assert (clean.summary["skipped_rows"], skipped.summary["skipped_rows"]) == (0, 1)


def test_parquet_rows_are_counted_through_row_groups(build, tmp_path, chunked):
    table = pa.table({"a": [*range(6), None, 7], "b": range(8)})
    pq.write_table(table, tmp_path / "e.parquet", row_group_size=2)
    with pytest.raises(InputError, match="e.parquet, row 7: 'a' is missing"):
        build(tmp_path / "e.parquet")


def test_a_skipped_edge_leaves_no_node_behind(build, write):
    options = {"src_type": "user", "dst_type": "item", "node_type": "item", "skip_bad_rows": True}
    stored = build(write("u,i\n5,1\n6,9\n"), nodes=write("id\n1\n2\n", "n.csv"), **options)
    assert stored.keys("user") == [5]


def test_skipping_every_row_is_an_error(build, write):
    with pytest.raises(InputError, match="no good rows.*line 2.*time"):
        build(write("a,b,t\n1,2,x\n"), time="t", skip_bad_rows=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "when"}, "no column 'when': it has 'src', 'dst', 't#3', 't#4'"),
        ({"time": "t"}, "no column 't'"),
        ({"time": 5}, "no column 5"),
        ({"src": 0}, "no column 0"),
        ({"src": "dst"}, "from the column 'dst' to the column 'dst'"),
        ({"y": "t"}, "--y describes a node table"),
        ({"src_type": "user"}, "go together"),
        ({"triples": "."}, "one of --edges, --triples and --config"),
        ({"nodes": "absent.csv"}, "no file or folder.*absent.csv"),
        ({"nodes": "n", "src_type": "a", "dst_type": "b"}, "--node-type must say which"),
        ({"delimiter": "::"}, "one character"),
        ({"encoding": "klingon"}, "klingon"),
        ({"skip_lines": -1}, "skip_lines"),
        ({"list_separator": ""}, "list_separator"),
        ({"time": 3, "time_format": "%Q"}, "time format '%Q' is not valid"),
        ({"num_partitions": 0}, "num_partitions"),
    ],
)
def test_bad_options(options, message, build, write):
    with pytest.raises(ValueError, match=message):
        build(write("src,dst,t,t\n1,2,3,4\n"), **options)


@pytest.mark.parametrize(
    ("last", "is_suggested"),
    [
        ("1,2,soon", True),
        ("1,2,03/04/2024", False),
        ("1,2,20240131", False),
        ("1,2,x\n" * 4, False),
    ],
)
def test_skipping_is_suggested_only_for_rows_that_are_bad(last, is_suggested, build, write, caplog):
    file = write("src,dst,t\n" + "1,2,2024-01-31\n" * 3 + last)
    with pytest.raises(InputError) as error:
        build(file, time="t")
    assert ("--skip-bad-rows" in str(error.value)) == is_suggested
    build(file, time="t", skip_bad_rows=True)
    assert caplog.messages == [f"Bad rows skipped: {len(last.split())}"]


def test_a_row_of_totals_is_no_node(build, write):
    edges, nodes = write("src,dst\nann,bo\n"), write("id,n\nann,1\nbo,2\nTotal,3\n", "n.csv")
    with pytest.raises(InputError, match="line 4: the last row seems to hold totals.*--key"):
        build(edges, nodes=nodes)
    assert build(edges, nodes=nodes, skip_bad_rows=True).keys() == ["ann", "bo"]
    assert build(edges, nodes=nodes, key="id").keys() == ["Total", "ann", "bo"]
