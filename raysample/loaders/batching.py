"""A `DataLoader`'s arguments as a schedule."""

import random as python_random
from typing import Any

import numpy as np
import torch
from torch.utils.data import DistributedSampler

from raysample.batch.tensors import as_numbers
from raysample.kernels import random
from raysample.kernels.ragged import Ragged
from raysample.sampling.progress import checked_count
from raysample.store.edges import checked_ids

# They tune worker processes, which a loader does not have, or PyG overrides them too.
_WITHOUT_EFFECT = (
    "collate_fn", "dataset", "filter_per_worker", "in_order", "multiprocessing_context",
    "persistent_workers", "pin_memory_device", "prefetch_factor", "timeout", "worker_init_fn",
)  # fmt: skip
_ORDERING = ("batch_size", "shuffle", "sampler", "batch_sampler", "drop_last", "generator")


def ordering(arguments: dict[str, Any], loader: str) -> dict[str, Any]:
    """Those of a `DataLoader`'s arguments that say which inputs make a batch."""
    if unknown := [name for name in arguments if name not in _WITHOUT_EFFECT + _ORDERING]:
        raise TypeError(f"{loader} got an unexpected keyword argument {unknown[0]!r}")
    kept = {name: arguments[name] for name in _ORDERING if name in arguments}
    if kept.get("batch_size") is not None:
        kept["batch_size"] = checked_count(kept["batch_size"], "batch_size", 1)
    return kept


def positions(index: Any, size: int, name: str) -> np.ndarray:
    """Checked positions among a loader's inputs."""
    if isinstance(index, list) and index and isinstance(index[0], torch.Tensor):
        index = torch.stack(index)
    return checked_ids(as_numbers(index), size, name).reshape(-1).astype(np.int64)


def listed_order(sampler: Any, is_batched: bool, size: int, seed: int, epoch: int) -> Ragged:
    """One epoch of a user's sampler. The global generators are seeded for it, and then restored,
    so that the order is the same after a restart and on every rank."""
    key = random.make_key(seed, epoch, "sampler") % 2**32
    states = python_random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            for set_seed in (
                torch.default_generator.manual_seed,
                python_random.seed,
                np.random.seed,
            ):
                set_seed(key)
            listed = list(sampler)
    finally:
        python_random.setstate(states[0])
        np.random.set_state(states[1])
    rows = [positions(row, size, "sampler") for row in (listed if is_batched else [listed])]
    return Ragged.of(rows) if rows else Ragged(np.empty(0, np.int64), np.zeros(1, np.int64))


def is_distributed(sampler: Any) -> bool:
    """Whether the user's sampler already gives each rank its own share."""
    return any(isinstance(s, DistributedSampler) for s in (sampler, getattr(sampler, "sampler", 0)))
