"""A Bloom filter of the nodes reached, with which a partition drops most edges from elsewhere.

It has a run of words for each node type and batch, small enough to stay in cache and to be sent to
actors. It holds pairs of an id and a key: 0 for the whole batch, and others for a disjoint sample's
trees. One or two in a hundred other pairs pass as well.
"""

from typing import NamedTuple

import numpy as np

from raysample.kernels.jit import Array, inline, kernel
from raysample.kernels.memory import multiply_high
from raysample.kernels.pairs import first_at_least
from raysample.kernels.random import GOLDEN

NODES_PER_WORD = 4


class Sieve(NamedTuple):
    words: Array  # int64
    spans: Array  # int64 [frontier rows, 2]: the words for each row's sources


@inline
def _place(words: Array, id_: int, key: int) -> tuple[np.uint64, int]:
    """A pair's word, and its two bits there."""
    mixed = (id_ + (key << 32)) * GOLDEN
    bits = (1 << (mixed >> 32 & 63)) | (1 << (mixed >> 26 & 63))
    return np.uint64(multiply_high(mixed, len(words))), bits


@kernel
def fill(nodes: Array, nodes_ptr: Array, keys: Array, words: Array, words_ptr: Array) -> None:
    for row in range(len(nodes_ptr) - 1):
        own = words[words_ptr[row] : words_ptr[row + 1]]
        for i in range(nodes_ptr[row], nodes_ptr[row + 1]):
            word, bits = _place(own, nodes[i], keys[i])
            own[word] |= bits


@kernel
def passing(words: Array, edges: Array) -> Array:
    """The positions of the (source, id) pairs whose source the batch may hold."""
    positions = []
    for i in range(len(edges)):
        word, bits = _place(words, edges[i, 0], 0)
        if words[word] & bits == bits:
            positions.append(i)
    return np.array(positions, np.int64)


@inline
def sift(sieve: Sieve, nodes_ptr: Array, start: int, keys: Array, ptr: Array, edges: Array) -> None:
    """Thin out, in place, the edges of the frontier's nodes from `start` on, which have `keys`."""
    sources, edge_ids, row = edges[0], edges[1], first_at_least(nodes_ptr, start + 1) - 1
    kept = first = np.uint64(ptr[0])
    for i in range(len(keys)):
        while nodes_ptr[row + 1] <= start + i:
            row += 1
        own, key = sieve.words[sieve.spans[row, 0] : sieve.spans[row, 1]], keys[i]
        stop = np.uint64(ptr[i + 1])
        for j in range(first, stop):
            word, bits = _place(own, sources[j], key)
            sources[kept], edge_ids[kept] = sources[j], edge_ids[j]
            kept += np.uint64(own[word] & bits == bits)
        first, ptr[i + 1] = stop, kept
