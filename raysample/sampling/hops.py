"""From the seeds of a group of mini-batches to their subgraphs."""

import numpy as np

from raysample.kernels import buffers, frontier, ragged, sieve, walk
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, offsets
from raysample.kernels.walk import Drawn, Step
from raysample.sampling import directions, numbering
from raysample.sampling.bidirectional import add_reverse_edges
from raysample.sampling.block import Block
from raysample.sampling.draws import EDGE_BYTES, NO_TIMES, Query, too_many_edges
from raysample.sampling.options import Options, Seeds
from raysample.sampling.partitions import Partitions
from raysample.sampling.trees import Trees
from raysample.store.schema import Schema


def sample(partitions: Partitions, options: Options, seeds: Seeds, narrow: bool = False) -> Block:
    """Sample around checked seeds. Ids are int64 or, if `narrow`, as small as the graph's own."""
    if options.direction == "forward":
        block = _along_in_edges(partitions, options, seeds, narrow)
    else:
        block = _along_in_edges(*directions.facing(partitions, options), seeds, narrow)
    return completed(block, partitions.schema, options)


def completed(block: Block, schema: Schema, options: Options) -> Block:
    """What the hop loop drew, with its edges in the directions that the options ask for."""
    if options.direction != "forward":
        directions.turn_back(block, schema, options)
    if options.subgraph == "bidirectional":
        add_reverse_edges(block, schema, options.partners)
        return {key: rows for key, rows in block.items() if not key[1].startswith("num_sampled")}
    return block


def _along_in_edges(partitions: Partitions, options: Options, seeds: Seeds, narrow: bool) -> Block:
    schema, batches = partitions.schema, len(seeds.keys)
    dtype, ends = schema.index_dtype if narrow else np.dtype(np.int64), schema.end_numbers
    source = _Source(partitions, options, seeds)
    found = ragged.stack_named(seeds.nodes, [t.id for t in schema.node_types])
    fanouts = options.fanout_table.copy()  # Ray's is read-only, which Numba would compile anew for
    found, node_counts, steps = walk.hops(source, ends, seeds.keys, fanouts, found, options.revisit)
    if options.subgraph == "induced":
        steps = [source.induced(found)]

    edge_counts = walk.edge_counts(len(ends) * batches, steps)
    ptr, n_id = ragged.offsets_of_sums(edge_counts), buffers.empty(len(found.values), dtype)
    ragged.copy_values(found.values, n_id)
    edge_index, e_id = buffers.empty(2 * ptr[-1], dtype), buffers.empty(ptr[-1], dtype)
    walk.write_steps(ends, steps, ptr, edge_index, e_id)

    node_fields = {"n_id": Ragged(n_id, found.ptr)}
    edge_fields = {"edge_index": Ragged(edge_index, 2 * ptr), "e_id": Ragged(e_id, ptr)}
    if source.trees:
        node_fields["batch"] = Ragged(source.trees.owners(dtype), found.ptr)
    if options.subgraph != "induced":
        node_fields["num_sampled_nodes"] = Ragged.of_matrix(node_counts)
        edge_fields["num_sampled_edges"] = Ragged.of_matrix(edge_counts)
    return {
        (table.id, name): rows.rows(number * batches, (number + 1) * batches)
        for tables, fields in ((schema.node_types, node_fields), (schema.edge_types, edge_fields))
        for number, table in enumerate(tables)
        for name, rows in fields.items()
    }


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
