"""Every node's embedding, as Parquet with the columns key and embedding.

The model is what a training job wrote with --save. With types, each has a folder in --out. A model
that uses times sees the graph as it is after its last event. The graph may be a later one than
that of training, if it has the same features by name.
"""

import argparse
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import harness
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray.data
import temporal
import torch
from matching import Matches
from sage import Sage, features
from torch import Tensor
from torch_geometric.data import Data

import raysample
from raysample.store.times import from_keys

_ROWS_A_FILE = 1 << 16


class Embedder:
    """Either kind of saved model, a whole or a layer at a time."""

    def __init__(self, saved: dict[str, Any], graph: Any) -> None:
        self.graph, self.fanouts, self.spec = graph, saved["fanouts"], saved.get("spec")
        schema = graph.schema
        self.model: Any = (
            temporal.TemporalSage(self.spec)
            if self.spec
            else Sage(saved["sizes"], root=saved["root"])
        )
        self.model.load_state_dict(saved["weights"])
        self.model.eval().requires_grad_(False)
        self.matches = Matches.of(saved["features"], graph)
        if self.spec:
            fits = schema.times and list(self.spec["edges"]) == [t.key for t in schema.edge_types]
        else:
            fits = not schema.heterogeneous and saved["sizes"][0] == features(
                self.matches(Data(x=graph.column("x", [0]))).x
            ).size(1)
        if not fits:
            raise ValueError("The model was trained on a graph with other types or features")
        self.attrs = temporal.attrs(self.spec) if self.spec else ["x"]
        if self.spec:
            temporal.check_keys(self.spec, graph)
            self.now = torch.tensor(from_keys(np.array([schema.times.last]), schema.times.kind))[0]

    def whole(self, batch: Any, key: str) -> Tensor:
        rows: Tensor = (
            self.model(batch, self.now)[key]
            if self.spec
            else self.model(features(batch.x), raysample.layers(batch))
        )
        return rows

    def layer(self, depth: int, batch: Any, key: str, below: dict[str, np.ndarray]) -> Tensor:
        """`below` holds all nodes' rows from the layer before, if there is one."""
        batch = temporal.typed(batch, self.spec) if self.spec else batch
        (layer,) = raysample.layers(batch)
        if not self.spec:
            h = torch.from_numpy(below[key][batch.n_id.numpy()]) if below else features(batch.x)
            return torch.as_tensor(self.model.step(depth, h, layer))
        rows = {
            own: torch.from_numpy(table[batch[own].n_id.numpy()]) for own, table in below.items()
        }
        return torch.as_tensor(
            self.model.step(depth, rows or self.model.start(batch), batch, layer, self.now)[key]
        )

    def table(self, key: str, ids: Any, rows: np.ndarray) -> pa.Table:
        embedding = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
        return pa.table({"key": self.graph.node_keys(ids, key), "embedding": embedding})


def sampled(embedder: Embedder, key: str, ids: range, out: Path, batch_size: int) -> None:
    """Sample around each node as in training, and run the model in Ray Data's tasks."""
    times = (
        {"input_time": embedder.now, "temporal_strategy": "last"}
        if embedder.spec
        else {"time_attr": False}
    )
    loader = raysample.NeighborLoader(
        embedder.graph,
        embedder.fanouts,
        (key, torch.arange(ids.start, ids.stop) if ids.start else None),
        transform=embedder.matches,
        attrs=embedder.attrs,
        batch_size=batch_size,
        seed=0,
        **times,
    )
    decode = loader.decoder()
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "The maximum number of concurrent tasks")

    def embed(rows: pa.Table) -> Iterator[pa.Table]:
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        for batch in decode(rows):
            seeds = batch[key] if embedder.graph.schema.heterogeneous else batch
            yield embedder.table(
                key, seeds.input_id + ids.start, embedder.whole(batch, key).numpy()
            )

    embeddings: ray.data.Dataset = loader.to_dataset(epochs=1).map_batches(
        embed, batch_format="pyarrow", batch_size=None
    )
    for number, table in enumerate(
        embeddings.iter_batches(batch_size=_ROWS_A_FILE, batch_format="pyarrow")
    ):
        pq.write_table(table, out / f"part-{number:06}.parquet")


def exact(
    embedder: Embedder,
    wanted: dict[str, range],
    folders: dict[str, Path],
    scratch: Path,
    batch_size: int,
) -> None:
    """Layer by layer with all neighbors. Each layer's rows wait on disk for the next."""
    graph, below = embedder.graph, dict[str, np.ndarray]()
    for depth in range(len(embedder.fanouts)):
        attrs = [name for name in embedder.attrs if not depth or name not in ("x", "x_cat")]
        rows: dict[str, np.ndarray] = {}
        for number, (key, count) in enumerate(graph.num_nodes_dict.items()):
            loader = raysample.NeighborLoader(
                graph,
                [-1],
                (key, None),
                time_attr=False,
                attrs=attrs,
                batch_size=batch_size,
                transform=embedder.matches,
            )
            for step, batch in enumerate(loader if count else [loader([])]):
                h = embedder.layer(depth, batch, key, below).numpy()
                if key not in rows:
                    path = scratch / f"{depth % 2}-{number}.npy"
                    rows[key] = np.lib.format.open_memmap(path, "w+", h.dtype, (count, h.shape[1]))
                rows[key][step * batch_size :][: len(h)] = h
        below = rows
    for key, table in below.items():
        for number, start in enumerate(wanted[key][::_ROWS_A_FILE]):
            own = table[start : start + _ROWS_A_FILE]
            pq.write_table(
                embedder.table(key, start + np.arange(len(own)), own),
                folders[key] / f"part-{number:06}.parquet",
            )


def main() -> Any:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", required=True)
    parser.add_argument("--graph-version", type=int, help="by default the latest")
    parser.add_argument("--only-new", action="store_true", help="the nodes that the version added")
    parser.add_argument("--model", required=True, type=Path)
    parser.add_argument("--out", required=True, type=Path, help="a new or empty folder")
    parser.add_argument("--exact", action="store_true", help="all neighbors, layer by layer")
    parser.add_argument("--batch-size", type=int, default=1024)
    args = parser.parse_args()
    if args.out.exists() and (args.out.is_file() or any(args.out.iterdir())):
        parser.error(f"--out must be a new or empty folder, and {args.out} is not")
    with harness.served(args) as graph:
        embedder = Embedder(raysample.train.load_state(args.model / "model.npz"), graph)
        wanted = {
            key: graph.new_nodes(key) if args.only_new else range(count)
            for key, count in graph.num_nodes_dict.items()
        }
        args.out.parent.mkdir(parents=True, exist_ok=True)
        # The result gets its name only when it is whole.
        with tempfile.TemporaryDirectory(prefix=".embed-", dir=args.out.parent) as scratch:
            result, typed = Path(scratch) / "result", graph.schema.heterogeneous
            folders = {
                key: result / (quote(key, safe="").replace(".", "%2E") * typed)
                for key in graph.num_nodes_dict
            }
            for folder in folders.values():
                folder.mkdir(parents=True)
            harness.ship_modules()
            if args.exact:
                exact(embedder, wanted, folders, Path(scratch), args.batch_size)
            for key, ids in () if args.exact else wanted.items():
                if ids:
                    sampled(embedder, key, ids, folders[key], args.batch_size)
            result.replace(args.out)
        return {"nodes": sum(map(len, wanted.values())), "out": str(args.out)}


if __name__ == "__main__":
    harness.finish(main())
