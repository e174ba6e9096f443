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
        ("id,from,friend\n0,5,6\n", {}, "from the column 'id' to the column 'from'"),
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


PEOPLE = pa.table(
    {"id": [0, 1, 2], "has_car": [1, 0, 0], "has_left": [1, 1, 0], "has_pet": [0, 0, 1]}
).append_column("part", [["train", "val", "test"]])


@pytest.mark.parametrize("columns", ["*", "has_*", "1-5", "has_car,3-4"])
@pytest.mark.parametrize("role", ["x", "categories", "lists"])
def test_a_pattern_or_range_passes_over_the_label_key_and_split(role, columns, build):
    stored = build(EDGES, nodes=PEOPLE, y="has_left", split="part", **{role: columns})
    assert stored.summary["node_types"][0]["columns"][role] == ["has_car", "has_pet"]


@pytest.mark.parametrize("columns", ["has_car,has_left", [2, 3], ["*", "has_left"], "has_l*"])
def test_the_label_among_listed_features_is_refused(columns, build):
    with pytest.raises(InputError, match="has_left"):
        build(EDGES, nodes=PEOPLE, x=columns, y="has_left")


def test_a_pattern_passes_over_ends_relations_and_references(build, write):
    file = write("src,dst,how,w,f\n0,1,5,2,3\n")
    assert build(file, relation="how", weight="w", edge_attr="*").edge("edge_attr").tolist() == [
        [2, 3]
    ]
    write("id,boss,age,left\n0,1,30,0\n1,0,40,1\n", "staff.csv")
    table = 'file = "staff.csv"\nx = "*"\ny = "left"\nreferences = { boss = "staff" }'
    stored = build(config=write(f"[nodes.staff]\n{table}", "graph.toml"))
    assert stored.node("x").tolist() == [[30], [40]]


@pytest.mark.parametrize("options", [{"edge_attr": "f_*"}, {"edge_attr": "4-5", "relation": 2}])
def test_columns_and_codes_mean_the_same_in_every_split(options, build, write, tmp_path):
    write("head,relation,tail,f_a,f_b\na,knows,b,1,2\nb,likes,c,1,2\n", "kg/train.csv")
    write("head,tail,relation,f_b,f_a\nc,a,likes,2,1\n", "kg/test.csv")
    stored = build(triples=tmp_path / "kg", **options)
    assert stored.edge("edge_attr").tolist() == [[1, 2]] * 3
    assert stored.edge("edge_type").tolist() == [0, 1, 1]
    write("head,relation,tail,f_a,f_c\nc,likes,a,1,2\n", "kg/test.csv")
    with pytest.raises(InputError, match="f_c.*first file.*f_b"):
        build(triples=tmp_path / "kg", **options)
