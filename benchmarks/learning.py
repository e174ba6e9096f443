"""Test accuracy of GraphSAGE on four ranks: with one shuffle, with near shares, and with int8.
And on one rank, with `LaborLoader` beside `NeighborLoader`.

`github` has no labels or features here. Its classes are 16 parts that METIS cuts, so that each rank
sees few of them, and a node's features are its class's random centre under heavy noise.
"""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pymetis
import scipy.sparse
import torch
import torch.distributed as dist
from torch_geometric.data import Data
from torch_geometric.nn import GraphConv, GraphSAGE

import raysample
from benchmarks import graphs

RANKS, SEEDS = 4, range(5)
_SETTINGS = {"plain": ("exact", False), "near shares": ("exact", True), "int8": ("int8", True)}
_TRAINING = {"cora": (12, 16), "github": (4, 128)}  # epochs, and each rank's batch size


def _cora(folder: Path) -> Data:
    files = Path(os.environ["RAYSAMPLE_TEST_DATA"], "cora")
    columns = {"x": "features", "y": "label", "split": "split"}
    raysample.build_graph(folder, files / "edges.csv", nodes=files / "nodes.parquet", **columns)
    return raysample.open_graph(folder).to_pyg()


def _github(_: Path) -> Data:
    edge_index = graphs.load("github").edge_index
    matrix = scipy.sparse.csr_array((np.ones(edge_index.size(1)), edge_index.numpy()))
    y = torch.tensor(pymetis.part_graph(16, pymetis.CSRAdjacency(matrix.indptr, matrix.indices))[1])
    torch.manual_seed(0)
    x, is_train = torch.randn(16, 32)[y] + 3 * torch.randn(len(y), 32), torch.rand(len(y)) < 0.5
    return Data(x=x, y=y, edge_index=edge_index, train_mask=is_train, test_mask=~is_train)


def _accuracy(name: str, path: Path, near: bool, seed: int) -> float:
    graph, (epochs, batch_size) = raysample.open_graph(path), _TRAINING[name]
    data = graph.to_pyg()
    torch.manual_seed(seed)
    model = GraphSAGE(data.x.size(1), 64, 2, int(data.y.max()) + 1, dropout=0.5)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    options = {"batch_size": batch_size, "shuffle": True, "seed": seed, "num_workers": 1}
    loader = raysample.NeighborLoader(graph, [10, 5], "train_mask", **options)
    share = raysample.train.prepare_loader(loader, near=near)
    for batch in (batch for _ in range(epochs) for batch in share):
        scores = parallel(batch.x, batch.edge_index)[: batch.batch_size]
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores, batch.y[: batch.batch_size]).backward()
        optimizer.step()
    with torch.no_grad():
        is_right = model.eval()(data.x, data.edge_index).argmax(1) == data.y
    return 100 * is_right[data.test_mask].float().mean().item()


def _rank(rank: int, name: str, folder: Path) -> None:
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=RANKS)
    found = {
        setting: float(np.mean([_accuracy(name, folder / store, near, seed) for seed in SEEDS]))
        for setting, (store, near) in _SETTINGS.items()
    }
    (folder / f"{rank}.json").write_text(json.dumps(found))
    dist.destroy_process_group()


def limits(name: str) -> list[list[Any]]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        data = {"cora": _cora, "github": _github}[name](folder / "built")
        raysample.write_graph(data, folder / "exact", RANKS, locality=True)
        raysample.write_graph(data, folder / "int8", RANKS, locality=True, compress={"x": "int8"})
        torch.multiprocessing.spawn(_rank, (name, folder), RANKS)
        found = json.loads((folder / "0.json").read_text())
    return _losses(name, found.pop("plain"), found)


def _losses(name: str, plain: float, found: dict[str, float]) -> list[list[Any]]:
    return [
        [
            f"Accuracy lost on `{name}` with {setting}: {ours:.1f}% against {plain:.1f}%",
            plain - ours,
            1,
            "points",
        ]
        for setting, ours in found.items()
    ]


def _accuracy_with(kind: type, data: Data, seed: int, use_norms: bool = False) -> float:
    """`GraphConv` with a mean is GraphSAGE's layer, but takes a factor for each edge."""
    epochs, batch_size = _TRAINING["github"]
    torch.manual_seed(seed)
    first, last = GraphConv(32, 64, "mean"), GraphConv(64, 16, "mean")
    optimizer = torch.optim.Adam([*first.parameters(), *last.parameters()], 0.01, weight_decay=5e-4)

    def scores(graph: Data, norms: torch.Tensor | None, dropout: float) -> torch.Tensor:
        h = torch.dropout(first(graph.x, graph.edge_index, norms).relu(), dropout, True)
        return last(h, graph.edge_index, norms)

    loader = kind(
        data, [10, 5], "train_mask", batch_size=RANKS * batch_size, shuffle=True, seed=seed
    )
    for batch in (batch for _ in range(epochs) for batch in loader):
        found = scores(batch, batch.edge_norm if use_norms else None, 0.5)[: batch.batch_size]
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(found, batch.y[: batch.batch_size]).backward()
        optimizer.step()
    with torch.no_grad():
        is_right = scores(data, None, 0).argmax(1) == data.y
    return 100 * is_right[data.test_mask].float().mean().item()


def labor_limits() -> list[list[Any]]:
    data = _github(Path())

    def mean(kind: type, use_norms: bool = False) -> float:
        return float(np.mean([_accuracy_with(kind, data, seed, use_norms) for seed in SEEDS]))

    return _losses(
        "github",
        mean(raysample.NeighborLoader),
        {
            "`LaborLoader` and its `edge_norm`": mean(raysample.LaborLoader, use_norms=True),
            "`LaborLoader` and a plain mean": mean(raysample.LaborLoader),
        },
    )
