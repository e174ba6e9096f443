"""Public data sets build untouched, and agree with a plain reading of their files."""

import csv
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.io


def table(file):
    with file.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def counts(stored):
    return stored.summary["num_nodes"], stored.summary["num_edges"]


def test_cora(build, data_dir):
    edges, nodes = data_dir / "cora/edges.csv", data_dir / "cora/nodes.parquet"
    stored = build(edges, nodes=nodes, x="features", y="label", split="split", num_partitions=4)
    given = pq.read_table(nodes).sort_by("id")
    assert counts(stored) == (2708, 10556)
    assert stored.pairs() == [(int(row["src"]), int(row["dst"])) for row in table(edges)]
    assert np.array_equal(stored.node("x"), np.stack(given["features"].to_numpy()))
    assert stored.node("y").tolist() == given["label"].to_pylist()
    assert [stored.node(f"{s}_mask").sum() for s in ("train", "val", "test")] == [140, 500, 1000]


@pytest.mark.parametrize(
    ("name", "entities", "relations", "sizes"),
    [("codex-s", 2034, 42, [32888, 1827, 1828]), ("wn18rr", 40943, 11, [86835, 3034, 3134])],
)
def test_knowledge_graphs(name, entities, relations, sizes, build, data_dir):
    stored = build(triples=data_dir / name, num_partitions=3)
    [labels] = stored.schema.edge_type(None).columns["edge_type"].labels
    assert (len(stored.keys()), len(labels)) == (entities, relations)
    assert [stored.edge(f"{split}_mask").sum() for split in ("train", "val", "test")] == sizes
    text = "".join((data_dir / name / f"{s}.txt").read_text() for s in ("train", "valid", "test"))
    triples = zip(stored.pairs(), stored.edge("edge_type"))
    assert [f"{h}\t{labels[r]}\t{t}" for (h, t), r in triples] == text.splitlines()


def test_konect(build, data_dir):
    file = data_dir / "konect-ucsocial/out.opsahl-ucsocial"
    stored, given = build(file, weight=3, time=4), np.loadtxt(file, np.int64, comments="%")
    assert (*counts(stored), len(set(stored.pairs()))) == (1899, 59835, 20296)
    assert np.array_equal(np.c_[stored.pairs(), stored.edge("time")], given[:, [0, 1, 3]])


def test_movielens(build, data_dir):
    ratings, movies = (data_dir / f"ml-latest-small/{name}.csv" for name in ("ratings", "movies"))
    types = {"src_type": "user", "dst_type": "movie", "time": "timestamp"}
    assert counts(build(ratings, **types)) == (610 + 9724, 100836)
    stored = build(ratings, **types, nodes=movies, node_type="movie", lists="genres")
    assert counts(stored) == (610 + 9742, 100836)
    names = np.array(stored.schema.node_type("movie").columns["x"].names)
    genres = dict(zip(stored.keys("movie"), stored.node("x", "movie")))
    for row in table(movies):
        expected = {f"genres={genre}" for genre in row["genres"].split("|")}
        assert set(names[genres[int(row["movieId"])] == 1]) == expected


def test_github(build, data_dir):
    stored = build(data_dir / "musae-github/git_edges.csv", undirected=True)
    assert counts(stored) == (37700, 2 * 289003)
    assert stored.schema.edge_type(None).mirrors == ("e0",)


def test_chesapeake(build, data_dir):
    stored = build(file := data_dir / "mtx-chesapeake/chesapeake.mtx")
    assert counts(stored) == (39, 340)
    entries = scipy.io.mmread(file, spmatrix=False)
    assert sorted(stored.pairs()) == sorted(zip(entries.row + 1, entries.col + 1))


def test_formula_one_as_the_manual_describes_it(build, data_dir, write, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/building.md").read_text()
    (tmp_path / "f1").symlink_to(folder := data_dir / "f1-ergast")
    config = write(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)[0], "graph.toml")
    stored = build(config=config, num_partitions=3)
    assert {own.key: own.count for own in stored.schema.node_types} == {
        "drivers": 864, "constructors": 212, "circuits": 77, "races": 1149,
        "results": 27118, "qualifying": 10854, "standings": 35235,
    }  # fmt: skip
    assert stored.summary["num_edges"] == 2 * (1149 + 3 * 27118 + 3 * 10854 + 2 * 35235)
    days = {row["raceId"]: row["date"] for row in table(folder / "races.csv")}
    results = sorted(table(folder / "results.csv"), key=lambda row: int(row["resultId"]))
    expected = np.array([days[row["raceId"]] for row in results], "datetime64[ns]")
    assert np.array_equal(stored.node("time", "results"), expected.view(np.int64))
    positions = [float(row["position"].replace("\\N", "nan")) for row in results]
    np.testing.assert_array_equal(stored.node("x", "results")[:, 1], positions)
    assert stored.remarks()["short rows, whose missing fields are null"].count == 24
