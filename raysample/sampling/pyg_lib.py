"""Hops drawn by pyg-lib, the reference kernel. Its draws follow torch's generator, not our keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from raysample.kernels import book, ragged
from raysample.kernels.ragged import Ragged
from raysample.sampling.draws import Drawn, Query, draw_by_owner
from raysample.store.partition import Partition
from raysample.store.schema import EdgeType

try:
    import pyg_lib  # noqa: F401 (registers the operators)
except ImportError as error:
    raise ImportError("kernel='pyg-lib' needs pyg-lib, which conda-forge carries") from error


def draw(held: Sequence[Partition], memo: dict[Any, Any], query: Query) -> Drawn:
    by_index = {partition.index: partition for partition in held}

    def answer(partition: Partition, own: Query) -> Drawn:
        types = zip(partition.schema.edge_types, own.fanouts.tolist(), own.entries())
        sources, edge_ids = (
            ragged.stack(pieces)
            for pieces in zip(*(_draw(partition, memo, own, *one) for one in types))
        )
        return Drawn(sources.ptr, sources.values, edge_ids.values)

    return draw_by_owner(
        query, held[0].parts, lambda asked: {p: answer(by_index[p], q) for p, q in asked.items()}
    )


def _draw(
    partition: Partition,
    memo: dict[Any, Any],
    query: Query,
    edge_type: EdgeType,
    fanout: int,
    entries: slice,
) -> list[Ragged]:
    """The sources and the ids of the edges that each node draws."""
    prefix, nodes = f"{edge_type.id}/", query.locations[entries]
    edges = partition.array(prefix + "edges")
    if not len(nodes):
        return [Ragged(edges[:0, 0], np.zeros(1, np.int64))] * 2
    if (prefix, partition.index) not in memo:
        names = (name for name in ("colptr", "time", "weight") if prefix + name in partition.stored)
        own = {name: partition.array(prefix + name) for name in names}
        memo[prefix, partition.index] = {
            "colptr": torch.tensor(own["colptr"], dtype=torch.int64),
            "row": torch.tensor(edges[:, 0], dtype=torch.int64),
        } | {name: torch.tensor(own[name]) for name in ("time", "weight") if name in own}
    tensors, timed = memo[prefix, partition.index], len(query.latest) > 0 and edge_type.timed
    _, positions, ends = torch.ops.pyg.dist_neighbor_sample(
        tensors["colptr"],
        tensors["row"],
        torch.tensor(book.rows_of(nodes, partition.parts), dtype=torch.int64),
        fanout,
        None,
        tensors["time"] if timed else None,
        torch.tensor(query.latest[entries]) if timed else None,
        tensors.get("weight") if query.weighted else None,
        True,  # CSC
        query.replace,
        True,  # directed
        timed,  # disjoint
        "last" if query.last and timed else "uniform",
    )
    ptr = np.array(ends, np.int64) - len(nodes)  # its counts start after the seeds
    return [Ragged(edges[positions.numpy(), field], ptr) for field in (0, 1)]
