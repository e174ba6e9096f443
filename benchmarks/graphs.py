"""The benchmarks' graphs, as folders of NumPy files that every peer's environment can read."""

import contextlib
import mmap
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parents[1] / ".bench"
TIME_SPAN = 10**6
TYPED = {"types4": (2, 4), "types40": (4, 40)}  # the large graph, cut into node and edge types
_POPULATE_READ, _COLLAPSE = 22, 25  # Linux's advice, which Python does not name


def skewed_edges(rng: np.random.Generator, nodes: int, edges: int) -> tuple[np.ndarray, np.ndarray]:
    """Both directions of edges whose ends follow a heavy-tailed popularity, in random order.

    With 2.4M nodes and 60M edges the median degree is 18 and the largest about 25,000.
    """
    popularity = (np.arange(nodes) + 0.7) ** -0.5
    ids, cumulative = rng.permutation(nodes), np.cumsum(popularity / popularity.sum())
    ends = ids[np.searchsorted(cumulative, np.sort(rng.random(edges))).clip(max=nodes - 1)]
    rng.shuffle(ends)
    return ends, np.roll(ends, edges // 2)


def community_edges(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """As `skewed_edges`, but four in five stay inside one of 120 communities of 20,000 nodes."""
    count, size, pairs = 120, 20_000, 30_000_000
    popularity = (np.arange(size) + 0.7) ** -0.5
    cumulative = np.cumsum(popularity / popularity.sum())
    homes = rng.integers(count, size=(2, pairs))
    homes[1] = np.where(rng.random(pairs) < 0.8, homes[0], homes[1])
    members = np.searchsorted(cumulative, rng.random((2, pairs))).clip(max=size - 1)
    first, second = rng.permutation(count * size)[homes * size + members]
    return np.r_[first, second], np.r_[second, first]


def _public(**options: Any) -> dict[str, np.ndarray]:
    import raysample

    with tempfile.TemporaryDirectory() as folder:
        raysample.build_graph(f"{folder}/graph", **options)
        data = raysample.open_graph(f"{folder}/graph").to_pyg()
    found = dict(zip(("src", "dst"), data.edge_index.numpy()))
    return found | {name: data[name].numpy() for name in ("x", "time") if name in data}


def _arrays(name: str, rng: np.random.Generator) -> dict[str, np.ndarray]:
    data = Path(os.environ.get("RAYSAMPLE_TEST_DATA", ""))
    if name == "cora":
        return _public(
            edges=data / "cora/edges.csv", nodes=data / "cora/nodes.parquet", x="features"
        )
    if name == "github":
        return _public(edges=data / "musae-github/git_edges.csv", undirected=True)
    if name == "messages":
        return _public(edges=data / "konect-ucsocial/out.opsahl-ucsocial", time=4, undirected=True)
    if name == "wordnet":
        return _public(triples=data / "wn18rr/train.txt")
    if name == "codex":
        return _public(triples=data / "codex-s/train.txt")
    if name == "ring":  # each node has 12 edges from near it on a ring, but one in ten from afar
        dst = np.arange(1_200_000).repeat(12)
        src = (dst + rng.integers(-500, 500, len(dst))) % 1_200_000
        src = np.where(rng.random(len(dst)) < 0.1, rng.integers(1_200_000, size=len(dst)), src)
        return {"src": src, "dst": dst, "x": rng.random((1_200_000, 64), np.float32)}
    if name == "even":
        src, dst = rng.integers(700_000, size=(2, 14_000_000))
        return {"src": src, "dst": dst, "x": rng.random((700_000, 48), np.float32)}
    if name == "communities":
        src, dst = community_edges(rng)
        return {"src": src, "dst": dst, "x": rng.random((2_400_000, 100), np.float32)}
    nodes, edges, width = {
        "large": (2_400_000, 60_000_000, 100),
        "hub": (1_000_000, 8_000_000, 100),
        "wide": (200_000, 4_000_000, 1024),
    }[name]
    src, dst = skewed_edges(rng, nodes, edges)
    if name == "hub":  # node 0 is linked to every node, both ways
        everyone, hub = np.arange(nodes), np.zeros(nodes, np.int64)
        src, dst = np.r_[src, everyone, hub], np.r_[dst, hub, everyone]
    return {"src": src, "dst": dst, "x": rng.random((nodes, width), np.float32)}


def folder_of(name: str) -> Path:
    """A graph's folder, which is filled on first use. What it lacks is random."""
    folder = FOLDER / ("large" if name in TYPED else name)
    if not (folder / "weight.npy").exists():
        rng = np.random.default_rng(0)
        arrays = _arrays(folder.name, rng)
        if "x" not in arrays:
            arrays["x"] = rng.random((arrays["src"].max() + 1, 100), np.float32)
        if "time" not in arrays:
            arrays["time"] = rng.integers(TIME_SPAN, size=len(arrays["src"]))
        arrays["weight"] = rng.random(len(arrays["src"]), np.float32) + 0.01
        folder.mkdir(parents=True, exist_ok=True)
        for key, array in arrays.items():
            np.save(folder / f"{key}.npy", array)
    return folder


def load(name: str) -> Any:
    """As a PyG object. One without types has `edge_time` and `edge_weight`."""
    import torch
    from torch_geometric.data import Data, HeteroData

    def read(key: str) -> Any:
        return torch.from_numpy(np.load(folder_of(name) / f"{key}.npy"))

    edge_index, x = torch.stack([read("src"), read("dst")]), read("x")
    if name not in TYPED:
        return Data(x=x, edge_index=edge_index, edge_time=read("time"), edge_weight=read("weight"))
    (node_types, edge_types), data = TYPED[name], HeteroData()
    for number, rows in enumerate(x.chunk(node_types)):
        data[f"n{number}"].x = rows
    for number, own in enumerate(edge_index.chunk(edge_types, 1)):
        key = f"n{number % node_types}", f"r{number}", f"n{number // node_types % node_types}"
        data[key].edge_index = own // node_types
    return data


def in_memory(store: Path) -> Path:
    """Bring a store into the page cache as some seconds of sampling would, on huge pages. The
    peers load their graphs before they are timed, too."""
    for path in store.glob("*/*.bin"):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
            for advice in mmap.MADV_HUGEPAGE, _POPULATE_READ, _COLLAPSE:
                with contextlib.suppress(OSError):  # not every kernel and file system can
                    pages.madvise(advice)
    return store


def store(name: str) -> Path:
    """The graph as a store with four partitions."""
    import raysample

    if not ((path := FOLDER / f"{name}.graph") / "manifest.json").exists():
        attrs = () if name in TYPED else ("edge_time", "edge_weight")
        raysample.write_graph(load(name), path, 4, *attrs)
    return path
