"""Induced subgraphs of many trees that share a hub.

Each tree would sift all of the hub's edges. So the edges whose sources no tree of the batch holds
are dropped once, and the trees draw from a partition that has only the rest.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from raysample.kernels import sieve
from raysample.kernels.bits import is_set
from raysample.kernels.columns import PART, START, STOP
from raysample.kernels.jit import Array
from raysample.sampling.draws import Columns, Drawn, Query, merged
from raysample.store.mapping import Stored
from raysample.store.partition import EDGE_ARRAYS, Partition
from raysample.store.schema import EdgeType

LONG = 1 << 9  # edges in a column
WORTHWHILE = 1 << 17  # edges that its trees would sift between them
_FEWEST_TREES = 4


def draw_sifted(columns: Columns, held: Sequence[Partition], query: Query) -> Drawn:
    """`columns.draw(query)`, for a query with a sieve."""
    assert query.sieve is not None
    by_index, shares, answers = {partition.index: partition for partition in held}, [], []
    is_left = np.ones(len(query.keys), np.bool_)
    for edge_type, row, entries, span in _shared_hubs(columns, held[0], query):
        words = query.sieve.words[slice(*query.sieve.spans[row])]
        short = _shortened(by_index[span[PART]], edge_type, span[START], span[STOP], words)
        asked = query.take(entries)._replace(places=np.zeros(len(entries), np.int64))
        shares.append(entries)
        answers.append(Columns([short]).draw(asked))
        is_left[entries] = False
    if not shares:
        return columns.draw(query)
    left = np.flatnonzero(is_left)
    return merged(query, [*shares, left], [*answers, columns.draw(query.take(left))])


def _shared_hubs(
    columns: Columns, partition: Partition, query: Query
) -> Iterator[tuple[EdgeType, int, Array, Array]]:
    """For each: its edge type and row of the frontier, the entries that it is, and its span."""
    for edge_type, at in zip(partition.schema.edge_types, query.entries()):
        if edge_type.max_degree < LONG or not query.keys[at].any():  # which tell trees apart
            continue
        nodes = query.nodes.values[at]
        spans = columns.spans(edge_type, nodes, query.places[at])
        long = np.flatnonzero(spans[:, STOP] - spans[:, START] >= LONG)
        rows = np.searchsorted(query.nodes.ptr, at.start + long, "right") - 1
        codes = rows * partition.schema.ends(edge_type.key)[1].count + nodes[long]
        order = np.argsort(codes, kind="stable")
        _, firsts, counts = np.unique(codes[order], return_index=True, return_counts=True)
        examples = long[order[firsts]]
        work = counts * (spans[examples, STOP] - spans[examples, START])
        for hub in np.flatnonzero((counts >= _FEWEST_TREES) & (work >= WORTHWHILE)):
            its = order[firsts[hub] :][: counts[hub]]
            yield edge_type, int(rows[its[0]]), at.start + long[its], spans[examples[hub]]


def _shortened(
    partition: Partition, edge_type: EdgeType, start: int, stop: int, words: Array
) -> Partition:
    """With one column: those of the edges from `start` to `stop` that pass the sieve."""
    schema, prefix = partition.schema, f"{edge_type.id}/"
    edges = partition.stored[prefix + "edges"].unchecked  # finding the span has checked them
    kept = start + sieve.passing(words, edges[start:stop])
    arrays = {f"{other.id}/edges": edges[:0] for other in schema.edge_types}
    arrays[prefix + "colptr"] = np.array([0, len(kept)], edges.dtype)
    for name in EDGE_ARRAYS:
        if (stored := partition.stored.get(prefix + name)) is not None:
            arrays[prefix + name] = stored.unchecked[kept]
    if edge_type.weighted:
        arrays[prefix + "weight_sum"] = np.cumsum(arrays[prefix + "weight"])
    if (bits := partition.get(edge_type, "hidden")) is not None:
        arrays[prefix + "hidden"] = np.packbits(is_set(bits, kept), bitorder="little")
    arrays[prefix + "rules"] = partition.rules(edge_type)
    return Partition(schema, 0, 1, {name: Stored(values) for name, values in arrays.items()})
