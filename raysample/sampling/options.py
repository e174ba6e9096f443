"""What the hop loop is told: how to sample, and around which seeds."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from raysample.kernels.hashes import digest
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.sampling.bans import Bans
from raysample.store.capacity import MEMORY
from raysample.store.schema import Direction, turned_id


@dataclass(frozen=True)
class Options:
    """How to sample. Edge types are named by their ids, and `fanouts` has the schema's order."""

    fanouts: dict[str, tuple[int, ...]]
    hops: int
    replace: bool = False
    disjoint: bool = False
    subgraph: Literal["directional", "bidirectional", "induced"] = "directional"
    # For a bidirectional subgraph: whose edges, turned round, join each type's.
    partners: dict[str, str] = field(default_factory=dict)
    last: bool = False
    weighted: bool = False
    strict: frozenset[str] = frozenset()  # where edges at the seed's own time are hidden
    window: float | None = None
    revisit: bool = False  # the frontier is all nodes so far (DGL), not the new ones (PyG)
    direction: Direction = "forward"

    def identity(self) -> dict[str, str]:
        found = {
            "num_neighbors": digest(self.fanouts),
            "replace/disjoint/subgraph_type": digest(self.replace, self.disjoint, self.subgraph),
            "time/weight options": digest(
                self.last, sorted(self.strict), self.window, self.weighted
            ),
        }
        if self.direction != "forward":  # states from before the option have no such entry
            found["sample_direction"] = digest(self.direction)
        return found

    def reads(self, edge_type_id: str) -> bool:
        """Whether a batch may hold edges of that type."""
        return self.subgraph == "induced" or any(self.fanouts[edge_type_id])

    @cached_property
    def facing(self) -> "Options":
        """For the edge types of `Schema.facing`."""
        if self.direction == "forward":
            return self
        turned = {turned_id(id_): own for id_, own in self.fanouts.items()}
        fanouts = self.fanouts | turned if self.direction == "both" else turned
        return replace(self, fanouts=fanouts, strict=self.strict.union(map(turned_id, self.strict)))

    @cached_property
    def fanout_table(self) -> Array:
        """int64 [hops, edge types]."""
        by_type = np.array([*self.fanouts.values()], np.int64)
        return by_type.reshape(len(self.fanouts), self.hops).T.copy()

    @cached_property
    def growth(self) -> float:
        """A bound on the nodes for each seed."""
        sums = (sum(hop) if min(hop) >= 0 else math.inf for hop in zip(*self.fanouts.values()))
        return math.prod(1.0 + fanout for fanout in sums)


class Seeds(NamedTuple):
    """Each batch's seeds by node type. `owners` and `times` run beside the seeds' values."""

    keys: Array  # int64 [batches]
    nodes: dict[str, Ragged]
    owners: dict[str, Array]  # what PyG's `batch` says of a seed's tree
    times: dict[str, Array] | None = None
    bans: Bans | None = None
    room: int = MEMORY  # as in a `Group`
