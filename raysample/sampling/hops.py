"""From the seeds of a group of mini-batches to their subgraphs."""

from typing import Any

import numpy as np

from raysample.kernels import frontier, ragged, sieve, walk
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, offsets
from raysample.kernels.walk import Drawn, Step
from raysample.sampling import directions, numbering
from raysample.sampling.bidirectional import add_reverse_edges
from raysample.sampling.block import Block
from raysample.sampling.draws import EDGE_BYTES, NO_TIMES, Query, too_many_edges
from raysample.sampling.options import Options, Seeds
from raysample.sampling.partitions import LocalPartitions, Partitions
from raysample.sampling.trees import Trees

_SMALL = 1 << 18  # nodes that a batch may reach, for which fresh memory is as good as the pool's


def sample(partitions: Partitions, options: Options, seeds: Seeds, narrow: bool = False) -> Block:
    """Sample around checked seeds. Ids are int64 or, if `narrow`, as small as the graph's own."""
    if options.direction == "forward":
        block = _along_in_edges(partitions, options, seeds, narrow)
    else:
        block = _along_in_edges(*directions.facing(partitions, options), seeds, narrow)
        directions.turn_back(block, partitions.schema, options)
    if options.subgraph == "bidirectional":
        add_reverse_edges(block, partitions.schema, options.partners)
        return {key: rows for key, rows in block.items() if not key[1].startswith("num_sampled")}
    return block


def _along_in_edges(partitions: Partitions, options: Options, seeds: Seeds, narrow: bool) -> Block:
    schema, batches = partitions.schema, len(seeds.keys)
    dtype = schema.index_dtype if narrow else np.int64
    found = ragged.stack_named(seeds.nodes, [t.id for t in schema.node_types])
    walked = _compiled(partitions, options, seeds, found)
    walked = walked or _interpreted(partitions, options, seeds, found, dtype)
    ptr, node_counts, (n_id, edge_index, e_id, index_ptr, ids_ptr, edge_counts), owners = walked
    node_fields = {"n_id": Ragged(n_id, ptr)}
    edge_fields = {"edge_index": Ragged(edge_index, index_ptr), "e_id": Ragged(e_id, ids_ptr)}
    if owners is not None:
        node_fields["batch"] = Ragged(owners, ptr)
    if options.subgraph != "induced":
        node_fields["num_sampled_nodes"] = Ragged.of_matrix(node_counts)
        edge_fields["num_sampled_edges"] = Ragged.of_matrix(edge_counts)
    return {
        (table.id, name): rows.rows(number * batches, (number + 1) * batches)
        for tables, fields in ((schema.node_types, node_fields), (schema.edge_types, edge_fields))
        for number, table in enumerate(tables)
        for name, rows in fields.items()
    }


def _interpreted(
    partitions: Partitions, options: Options, seeds: Seeds, found: Ragged, dtype: Any
) -> tuple[Any, ...]:
    """What `walk.walk_plain` returns, and then PyG's `batch` or None."""
    source, ends = _Source(partitions, options, seeds), partitions.schema.end_numbers
    fanouts = options.fanout_table.copy()  # Ray's is read-only, which Numba would compile anew for
    found, counts, steps = walk.hops(source, ends, seeds.keys, fanouts, found, options.revisit)
    if options.subgraph == "induced":
        steps = [source.induced(found)]
    arrays = walk.subgraphs(ends, len(seeds.keys), found, steps, dtype)
    return found.ptr, counts, arrays, source.trees.owners(dtype) if source.trees else None


