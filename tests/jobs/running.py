"""Running a job in the tests' own Ray."""

import json
import runpy
import sys
from pathlib import Path
from unittest import mock

JOBS = Path(__file__).parents[2] / "jobs"


def run_job(capsys, name, *arguments):
    """The JSON line with which it ends."""
    with (
        mock.patch.object(sys, "argv", [name, *map(str, arguments)]),
        mock.patch.object(sys, "path", [str(JOBS), *sys.path]),
    ):
        runpy.run_path(str(JOBS / name), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    return json.loads(next(line for line in reversed(lines) if line.startswith("{")))
