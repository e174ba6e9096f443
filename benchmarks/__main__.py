"""Time raysample beside its peers, and write the tables.

python -m benchmarks              # everything
python -m benchmarks hub views    # some parts; the others' last results stay
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from typing import Any
from unittest import mock

from benchmarks import cases, graphs, report
from benchmarks.others import LABOR_BATCHES, VIEW_BATCHES, VIEW_SHARE
from benchmarks.timing import run


def loaders(graph: str, found: dict[str, list[Any]]) -> None:
    graphs.store(graph)
    peer, ours = run("pyg", "peers.pyg", graph, ""), run(None, "loaders", graph, "")
    for case in cases.chosen("", graph):
        own = {"name": case.name, "peer": peer[case.name], "ours": ours[case.name]}
        found["cells"].append(own | {"targets": case.targets})
    for name, ms in run(None, "others", "convert").items() if graph == "large" else ():
        work = "Making a loader from a `Data`" + " with times" * (name != "x")
        found["rows"].append(
            report.row(work, "PyG's conversion to CSC", peer[f"convert {name}"], ms, 3)
        )


def views(found: dict[str, list[Any]]) -> None:
    peers = run("dgl", "peers.dgl_views", graphs.folder_of("large"), VIEW_SHARE, *VIEW_BATCHES)
    for size, peer, ours in zip(VIEW_BATCHES, peers, run(None, "others", "views")):
        own = {
            "name": f"two views (peer: DGL), {size} x [25, 10]",
            "peer": {"loader": peer},
            "ours": ours,
        }
        found["cells"].append(own | {"targets": {"process": 3} if size == 1024 else {}})
    one, four = (run(None, "others", "view_memory", count) for count in (1, 4))
    found["limits"].append(
        ["Memory for four views, over that for one", 100 * (four / one - 1), 5, "%"]
    )


def step(found: dict[str, list[Any]]) -> None:
    for name, work, target in (
        ("step", "Three-layer GraphSAGE step", 4),
        ("typed_step", "The same with two node types and four edge types", 3),
    ):
        ms = run(None, "others", name)
        found["rows"].append(
            report.row(work, "PyG `trim_to_layer`", ms["peer"], ms["ours"], target)
        )


def labor(found: dict[str, list[Any]]) -> None:
    peers = run("dgl", "peers.graphbolt_labor", json.dumps(LABOR_BATCHES))
    for (size, fanouts), peer, ours in zip(
        LABOR_BATCHES.items(), peers, run(None, "others", "labor")
    ):
        cell = {"name": f"LABOR (peer: GraphBolt), {size} x {fanouts}", "peer": peer, "ours": ours}
        found["cells"].append(cell | {"targets": {"sampler": 3} if size == 1024 else {}})


def machines(found: dict[str, list[Any]]) -> None:
    folder, own = graphs.folder_of("large"), run(None, "others", "remote")
    peers = {
        "DistDGL": (2, "dgl", "peers.distdgl", "--parts", graphs.FOLDER / "distdgl"),
        "`torch_geometric.distributed`": (3, "pyg", "peers.pyg_distributed"),
    }
    for peer, (target, *command) in peers.items():
        ms = run(*command, folder, "--batches", 10)["ms_per_batch"]
        found["rows"].append(
            report.row("Large batches, every read remote, no cache", peer, ms, own["ms"], target)
        )
    excess = 100 * (own["remote_rows"] / own["best_rows"] - 1)
    found["limits"].append(
        ["Remote bytes with a cache of 10% of the rows, over the best fixed cache", excess, 10, "%"]
    )


def start(found: dict[str, list[Any]]) -> None:
    graphs.store("cora"), graphs.store("messages")
    code = "from time import time; start = time(); import raysample; print(time() - start)"
    imports = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3)]
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
        first, later = (run(None, "others", "start")["seconds"] for _ in range(2))
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
        links = run(None, "others", "start", "links on messages")["seconds"]
    found["limits"] += [
        ["`import raysample`", statistics.median(imports), 0.2, "s"],
        ["First batch on Cora, kernels cached", later, 1, "s"],
        ["First batch ever, which compiles the kernels", first, 20, "s"],
        ["The same for temporal links with negatives", links, 20, "s"],
    ]


def variants(found: dict[str, list[Any]]) -> None:
    found.update(run(None, "variants"))


def bess(found: dict[str, list[Any]]) -> None:
    from benchmarks import bess

    found["rows"] += bess.rows()


def build(found: dict[str, list[Any]]) -> None:
    from benchmarks import build

    found.update(build.against_dgl())


def order(found: dict[str, list[Any]]) -> None:
    from benchmarks import build

    found.update(build.against_metis())


def cuts(found: dict[str, list[Any]]) -> None:
    from benchmarks import cuts

    found["limits"] += cuts.limits("communities") + cuts.limits("github")


def learning(found: dict[str, list[Any]]) -> None:
    from benchmarks import learning

    found["limits"] += learning.limits("cora") + learning.limits("github") + learning.labor_limits()


def network(graph: str, found: dict[str, list[Any]]) -> None:
    from benchmarks import network

    found["network"] += network.rows(graph)


def probes(found: dict[str, list[Any]]) -> None:
    from benchmarks import probes

    for name, (_, unit, limit) in probes.PROBES.items():
        found["limits"].append([f"Probe `{name}`, in {unit}", probes.run(name), limit, ""])


def cold(found: dict[str, list[Any]]) -> None:
    ours, peer = run(None, "cold", "ours"), run("pyg", "cold", "pyg")
    work, by = "A small batch, features not in the page cache", "PyG over a memory map"
    found["rows"].append(report.row(work, by, peer["ms"], ours["ms"], 3))
    what = f"Read for each row that is not in the page cache, where PyG reads {peer['kb']:.0f} kB"
    found["limits"].append([what, ours["kb"], 32, "kB"])


def growth(found: dict[str, list[Any]]) -> None:
    from benchmarks import growth

    found.update(growth.measure())


def huge(found: dict[str, list[Any]]) -> None:
    from benchmarks import huge

    found["limits"] += huge.limits(1, "--no-locality") + huge.limits(0.2)


def text(found: dict[str, list[Any]]) -> None:
    from benchmarks import build

    found.update(build.from_text())


def scale(found: dict[str, list[Any]]) -> None:
    from benchmarks import build

    found.update(build.scaling())


PARTS: dict[str, Any] = {case.graph: partial(loaders, case.graph) for case in cases.CASES}
PARTS |= {part.__name__: part for part in (views, labor, variants, step, machines, start, bess)}
PARTS |= {part.__name__: part for part in (build, text, scale)}
PARTS |= {part.__name__: part for part in (order, cuts, learning, probes, cold, huge, growth)}
PARTS |= {f"network-{name}": partial(network, name) for name in ("communities", "github", "large")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"among {', '.join(PARTS)}")
    os.environ["RAY_ADDRESS"] = "local"  # the peers have only this machine too
    files = {name: graphs.FOLDER / f"{name}.json" for name in PARTS}
    for name in parser.parse_args().parts or PARTS:
        found: dict[str, list[Any]] = {"cells": [], "rows": [], "network": [], "limits": []}
        PARTS[name](found)
        files[name].write_text(json.dumps(found))
        print(report.tables(found), flush=True)
    if all(file.exists() for file in files.values()):
        results = [json.loads(file.read_text()) for file in files.values()]
        report.publish(
            {kind: [row for own in results for row in own.get(kind, ())] for kind in found}
        )


if __name__ == "__main__":
    main()
