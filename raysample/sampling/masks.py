"""A store's index of the masks that choose few nodes or edges. Any other mask is read in a pass,
which then costs little more than what it chooses."""

from collections.abc import Iterator

import numpy as np

from raysample.kernels.bits import is_set
from raysample.kernels.jit import Array
from raysample.sampling.partitions import Partitions, stored_index
from raysample.store.partition import Partition
from raysample.store.runs import runs
from raysample.store.schema import EdgeType, NodeType

MOST_CHOSEN = 1 / 16  # of the rows, for a mask to have an index


def index_name(table: NodeType | EdgeType, name: str) -> str:
    return f"{table.id}/chosen/{name}"


def names(table: NodeType | EdgeType) -> Iterator[str]:
    """The attributes that are masks."""
    return (name for name, c in table.columns.items() if c.dtype == "bool" and not c.shape)


def chosen_ids(partition: Partition, table: NodeType | EdgeType, name: str) -> Array | None:
    """Those among a partition's rows, unless they alone are too many for an index."""
    mask = partition.array(table.column_array(name))
    if np.count_nonzero(mask) > MOST_CHOSEN * table.count:
        return None
    return partition.ids(table, np.flatnonzero(mask)).astype(partition.schema.index_dtype)


def with_ends(partition: Partition, edge_type: EdgeType, bits: Array) -> Array:
    """[edges, 3]: the id, source and destination of the partition's edges whose bits are set."""
    return np.concatenate([run.listed(is_set(bits, run.ids)) for run in runs(partition, edge_type)])


def indexed(partitions: Partitions, table: NodeType | EdgeType, name: str) -> Array | None:
    """What a mask chooses, in the order of the ids, if the store has that: ids for nodes, and for
    edges as in `with_ends`."""
    if (found := stored_index(partitions, index_name(table, name))) is None:
        return None
    return np.sort(found) if isinstance(table, NodeType) else found[np.argsort(found[:, 0])]
