"""From users' keys to node ids.

Each partition has an index of its keys: sorted int64s, each with half of a key's hash in its upper
half, and the key's row in its lower one.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysample.kernels import book, keys, random
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, offsets
from raysample.sampling.partitions import LocalPartitions, Partitions, ask_all
from raysample.store.mapping import Stored
from raysample.store.partition import Partition
from raysample.store.schema import ARROW, NodeType

_ROW_BITS = 2**32 - 1


def codes(values: pa.Array, salt: int = 0) -> Array:
    """int64: integer keys as they are, and the hashes of large strings."""
    if not pa.types.is_large_string(values.type):
        return np.array(values.cast(pa.int64()).fill_null(0))
    _, starts, content = values.buffers()
    found = np.empty(len(values), np.int64)
    starts = np.frombuffer(starts, np.int64, len(values) + 1, 8 * values.offset)
    keys.hash_strings(starts, np.frombuffer(content or b"", np.uint8), salt, found)
    return found


def _hashes(values: pa.Array) -> Array:
    return random.fold_each(codes(values), np.zeros(len(values), np.int64)) & ~_ROW_BITS


def _is_text(node_type: NodeType) -> bool:
    return node_type.key_column is not None and node_type.key_column.dtype == ARROW


def index_name(node_type: NodeType) -> str:
    return f"{node_type.id}/key_index"


def index(partition: Partition, node_type: NodeType) -> Array:
    name = f"{node_type.id}/keys"
    if _is_text(node_type):
        values = partition.values(name).cast(pa.large_string())
    else:
        values = pa.array(partition.array(name))
    return np.sort(_hashes(values) | np.arange(len(values)))


def find_keys(partitions: Partitions, node_type: NodeType, wanted: pa.Array) -> Array:
    """Each key's id, or -1. The keys are int64 or large strings, as the stored ones are."""
    ids = np.full(len(wanted), -1)
    for positions, found in ask_all(partitions, _find, node_type.id, partitions.share(wanted)):
        ids[positions] = found
    return ids


def _find(local: LocalPartitions, table_id: str, wanted: pa.Array) -> tuple[Array, Array]:
    """The positions of the keys that this partition has, and their ids."""
    partition, node_type = local.only, local.schema.by_id[table_id]
    assert isinstance(node_type, NodeType)
    if (entries := partition.stored.get(name := index_name(node_type))) is None:
        if name not in local.computed:
            local.computed[name] = Stored(index(partition, node_type))
        entries = local.computed[name]
    order = np.argsort(hashes := _hashes(wanted))  # sorted searches are several times as fast
    first = entries.search(hashes[order], "left")
    ptr = offsets(entries.search(hashes[order] | _ROW_BITS, "right") - first)
    matches = Ragged(np.empty(ptr[-1], np.bool_), ptr)
    asked = matches.row_of_each()
    rows = entries.take(first[asked] + matches.place_of_each()) & _ROW_BITS
    shards = local.shards(f"{table_id}/keys", _is_text(node_type))
    stored = shards.take_arrow if _is_text(node_type) else shards.take
    there = pa.array(stored(book.ids_at(partition.index, rows, partition.parts)))
    same = pc.equal(there.cast(wanted.type), wanted.take(order[asked])).fill_null(False)
    return order[asked][np.asarray(same)], partition.ids(node_type, rows[np.asarray(same)])
