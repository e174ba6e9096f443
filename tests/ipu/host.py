"""Running the receiver's file as an IPU host would: on its own, under Python 3.8."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np

from raysample.ipu import receiver
from tests.needs import need

STANDIN = Path(__file__).parent / "standin"
PYTHON_38 = Path(__file__).parents[2] / ".peers" / "py38" / "bin" / "python"


def run(script, folder, *arguments):
    """With `folder` as the user's home, and the receiver's file in it."""
    need(PYTHON_38.is_file(), f"There is no Python 3.8 with torch and pyarrow at {PYTHON_38}")
    shutil.copy(receiver.__file__, folder)
    settings = {"PYTHONPATH": f"{folder}{os.pathsep}{STANDIN}", "HOME": str(folder)}
    command = [PYTHON_38, "-B", script, *map(str, arguments)]
    subprocess.run(command, env=os.environ | settings, check=True, timeout=300)


def train(path, folder, epochs, workers=0):
    """The steps that a PopTorch script gets from the feed at `path`, epoch by epoch."""
    run(STANDIN / "trainer.py", folder, path, epochs, workers, out := folder / "steps.npz")
    received = [{} for _ in range(epochs)]
    with np.load(out) as saved:
        for name, array in saved.items():
            epoch, step, key = name.split()
            received[int(epoch)].setdefault(step, {})[key] = array
    return [list(steps.values()) for steps in received]
