"""Following out-edges, with the hop loop that follows in-edges.

The loop is shown a graph whose edge types are turned round, or stand both ways round. Afterwards
the sampled edges are turned back.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from raysample.kernels import buffers, turning
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, num_rows
from raysample.sampling.block import Block
from raysample.sampling.draws import Drawn, Query
from raysample.sampling.options import Options
from raysample.sampling.partitions import LocalPartitions, Partitions
from raysample.store.schema import Direction, EdgeType, Schema

_EDGE_FIELDS = ("edge_index", "e_id", "num_sampled_edges")


def facing(partitions: Partitions, options: Options) -> tuple[Partitions, Options]:
    """What the hop loop is shown, of partitions that have out-edges."""
    if isinstance(partitions, LocalPartitions):
        return partitions.facing(options.direction), options.facing
    return cast("Partitions", _Served(partitions, options.direction)), options.facing


@dataclass(frozen=True)
class _Served:
    """As much of `Partitions` as the hop loop uses."""

    partitions: Partitions
    direction: Direction

    @cached_property
    def schema(self) -> Schema:
        return self.partitions.schema.facing(self.direction)

    def draw(self, query: Query) -> Drawn:
        return self.partitions.draw(query._replace(direction=self.direction))


def turn_back(block: Block, schema: Schema, options: Options) -> None:
    """Give the edges that were sampled in a turned type to the stored one."""
    for edge_type in schema.edge_types:
        turned = schema.turned(edge_type).id
        outward = {
            name: block.pop((turned, name)) for name in _EDGE_FIELDS if (turned, name) in block
        }
        if options.direction == "backward":
            turning.swap_ends(*outward["edge_index"])
            block.update({(edge_type.id, name): rows for name, rows in outward.items()})
        elif options.subgraph != "induced":  # whose in-edges are all its edges
            _merge(block, schema, edge_type, outward)


def _merge(block: Block, schema: Schema, edge_type: EdgeType, outward: dict[str, Ragged]) -> None:
    inward, batches = {name: block[edge_type.id, name] for name in _EDGE_FIELDS}, num_rows(outward)
    # The nodes of each end that have drawn: all but those of the last hop.
    expanded = [
        block[end.id, "num_sampled_nodes"].values.reshape(batches, -1)[:, :-1].sum(1).tolist()
        for end in schema.ends(edge_type.key)
    ]
    room, dtype = (
        len(inward["e_id"].values) + len(outward["e_id"].values),
        inward["e_id"].values.dtype,
    )
    edge_index, e_id, dst = (buffers.empty(size, dtype) for size in (2 * room, room, room))
    counts = inward["num_sampled_edges"].values.reshape(batches, -1).copy()
    ptr = np.zeros(batches + 1, np.int64)
    for batch, (expanded_src, expanded_dst) in enumerate(zip(*expanded)):
        start = ptr[batch]
        kept = turning.Sampled(edge_index[2 * start :], dst, e_id[start:], counts[batch])
        sides = _sampled(inward, batch, is_turned=False), _sampled(outward, batch, is_turned=True)
        count = turning.merge_directions(*sides, expanded_src, expanded_dst, kept)
        kept.src[count : 2 * count], ptr[batch + 1] = dst[:count], start + count
    block[edge_type.id, "edge_index"] = Ragged(edge_index[: 2 * ptr[-1]], 2 * ptr)
    block[edge_type.id, "e_id"] = Ragged(e_id[: ptr[-1]], ptr)
    block[edge_type.id, "num_sampled_edges"] = Ragged.of_matrix(counts)


def _sampled(fields: dict[str, Ragged], batch: int, is_turned: bool) -> turning.Sampled:
    edge_index, ids, counts = (fields[name].row(batch) for name in _EDGE_FIELDS)
    ends: tuple[Array, Array] = edge_index[: len(ids)], edge_index[len(ids) :]
    src, dst = ends[::-1] if is_turned else ends
    return turning.Sampled(src, dst, ids, counts)
