"""Each source's distinct destinations, in the order in which it first met them.

The destinations before a time are then the first so many of the source's column. A store with
out-edges holds these columns. For any other graph, and for a view, they take one pass.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from raysample.kernels import book, csc, turning
from raysample.kernels.jit import Array
from raysample.kernels.ragged import offsets
from raysample.sampling import out_edges
from raysample.sampling.partitions import LocalPartitions, Partitions
from raysample.sampling.splits import ask_runs
from raysample.store.manifest import damage
from raysample.store.mapping import Stored
from raysample.store.schema import EdgeType


class _Columns(NamedTuple):
    """Those of one partition's sources."""

    colptr: Stored
    dst: Stored
    time: Stored  # keys: of each pair's first edge, or of the later end if that is later


class Spans(NamedTuple):
    """For each of some links, where its source's earlier destinations lie."""

    owners: Array  # the partitions
    starts: Array
    counts: Array


def _array_names(edge_type: EdgeType) -> list[str]:
    return [f"{edge_type.id}/history/{name}" for name in _Columns._fields]


def history_arrays(
    partitions: Partitions, edge_type: EdgeType, part: int, turned: dict[str, Array]
) -> dict[str, Array]:
    """One partition's, from its arrays of out-edges."""
    schema, prefix = partitions.schema, partitions.schema.turned(edge_type).id
    colptr, edges = turned[f"{prefix}/colptr"], turned[f"{prefix}/edges"]
    sources, destinations = schema.ends(edge_type.key)
    is_first = np.empty(len(edges), np.bool_)
    turning.mark_firsts(colptr, edges, np.full(destinations.count, -1, colptr.dtype), is_first)
    colptr = offsets(is_first)[colptr].astype(colptr.dtype)
    times = [turned[f"{prefix}/time"][is_first]] if f"{prefix}/time" in turned else []
    if sources.timed:
        keys = partitions.ask(LocalPartitions.array, {part: (f"{sources.id}/time",)})[part]
        times.append(np.repeat(keys, np.diff(colptr)))
    latest = np.maximum(times[0], times[-1])
    return dict(zip(_array_names(edge_type), (colptr, edges[is_first, 0], latest)))


@dataclass(frozen=True, eq=False)
class History:
    edge_type: EdgeType
    columns: tuple[Any, ...]  # for each partition: shared `_Columns`, or None if it stores them

    @classmethod
    def of(cls, partitions: Partitions, edge_type: EdgeType, is_view: bool) -> "History":
        if partitions.schema.out_edges and not is_view:
            return cls(edge_type, (None,) * partitions.parts)
        pieces, columns = ask_runs(partitions, edge_type, out_edges.turned_records, is_view), []
        for part, turned in enumerate(out_edges.by_source(partitions, edge_type, pieces)):
            arrays = history_arrays(partitions, edge_type, part, turned)
            columns.append(partitions.share(_Columns(*map(Stored, arrays.values()))))
        return cls(edge_type, tuple(columns))

    def spans(self, partitions: Partitions, src: Array, latest: Array) -> Spans:
        """The destinations that each source has met by the time whose key is in `latest`."""
        (places,) = partitions.places([(partitions.schema.ends(self.edge_type.key)[0].id, src)])
        owners, rows = (f(places, partitions.parts) for f in (book.owners_of, book.rows_of))
        found = self._ask(
            partitions, _spans, np.empty((len(src), 2), np.int64), owners, rows, latest
        )
        return Spans(owners, found[:, 0], found[:, 1])

    def members(self, partitions: Partitions, spans: Spans, links: Array, ranks: Array) -> Array:
        """The destination of each rank, in the span of the link beside it."""
        found = np.empty(len(links), np.int64)
        self._ask(partitions, _members, found, spans.owners[links], spans.starts[links] + ranks)
        count = partitions.schema.ends(self.edge_type.key)[1].count
        if len(found) and not 0 <= found.min() <= found.max() < count:
            raise damage(f"The earlier destinations of {self.edge_type.key}")
        return found

    def _ask(
        self,
        partitions: Partitions,
        function: Callable[..., Array],
        out: Array,
        owners: Array,
        *arrays: Array,
    ) -> Array:
        """Fill `out` with `function(columns, *arrays)`, each row from its owner."""
        shares = book.split(owners, partitions.parts)
        questions = {
            part: (function, self.edge_type.id, self.columns[part], *(a[at] for a in arrays))
            for part, at in shares.items()
        }
        for part, answer in partitions.consult(_on_columns, questions).items():
            out[shares[part]] = answer
        return out


def _on_columns(
    local: LocalPartitions,
    function: Callable[..., Array],
    type_id: str,
    columns: _Columns | None,
    *arrays: Array,
) -> Array:
    if columns is None:
        stored, names = local.only.stored, _array_names(local.schema.edge_type_with_id(type_id))
        columns = _Columns(*(stored[name] for name in names))
    return function(columns, *arrays)


def _spans(columns: _Columns, rows: Array, latest: Array) -> Array:
    """int64 [rows, 2]: each column's start, and how many of its times are at most `latest`."""
    rows, stops = rows.astype(np.int64), np.empty(len(rows), np.int64)
    starts, ends = columns.colptr.take(rows), columns.colptr.take(rows + 1)
    if columns.time.guard:
        columns.time.guard.before(starts, ends)
    csc.points_by_time(columns.colptr.unchecked, columns.time.unchecked, rows, latest, stops)
    return np.stack([starts, stops - starts], 1)


def _members(columns: _Columns, positions: Array) -> Array:
    return columns.dst.take(positions)