def _compiled(
    partitions: Partitions, options: Options, seeds: Seeds, found: Ragged
) -> tuple[Any, ...] | None:
    """The same in one call, for a small batch that comes alone and needs no option of `_Source`."""
    if not (options.alone and options.fanouts and isinstance(partitions, LocalPartitions)):
        return None
    if options.disjoint or options.weighted or options.last or seeds.bans:
        return None
    if options.subgraph == "induced":
        return None
    most = len(found.values) * options.growth
    if not most < _SMALL or partitions.kernel != "numba" or partitions.columns.is_view:
        return None
    if partitions.columns.unsettled or not partitions.directories.is_settled:
        return None
    schema, counts = partitions.schema, partitions.schema.node_counts
    with numbering.Table(counts, found.values.dtype, int(most) + 1, options.hops) as table:
        directories = partitions.directories.of_destinations
        source = *partitions.columns.arrays, directories, options.replace, table, counts
        arguments = schema.end_numbers, seeds.keys, options.fanout_table, found[:]
        try:
            return *walk.walk_plain(source, *arguments, options.revisit), None
        except IndexError:  # the other way names the damage
            return None


class _Source:
    """What the hop loop draws from: any partitions, with the seeds' trees, times and bans."""

    def __init__(self, partitions: Partitions, options: Options, seeds: Seeds) -> None:
        self._partitions, self._options, self._seeds = partitions, options, seeds
        self._schema = partitions.schema
        self._sieve: sieve.Sieve | None = None  # once no node is to be added
        self.trees = Trees(self._schema, options, seeds) if options.disjoint else None

    def admit(self, frontier_size: int) -> None:
        """A frontier has each node once for each edge type, so it may outgrow its edges."""
        if int(frontier_size) * EDGE_BYTES > self._seeds.room:
            raise too_many_edges(frontier_size)

    def expand(
        self, fanouts: Array, known: Ragged, first: Array, front: Ragged, keys: Array
    ) -> tuple[Drawn, Ragged]:
        if not len(keys):
            return Drawn(np.zeros(1, np.int64), front.values, front.values), known
        options, bans, times = self._options, self._seeds.bans, (NO_TIMES, NO_TIMES)
        if self.trees:
            times = self.trees.times(trees := self.trees.cut(known, first, front.ptr))
        (latest, after), banned = times, bans.at(front) if bans else None
        if not (grows := self._sieve is None):
            keys[:] = trees.values + 1 if self.trees else 0
        ways = options.replace, options.last, options.weighted, banned, self._sieve
        query = Query(fanouts, front, keys, latest, after, *ways, room=self._seeds.room)
        drawn = self._partitions.draw(query)
        if self.trees:
            return drawn, self.trees.number(known, trees, drawn, grows)
        counts, ends = self._schema.node_counts, self._schema.end_numbers
        sources = Ragged(drawn.sources, frontier.edges_ptr(drawn.ptr, front.ptr))
        return drawn, numbering.number(counts, ends, known, sources, grows)

    def induced(self, known: Ragged) -> Step:
        """All visible edges among the nodes reached."""
        ends, keys, sizes = self._schema.end_numbers, self._seeds.keys, known.sizes
        sieve_keys = [np.zeros(len(known.values), np.int32)]
        sieve_keys += [self.trees.of_nodes + 1] if self.trees else []
        # What passes for the whole batch by mistake is sifted again for each tree.
        ptr = offsets(sizes * (6 if self.trees else 1) // sieve.NODES_PER_WORD + 1)
        words = np.zeros(ptr[-1], np.int64)
        for some_keys in sieve_keys:
            sieve.fill(*known, some_keys, words, ptr)
        rows = (ends[:, [frontier.SOURCE]] * len(keys) + np.arange(len(keys))).ravel()
        self._sieve = sieve.Sieve(words, np.stack([ptr[rows], ptr[rows + 1]], 1))
        fanouts = np.full(len(ends), -1)
        if self._options.direction == "both":  # the turned types hold the same edges again
            fanouts[len(ends) // 2 :] = 0
        step, _ = walk.step(self, ends, keys, 0, fanouts, known, sizes * 0)
        ptr, sources, edge_ids = step.drawn
        kept = frontier.drop_unknown(sources, edge_ids, ptr)
        return step._replace(drawn=Drawn(ptr, sources[:kept], edge_ids[:kept]))
