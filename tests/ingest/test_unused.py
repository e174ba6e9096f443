"""Each option for reading a table has its effect or is refused."""

import datetime

import pyarrow as pa
import pytest

from raysample.ingest.rows import InputError

EDGES = pa.table({"src": [0], "dst": [1], "at": [datetime.date(2024, 1, 31)]})
NODES = pa.table({"id": [0, 1], "tags": [["a"], ["b"]]})


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": ";"},
        {"header": False},
        {"skip_lines": 1},
        {"comments": "!"},
        {"quotes": False},
        {"encoding": "latin-1"},
        {"time_format": "%Y"},
        {"time_format": "%Y", "time": "at"},
        {"list_separator": ";"},
        {"list_separator": ";", "nodes": NODES, "lists": "tags"},
    ],
    ids=lambda options: "-".join(options),
)
def test_an_option_without_an_effect_is_refused(options, build):
    with pytest.raises(InputError, match=f"'{next(iter(options))}'.*no effect"):
        build(EDGES, **options)


def test_a_shared_option_needs_to_apply_to_one_table(build, write):
    nodes = write("id!born\n0!01/02/2020\n1!01/03/2020\n", "nodes.csv")
    options = {"node_time": "born", "time_format": "%d/%m/%Y", "delimiter": "!"}
    assert build(EDGES, time="at", nodes=nodes, **options).keys() == [0, 1]
    with pytest.raises(InputError, match="'header'.*Arrow table"):
        build(EDGES, nodes=nodes, header=True, node_header=True, **options)


def test_a_matrix_has_its_own_layout(build, write):
    file = write("%%MatrixMarket matrix coordinate pattern symmetric\n2 2 2\n2 1\n1 1\n", "m.mtx")
    assert build(file).schema.edge_type(None).added_mirrors == 1
    with pytest.raises(InputError, match="'skip_lines'"):
        build(file, skip_lines=3)
