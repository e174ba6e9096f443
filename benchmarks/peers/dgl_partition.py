"""Time DGL's random partitioning of a graph that is already in memory.

    python dgl_partition.py GRAPH_FOLDER OUT_FOLDER PARTS

The folder holds src.npy, dst.npy and x.npy. The last line printed is JSON.
"""

import json
import sys
import time
from pathlib import Path

import dgl
import numpy as np
import torch


def main(folder: Path, out: str, parts: int) -> None:
    src, dst, x = (torch.from_numpy(np.load(folder / f"{n}.npy")) for n in ("src", "dst", "x"))
    graph = dgl.graph((src, dst), num_nodes=len(x))
    graph.ndata["x"] = x
    start = time.perf_counter()
    dgl.distributed.partition_graph(graph, "graph", parts, out, part_method="random")
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "num_edges": graph.num_edges()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
