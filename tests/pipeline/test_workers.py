"""With a Ray of its own: in a shared one, workers keep what earlier tests made them import."""

import json
import subprocess
import sys
from pathlib import Path

from tests.graphs import stored, typed_graph
from tests.loaders.kinds import STORED

SCRIPT = """
import json, sys, psutil, raysample
from tests.bess.samplers import sampler
from tests.loaders.kinds import KINDS

graph = raysample.serve_graph(sys.argv[1], local_reads=False)
loaders, steps = [make(graph) for make in KINDS], sampler()  # held: a dropped one may end workers
for loader in loaders:
    list(loader)
list(steps.iter_batches())

def maps(process, library):
    try:
        return any(library in own.path for own in process.memory_maps())
    except psutil.NoSuchProcess:
        return False

family = [psutil.Process(), *psutil.Process().children(recursive=True)]
print(json.dumps([maps(own, "libtorch") for own in family if maps(own, "libllvmlite")]))
"""


def test_actors_and_workers_never_import_torch(tmp_path):
    command = [sys.executable, "-c", SCRIPT, stored(typed_graph(), tmp_path, 2, **STORED)]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    driver, *others = json.loads(printed.splitlines()[-1])
    assert driver and len(others) >= 3 and not any(others)  # two actors, and workers
