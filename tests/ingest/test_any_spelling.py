"""However a graph is written down, it gives the clean file's store; no input gives a traceback."""

import contextlib
import csv
import datetime
import io

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from raysample.ingest import records
from raysample.ingest.inputs import open_inputs
from raysample.ingest.reader import Reader
from raysample.ingest.rows import InputError
from raysample.ingest.spec import EdgeTable, GraphSpec, NodeTable
from raysample.store.location import Location

WORDS = ["ann", "Bo Lee", "o'neil", 'say "hi"', "a,b", "x;y|z", "two\nlines", "007", "é😀", "to"]
EDGES = st.sampled_from([st.integers(0, 2000), st.sampled_from(WORDS)]).flatmap(
    lambda keys: st.lists(
        st.fixed_dictionaries(
            {
                "source": keys,
                "target": keys,
                "when": st.dates(datetime.date(1990, 1, 1), datetime.date(2030, 1, 1)),
                "share": st.sampled_from([0.5, 2.25, 1234.75]),
            }
        ),
        min_size=1,
        max_size=8,
    )
)
SPELLINGS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t| "),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
        "line_end": st.sampled_from(["\n", "\r\n", "\r"]),
        "case": st.sampled_from([str.lower, str.upper, str.title]),
        "order": st.permutations(["source", "target", "when", "share"]),
        "above": st.sampled_from(["", "\ufeff", "\n", "Payments\n\n", "# exported, today\n"]),
        "blank": st.sampled_from(["", "\n", "  \n", "{0}{0}{0}\n"]),
        "date": st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"]),
        "decimal": st.sampled_from(".,"),
    }
)
CLEAN = {"delimiter": ",", "quoting": csv.QUOTE_MINIMAL, "line_end": "\n", "case": str}
CLEAN |= {"order": ["source", "target", "when", "share"], "above": "", "blank": ""}
CLEAN |= {"date": "%Y-%m-%d", "decimal": "."}


def written(edges, *, delimiter, quoting, line_end, case, order, above, blank, date, decimal):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    text.write(above)
    writer.writerow(map(case, order))
    for edge in edges:
        share = str(edge["share"]).replace(".", decimal)
        fields = edge | {"when": edge["when"].strftime(date), "share": share}
        writer.writerow([fields[name] for name in order])
        text.write(blank.format(delimiter))
    return text.getvalue().replace("\n", line_end)


@settings(max_examples=30)
@given(edges=EDGES, spelling=SPELLINGS)
def test_any_spelling_gives_the_same_store(edges, spelling, build, write):
    clean = build(write(written(edges, **CLEAN)), time="when", weight="share")
    assert [tuple(map(str, pair)) for pair in clean.pairs()] == [
        (str(edge["source"]), str(edge["target"])) for edge in edges
    ]
    stored = build(write(written(edges, **spelling)), time="when", weight="share")
    assert stored.content() == clean.content()


@settings(max_examples=100)
@given(
    rows=st.lists(st.lists(st.text('a ,"\n#', max_size=4), min_size=1, max_size=3), max_size=6),
    size=st.integers(1, 30),
)
def test_records_and_their_lines_agree_with_the_csv_module(rows, size, write):
    text, expected = io.StringIO(), []
    for row in rows:
        line = text.getvalue().count("\n") + 1
        csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerow(row)
        if "".join(row).strip(' ,"'):
            expected.append((line, [field.strip() for field in row]))
    dialect, found = records.Dialect(",", quotes=True, comments="#"), []
    for block in records.read_blocks(Location.of(write(text.getvalue())), dialect, 0, size):
        texts, lines, _ = records.records_of(block, dialect)
        found += zip(lines.tolist(), records.fields_of(texts, dialect))
    assert found == expected


TOKENS = [*',;|\t \n\n\n\r"#%[]{}:\0\ufeff', "1", "23", "0.5", "1,5", "1e+30", "-", "NA", "a", "é"]
TOKENS += ["src", "dst", "id", "neighbors", "2024-01-31", '{"a":', "% bip\n", "'", "9" * 20]
TOKENS += ["%%MatrixMarket matrix coordinate real general\n", "1,2,3\n", "[1 2]"]
ROLES = st.sampled_from(
    [
        *(EdgeTable(file=None, **{role: 3}) for role in ("time", "weight", "x", "relation")),
        *(NodeTable(**{role: 2}) for role in ("x", "y", "lists", "split")),
        EdgeTable(file=None),
        EdgeTable(file=None, adjacency=True),
        NodeTable(x="*", header=False),
    ]
)


@settings(max_examples=200)
@given(text=st.lists(st.sampled_from(TOKENS), max_size=30).map("".join), table=ROLES)
def test_any_text_is_read_or_refused_with_a_message(text, table, write):
    table = replace(table, file=write(text))
    is_edges = isinstance(table, EdgeTable)
    with contextlib.suppress(InputError):
        nodes, edges = open_inputs(
            GraphSpec(edges=[table]) if is_edges else GraphSpec(nodes={"node": table}), None
        )
        opened = edges[0] if is_edges else nodes["node"]
        reader = Reader(opened.spec, opened.source, opened.roles, skip_bad=True)
        for rows in reader.rows():
            typed, _ = reader.typed(rows, {})
            assert all(len(column) == len(typed.good) for column in typed.columns.values())
