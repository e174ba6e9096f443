"""Running a job in the tests' own Ray."""

import importlib
import sys
from pathlib import Path
from unittest import mock

JOBS = Path(__file__).parents[2] / "jobs"


def job(name):
    """Its module."""
    with mock.patch.object(sys, "path", [str(JOBS), *sys.path]):
        return importlib.import_module(name.removesuffix(".py"))


def run_job(name, *arguments):
    """Its figures."""
    with mock.patch.object(sys, "argv", [name, *map(str, arguments)]):
        return job(name).main()
