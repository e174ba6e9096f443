"""From users' keys to node ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysample.kernels.jit import Array
from raysample.sampling.partitions import LocalPartitions, Partitions, ask_all
from raysample.store.partition import unpack_values
from raysample.store.schema import NodeType


def find_keys(partitions: Partitions, node_type: NodeType, wanted: pa.Array) -> Array:
    """Each key's id, or -1. The keys are int64 or large strings, as the stored ones are."""
    return np.max(ask_all(partitions, _find, node_type.id, partitions.share(wanted)), axis=0)


def _find(local: LocalPartitions, table_id: str, wanted: pa.Array) -> Array:
    partition = local.only
    own = partition.arrays[f"{table_id}/keys"]
    own = pa.array(own) if wanted.type == pa.int64() else unpack_values(own).cast(wanted.type)
    rows = pc.index_in(wanted, own).fill_null(-1).to_numpy().astype(np.int64)
    rows[rows >= 0] = partition.ids(local.schema.by_id[table_id], rows[rows >= 0])
    return rows
