"""One small batch in one call of the compiled hop loop, where Python would outlast the sampling."""

from typing import NamedTuple, Self

import numpy as np

from raysample.kernels import walk
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.sampling import numbering
from raysample.sampling.block import Block, Field
from raysample.sampling.options import Options
from raysample.sampling.partitions import LocalPartitions, Partitions
from raysample.store.schema import NodeType, Schema

_SMALL = 1 << 18  # nodes, up to which fresh memory is as good as the pool's


class Single(NamedTuple):
    """A sample, in int64. Each list follows the schema's types, and counts are for each hop."""

    schema: Schema  # with the edge types that were followed
    nodes: list[tuple[Array, list[int]]]  # `n_id` and its counts
    edges: list[tuple[Array, Array, list[int]]]  # the flattened `edge_index`, `e_id`, the counts

    def block(self) -> Block:
        schema, found = self.schema, dict[Field, Array | list[int]]()
        for node_type, (n_id, counts) in zip(schema.node_types, self.nodes):
            found[node_type.id, "n_id"], found[node_type.id, "num_sampled_nodes"] = n_id, counts
        for edge_type, (edge_index, e_id, counts) in zip(schema.edge_types, self.edges):
            found[edge_type.id, "edge_index"], found[edge_type.id, "e_id"] = edge_index, e_id
            found[edge_type.id, "num_sampled_edges"] = counts
        return {field: Ragged.of_row(np.asarray(row, np.int64)) for field, row in found.items()}


class SingleWalk:
    """For local partitions, and options without times, filters or trees."""

    def __init__(self, given: LocalPartitions, given_options: Options) -> None:
        self._made_for = given, given.columns, given_options
        partitions, options = given.facing(given_options.direction), given_options.facing
        self._schema, self._growth, self._hops = partitions.schema, options.growth, options.hops
        self._type_numbers = {t.id: number for number, t in enumerate(self._schema.node_types)}
        self._too_many_seeds = _SMALL
        self._borrowed = partitions.columns, partitions.directories  # they keep the files mapped
        self._graph = (
            *partitions.columns.arrays, partitions.directories.of_destinations,
            self._schema.node_counts, self._schema.end_numbers, options.fanout_table,
            options.replace,
        )  # fmt: skip

    @classmethod
    def of(cls, partitions: Partitions, options: Options) -> Self | None:
        """None if the options need more, or while the store's guards must be told of reads."""
        if not isinstance(partitions, LocalPartitions) or partitions.kernel != "numba":
            return None
        if options.disjoint or options.weighted or options.last or options.subgraph == "induced":
            return None
        shown = partitions.facing(options.direction)
        if not options.fanouts or shown.columns.is_view or shown.columns.unsettled:
            return None
        return cls(partitions, options) if shown.directories.is_settled else None

    def is_for(self, partitions: Partitions, options: Options) -> bool:
        """Partitions that were closed meanwhile raise their error."""
        given, columns, given_options = self._made_for
        return partitions is given and options is given_options and given.columns is columns

    def sample(self, key: Array, node_type: NodeType, seeds: Array) -> Single | None:
        """None if the batch is large, or if the store is damaged, which the other way names."""
        if not 0 < len(seeds) < self._too_many_seeds:
            return None
        schema, hops, seed_type = self._schema, self._hops, self._type_numbers[node_type.id]
        room = int(min(len(seeds) * self._growth, _SMALL))
        with numbering.Table(schema.node_counts, seeds.dtype, room + 1, hops) as table:
            flat = walk.walk_plain(*self._graph, table, room, key, seed_type, seeds)
        if not len(flat):
            self._too_many_seeds = len(seeds) // 2  # so that few calls are ever made twice
            return None
        return _unpacked(flat, schema, hops)


def _unpacked(flat: Array, schema: Schema, hops: int) -> Single:
    """Views of what `walk_plain` returns."""
    num_node_counts = len(schema.node_types) * (hops + 1)
    start = num_node_counts + len(schema.edge_types) * hops
    all_counts, sample = flat[:start].tolist(), Single(schema, [], [])
    node_counts, edge_counts = all_counts[:num_node_counts], all_counts[num_node_counts:]
    for number in range(len(schema.node_types)):
        counts = node_counts[number * (hops + 1) : (number + 1) * (hops + 1)]
        size = sum(counts)
        sample.nodes.append((flat[start : start + size], counts))
        start += size
    ids_start = start + 2 * sum(edge_counts)
    for number in range(len(schema.edge_types)):
        counts = edge_counts[number * hops : (number + 1) * hops]
        size = sum(counts)
        edge_index, e_id = flat[start : start + 2 * size], flat[ids_start : ids_start + size]
        sample.edges.append((edge_index, e_id, counts))
        start, ids_start = start + 2 * size, ids_start + size
    return sample
