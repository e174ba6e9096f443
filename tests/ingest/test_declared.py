"""What a file says about itself: the names in its header, its first lines, and its folders."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raysample.ingest.rows import InputError

PAIRS = [(1, 2), (2, 3)]
TYPES = {"src_type": "user", "dst_type": "item"}


@pytest.mark.parametrize(
    "text",
    [
        "~id,~from,~to,~label\n8,1,2,a\n9,2,3,b\n",
        ":TYPE,:END_ID,since:int,:START_ID\nA,2,7,1\nB,3,7,2\n",
        "Target Node,kind,Source Node\n2,a,1\n3,b,2\n",
        "id,from,to\n8,1,2\n9,2,3\n",
        "from,to,source\n1,2,web\n2,3,app\n",
        "edge_id,node2,node1\n8,2,1\n9,3,2\n",
        "index,a,b\n0,1,2\n1,2,3\n",
        "a,timestamp,b\n1,70,2\n2,71,3\n",
        "recipient,subject,sender\n2,hi,1\n3,re,2\n",
        '"from" "to"\n"1" 1 2\n"2" 2 3\n',
    ],
)
def test_names_tell_the_ends(text, build, write):
    assert build(write(text)).pairs() == PAIRS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source_id,source_name,target_id,target_name\n1,a,2,b\n", "'source_id' and 'target_name'"),
        ("person,firm,from,to\n1,2,2019-01-01,2021-05-31\n", "'person' and 'firm', or 'from' and"),
        ("drug,target,source\na,b,web\n", "'drug' and 'target', or 'source' and 'target'"),
        ("target,amount\n1,2.5\n", "'target' to the column 'amount'"),
    ],
)
def test_names_with_two_readings_stop_the_build(text, message, build, write):
    with pytest.raises(InputError, match=f"{message}.*--src and --dst"):
        build(write(text))


def test_options_win_over_names(build, write):
    assert build(write("src,dst\n2,1\n3,2\n"), src="dst", dst="src").pairs() == PAIRS


def test_columns_named_after_the_node_types_are_the_ends(build, write):
    assert build(write("itemId,stars,userId\n2,5,1\n3,5,2\n"), **TYPES).pairs() == PAIRS


def test_a_typed_name_is_asked_for_without_its_type(build, write):
    nodes = write("name,personId:ID,age:Int\nbo,2,20\nann,1,10\ncy,3,30\n", "nodes.csv")
    edges = write("src:token\tdst:token\ttime:float\n1\t2\t5\n2\t3\t6\n")
    stored = build(edges, time="time", nodes=nodes, x="age")
    assert (stored.edge("time").tolist(), stored.node("x").tolist()) == ([5, 6], [[10], [20], [30]])


@pytest.mark.parametrize(
    "head", ["userId,movieId", ":START_ID(Actor),:END_ID(Film)", "% bip unweighted\n% 2 2 2"]
)
def test_two_kinds_of_node_do_not_merge(head, build, write):
    file = write(f"{head}\n1,2\n2,3\n")
    with pytest.raises(InputError, match="two kinds of node.*--src-type"):
        build(file)
    assert build(file, **TYPES).summary["num_nodes"] == 4


def test_users_and_items_may_be_one_kind(build, write):
    assert build(write("user,item\n1,2\n2,3\n"), src_type="node", dst_type="node").pairs() == PAIRS
    assert build(write("user,item\nu1,i1\n")).keys() == ["i1", "u1"]


@pytest.mark.parametrize(
    "head", ["% sym positive\n% 2 3 3", "%MatrixMarket matrix coordinate pattern symmetric\n3 3 2"]
)
def test_a_symmetric_file_is_mirrored_once(head, build, write):
    for undirected in (False, True):
        stored = build(write(f"{head}\n1 2\n2 3\n"), undirected=undirected)
        assert stored.pairs() == [*PAIRS, (2, 1), (3, 2)]


@pytest.mark.parametrize("counts", ["40 {}", "40 40 {}"])
@pytest.mark.parametrize("num_edges", [50, 5000])
def test_a_line_of_counts_is_no_edge(counts, num_edges, build, write):
    pairs = [(at % 40, at * 7 % 39) for at in range(num_edges)]
    text = counts.format(num_edges) + "".join(f"\n{src} {dst}" for src, dst in pairs)
    assert build(write(text)).pairs() == pairs
    assert len(build(write(text), header=False).pairs()) == num_edges + 1


def test_counts_that_may_be_an_edge_or_do_not_hold(build, write):
    with pytest.raises(InputError, match="'3 2' may be an edge or the graph's counts"):
        build(write("3 2\n2 1\n1 0\n"))
    with pytest.raises(InputError, match="announces 9,000 entries and has 8,000.*--no-header"):
        build(write("4 9000\n" + "1 2\n" * 8000))


def test_a_matrix_among_other_files_is_refused(build, write):
    matrix = write("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2\n", "m.mtx")
    with pytest.raises(InputError, match="m.mtx' starts with counts"):
        build([matrix, write("2 1\n")])


@pytest.mark.parametrize("pattern", ["in/*/day-*.csv", "in/**/*.csv", "in/202[34]", "in/20??/d*"])
def test_a_pattern_names_files_or_folders(pattern, build, write, tmp_path):
    write("src,dst\n1,2\n", "in/2023/day-9.csv")
    write("src,dst\n2,3\n", "in/2024/day-1.csv")
    write("src,dst\n7,8\n", "in/2024/.day-2.csv")
    write("Exported nightly.\n", "in/notes.txt")
    assert build(tmp_path / pattern).pairs() == PAIRS
    with pytest.raises(InputError, match="no file that matches"):
        build(tmp_path / f"{pattern}x")


def test_folder_names_are_columns(build, write, tmp_path):
    table = pa.table({"src": [1, 2], "day": [10, 9], "how": ["a/b", "c d"], "dst": [2, 3]})
    pq.write_to_dataset(table, tmp_path / "edges", ["src", "day", "how"])
    stored = build(tmp_path / "edges", time="day", relation="how")
    assert (stored.pairs(), stored.edge("time").tolist()) == (PAIRS, [10, 9])
    assert stored.schema.edge_type(None).columns["edge_type"].labels == (("a/b", "c d"),)
    write("1,2\n", "text/day=1970-01-02/0.csv")
    assert build(tmp_path / "text", time="day").edge("time").tolist() == [86_400 * 10**9]
    write("2,3\n", "text/day=__HIVE_DEFAULT_PARTITION__/0.csv")
    with pytest.raises(InputError, match="the time 'day' is missing"):
        build(tmp_path / "text", time="day")


@pytest.mark.parametrize("path", ["table", "table/**/*.csv", "."])
@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_with_a_log_is_refused_by_name(log, kind, path, build, write, tmp_path):
    write("1,2\n", "table/0.csv")
    write("{}", f"table/{log}")
    with pytest.raises(InputError, match=kind):
        build(tmp_path / path)


def test_words_atop_a_later_file_are_no_edge(build, write, tmp_path):
    write("src,dst\nann,bo\n", "edges/a.csv")
    write("fan,idol\ncy,di\n", "edges/b.csv")
    with pytest.raises(InputError, match="b.csv, line 1: 'fan,idol' may be column names"):
        build(tmp_path / "edges")
