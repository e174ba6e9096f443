"""A group of sampled mini-batches."""

from typing import TypeAlias

from raysample.kernels.ragged import Ragged

# For each (table id, PyG field), one row for each mini-batch. A matrix is flattened: a row of
# `edge_index` holds the sources and then the destinations.
Block: TypeAlias = dict[tuple[str, str], Ragged]

SEEDS = "seeds"  # stands for a table id beside the fields that describe the seeds


def num_batches(block: Block) -> int:
    return len(next(iter(block.values())).ptr) - 1


def slice_block(block: Block, start: int, stop: int) -> Block:
    return {key: column.rows(start, stop) for key, column in block.items()}
