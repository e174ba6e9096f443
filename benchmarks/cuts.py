"""The edges that one order cuts for several numbers of partitions, beside METIS run for each."""

import tempfile
from typing import Any

import numpy as np
import pymetis
import scipy.sparse

import raysample
from benchmarks import graphs

PARTS = (2, 4, 8, 16)
_TARGET = 1.2


def _by_metis(graph: str) -> list[float]:
    """With its default settings, on a graph that holds both directions of its edges."""
    src, dst = (np.load(graphs.folder_of(graph) / f"{name}.npy") for name in ("src", "dst"))
    matrix = scipy.sparse.csr_array((src != dst, (src, dst)))
    matrix.eliminate_zeros()
    adjacency = pymetis.CSRAdjacency(matrix.indptr, matrix.indices)
    owners = (
        np.array(pymetis.part_graph(n, adjacency, recursive=False).vertex_part, np.int8)
        for n in PARTS
    )
    return [float((owner[src] != owner[dst]).mean()) for owner in owners]


def _by_order(graph: str) -> list[float]:
    data = graphs.load(graph)
    del data.edge_time, data.edge_weight
    with tempfile.TemporaryDirectory() as folder:
        raysample.write_graph(data, folder, locality=True)
        return [raysample.repartition_graph(folder, parts)["edges_cut"] for parts in PARTS]


def limits(graph: str) -> list[list[Any]]:
    return [
        [
            f"Edges of `{graph}` cut in {parts} parts: {ours:.1%}, over METIS's {peer:.1%}",
            ours / peer,
            _TARGET,
            "x",
        ]
        for parts, ours, peer in zip(PARTS, _by_order(graph), _by_metis(graph))
    ]
