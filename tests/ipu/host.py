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


def train(path, folder, epochs, workers=0):
    """The steps that a PopTorch script gets from the feed at `path`, epoch by epoch."""
    need(PYTHON_38.is_file(), f"There is no Python 3.8 with torch and pyarrow at {PYTHON_38}")
    shutil.copy(receiver.__file__, folder)
    out = folder / "steps.npz"
    command = [PYTHON_38, "-B", STANDIN / "trainer.py", path, str(epochs), str(workers), out]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(folder)}, check=True, timeout=300)
    received = [{} for _ in range(epochs)]
    with np.load(out) as saved:
        for name, array in saved.items():
            epoch, step, key = name.split()
            received[int(epoch)].setdefault(step, {})[key] = array
    return [list(steps.values()) for steps in received]
