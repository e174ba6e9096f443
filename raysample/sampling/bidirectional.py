"""Adding each sampled edge's reverse, type by type as PyG does."""

import numpy as np

from raysample.kernels import buffers, reverses
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.sampling.block import Block
from raysample.store.schema import Schema


def add_reverse_edges(block: Block, schema: Schema, partners: dict[str, str]) -> None:
    """Each pair of nodes keeps one edge. It has an id only in a homogeneous graph: its own if it
    was sampled, or else that of its reverse."""
    sampled = dict(block)
    for edge_type in schema.edge_types:
        if edge_type.id not in partners:
            continue
        own, other = (sampled[id_, "edge_index"] for id_ in (edge_type.id, partners[edge_type.id]))
        sizes = (block[t.id, "n_id"].sizes.tolist() for t in schema.ends(edge_type.key))
        ids, ptr = block[edge_type.id, "e_id"], np.zeros_like(own.ptr)
        room = len(own.values) + len(other.values)
        edge_index, e_id = (buffers.empty(n, own.values.dtype) for n in (room, room // 2))
        for b, counts in enumerate(zip(*sizes)):
            records = _merged(own.row(b), other.row(b), *counts)
            own_ids = ids.values[:0] if schema.heterogeneous else ids.row(b)
            reverses.write_merged(records, own_ids, edge_index[2 * ptr[b] :], e_id[ptr[b] :])
            ptr[b + 1] = ptr[b] + len(records)
        block[edge_type.id, "edge_index"] = Ragged(edge_index[: 2 * ptr[-1]], 2 * ptr)
        block[edge_type.id, "e_id"] = Ragged(e_id[: ptr[-1]], ptr)
        if schema.heterogeneous:
            del block[edge_type.id, "e_id"]


def _merged(own: Array, other: Array, num_src: int, num_dst: int) -> Array:
    edges, nodes = (len(own) + len(other)) // 2, max(num_src, num_dst)
    dtype = np.int32 if max(edges, nodes) < 2**31 - 1 else np.int64
    scratch, cursors = buffers.empty((2, edges, 3), dtype), buffers.empty(nodes + 1, dtype)
    return scratch[0, : reverses.merge(own, other, num_src, num_dst, scratch, cursors)]
