"""From the seeds of a group of mini-batches to their subgraphs."""

from typing import Any

from raysample.kernels import ragged, walk
from raysample.kernels.ragged import Ragged
from raysample.sampling import nodes
from raysample.sampling.bidirectional import add_reverse_edges
from raysample.sampling.block import Block
from raysample.sampling.options import Options, Seeds
from raysample.sampling.partitions import LocalPartitions, Partitions
from raysample.sampling.source import Source

_SMALL = 1 << 18  # nodes that a batch may reach, for which fresh memory is as good as the pool's


def sample(partitions: Partitions, options: Options, seeds: Seeds, dtype: Any) -> Block:
    """Sample around checked seeds. The block's ids have the type `dtype`."""
    schema, batches = partitions.schema, len(seeds.keys)
    found = ragged.stack_named(seeds.nodes, [t.id for t in schema.node_types])
    walked = _compiled(partitions, options, seeds, found)
    walked = walked or _interpreted(partitions, options, seeds, found, dtype)
    ptr, node_counts, (n_id, edge_index, e_id, index_ptr, ids_ptr, edge_counts), owners = walked
    node_fields = {"n_id": Ragged(n_id, ptr)}
    edge_fields = {"edge_index": Ragged(edge_index, index_ptr), "e_id": Ragged(e_id, ids_ptr)}
    if owners is not None:
        node_fields["batch"] = Ragged(owners, ptr)
    if options.subgraph == "directional":
        node_fields["num_sampled_nodes"] = Ragged.of_matrix(node_counts)
        edge_fields["num_sampled_edges"] = Ragged.of_matrix(edge_counts)
    block = {
        (table.id, name): rows.rows(number * batches, (number + 1) * batches)
        for tables, fields in ((schema.node_types, node_fields), (schema.edge_types, edge_fields))
        for number, table in enumerate(tables)
        for name, rows in fields.items()
    }
    if options.subgraph == "bidirectional":
        add_reverse_edges(block, schema, options.partners)
    return block


def _interpreted(
    partitions: Partitions, options: Options, seeds: Seeds, found: Ragged, dtype: Any
) -> tuple[Any, ...]:
    """What `walk.walk_plain` returns, and then PyG's `batch` or None."""
    source, ends = Source(partitions, options, seeds), partitions.schema.end_numbers
    fanouts = options.fanout_table.copy()  # Ray's is read-only, which Numba would compile anew for
    found, counts, steps = walk.hops(source, ends, seeds.keys, fanouts, found, options.revisit)
    if options.subgraph == "induced":
        steps = [source.induced(found)]
    arrays = walk.subgraphs(ends, len(seeds.keys), found, steps, dtype)
    return found.ptr, counts, arrays, source.trees.owners(dtype) if source.trees else None


def _compiled(
    partitions: Partitions, options: Options, seeds: Seeds, found: Ragged
) -> tuple[Any, ...] | None:
    """The same in one call, for a small batch that comes alone and needs no option of `Source`."""
    if not (options.alone and options.fanouts and isinstance(partitions, LocalPartitions)):
        return None
    if options.disjoint or options.weighted or options.last or seeds.bans:
        return None
    if options.subgraph == "induced":
        return None
    most = len(found.values) * options.growth
    if not most < _SMALL or partitions.kernel != "numba" or partitions.columns.is_view:
        return None
    schema, counts = partitions.schema, partitions.schema.node_counts
    with nodes.Table(counts, found.values.dtype, int(most) + 1, options.hops) as table:
        source = *partitions.columns.arrays, options.replace, table, counts
        arguments = schema.end_numbers, seeds.keys, options.fanout_table, found[:]
        try:
            return *walk.walk_plain(source, *arguments, options.revisit), None
        except IndexError:  # the other way names the damage
            return None
