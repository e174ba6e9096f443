"""BESS steps in plain NumPy, by bess-kge's method: padded tables, fancy indexing and a modulo."""

import numpy as np


class Rigid:
    def __init__(self, triple_set, slots, batches):
        self.triples, self.batches = triple_set.triples, batches
        counts = triple_set.triple_counts[..., None]
        self.length = -(-counts.max() // (slots * batches)) * slots * batches
        positions = np.arange(self.length)
        rows = triple_set.triple_offsets[..., None] + positions % np.maximum(counts, 1)
        self.rows, self.real = np.minimum(rows, len(self.triples) - 1), positions < counts

    def __call__(self, idx):
        rows, real = (
            np.moveaxis(table[..., idx].reshape(*table.shape[:-1], self.batches, -1), -2, 0)
            for table in (self.rows, self.real)
        )
        head, relation, tail = np.moveaxis(self.triples[rows], -1, 0)
        return {
            "head": head.astype(np.int32),
            "relation": relation.astype(np.int32),
            "tail": (tail.swapaxes(1, 2) if rows.ndim == 4 else tail).astype(np.int32),
            "triple_mask": real,
            "triple_idx": rows,
        }


def random_negatives(rng, shard_counts, batches, rows, n_negative):
    shape = (batches, len(shard_counts), len(shard_counts), rows, n_negative)
    drawn = rng.integers(1 << 31, size=shape).astype(np.int32)
    return (drawn % shard_counts[:, None, None, None]).astype(np.int32)


def groups(candidates, sharding):
    """For each shard, the local ids of its candidates, in their order."""
    return [
        [sharding.entity_to_idx[e] for e in candidates if sharding.entity_to_shard[e] == shard]
        for shard in range(sharding.n_shard)
    ]
