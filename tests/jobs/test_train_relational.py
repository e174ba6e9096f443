import numpy as np
import pandas as pd
import pytest

import raysample
from tests.jobs.running import job, run_job

LABELS = pd.DataFrame(
    {
        "key": ["b", "007", "b", "a"],
        "time": pd.to_datetime(["2024-03-01", "2024-01-01", "2024-02-01", "2024-01-01"]),
        "label": [1, 0, 0, 1],
    }
)
CLEAN = LABELS.to_csv(index=False)
MONTH_FIRST = LABELS.to_csv(index=False, date_format="%m/%d/%Y")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.encode(), {}),
        (LABELS.astype({"label": bool}).to_parquet(), {}),
        (LABELS.astype({"label": bool}).to_csv().replace("True", "TRUE").encode(), {}),
        (LABELS.to_csv(index=False, date_format="%d %b %Y").encode() + b",,\n", {}),
        (MONTH_FIRST.encode(), {"time_format": "%m/%d/%Y"}),
        (f"My labels\n{CLEAN}".encode(), {"skip_lines": 1}),
    ],
    ids=["clean", "parquet", "booleans", "spreadsheet", "month first", "title"],
)
def test_labels_are_the_same_however_they_were_saved(content, options, tmp_path):
    (tmp_path / "labels").write_bytes(content)
    found = job("train_relational.py").read_labels(tmp_path / "labels", **options)
    for name in LABELS:
        np.testing.assert_array_equal(found[name], LABELS[name])


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (MONTH_FIRST, [], "line 2: .* its day or its month first; pass --time-format"),
        (MONTH_FIRST, ["--time-format", "%Y%m%d"], "does not fit '%Y%m%d'"),
        (f"My,own,labels\n{CLEAN}", [], "Pass --skip-lines 1"),
        (CLEAN.replace("label", "y"), [], "no column 'label'"),
        (CLEAN + "a,2024-04-01,\n", [], "line 6: 'label' is missing"),
        (CLEAN + "a,2024-04-01,2\n", [], "Row 5 of --labels needs a label of 0 or 1"),
        (CLEAN, ["--train-before", "20240201"], "20240201.* between the years"),
    ],
    ids=["month first", "format", "title", "column", "no label", "other label", "bound"],
)
def test_doubtful_labels_end_the_job_with_one_line(text, options, words, in_process, tmp_path):
    (labels := tmp_path / "labels.csv").write_text(text)
    (edges := tmp_path / "edges.csv").write_text("src,dst,time\na,b,2024-01-01\n")
    raysample.build_graph(tmp_path / "g", edges, time="time", use_ray=False)
    with pytest.raises(SystemExit, match=f"^Error: .*{words}"):
        run_job("train_relational.py", "--graph", tmp_path / "g", "--labels", labels, *options)


def test_label_times_stay_as_narrow_as_they_were_saved(tmp_path):
    labels = pd.DataFrame({"key": [1, 2], "time": np.float32([3.5, 4]), "label": [0, 1]})
    labels.to_parquet(file := tmp_path / "labels.parquet")
    assert job("train_relational.py").read_labels(file)["time"].dtype == np.float32
