"""Time DGL's partitioning of a graph that is already in memory.

    python dgl_partition.py GRAPH_FOLDER OUT_FOLDER PARTS random|metis

The folder holds src.npy, dst.npy and x.npy. The last line printed is JSON.
"""

import json
import sys
import time
from pathlib import Path

import dgl
import numpy as np
import pymetis
import torch


def metis_assignment(graph, parts, **_):
    """DGL's steps, with pymetis's METIS: conda-forge's has 32-bit ids, which DGL refuses."""
    ptr, neighbors, _ = dgl.to_bidirected(graph).adj_tensors("csr")
    adjacency = pymetis.CSRAdjacency(ptr.numpy(), neighbors.numpy())
    found = pymetis.part_graph(parts, adjacency, recursive=False, options=pymetis.Options(niter=1))
    return torch.tensor(found.vertex_part)


def main(folder: Path, out: Path, parts: int, method: str) -> None:
    src, dst, x = (torch.from_numpy(np.load(folder / f"{n}.npy")) for n in ("src", "dst", "x"))
    graph = dgl.graph((src, dst), num_nodes=len(x))
    graph.ndata["x"] = x
    dgl.distributed.partition.metis_partition_assignment = metis_assignment
    start = time.perf_counter()
    original_id, _ = dgl.distributed.partition_graph(
        graph, "graph", parts, str(out), part_method=method, return_mapping=True
    )
    seconds = time.perf_counter() - start
    np.save(out / "original_id.npy", original_id.numpy())
    print(json.dumps({"seconds": seconds, "num_edges": graph.num_edges()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
