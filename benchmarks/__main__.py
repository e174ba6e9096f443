"""Time raysample beside its peers, and write the tables.

python -m benchmarks              # everything
python -m benchmarks loaders      # one section of docs/benchmarks.md
python -m benchmarks hub views    # some parts; the others' last results stay
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

from benchmarks import cases, graphs, report
from benchmarks.others import VIEW_BATCHES, VIEW_SHARE
from benchmarks.timing import run

type Part = Callable[[dict[str, list[Any]]], None]  # adds its results to the lists of `_KINDS`

_KINDS = ("cells", "rows", "network", "limits")
_ENVIRONMENTS = {"pyg": "pyg", "graphbolt": "dgl"}
_NETWORK_GRAPHS = ("communities", "github", "large")


def loaders(graph: str, found: dict[str, list[Any]]) -> None:
    graphs.store(graph)
    chosen = cases.chosen("", graph)
    asked = dict.fromkeys(peer for case in chosen for peer in case.peers)
    peers = {peer: run(_ENVIRONMENTS[peer], f"peers.{peer}", graph, "") for peer in asked}
    ours = run(None, "loaders", graph, "")
    for case in chosen:
        fastest = _fastest({peer: peers[peer][case.name] for peer in case.peers})
        found["cells"].append(report.cell(case.name, fastest, ours[case.name], case.targets))
    if graph == "large":
        for name, ms in run(None, "others", "convert").items():
            work = "Making a loader from a `Data`" + " with times" * (name != "x")
            peer_ms = peers["pyg"][f"convert {name}"]
            found["rows"].append(report.row(work, "PyG's conversion to CSC", peer_ms, ms, 3))
    if graph == "cora":
        copy_ms = run(None, "others", "bare_copy")
        for interface, where in ("process", "in process"), ("ray", "through Ray"):
            what = f"A batch of Cora {where}, over the bare copy of its rows"
            found["limits"].append(
                [what, ours[chosen[0].name][interface]["ms"] / copy_ms, 1.25, "x"]
            )


def _fastest(by_peer: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The best sampler and the best loader among the peers, each with the peer's name."""
    best: dict[str, Any] = {}
    for peer, timings in by_peer.items():
        for role, timing in timings.items():
            if role not in best or timing["ms"] < best[role]["ms"]:
                best[role] = timing | {"peer": peer}
    return best


def actors(found: dict[str, list[Any]]) -> None:
    for name, ms in run(None, "others", "actor_hops").items():
        found["limits"].append([f"{name}, with every hop drawn by the actors", ms, None, "ms"])


def views(found: dict[str, list[Any]]) -> None:
    peers = run("dgl", "peers.dgl_views", graphs.folder_of("large"), VIEW_SHARE, *VIEW_BATCHES)
    for size, peer, ours in zip(VIEW_BATCHES, peers, run(None, "others", "views")):
        name, fastest = f"two views, {size} x [25, 10]", {"loader": peer | {"peer": "dgl"}}
        targets = {"process": 5, "ray": 4} if size == 1024 else {}
        found["cells"].append(report.cell(name, fastest, ours, targets))
    one, four = (run(None, "others", "view_memory", count) for count in (1, 4))
    found["limits"].append(
        ["Memory for four views, over that for one", 100 * (four / one - 1), 5, "%"]
    )


def step(found: dict[str, list[Any]]) -> None:
    for name, work, target in (
        ("step", "Three-layer GraphSAGE step", 5),
        ("typed_step", "The same with two node types and four edge types", 3),
    ):
        ms = run(None, "others", name)
        found["rows"].append(
            report.row(work, "PyG `trim_to_layer`", ms["peer"], ms["ours"], target)
        )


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
    found["rows"] += run(None, "bess")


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


def _named(*parts: Part) -> dict[str, Part]:
    return {part.__name__: part for part in parts}


# The sections of the page, each with its parts.
SECTIONS: dict[str, dict[str, Part]] = {
    "loaders": {case.graph: partial(loaders, case.graph) for case in cases.CASES}
    | _named(views, actors, step, bess, start),
    "options": _named(variants),
    "network": {f"network-{name}": partial(network, name) for name in _NETWORK_GRAPHS}
    | _named(machines, cuts, learning),
    "stores": _named(build, order, text, scale, huge, cold, growth),
    "probes": _named(probes),
}
PARTS = {name: part for parts in SECTIONS.values() for name, part in parts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", choices=[*SECTIONS | PARTS], metavar="SECTION_OR_PART")
    os.environ["RAY_ADDRESS"] = "local"  # the peers have only this machine too
    names = parser.parse_args().names or SECTIONS
    asked = [part for name in names for part in SECTIONS.get(name, [name])]
    for name in asked:
        found: dict[str, list[Any]] = {kind: [] for kind in _KINDS}
        PARTS[name](found)
        (graphs.FOLDER / f"{name}.json").write_text(json.dumps(found))
        print(report.tables(found, with_targets=True), flush=True)
    for section, parts in SECTIONS.items():
        files = [graphs.FOLDER / f"{name}.json" for name in parts]
        if parts.keys() & asked and all(file.exists() for file in files):
            results = [json.loads(file.read_text()) for file in files]
            report.publish(section, {k: [row for one in results for row in one[k]] for k in _KINDS})


if __name__ == "__main__":
    main()
