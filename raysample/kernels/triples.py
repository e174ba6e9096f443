"""The inner loops of a BESS step: which triples, their columns, and their negatives."""

import numpy as np

from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import AHEAD, address, prefetch
from raysample.kernels.random import fold


@inline
def _below_narrow(key: int, number: int, bound: int) -> int:
    """`random.below` for a bound under 2**32, in products that vector units have."""
    bits, size, half = np.uint64(fold(key, number)), np.uint64(np.uint32(bound)), np.uint64(32)
    carry = (bits & np.uint64(0xFFFFFFFF)) * size >> half
    return np.int64((bits >> half) * size + carry >> half)  # type: ignore[return-value]


@kernel
def draw_runs(key: int, firsts: Array, counts: Array, out: Array) -> None:
    """Fill row `i` of `out` uniformly from `counts[i]` ids, the first of which is `firsts[i]`."""
    for i in range(len(out)):
        row, row_key, first, count = out[i], fold(key, i), firsts[i], counts[i]
        for j in range(len(row)):
            row[j] = first + _below_narrow(row_key, j, count)


@kernel
def cycle(positions: Array, firsts: Array, counts: Array, out: Array, real: Array) -> None:
    """Take `positions` [batch, slot] from every partition, going round again in short ones.

    `out` and `real` are [batch, partition, slot]; `real` is false after the first round.
    """
    for batch in range(len(positions)):
        wanted = positions[batch]
        for partition in range(len(counts)):
            first, count = firsts[partition], counts[partition]
            taken, is_real = out[batch, partition], real[batch, partition]
            for slot in range(len(wanted)):
                taken[slot] = first + wanted[slot]
                is_real[slot] = wanted[slot] < count
            for slot in range(len(wanted)):
                if not is_real[slot]:
                    taken[slot] = first + wanted[slot] % max(count, 1)


@kernel
def gather_triples(
    triples: Array, rows: Array, tail_places: Array, head: Array, relation: Array, tail: Array
) -> bool:
    """Copy the columns of `triples[rows]`, all [batch, partition, slot]. False if a row is absent.

    Partition `p`'s tails go to `tail_places[p]`. One partition at a time touches fewer pages.
    """
    start, width = address(triples), triples.strides[0]
    batches, partitions, slots = rows.shape
    lead = min(AHEAD, slots)
    for partition in range(partitions):
        for batch in range(batches):
            wanted, coming = rows[batch, partition], batch + 1 + AHEAD // (slots + 1)
            upcoming = rows[coming % batches, min(partition + coming // batches, partitions - 1)]
            heads, relations = head[batch, partition], relation[batch, partition]
            tails = tail[batch, tail_places[partition]]
            for slot in range(slots):
                soon = wanted[slot + lead] if slot + lead < slots else upcoming[slot + lead - slots]
                prefetch(start + soon * width)
                prefetch(start + soon * width + width - 1)
                row = np.uint64(wanted[slot])
                if row >= np.uint64(len(triples)):
                    return False
                heads[slot], relations[slot] = triples[row, 0], triples[row, 1]
                tails[slot] = triples[row, 2]
    return True


@kernel
def longest_group(candidates: Array, entity_to_shard: Array, n_shard: int) -> int:
    """The most candidates that one row has on one shard."""
    longest, sizes = 0, np.empty(n_shard, np.int64)
    for row in candidates:
        sizes[:] = 0
        for entity in row:
            sizes[entity_to_shard[entity]] += 1
        longest = max(longest, int(sizes.max()))
    return longest


@kernel
def group_by_shard(
    candidates: Array, shard_of: Array, local_id: Array, out: Array, real: Array, order: Array
) -> None:
    """Group each row of `candidates` by shard, stably, and pad each group by cycling through it.

    `out` (local ids) and `real` are [row, shard, n]; `order` [row, k] is the permutation.
    """
    n_shard, k = out.shape[1], candidates.shape[1]
    ptr, cursors = np.empty(n_shard + 1, np.int64), np.empty(n_shard, np.int64)
    shards, ids, grouped = np.empty(k, np.int64), np.empty(k, np.int64), np.empty(k, np.int64)
    for i in range(len(candidates)):
        for j in range(k):  # a loop of its own, so that the cache misses overlap
            shards[j], ids[j] = shard_of[candidates[i, j]], local_id[candidates[i, j]]
        ptr[:] = 0
        for j in range(k):
            ptr[shards[j] + 1] += 1
        for shard in range(n_shard):
            cursors[shard] = ptr[shard]
            ptr[shard + 1] += ptr[shard]
        for j in range(k):
            place = cursors[shards[j]]
            order[i, place], grouped[place] = j, ids[j]
            cursors[shards[j]] += 1
        for shard in range(n_shard):
            first, stop = min(ptr[shard], k - 1), ptr[shard + 1]
            place = first
            for j in range(out.shape[2]):
                out[i, shard, j], real[i, shard, j] = grouped[place], ptr[shard] + j < stop
                place = place + 1 if place + 1 < stop else first
