"""Four nodes with limited links: bytes and time for a batch, beside DistDGL with METIS."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import build, graphs, link
from benchmarks.link import RATES
from benchmarks.timing import ROOT


class Setting(NamedTuple):
    name: str
    cached: float  # the share of the rows
    options: dict[str, Any]  # for `write_graph`
    targets: dict[str, float]  # for the bytes and the rates, on the graph with communities


SETTINGS = [
    Setting("cache of 10%", 0.1, {}, {"bytes": 0.75, "1gbit": 3, "200mbit": 1.5}),
    Setting("cache of 25%", 0.25, {}, {"bytes": 0.5}),
    Setting("cache of 10%, int8", 0.1, {"compress": {"x": "int8"}}, {"bytes": 0.25, "200mbit": 4}),
    Setting("cache of 10%, no order", 0.1, {"locality": False}, {}),
]
_CHOSEN = {"communities": (0, 1, 2), "github": (0, 1, 2, 3), "large": (0, 3)}


def _write(graph: str, path: Path, options: dict[str, Any]) -> None:
    import raysample

    data = graphs.load(graph)
    del data.edge_time, data.edge_weight
    raysample.write_graph(data, path, link.NODES, **{"locality": True} | options)


def _targets(graph: str, setting: Setting) -> dict[str, float]:
    return setting.targets if graph == "communities" else {}


def _rates(graph: str, settings: list[Setting]) -> list[str]:
    wanted = {"1gbit"}.union(*(_targets(graph, setting) for setting in settings))
    return [rate for rate in RATES if rate in wanted]


def _ours(graph: str, setting: Setting) -> dict[str, Any]:
    path = graphs.FOLDER / "-".join([graph, *setting.options, "network.graph"])
    if not (path / "manifest.json").exists():
        build.apart(_write, graph, path, setting.options)
    count, width = np.load(graphs.folder_of(graph) / "x.npy", "r").shape
    size = count * width * (1 if "compress" in setting.options else 4)
    return {
        "store": str(path),
        "cache_bytes": int(setting.cached * size),
        "rates": _rates(graph, [setting]),
    }


def submit(plan: dict[str, Any]) -> dict[str, Any]:
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "OBJECT_STORE_BYTES": "2000000000",  # in a fuller one, Ray keeps collecting garbage
    }
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "plan.json"), Path(folder, "result.json")
        given.write_text(json.dumps(plan))
        job = ["ray", "job", "submit", "--", "python", "-m", "benchmarks.trainers", given, result]
        command = [ROOT / "cluster/local.sh", link.NODES, *job]
        subprocess.run(list(map(str, command)), env=environment, stdout=sys.stderr, check=True)
        return json.loads(result.read_text())


def rows(graph: str) -> list[dict[str, Any]]:
    """DistDGL runs with and without a sampler process for each trainer, and the faster counts."""
    parts = str(build.metis_partitions(graph)[0])
    settings = [SETTINGS[number] for number in _CHOSEN[graph]]
    rates = _rates(graph, settings)
    peers = {f"DistDGL {n}": {"parts": parts, "samplers": n, "rates": rates} for n in (0, 1)}
    found = submit(peers | {setting.name: _ours(graph, setting) for setting in settings})
    peer = {r: min((found[name][r] for name in peers), key=lambda one: one["ms"]) for r in rates}
    return [{"graph": graph, "name": "DistDGL with METIS", "figures": peer}] + [
        {"graph": graph, "name": setting.name, "figures": found[setting.name], "peer": peer}
        | {"targets": _targets(graph, setting)}
        for setting in settings
    ]
