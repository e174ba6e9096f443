"""Hops drawn by pyg-lib, the reference kernel. Its draws follow torch's generator, not our keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from raysample.kernels import book
from raysample.sampling.draws import Drawn, Query, draw_by_owner
from raysample.store.partition import Partition

try:
    import pyg_lib  # noqa: F401 (registers the operators)
except ImportError as error:
    raise ImportError("kernel='pyg-lib' needs pyg-lib, which conda-forge carries") from error


def draw(held: Sequence[Partition], memo: dict[Any, Any], queries: Sequence[Query]) -> list[Drawn]:
    by_index = {partition.index: partition for partition in held}

    def ask(requests: dict[int, list[Query]]) -> dict[int, list[Drawn]]:
        return {
            p: [_draw(by_index[p], memo, query) for query in own] for p, own in requests.items()
        }

    return draw_by_owner(queries, held[0].parts, ask)


def _draw(partition: Partition, memo: dict[Any, Any], query: Query) -> Drawn:
    prefix = f"{query.edge_type}/"
    edges = partition.arrays[prefix + "edges"]
    if (prefix, partition.index) not in memo:
        own = {
            k.removeprefix(prefix): v for k, v in partition.arrays.items() if k.startswith(prefix)
        }
        memo[prefix, partition.index] = {
            "colptr": torch.tensor(own["colptr"], dtype=torch.int64),
            "row": torch.tensor(edges[:, 0], dtype=torch.int64),
        } | {name: torch.tensor(own[name]) for name in ("time", "weight") if name in own}
    tensors, timed = memo[prefix, partition.index], query.latest is not None
    _, positions, ends = torch.ops.pyg.dist_neighbor_sample(
        tensors["colptr"],
        tensors["row"],
        torch.tensor(book.rows_of(query.nodes, partition.parts), dtype=torch.int64),
        query.fanout,
        None,
        tensors["time"] if timed else None,
        torch.tensor(query.latest) if timed else None,
        tensors["weight"] if query.weighted else None,
        True,  # CSC
        query.replace,
        True,  # directed
        timed,  # disjoint
        "last" if query.last else "uniform",
    )
    ptr = np.array(ends, np.int64) - len(query.nodes)  # its counts start after the seeds
    return Drawn(ptr, edges[positions.numpy(), 0], edges[positions.numpy(), 1])
