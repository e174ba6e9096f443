"""Text files as people save them give the same store, or a message that names the cause."""

import gzip
import lzma
import re

import numpy as np
import pytest

from raysample.ingest import records
from raysample.ingest.rows import InputError

PLAIN = "src,dst,time\n3,1,2024-01-02\n1,20,2024-03-14\n20,3,2024-12-25\n"
PAIRS = [(3, 1), (1, 20), (20, 3)]
DAYS = np.array(["2024-01-02", "2024-03-14", "2024-12-25"], "datetime64[ns]").view(np.int64)


def dated(*days):
    return "src;dst;time\n" + "".join(f"{s};{d};{day}\n" for (s, d), day in zip(PAIRS, days))


SAME = {
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "aligned with spaces": " " + PLAIN.replace(",", "   ").replace("\n", " \n "),
    "space after commas": PLAIN.replace(",", ", "),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + PLAIN,
    "blank lines": "\n" + PLAIN.replace("\n", "\n\n  \n,,\n"),
    "no last line end": PLAIN.strip(),
    "no header": PLAIN.partition("\n")[2],
    "title": "My edges\nas of 31 May, 2024\n\n" + PLAIN,
    "padded title": "Edges,,\n" + PLAIN,
    "title above numbers": "My edges\n" + PLAIN.partition("\n")[2],
    "Excel's separator line": "sep=;\n" + PLAIN.replace(",", ";"),
    "padded quotes": re.sub(r"[^,\n]+", r' "\g<0>" ', PLAIN),
    "Markdown's fence": f"```csv\n{PLAIN}```\n",
    "capitals": PLAIN.upper(),
    "trailing commas": PLAIN.replace("\n", ",\n"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN.split()),
    "comments": '# a "graph\n% 3 3\n' + PLAIN.replace("\n1,", "\n# more, and, more\n1,"),
    "snap": "# FromNodeId\tToNodeId\tTime\n" + PLAIN.partition("\n")[2].replace(",", "\t"),
    "year first": dated("2024/01/02", "2024/3/14", "2024/12/25"),
    "dots": dated("02.01.2024", "14.03.2024", "25.12.2024"),
    "month names": dated("2 Jan 2024", "March 14, 2024", "25-Dec-2024"),
    "half days": dated("2024-01-02 12:00:00 AM", "2024/03/14 12:00 am", "25 Dec 2024 12:00 AM"),
    "offsets": dated(
        "2024-01-02 02:00:00 +0200", "2024-03-13 19:00 -05:00", "2024-12-25 00:00:00 UTC"
    ),
    "zones": dated("2024-01-02T01:00:00+01:00", "2024-03-14T00:00:00Z", "2024-12-25 00:00"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_spellings_give_the_same_store(text, build, write, chunked):
    plain = build(write(PLAIN), time="time").content()
    stored = build(write(text), time=3)
    assert stored.pairs() == PAIRS
    assert stored.edge("time").tolist() == DAYS.tolist()
    assert stored.content() == plain


DOUBTFUL = {
    "number above": (
        "12\n\n" + PLAIN[13:],
        "line 1.*title, pass --skip-lines 2",
        {"skip_lines": 2},
    ),
    "wide title": ("Edges,by me,today\n" + PLAIN, "line 2.*lines 1", {"skip_lines": 1}),
    "title above other names": (
        "Edges,by me,today\n" + PLAIN.replace("src,dst", "a,b"),
        "line 2.*--skip-lines 1",
        {"skip_lines": 1},
    ),
    "day first": (
        dated("02/01/2024", "14/03/2024", "25/12/2024"),
        "line 2.*day or its month first.*'02/01/2024'",
        {"time_format": "%d/%m/%Y"},
    ),
    "short year": (
        dated("02-Jan-24", "14-Mar-24", "25-Dec-24"),
        "line 2.*pass --time-format.*%y",
        {"time_format": "%d-%b-%y"},
    ),
    "utf-16": (PLAIN.encode("utf-16"), "--encoding utf-16", {"encoding": "utf-16"}),
    "row commented out": (
        PLAIN + "#5,6,2024-01-01\n",
        "line 5.*comment or a row",
        {"comments": "#"},
    ),
}


@pytest.mark.parametrize(("text", "message", "remedy"), DOUBTFUL.values(), ids=DOUBTFUL)
def test_doubt_names_its_cause_and_the_remedy_works(text, message, remedy, build, write):
    with pytest.raises(InputError, match=message):
        build(write(text), time=3)
    stored = build(write(text), time=3, **remedy)
    assert (stored.pairs(), stored.edge("time").tolist()) == (PAIRS, DAYS.tolist())


@pytest.mark.parametrize("time_format", [None, "%Y-%m-%d %H:%M:%S %Z"])
def test_a_zone_with_several_meanings_is_refused(time_format, build, write):
    file = write(dated("2024-01-31 10:00:00 UTC", "2024-07-31 10:00:00 BST"))
    with pytest.raises(InputError, match="line 3.*zone with several meanings.*BST"):
        build(file, time=3, time_format=time_format)


def test_a_spelling_that_the_sample_lacks_is_read(build, write):
    days = ["02.01.2024", "January 2, 2024"] + ["02.01.2024"] * 200
    stored = build(write("".join(f"1;2;{day}\n" for day in days)), time=3)
    assert set(stored.edge("time")) == {DAYS[0]}


@pytest.mark.parametrize("encoding", ["UTF8", "utf-16-le"])
def test_naming_an_encoding_keeps_no_byte_order_mark(encoding, build, write):
    file = write(f"\ufeff{PLAIN}".encode(encoding))
    assert build(file, src="src", encoding=encoding).pairs() == PAIRS


@pytest.mark.parametrize(("name", "codec"), [("e.gz", gzip), ("e.CSV.GZ", gzip), ("e.xz", lzma)])
def test_a_compressed_file_and_a_cut_off_one(name, codec, build, write):
    assert build(write(codec.compress(PLAIN.encode()), name)).pairs() == PAIRS
    with pytest.raises(InputError, match=f"{name}' cannot be read"):
        build(write(codec.compress(PLAIN.encode())[:-12], name))


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("source,target\nann,bob\n", ("ann", "bob")),
        ("ann,bob\nbob,cy\n", ("ann", "bob")),
        ("user1,item2\nuser3,item4\n", ("user1", "item2")),
        ("who,whom\n1,2\n", (1, 2)),
        ("user,item\nann,item\n", ("ann", "item")),
        ("source,target\npython,java\nopen,source\n", ("python", "java")),
        ("n1,n2\nn2,n3\n", ("n1", "n2")),
        ("555 1234,555 9876\n", ("555 1234", "555 9876")),
        ("Ann B Lee\t5\nBo\t6\n", ("Ann B Lee", "5")),
        ("ann,1\nbob,2\n", ("ann", "1")),
        ("1 2 0.5 9\n2 3 1\n3 1 1 8\n", (1, 2)),
        ("ann,bo,NA\ncy,di,2\n", ("ann", "bo")),
    ],
)
def test_header_is_told_from_a_row(text, first, build, write):
    assert build(write(text)).pairs()[0] == first


