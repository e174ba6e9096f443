"""A knowledge graph as numbered triples, in parts such as train, valid and test."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from raysample.bess import checks
from raysample.kernels.jit import Array
from raysample.sampling.progress import checked_count

if TYPE_CHECKING:
    pass

HEAD, RELATION, TAIL = range(3)
_MASKS = {"train": "train_mask", "valid": "val_mask", "test": "test_mask"}


@dataclass(eq=False)
class KGDataset:
    n_entity: int
    n_relation_type: int
    triples: dict[str, Array]  # by part: int32 [n, 3], as (head, relation, tail)
    original_triple_ids: dict[str, Array]  # by part: int64 [n], rows of the source
    entity_dict: Sequence[Any] | None = None  # the key of each id
    relation_dict: Sequence[Any] | None = None
    type_offsets: dict[str, int] | None = None  # the first id of each entity type
    neg_heads: dict[str, Array] | None = None  # by part: int32 [n or 1, k], candidates
    neg_tails: dict[str, Array] | None = None

    def __post_init__(self) -> None:
        for name, keys in ("n_entity", self.entity_dict), ("n_relation_type", self.relation_dict):
            size = checked_count(getattr(self, name), name, 1)
            if size > checks.MOST_IDS:
                raise ValueError(f"'{name}' is {size}, but BESS batches hold 32-bit ids")
            if keys is not None and len(keys) != size:
                raise ValueError(f"'{name}' is {size}, but its dict has {len(keys)} keys")
        if not isinstance(self.triples, dict):
            raise TypeError("'triples' must be a dict by part; from_triples splits one array")
        self.triples = {part: self._checked(part, own) for part, own in self.triples.items()}
        if self.type_offsets is not None:
            checks.type_offsets(self.type_offsets, self.n_entity)
        self.neg_heads = self._checked_candidates("neg_heads", self.neg_heads)
        self.neg_tails = self._checked_candidates("neg_tails", self.neg_tails)

    def _checked(self, part: str, triples: Any) -> Array:
        name = f"triples[{part!r}]"
        array = checks.ids(name, triples, checks.MOST_IDS, (None, 3))
        checks.ids(f"{name} (heads and tails)", array[:, ::2], self.n_entity)
        checks.ids(f"{name} (relations)", array[:, RELATION], self.n_relation_type)
        return np.ascontiguousarray(array, np.int32)

    def _checked_candidates(self, name: str, parts: Any) -> dict[str, Array] | None:
        if parts is None:
            return None
        sizes = {part: len(self.triples[checks.one_of(name, part, self.triples)]) for part in parts}
        return {
            part: checks.candidates(f"{name}[{part!r}]", parts[part], self.n_entity, size)
            for part, size in sizes.items()
        }

    @property
    def ht_types(self) -> dict[str, Array | None] | None:
        """By part, the types of each triple's head and tail."""
        if self.type_offsets is None:
            return None
        return {part: end_types(self, own) for part, own in self.triples.items()}

    @classmethod
    def from_triples(
        cls,
        data: Array,
        split: tuple[float, float, float] = (0.7, 0.15, 0.15),
        seed: int = 1234,
        entity_dict: Sequence[Any] | None = None,
        relation_dict: Sequence[Any] | None = None,
        type_offsets: dict[str, int] | None = None,
    ) -> "KGDataset":
        """Split numbered triples [n, 3] at random into "train", "valid" and "test"."""
        data = checks.ids("data", data, checks.MOST_IDS, (None, 3))
        if not len(data):
            raise ValueError("'data' holds no triples")
        if len(split) != 3 or min(split) < 0 or not np.isclose(sum(split), 1):
            raise ValueError(f"'split' must be three shares that add up to 1, not {split}")
        order = np.random.default_rng(checked_count(seed, "seed")).permutation(len(data))
        cuts = np.cumsum([int(len(data) * share) for share in split[:2]])
        rows = dict(zip(_MASKS, np.split(order, cuts)))
        return cls(
            int(data[:, ::2].max()) + 1 if entity_dict is None else len(entity_dict),
            int(data[:, RELATION].max()) + 1 if relation_dict is None else len(relation_dict),
            {part: data[own] for part, own in rows.items()},
            rows,
            entity_dict,
            relation_dict,
            type_offsets,
        )


def end_types(dataset: KGDataset, triples: Array) -> Array | None:
    """int32 [n, 2]: the types of the heads and tails, which have global ids."""
    if dataset.type_offsets is None:
        return None
    firsts = checks.type_offsets(dataset.type_offsets, dataset.n_entity)
    return (np.searchsorted(firsts, triples[:, ::2], "right") - 1).astype(np.int32)
