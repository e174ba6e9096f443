"""What the hop loop asks of the partitions for one edge type, and how they answer."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from raysample.kernels import augment, book, buffers, choose, columns, pairs, ragged
from raysample.kernels.jit import Array
from raysample.store.manifest import StoreError
from raysample.store.partition import Partition
from raysample.store.schema import EdgeType

_ARRAYS = ("colptr", "edges", "time", "earliest", "weight", "weight_sum", "hidden")  # as `columns`
_NO_TIMES, _NO_SPANS = np.empty(0, np.int64), np.empty((0, 2), np.int64)


class Query(NamedTuple):
    """Draw in-edges for each node of a frontier. Times are keys."""

    edge_type: str
    fanout: int
    nodes: Array  # index [n]
    keys: Array  # int64 [n]
    replace: bool = False
    last: bool = False
    weighted: bool = False
    latest: Array | None = None  # int64 [n]: the latest visible time
    after: Array | None = None  # int64 [n]: only later times are visible
    ban_spans: Array | None = None  # int64 [n, 2]: each node's range of `banned`
    banned: Array | None = None  # index: sources, sorted within a range, whose edges are hidden

    def take(self, entries: Array) -> "Query":
        names = ("nodes", "keys", "latest", "after", "ban_spans")
        own = {name: getattr(self, name) for name in names}
        return self._replace(**{k: v.take(entries, 0) for k, v in own.items() if v is not None})


class Drawn(NamedTuple):
    """Node `i` of a query drew the edges from `ptr[i]` to `ptr[i + 1]`."""

    ptr: Array  # int64 [n + 1]
    sources: Array  # index
    edge_ids: Array  # index


class Columns:
    """The edges of one type in the partitions that this process has mapped."""

    def __init__(self, partitions: Sequence[Partition], edge_type: EdgeType) -> None:
        schema = partitions[0].schema
        self._partitions = partitions  # the table only borrows their memory
        self._edge_type, self._num_sources = edge_type, schema.ends(edge_type.key)[0].count
        self._no_bans = np.empty(0, schema.index_dtype)
        self.table = np.zeros((partitions[0].parts, columns.FIELDS), np.int64)
        for partition in partitions:
            arrays = [partition.get(edge_type, name) for name in _ARRAYS]
            addresses = [0 if array is None else array.ctypes.data for array in arrays]
            self.table[partition.index] = *addresses, len(partition.arrays[f"{edge_type.id}/edges"])
        self._rules, self._first = partitions[0].rules(edge_type), partitions[0]
        self._in_view = len(self._rules) or partitions[0].get(edge_type, "hidden") is not None
        self._has_two_times = partitions[0].get(edge_type, "earliest") is not None

    def spans(self, nodes: Array, latest: Array | None, after: Array | None = None) -> Array:
        """Each node's in-edges whose time is in (after, latest]."""
        spans = buffers.empty((len(nodes), 3), np.int64)
        self._require(columns.locate(self.table, nodes, spans))
        if len(self._rules):
            augment.empty_dropped_columns(self._rules, nodes, spans)
        if latest is not None:
            columns.narrow(self.table, spans, latest, columns.STOP)
        if after is not None:
            columns.narrow(self.table, spans, after, columns.START)
        return spans

    def draw(self, query: Query) -> Drawn:
        spans, dtype = self.spans(query.nodes, query.latest, query.after), self._no_bans.dtype
        added, whole = self._first.added(self._edge_type, query.nodes), spans
        if len(added.ptr):
            whole = spans.copy()
            whole[:, columns.STOP] += added.sizes
        most, longest = columns.most_picks(whole, query.fanout, query.replace)
        picks, ptr = buffers.empty(most, np.int64), buffers.empty(len(spans) + 1, np.int64)
        common = self.table, spans, query.keys, query.fanout, query.replace, query.last
        after = query.after if self._has_two_times else None
        if self._in_view or query.weighted or query.banned is not None or after is not None:
            choose.choose_filtered(
                *common,
                query.weighted,
                _NO_TIMES if after is None else after,
                _NO_SPANS if query.ban_spans is None else query.ban_spans,
                self._no_bans if query.banned is None else query.banned,
                self._rules,
                added.ptr,
                added.values,
                longest,
                picks,
                ptr,
            )
        else:
            choose.choose_plain(*common, 2 * dtype.itemsize, longest, picks, ptr)
        total = int(ptr[-1])
        sources, edge_ids = buffers.empty(total, dtype), buffers.empty(total, dtype)
        self._require(columns.read_edges(picks[:total], sources, edge_ids, self._num_sources))
        return Drawn(ptr, sources, edge_ids)

    def are_linked(self, src: Array, dst: Array, latest: Array | None) -> Array:
        """Whether each pair has a visible edge."""
        linked, added = np.empty(len(src), np.bool_), self._first.added(self._edge_type, dst)
        pairs.are_linked(self.table, self.spans(dst, latest), self._rules, src, linked)
        if len(added.ptr):
            asked = added.row_of_each()
            linked[asked[added.values[:, 0] == src[asked]]] = True
        return linked

    def _require(self, sound: bool) -> None:
        if not sound:
            raise StoreError(
                f"The edges of {self._edge_type.key} are damaged; `raysample info --verify` "
                "names the file"
            )


def draw_by_owner(
    queries: Sequence[Query],
    parts: int,
    ask: Callable[[dict[int, list[Query]]], dict[int, list[Drawn]]],
) -> list[Drawn]:
    """Put one request to each partition, and its answers back into frontier order."""
    splits = [book.split(query.nodes, parts) for query in queries]
    requests: dict[int, list[Query]] = {}
    for query, split in zip(queries, splits):
        for part, entries in split.items():
            requests.setdefault(part, []).append(query.take(entries))
    answers = {part: iter(drawn) for part, drawn in ask(requests).items()}
    return [
        _merge(query, [(entries, next(answers[part])) for part, entries in split.items()])
        for query, split in zip(queries, splits)
    ]


def _merge(query: Query, shares: list[tuple[Array, Drawn]]) -> Drawn:
    sizes = buffers.empty(len(query.nodes), np.int64)
    for entries, drawn in shares:
        sizes[entries] = drawn.ptr[1:] - drawn.ptr[:-1]
    ptr = ragged.offsets(sizes)
    merged = Drawn(ptr, *(buffers.empty(ptr[-1], query.nodes.dtype) for _ in range(2)))
    for entries, drawn in shares:
        ragged.scatter_runs(drawn.sources, drawn.ptr, entries, merged.sources, ptr)
        ragged.scatter_runs(drawn.edge_ids, drawn.ptr, entries, merged.edge_ids, ptr)
    return merged
