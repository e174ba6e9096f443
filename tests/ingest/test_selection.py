"""The ends, keys and triples that a table has when the user names none."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raysample.ingest.rows import InputError

EDGES = pa.table({"src": [0, 1], "dst": [1, 2]})


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (",from,to\n0,5,6\n1,6,7\n", {}),
        ('"","from","to"\n"1",5,6\n"2",6,7\n', {}),
        ("Unnamed: 0,src,dst\n0,5,6\n1,6,7\n", {}),
        (",to,w\n5,6,1\n6,7,1\n", {"weight": "w"}),
        ("time,a,b\n100,5,6\n101,6,7\n", {"time": "time"}),
        ("5,1,6\n6,1,7\n", {"relation": 2}),
        ("stars,from,to\n1,5,6\n2,6,7\n", {"edge_attr": "stars"}),
    ],
)
def test_ends_pass_over_row_numbers_and_other_roles(text, options, build, write):
    assert build(write(text), **options).pairs() == [(5, 6), (6, 7)]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (",a,b\n0,5,6\n", {}, "the unnamed column 1 and 'a', or 'a' and 'b'"),
        ("stars,a,b\n0,5,6\n", {"edge_attr": "stars"}, "'stars' and 'a', or 'a' and 'b'"),
        ("id,from,to\n0,5,6\n", {}, "from the column 'id' to the column 'from'"),
    ],
)
def test_doubtful_ends_are_not_guessed(text, options, message, build, write):
    with pytest.raises(InputError, match=f"{message}.*--src and --dst"):
        build(write(text), **options)
    assert build(write(text), src=2, dst=3, **options).pairs() == [(5, 6)]


def test_an_unnamed_column_is_the_key_only_without_a_rival(build, write):
    nodes = write(",paper,f\n0,2,20\n1,0,0\n2,1,10\n", "n.csv")
    with pytest.raises(InputError, match="unnamed column 1, or 'paper'.*--key"):
        build(EDGES, nodes=nodes, x="f")
    for text in (",kind,f\n2,a,20\n0,a,0\n1,b,10\n", "y,paper,f\n0,2,20\n1,0,0\n2,1,10\n"):
        stored = build(EDGES, nodes=write(text, "n.csv"), x="f", y="y" if "y" in text else None)
        assert stored.node("x").tolist() == [[0], [10], [20]]
    nodes = write(",age\nbo,3\nann,4\n", "n.csv")
    assert build(write("src,dst\nann,bo\n"), nodes=nodes).keys() == ["ann", "bo"]


@pytest.mark.parametrize("keys", [range(2, -1, -1), [2, 0, 1]])
@pytest.mark.parametrize("name", ["id", "paper"])
def test_a_named_index_is_the_key(name, keys, build, tmp_path, chunked):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"rank": [1, 2, 0], "f": list(keys)}, pd.Index(keys, name=name))
    frame.to_parquet(file := tmp_path / "n.parquet", row_group_size=2)
    for nodes, key in ((frame, None), (file, None), (file, name)):
        assert build(EDGES, nodes=nodes, key=key, x="f").node("x").tolist() == [[0], [1], [2]]
    assert build(EDGES, nodes=file).keys() == [0, 1, 2]


def test_a_named_index_among_edges(build, tmp_path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"src": [5, 6], "dst": [6, 7], "w": [1, 1]})
    for edges in (frame.set_index("src"), frame.set_index(["src", "dst"]), frame.rename_axis("n")):
        pq.write_table(pa.table(edges), file := tmp_path / "e.parquet")
        assert build(file).pairs() == [(5, 6), (6, 7)]
    with pytest.raises(InputError, match="'user' and 'dst', or 'dst' and 'w'"):
        build(frame.set_index("src").rename_axis("user"))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("head,tail,relation", "{h},{t},{r}"),
        ("h,t,r", "{h},{t},{r}"),
        ("source,target,type", "{h},{t},{r}"),
        (",predicate,object,subject", "0,{r},{t},{h}"),
        ("head,relation,tail,source", "{h},{r},{t},web"),
        ("target,relation,disease", "{h},{r},{t}"),
    ],
)
def test_triples_go_by_their_header(header, row, build, write, tmp_path):
    write(f"{header}\n{row.format(h='ann', r='likes', t='bo')}\n", "kg/train.csv")
    write(row.format(h="bo", r="knows", t="cy"), "kg/test.csv")
    stored = build(triples=tmp_path / "kg")
    assert stored.pairs() == [("ann", "bo"), ("bo", "cy")]
    assert stored.schema.edge_type(None).columns["edge_type"].labels == (("knows", "likes"),)


def test_a_time_does_not_stand_in_for_a_missing_end(build, write):
    with pytest.raises(InputError, match="from the column 'dst' to the column 'time'"):
        build(write("dst,time\n5,6\n"), time="time")