def test_words_that_may_be_a_header_are_not_guessed(build, write):
    file = write("ann,bob\ncy,di\n")
    with pytest.raises(InputError, match="'ann,bob' may be column names or a row"):
        build(file)
    assert [len(build(file, header=header).pairs()) for header in (True, False)] == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user1,user2\nuser5,user7\nuser7,user9\n", "may be column names"),
        ("node1,node2\nnode1,node7\n", "may be column names"),
        ("gene1,gene2\ngene5,gene7\n", "may be column names"),
        ("who,whom\nann,bo\nwho,whom\n", "may be column names"),
        ("0,1\nann,bo\nbo,cy\n", "may be column names"),
        ("Exported,2024-01-31\nwho,whom\nann,bo\n", "may be column names"),
        ("Exported,2024-01-31\nsource,target\nann,bo\n", "line 2.*--skip-lines 1"),
        ("0 1 2 3 4\n1 2 3 4 0\n", "edge_index.*transposed"),
    ],
)
def test_a_doubtful_first_row_is_no_edge_unless_the_user_says_so(text, message, build, write):
    with pytest.raises(InputError, match=message):
        build(write(text))
    assert len(build(write(text), header=False).pairs()) == text.count("\n")


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_the_header_of_a_joined_file_is_no_edge(mark, build, write, chunked):
    file = write(f"{mark}source,target\nsource,bo\n{mark}source,target\nbo,cy\n")
    with pytest.raises(InputError, match="line 3: the row repeats the header"):
        build(file)
    assert build(file, skip_bad_rows=True).pairs() == [("source", "bo"), ("bo", "cy")]


def test_another_header_in_a_folder_is_no_edge(build, write, tmp_path):
    write("src,dst\nann,bo\n", "edges/a.csv")
    write("cy,di\nbo,cy\n", "edges/b.csv")
    assert len(build(tmp_path / "edges").pairs()) == 3
    write("target,source\nbo,cy\n", "edges/c.csv")
    assert build(tmp_path / "edges").pairs()[3:] == [("cy", "bo")]
    write("user,item\nbo,cy\n", "edges/c.csv")
    with pytest.raises(InputError, match="c.csv' has no column 'src': it has 'user'"):
        build(tmp_path / "edges")


