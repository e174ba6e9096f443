"""Augmented views: their specs, and what they do to edges and to features."""

import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from raysample.kernels import augment, random
from raysample.kernels.jit import Array
from raysample.sampling.partitions import Partitions
from raysample.store.schema import Schema

FEATURES = ("x", "feat")  # the node attributes that views change

# Each view's parameter and that parameter's default.
_SPECS: dict[str, tuple[str | None, float]] = {
    "none": (None, 0),
    "drop_edge": ("p", 0.5),
    "drop_node": ("p", 0.5),
    "add_edge": ("ratio", 0.2),
    "feat_dropout": ("p", 0.5),
    "random_mask": ("p", 0.5),
    "node_shuffle": (None, 0),
}
_LIMITS = {"p": 1, "ratio": 100}
_SPEC = re.compile(r"\s*(\w+)\s*(?::\s*(\w+)\s*=\s*((?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)\s*)?")


class Step(NamedTuple):
    name: str
    amount: float
    key: int = 0

    def key_for(self, table_id: str) -> int:
        return random.make_key(self.key, table_id)


def parse(spec: Any) -> tuple[Step, ...]:
    """The steps of one view: a spec, or a list of specs to apply in turn."""
    if isinstance(spec, list | tuple):
        return tuple(step for part in spec for step in parse(part))
    match = _SPEC.fullmatch(spec.lower()) if isinstance(spec, str) else None
    if match and match[1] in _SPECS:
        parameter, default = _SPECS[match[1]]
        if match[2] is None or (match[2] == parameter and float(match[3]) <= _LIMITS[match[2]]):
            return () if match[1] == "none" else (Step(match[1], float(match[3] or default)),)
    valid = [f"{name}:{p}=<0 to {_LIMITS[p]}>" if p else name for name, (p, _) in _SPECS.items()]
    raise ValueError(f"'aug_types' holds {spec!r}; the valid views are {', '.join(valid)}")


@dataclass(frozen=True)
class Augmentation:
    steps: tuple[Step, ...] = ()

    def then(self, steps: tuple[Step, ...], key: int) -> "Augmentation":
        """Followed by further steps, which draw from `key`."""
        keyed = (step._replace(key=random.make_key(key, n)) for n, step in enumerate(steps))
        return Augmentation((*self.steps, *keyed))

    def has(self, *names: str) -> bool:
        return any(step.name in names for step in self.steps)

    @property
    def changes_features(self) -> bool:
        return self.has("drop_node", "feat_dropout", "random_mask", "node_shuffle")

    def num_edge_ids(self, stored: int) -> int:
        return stored + sum(int(s.amount * stored) for s in self.steps if s.name == "add_edge")

    def applied(self, partitions: Partitions) -> Partitions:
        return partitions.with_rules(self._rules(partitions.schema))

    def _rules(self, schema: Schema) -> dict[str, Array]:
        found = {}
        for edge_type in schema.edge_types:
            if self.num_edge_ids(edge_type.count) > np.iinfo(schema.index_dtype).max:
                raise ValueError(f"'add_edge' takes {edge_type.key} past this store's 32-bit ids")
            (src, dst), rules = schema.ends(edge_type.key), []
            for step in self.steps:
                key, limit = step.key_for(edge_type.id), augment.threshold(step.amount)
                if step.name == "drop_edge":
                    rules.append((augment.DROP_EDGES, key, limit, 0))
                elif step.name == "drop_node":
                    rules.append((augment.DROP_SOURCES, step.key_for(src.id), limit, 0))
                    rules.append((augment.DROP_DESTINATIONS, step.key_for(dst.id), limit, 0))
                elif step.name == "add_edge" and (count := int(step.amount * edge_type.count)):
                    rules.append((augment.ADD_EDGES, key, count, src.count))
            if rules:
                found[f"{edge_type.id}/rules"] = np.array(rules, np.int64)
        return found

    def origins(self, table_id: str, count: int, ids: Array) -> list[Array]:
        """Who holds the nodes' features after each step, last step first, and then in the store."""
        holders = [ids]
        for step in reversed(self.steps):
            if step.name == "node_shuffle":
                ids = random.shuffle(step.key_for(table_id), ids, count)
            holders.append(ids)
        return holders

    def erase(self, table_id: str, origins: list[Array], rows: Array) -> None:
        """Zero, in place, what the view takes from these features, but for whole columns."""
        flat = rows.reshape(len(rows), math.prod(rows.shape[1:])).view(f"i{min(rows.itemsize, 8)}")
        for step, ids in zip(reversed(self.steps), origins):
            key, limit = step.key_for(table_id), augment.threshold(step.amount)
            if step.name == "drop_node":
                flat[augment.are_drawn(key, ids, limit)] = 0
            elif step.name == "feat_dropout":
                augment.erase_values(key, ids, limit, flat)

    def kept_columns(self, table_id: str, count: int) -> Array | None:
        """Which of a row's values no `random_mask` takes, if there is any."""
        masked = [
            augment.are_drawn(s.key_for(table_id), np.arange(count), augment.threshold(s.amount))
            for s in self.steps
            if s.name == "random_mask"
        ]
        return ~np.any(masked, 0) if masked else None
