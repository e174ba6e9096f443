"""The store that is being written anew, read in stretches of bounded size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from raysample.kernels.jit import Array
from raysample.store.location import Location
from raysample.store.manifest import Manifest
from raysample.store.partition import Partition, visitor
from raysample.store.progress import Progress
from raysample.store.schema import ARROW, Column, EdgeType, NodeType, Schema

STRETCH_BYTES = 1 << 26
STRETCH_EDGES = 1 << 22


@dataclass(frozen=True)
class Source:
    folder: Location  # a local one
    manifest: Manifest
    progress: Progress

    @property
    def schema(self) -> Schema:
        return self.manifest.schema

    @cached_property
    def _visit(self) -> Callable[[int], Partition]:
        return visitor(self.folder, self.manifest)

    def partitions(self, title: str) -> Iterator[Partition]:
        """One at a time, so that only its pages count as this process's memory."""
        for index in self.progress.track(range(len(self.manifest.partitions)), title):
            yield self._visit(index)

    def edges(
        self, edge_type: EdgeType, title: str
    ) -> Iterator[tuple[Partition, slice, Array, Array]]:
        """Stretches of whole columns: their partition and edges, their nodes and degrees."""
        for partition in self.partitions(title):
            colptr = partition.array(f"{edge_type.id}/colptr")
            for columns in stretches(colptr, STRETCH_EDGES):
                ptr = colptr[columns.start : columns.stop + 1]
                nodes = partition.nodes(edge_type, np.arange(columns.start, columns.stop))
                yield partition, slice(int(ptr[0]), int(ptr[-1])), nodes, np.diff(ptr)

    def rows(
        self, table: NodeType | EdgeType, arrays: dict[str, Column], title: str
    ) -> Iterator[tuple[Array, dict[str, Any]]]:
        """Stretches of some of a table's arrays, with their ids. Python values come as Arrow."""
        step = max(STRETCH_BYTES // (8 + sum(column.row_size for column in arrays.values())), 1)
        for partition in self.partitions(title):
            ids = partition.ids(table)
            whole = {
                name: partition.values(name) if column.dtype == ARROW else partition.array(name)
                for name, column in arrays.items()
            }
            for start in range(0, max(len(ids), 1), step):
                rows = slice(start, start + step)
                yield ids[rows], {name: values[rows] for name, values in whole.items()}

    def degrees(self, edge_type: EdgeType) -> Array:
        """Each destination's number of in-edges."""
        found = np.empty(self.schema.ends(edge_type.key)[1].count, self.schema.index_dtype)
        for _, _, nodes, degrees in self.edges(edge_type, "Counting edges"):
            found[nodes] = degrees
        return found


def stretches(ptr: Array, size: int) -> list[slice]:
    """At least one run of whole rows, each with about `size` values, given the rows' offsets."""
    inner = np.unique(np.searchsorted(ptr, np.arange(size, ptr[-1], size, dtype=ptr.dtype)))
    return [slice(*pair) for pair in pairwise([0, *inner.tolist(), len(ptr) - 1])]
