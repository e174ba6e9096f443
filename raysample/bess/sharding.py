"""Which shard holds each entity, and where."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from raysample.bess import checks
from raysample.kernels.jit import Array
from raysample.store.checks import checked_count


@dataclass(frozen=True, eq=False)
class Sharding:
    """A random split of the entities into shards of one size. Ids from `n_entity` up pad it."""

    n_shard: int
    entity_to_shard: Array  # int64 [n_entity]
    entity_to_idx: Array  # int64 [n_entity]: the id local to the shard
    shard_and_idx_to_entity: Array  # int64 [n_shard, max_entity_per_shard], ascending in each row
    shard_counts: Array  # int64 [n_shard], without padding
    entity_type_counts: Array | None = None  # int64 [n_shard, n_type]
    entity_type_offsets: Array | None = None  # int64 [n_shard, n_type]: the first local id

    def __post_init__(self) -> None:
        n_shard, longest = checked_count(self.n_shard, "n_shard", 1), self.max_entity_per_shard
        checks.ids("entity_to_shard", self.entity_to_shard, n_shard, (None,))
        checks.ids("entity_to_idx", self.entity_to_idx, longest, (self.n_entity,))
        checks.ids("shard_counts", self.shard_counts, longest + 1, (n_shard,))

    @property
    def n_entity(self) -> int:
        return len(self.entity_to_shard)

    @property
    def max_entity_per_shard(self) -> int:
        return int(self.shard_and_idx_to_entity.shape[1])

    @classmethod
    def create(cls, n_entity: int, n_shard: int, seed: int, type_offsets: Any = None) -> "Sharding":
        """The same split as bess-kge makes from these arguments.

        `type_offsets` gives the first id of each entity type, as a sequence or a dict.
        """
        n_entity, n_shard = (
            checked_count(n_entity, "n_entity", 1),
            checked_count(n_shard, "n_shard", 1),
        )
        if not n_shard <= n_entity <= checks.MOST_IDS:
            raise ValueError(
                f"'n_entity' must be from 'n_shard' ({n_shard}) to 2**31, not {n_entity}"
            )
        size = -(-n_entity // n_shard)
        rng = np.random.default_rng(checked_count(seed, "seed"))
        entities = np.sort(rng.permutation(n_shard * size).reshape(n_shard, size))
        places = np.empty(entities.size, np.int64)
        places[entities.ravel()] = np.arange(entities.size)
        shard, local_id = np.divmod(places[:n_entity], size)
        counts = np.bincount(shard, minlength=n_shard)
        if type_offsets is None:
            return cls(n_shard, shard, local_id, entities, counts)
        bounds = np.append(checks.type_offsets(type_offsets, n_entity), n_entity)
        ptr = np.stack([np.searchsorted(own, bounds) for own in entities])
        return cls(n_shard, shard, local_id, entities, counts, np.diff(ptr), ptr[:, :-1].copy())

    @classmethod
    def of(cls, sharding: Any) -> "Sharding":
        """Any object with these fields, such as bess-kge's, as a checked `Sharding`."""
        if isinstance(sharding, cls):
            return sharding
        if not all(hasattr(sharding, field.name) for field in fields(cls)):
            raise TypeError(f"'sharding' must be a Sharding, not {type(sharding).__name__}")
        return cls(*(getattr(sharding, field.name) for field in fields(cls)))

    def save(self, out_file: str | os.PathLike[str]) -> None:
        """Write the fields as an `.npz` file, under exactly this name."""
        with Path(out_file).open("wb") as file:
            np.savez(file, **{name: own for name, own in vars(self).items() if own is not None})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Sharding":
        with np.load(path, allow_pickle=False) as saved:
            needed = [field.name for field in fields(cls) if field.default is not None]
            if missing := [name for name in needed if name not in saved]:
                raise ValueError(f"{path} is not a saved Sharding: it lacks {missing}")
            arrays = {field.name: saved[field.name] for field in fields(cls) if field.name in saved}
        return cls(int(arrays.pop("n_shard")), **arrays)