@pytest.mark.parametrize(
    ("row", "delimiter"),
    [
        ("{} {} {{'weight': 3, 'c': 1}}", "space"),
        ("{} {} 0,5", "space"),
        ("{},{},a;b", ","),
        ("{} {}\t100", "space"),
    ],
)
def test_a_second_delimiter_is_not_guessed(row, delimiter, build, write):
    file = write("".join(row.format(*pair) + "\n" for pair in PAIRS))
    with pytest.raises(InputError, match=f"line 1.*two ways. Pass --delimiter '?{delimiter}"):
        build(file)
    assert build(file, delimiter=delimiter).pairs() == PAIRS


def test_keys_and_names_stay_text(build, write, chunked):
    text = (
        '"a\'; DROP TABLE keys--",../b\no"brien,../../x\n"two\n\n# lines","say ""hi"", /"\nNA,x#y\n'
    )
    stored = build(write(text, "it's [1] *.csv"), src="a'; DROP TABLE keys--", dst="../B")
    assert stored.pairs() == [
        ('o"brien', "../../x"),
        ("two\n\n# lines", 'say "hi", /'),
        ("NA", "x#y"),
    ]


def test_keys_that_start_like_comments_are_never_dropped(build, write):
    file = write("#ray,ann\n#gnn,bob\nbob,ann\nann,bob\n")
    with pytest.raises(InputError, match="line 1.*comment or a row"):
        build(file)
    assert build(file, comments="").pairs()[:2] == [("#ray", "ann"), ("#gnn", "bob")]


def test_an_open_quote_swallows_nothing(build, write, chunked):
    file = write('src\tdst\na\tb\n"c\td\ne\tf\n')
    with pytest.raises(InputError, match="line 3: a quote is not closed"):
        build(file, skip_bad_rows=True)
    assert build(file, quotes=False).pairs() == [("a", "b"), ('"c', "d"), ("e", "f")]


def test_errors_count_every_line(build, write, chunked):
    text = '# note\nsrc,dst,text\n\n1,2,"a\nb"\n% note\n2,3,c\n3,,d\n'
    with pytest.raises(InputError, match=r"edges.csv, line 8: 'dst' is missing"):
        build(write(text))


def test_a_file_without_line_ends_is_refused(build, write):
    with pytest.raises(InputError, match="line of more than"):
        build(write("1," * records.MAX_LINE))


def test_a_later_header_counts_where_the_first_file_has_none(build, write, tmp_path):
    write("1,2\n", "edges/a.csv")
    write("dst,src\n3,2\n", "edges/b.csv")
    assert build(tmp_path / "edges").pairs() == [(1, 2), (2, 3)]


def test_a_node_table_in_the_edges_folder_is_no_edge_list(build, write, tmp_path):
    write("id,age\n1,20\n", "edges/authors.csv")
    write("src,dst\n1,2\n", "edges/citations.csv")
    with pytest.raises(InputError, match="citations.csv' has no column 'id'"):
        build(tmp_path / "edges")


def test_a_markdown_fence_is_no_node(build, write):
    nodes = write("```csv\nid\n1\n3\n20\n```\n", "nodes.csv")
    assert build(write(PLAIN), nodes=nodes).keys() == [1, 3, 20]
    assert build(write("src,dst\n```a,`b`\n")).pairs() == [("```a", "`b`")]


@pytest.mark.parametrize("error", ["#DIV/0!", "#REF!", "#NAME?", "#N/A"])
def test_a_spreadsheets_error_is_no_comment_and_no_key(error, build, write):
    file = write(f"{error},1\n2,3\n3,4\n")
    with pytest.raises(InputError, match="line 1: '1' is (missing|a spreadsheet's error)"):
        build(file)
    assert build(file, skip_bad_rows=True).summary["skipped_rows"] == 1


def test_a_folder_is_read_in_natural_order_by_column_name(build, write, tmp_path):
    write("src,dst\n1,2\n", "edges/part-1.csv")
    write("dst,src\n3,2\n", "edges/part-2.csv")
    write("", "edges/part-3.csv")
    write("3,4\n", "edges/part-10.csv")
    write("done", "edges/_SUCCESS")
    assert build(tmp_path / "edges").pairs() == [(1, 2), (2, 3), (3, 4)]
