"""The manual's examples run, and print what their pages show."""

import ast
import doctest
import io
import json
import os
import re
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
import ray
from typer.testing import CliRunner

import raysample
from raysample.cli import app

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").rglob("*.md"))
BLOCK = re.compile(
    r'^```(?P<language>\w+)(?: title="(?P<file>[^"]+)")?\n(?P<body>.*?)^```\n'
    r"(?:\n```output\n(?P<shown>.*?)^```)?",
    re.M | re.S,
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def assert_shows(shown, printed):
    """As in a doctest, `...` stands for any text, such as a path or a date."""
    is_same = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)
    assert is_same, f"The page shows:\n{shown}\nThe example printed:\n{printed}"


def run_command(line):
    """In this process, which spares each command the imports."""
    program, *arguments = shlex.split(line.replace("\\\n", ""))
    assert program == "raysample"
    try:
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    except raysample.InputError as error:
        return f"Error: {error}\n"


def run_examples(page):
    """Write each block that has a title to that file, run the Python, and run each command that is
    followed by an `output` block. They must print what that block shows, or else nothing."""
    names = {"__name__": "__main__"}
    for block in BLOCK.finditer(page.read_text()):
        if block["file"]:
            Path(block["file"]).write_text(block["body"])
        elif block["language"] == "python":
            printed = io.StringIO()
            names["print"] = partial(print, file=printed)  # and not what Ray's threads print
            exec(compile(block["body"], page, "exec"), names)
            assert_shows(block["shown"] or "", printed.getvalue())
        elif block["shown"]:
            assert_shows(block["shown"], run_command(block["body"]))
    for value in names.values():
        if isinstance(value, raysample.Graph):
            value.close()  # Ray keeps a function that `map_batches` ran, and with it the actors


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_a_pages_examples_run(page, local_ray, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def test_the_readmes_example_runs_twice(local_ray, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(README)
    run_examples(README)


def test_links_lead_somewhere_and_the_reference_is_whole():
    for page in [README, ROOT / "CHANGELOG.md", *PAGES]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
    reference, contents = (ROOT / "docs/api.md").read_text(), README.read_text()
    assert not [
        name for name in raysample.__all__ + raysample.train.__all__ if name not in reference
    ]
    assert not [page for page in PAGES if str(page.relative_to(ROOT)) not in contents]


def test_the_common_errors_are_quoted_as_they_are_worded():
    trees = (ast.parse(file.read_text()) for file in (ROOT / "raysample").rglob("*.py"))
    texts = [str(n.value) for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Constant)]
    quoted = re.findall(r"(?m)^\| `(.+?)` \|", (ROOT / "docs/errors.md").read_text())
    assert quoted and not [words for words in quoted if not any(words in text for text in texts)]


def follow(name, folder, data):
    """Run a tutorial's commands, and return the JSON lines that they print."""
    for link, target in {"jobs": ROOT / "jobs", **data}.items():
        (folder / link).symlink_to(target)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    environment |= {
        "RAY_ADDRESS": ray.get_runtime_context().gcs_address,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    page = ROOT / "docs" / name
    command = ["bash", "-ec", "\n".join(blocks(page, "sh"))]
    printed = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    for shown in blocks(page, "output"):
        assert_shows(f"...{shown}...", printed)
    return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


@pytest.mark.slow
def test_the_recommender_beats_popularity(local_ray, data_dir, tmp_path):
    found, _ = follow(
        "tutorial-movielens.md", tmp_path, {"ml-latest-small": data_dir / "ml-latest-small"}
    )
    assert found["test_auc"] >= 0.75
    assert found["test_recall_at_20_with_history"] > found["popularity_recall_at_20_with_history"]
    assert len(set(pq.read_table(tmp_path / "embeddings/movie")["key"].to_pylist())) == 9724


def test_formula_1_is_predicted_without_the_future(local_ray, data_dir, tmp_path):
    (found,) = follow("tutorial-formula-1.md", tmp_path, {"f1": data_dir / "f1-ergast"})
    assert found["test_auroc"] >= 0.72

    graph, labels = (
        raysample.open_graph(tmp_path / "f1.graph"),
        pd.read_csv(tmp_path / "labels.csv"),
    )
    dates = pd.to_datetime(pd.read_csv(tmp_path / "f1/races.csv", index_col=0)["date"])
    files = {"results": "results", "qualifying": "qualifying", "standings": "driver_standings"}
    races = {
        key: pd.read_csv(tmp_path / f"f1/{file}.csv", index_col=0)["raceId"]
        for key, file in files.items()
    }
    dated = {key: own.map(dates) for key, own in races.items()} | {"races": dates}
    seeds, times = (
        ("drivers", graph.node_ids(labels["key"], "drivers")),
        pd.to_datetime(labels["time"]).to_numpy(),
    )
    for batch in raysample.NeighborLoader(
        graph, [32, 4], seeds, times, temporal_strategy="last", batch_size=999
    ):
        for key, own in dated.items():
            asked = times[batch["drivers"].input_id[batch[key].batch]]
            assert (
                len(asked)
                and (own[graph.node_keys(batch[key].n_id, key)].to_numpy() <= asked).all()
            )
