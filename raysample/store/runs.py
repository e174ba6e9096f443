"""A partition's edges in short runs, so that a pass over them takes little memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from raysample.kernels import augment, csc
from raysample.kernels.jit import Array
from raysample.store.partition import Partition
from raysample.store.schema import EdgeType
from raysample.store.waiting import stop_if_called_off

RUN_EDGES = 1 << 17  # a multiple of 8, so that a run's bits fill whole bytes


@dataclass(frozen=True)
class Run:
    """Some edges of one type, in column order."""

    partition: Partition
    edge_type: EdgeType
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def get(self, name: str) -> Array | None:
        """Its rows of an array that has one for each edge."""
        values = self.partition.get(self.edge_type, name)
        return None if values is None else values[self.start : self.stop]

    @cached_property
    def pairs(self) -> Array:
        """[edges, 2]: source and id."""
        return self.partition.array(f"{self.edge_type.id}/edges")[self.start : self.stop]

    @cached_property
    def columns(self) -> Array:
        colptr = self.partition.array(f"{self.edge_type.id}/colptr")
        csc.columns_of(colptr, self.start, columns := np.empty(len(self), colptr.dtype))
        return columns

    @property
    def src(self) -> Array:
        return self.pairs[:, 0]

    @property
    def ids(self) -> Array:
        return self.pairs[:, 1]

    @cached_property
    def dst(self) -> Array:
        return self.partition.nodes(self.edge_type, self.columns)

    def listed(self, is_kept: Array) -> Array:
        """[edges, 3]: the id, source and destination of the kept ones."""
        kept = np.flatnonzero(is_kept)
        dst = self.partition.nodes(self.edge_type, self.columns[kept])
        return np.stack([self.ids[kept], self.src[kept], dst], 1)

    def hidden(self) -> Array:
        """Whether a view hides each edge."""
        hidden = np.zeros(len(self), np.bool_)
        if (bits := self.partition.get(self.edge_type, "hidden")) is not None:
            own_bytes = bits[self.start // 8 : -(-self.stop // 8)]
            hidden = np.unpackbits(own_bytes, count=len(self), bitorder="little").view(np.bool_)
        if len(rules := self.partition.rules(self.edge_type)):
            augment.mark_dropped(rules, self.pairs, self.dst, hidden)
        return hidden


def runs(partition: Partition, edge_type: EdgeType, numbers: slice = slice(None)) -> Iterator[Run]:
    """All runs, or those with these numbers. Even without edges there is one."""
    count = partition.num_edges(edge_type)
    for start in range(0, max(count, 1), RUN_EDGES)[numbers]:
        stop_if_called_off()
        yield Run(partition, edge_type, start, min(start + RUN_EDGES, count))
