"""Which shard holds each entity, and where."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from raysample.bess import checks
from raysample.kernels.jit import Array
from raysample.store.checks import checked_count


@dataclass(frozen=True, eq=False)
class Sharding:
    """A random split of the entities into shards of one size. `create` makes one.

    Args:
        n_shard: The number of shards.
        entity_to_shard: int64 [n_entity]: each entity's shard.
        entity_to_idx: int64 [n_entity]: its id local to the shard.
        shard_and_idx_to_entity: int64 [n_shard, max_entity_per_shard]: the inverse, ascending in
            each row. Ids from `n_entity` up are padding.
        shard_counts: int64 [n_shard]: each shard's entities, without padding.
        entity_type_counts: int64 [n_shard, n_type]: those of each type.
        entity_type_offsets: int64 [n_shard, n_type]: the first local id of each type.

    Examples:
        >>> from raysample import bess
        >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
        >>> shard, local_id = sharding.entity_to_shard[7], sharding.entity_to_idx[7]
        >>> int(sharding.shard_and_idx_to_entity[shard, local_id])
        7
    """

    n_shard: int
    entity_to_shard: Array
    entity_to_idx: Array
    shard_and_idx_to_entity: Array
    shard_counts: Array
    entity_type_counts: Array | None = None
    entity_type_offsets: Array | None = None

    def __post_init__(self) -> None:
        n_shard, longest = checked_count(self.n_shard, "n_shard", 1), self.max_entity_per_shard
        checks.ids("entity_to_shard", self.entity_to_shard, n_shard, (None,))
        checks.ids("entity_to_idx", self.entity_to_idx, longest, (self.n_entity,))
        checks.ids("shard_counts", self.shard_counts, longest + 1, (n_shard,))

    @property
    def n_entity(self) -> int:
        """The number of entities, without padding."""
        return len(self.entity_to_shard)

    @property
    def max_entity_per_shard(self) -> int:
        """The rows that each shard's table needs."""
        return int(self.shard_and_idx_to_entity.shape[1])

    @classmethod
    def create(
        cls,
        n_entity: int,
        n_shard: int,
        seed: int,
        type_offsets: Sequence[int] | Array | Mapping[str, int] | None = None,
    ) -> "Sharding":
        """Split the entities at random, as bess-kge does from the same arguments.

        Args:
            n_entity: The number of entities.
            n_shard: The number of shards.
            seed: Decides the split.
            type_offsets: The first id of each entity type, as a sequence or a dict.

        Returns:
            The split.

        Examples:
            >>> from raysample import bess
            >>> bess.Sharding.create(40, n_shard=2, seed=0).shard_counts
            array([20, 20])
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
        """Write the fields as an `.npz` file.

        Args:
            out_file: Its exact name: no suffix is added.

        Examples:
            >>> from raysample import bess
            >>> bess.Sharding.create(40, n_shard=2, seed=0).save("sharding.npz")
        """
        with Path(out_file).open("wb") as file:
            np.savez(file, **{name: own for name, own in vars(self).items() if own is not None})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Sharding":
        """Read what `save` wrote.

        Args:
            path: The file.

        Returns:
            The split.

        Examples:
            >>> from raysample import bess
            >>> bess.Sharding.create(40, n_shard=2, seed=0).save("sharding.npz")
            >>> bess.Sharding.load("sharding.npz").n_entity
            40
        """
        with np.load(path, allow_pickle=False) as saved:
            needed = [field.name for field in fields(cls) if field.default is not None]
            if missing := [name for name in needed if name not in saved]:
                raise ValueError(f"{path} is not a saved Sharding: it lacks {missing}")
            arrays = {field.name: saved[field.name] for field in fields(cls) if field.name in saved}
        return cls(int(arrays.pop("n_shard")), **arrays)
