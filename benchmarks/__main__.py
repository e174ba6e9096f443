"""Time raysample beside its peers, and print the tables.

python -m benchmarks                    # everything; rewrites docs/benchmarks.md and the chart
python -m benchmarks loaders --only 128 # some parts, and of the loaders some cases
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from typing import Any
from unittest import mock

from benchmarks import cases, graphs, report
from benchmarks.others import VIEW_BATCHES, VIEW_SHARE
from benchmarks.timing import run


def _row(work: str, peer: str, peer_ms: float, ours_ms: float, target: float) -> dict[str, Any]:
    return {"work": work, "peer": peer, "peer_ms": peer_ms, "ours_ms": ours_ms, "target": target}


def loaders(found: dict[str, list[Any]], only: str) -> None:
    chosen, peers, ours = cases.chosen(only), {}, {}
    for graph in dict.fromkeys(case.graph for case in chosen):
        graphs.store(graph)
        print(f"Timing the loaders on '{graph}'", file=sys.stderr)
        peers[graph] = run("pyg", "peers.pyg", graph, only)
        ours |= run(None, "loaders", graph, only)
    for case in chosen:
        own = {"name": case.name, "peer": peers[case.graph][case.name], "ours": ours[case.name]}
        found["cells"].append(own | {"targets": case.targets})
    for name, ms in run(None, "others", "convert").items() if not only else ():
        work = "Making a loader from a `Data`" + " with times" * (name != "x")
        found["rows"].append(
            _row(work, "PyG's conversion to CSC", peers["large"][f"convert {name}"], ms, 3)
        )


def views(found: dict[str, list[Any]], _: str) -> None:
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


def step(found: dict[str, list[Any]], _: str) -> None:
    own = run(None, "others", "step")
    found["rows"].append(
        _row("Three-layer GraphSAGE step", "PyG `trim_to_layer`", own["peer"], own["ours"], 4)
    )


def machines(found: dict[str, list[Any]], _: str) -> None:
    folder, own = graphs.folder_of("large"), run(None, "others", "remote")
    peers = {
        "DistDGL": (2, "dgl", "peers.distdgl", "--parts", graphs.FOLDER / "distdgl"),
        "`torch_geometric.distributed`": (3, "pyg", "peers.pyg_distributed"),
    }
    for peer, (target, *command) in peers.items():
        ms = run(*command, folder, "--batches", 10)["ms_per_batch"]
        found["rows"].append(
            _row("Large batches, every read remote, no cache", peer, ms, own["ms"], target)
        )
    excess = 100 * (own["remote_rows"] / own["best_rows"] - 1)
    found["limits"].append(
        ["Remote bytes with a cache of 10% of the rows, over the best fixed cache", excess, 10, "%"]
    )


def start(found: dict[str, list[Any]], _: str) -> None:
    graphs.store("cora")
    code = "from time import time; start = time(); import raysample; print(time() - start)"
    imports = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3)]
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
        first, later = (run(None, "others", "start")["seconds"] for _ in range(2))
    found["limits"] += [
        ["`import raysample`", statistics.median(imports), 0.2, "s"],
        ["First batch on Cora, kernels cached", later, 1, "s"],
        ["First batch ever, which compiles the kernels", first, 20, "s"],
    ]


def bess(found: dict[str, list[Any]], _: str) -> None:
    from benchmarks import bess

    found["rows"] += bess.rows()


def build(found: dict[str, list[Any]], _: str) -> None:
    from benchmarks import build

    found["rows"] += build.rows()


PARTS = {part.__name__: part for part in (loaders, views, step, machines, start, build, bess)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"among {', '.join(PARTS)}")
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    args = parser.parse_args()
    os.environ["RAY_ADDRESS"] = "local"  # the peers have only this machine too
    found: dict[str, list[Any]] = {"cells": [], "rows": [], "limits": []}
    for name in args.parts or PARTS:
        PARTS[name](found, args.only)
        (graphs.FOLDER / "results.json").write_text(json.dumps(found))
    print(report.tables(found))
    if not args.parts and not args.only:
        report.publish(found)


if __name__ == "__main__":
    main()
