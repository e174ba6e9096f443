"""Scripts written for PyG, each of which prints its score, with only one import changed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parent / "pyg_scripts").glob("*.py"))


def score(script, module, folder):
    copy = folder / "script.py"
    copy.write_text(script.read_text().replace("from torch_geometric.loader ", f"from {module} "))
    environment = os.environ | {"PYTHONPATH": str(script.parents[2]), "GLOO_SOCKET_IFNAME": "lo"}
    return float(subprocess.check_output([sys.executable, copy], env=environment).split()[-1])


@pytest.mark.parity
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_script_learns_as_well_as_with_pyg(script, tmp_path):
    theirs = score(script, "torch_geometric.loader", tmp_path)
    assert theirs > 0.7 and score(script, "raysample", tmp_path) > theirs - 0.03
