"""Time DGL with a copy of the graph and a loader for each view.

python -m benchmarks.peers.dgl_views FOLDER P BATCH_SIZE...
"""

import json
import os
import sys
from pathlib import Path

os.environ.setdefault("DGLBACKEND", "pytorch")

import dgl
import numpy as np
import torch

from benchmarks import timing


def main(folder: str, p: str, *batch_sizes: str) -> None:
    src, dst, x = (
        torch.from_numpy(np.load(Path(folder) / f"{k}.npy")) for k in ("src", "dst", "x")
    )
    views = []
    for _ in range(2):
        kept = torch.rand(len(src)) >= float(p)
        view = dgl.graph((src[kept], dst[kept]), num_nodes=len(x)).formats("csc")
        view.ndata["x"] = x * (torch.rand(x.size(1)) >= float(p))
        views.append(view)
    sampler = dgl.dataloading.NeighborSampler([10, 25], prefetch_node_feats=["x"])

    def time_with(batch_size: int, workers: int) -> dict[str, float]:
        options = {"batch_size": batch_size, "num_workers": workers}
        loaders = [
            dgl.dataloading.DataLoader(view, view.nodes(), sampler, **options) for view in views
        ]
        steps = (
            [(blocks[0].srcdata["x"], blocks) for *_, blocks in step] for step in zip(*loaders)
        )
        return timing.per_batch(
            steps,
            lambda step: (
                sum(len(x) for x, _ in step),
                sum(b.num_edges() for _, own in step for b in own),
            ),
        )

    workers = (0, max((os.cpu_count() or 1) // 2, 1))
    best = (
        min((time_with(int(size), n) for n in workers), key=lambda own: own["ms"])
        for size in batch_sizes
    )
    print(json.dumps(list(best)))


if __name__ == "__main__":
    main(*sys.argv[1:])
