"""Adding each sampled edge's reverse, type by type as PyG does."""

import numpy as np

from raysample.kernels.pairs import distinct_pairs
from raysample.kernels.ragged import Ragged
from raysample.sampling.block import Block, num_batches
from raysample.store.schema import EdgeType, Schema


def reverse_of(schema: Schema, edge_type: EdgeType) -> EdgeType | None:
    """The type whose reversed edges join those of `edge_type`."""
    src, relation, dst = edge_type.key
    opposite = [t for t in schema.edge_types if t.key[::2] == (dst, src)]
    named = [t for t in opposite if f"rev_{relation}" == t.key[1] or f"rev_{t.key[1]}" == relation]
    if named or src == dst:
        return named[0] if named else edge_type
    return opposite[0] if len(opposite) == 1 else None


def add_reverse_edges(block: Block, schema: Schema) -> None:
    """Each pair of nodes keeps one edge. It has an id only in a homogeneous graph: its own if it
    was sampled, or else that of its reverse."""
    sampled = dict(block)
    for edge_type in schema.edge_types:
        if (reverse := reverse_of(schema, edge_type)) is None:
            continue
        num_src, num_dst = (block[t.id, "n_id"].sizes for t in schema.ends(edge_type.key))
        edges, ids = [], []
        for b in range(num_batches(block)):
            own, other = (
                sampled[t.id, "edge_index"].row(b).reshape(2, -1) for t in (edge_type, reverse)
            )
            both = np.concatenate([own, other[::-1]], axis=1)
            kept = distinct_pairs(both[0], both[1], num_src[b], num_dst[b])
            edges.append(both.take(kept, axis=1).ravel())
            if not schema.heterogeneous:
                ids.append(sampled[edge_type.id, "e_id"].row(b).take(kept, mode="wrap"))
        block[edge_type.id, "edge_index"] = Ragged.of(edges)
        if schema.heterogeneous:
            del block[edge_type.id, "e_id"]
        else:
            block[edge_type.id, "e_id"] = Ragged.of(ids)
