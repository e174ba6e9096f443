"""What the hop loop asks of the partitions for one hop, and how they answer."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from raysample.kernels import augment, book, buffers, columns, hop, labor, pairs, ragged
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.kernels.sieve import Sieve
from raysample.kernels.walk import Drawn
from raysample.sampling.numbering import distinct
from raysample.store.capacity import MEMORY, TooLargeError
from raysample.store.edges import sort_by_column
from raysample.store.manifest import StoreError, damage
from raysample.store.mapping import Stored
from raysample.store.partition import EDGE_ARRAYS, Partition
from raysample.store.schema import Direction, EdgeType

_ARRAYS = ("colptr", *EDGE_ARRAYS, "hidden")  # as `columns`
NO_TIMES, _NO_SPANS = np.empty(0, np.int64), np.empty((0, 2), np.int64)
NO_PLACES = np.empty(0, np.int64)
_ROOMY_FANOUT = 64  # up to here, room for full fan-outs is cheaper than counting the edges first
_SIFTED_EDGES = 16  # for each node: a first guess
_UNSIFTED_EDGES = 1 << 18  # besides those: room for a long column before it is sifted
_LONG_COLUMNS = 256  # edges on average, from which it pays to look for pairs that share a column
EDGE_BYTES = 32  # that a drawn edge takes, on its way into a batch and there


class Banned(NamedTuple):
    """The sources from which each node of a frontier must draw no edge."""

    types: Array  # bool [edge types]: which ones hide pairs
    spans: Array  # int64 [n, 2]: each node's range of `sources`
    sources: Array  # index, sorted within a range; or there `~id` of single edges


class Normed(NamedTuple):
    """The answer to a query with `shared`: a `Drawn`, and a factor for each of its edges."""

    ptr: Array
    sources: Array
    edge_ids: Array
    norms: Array  # float32


class Query(NamedTuple):
    """Draw in-edges for each of a frontier's `n` nodes. Times are keys, and may be empty."""

    fanouts: Array  # int64 [edge types]
    nodes: Ragged  # index, with equally many rows for each edge type
    keys: Array  # int64 [n]: for the draws, or for the sieve
    latest: Array  # int64 [n]: the latest visible time
    after: Array  # int64 [n]: only later times are visible
    replace: bool
    last: bool
    weighted: bool
    banned: Banned | None
    sieve: Sieve | None  # sources that it rejects may be left out
    places: Array = NO_PLACES  # int64 [n], once they are looked up, in a store with an order
    room: int = MEMORY  # the bytes that the edges may take
    shared: bool = False  # layer-neighbor sampling, which knows no `replace`, `last`, bans or sieve
    direction: Direction = "forward"  # the edge types are those of `Schema.facing`

    @property
    def locations(self) -> Array:
        """What the partition book splits: the nodes' places, or their ids."""
        return self.places if len(self.places) else self.nodes.values

    def take(self, entries: Array) -> "Query":
        """Some nodes, in ascending order."""
        keys, latest, after, places = (
            buffers.take(values, entries) if len(values) else values
            for values in (self.keys, self.latest, self.after, self.places)
        )
        values, ptr = self.nodes
        nodes = Ragged(buffers.take(values, entries), entries.searchsorted(ptr))
        if banned := self.banned:
            banned = banned._replace(spans=buffers.take(banned.spans, entries))
        return self._replace(
            nodes=nodes, keys=keys, latest=latest, after=after, banned=banned, places=places
        )

    def entries(self) -> list[slice]:
        """Each edge type's nodes."""
        bounds = self.nodes.ptr[:: (len(self.nodes.ptr) - 1) // len(self.fanouts)].tolist()
        return list(map(slice, bounds, bounds[1:]))


class Columns:
    """The edges in the partitions that this process has mapped."""

    def __init__(self, partitions: Sequence[Partition]) -> None:
        self._partitions = partitions  # the tables only borrow their memory
        self._schema = schema = (first := partitions[0]).schema
        self._tables = np.zeros((len(schema.edge_types), first.parts, columns.FIELDS), np.int64)
        # By edge type id and partition: `colptr` and the edges' arrays, while any has a guard
        # that must be told of reads.
        self.unsettled: dict[str, dict[int, list[Stored]]] = {}
        for table, edge_type in zip(self._tables, schema.edge_types):
            for partition in partitions:
                arrays = [partition.stored.get(f"{edge_type.id}/{name}") for name in _ARRAYS]
                addresses = [0 if one is None else one.unchecked.ctypes.data for one in arrays]
                table[partition.index] = *addresses, partition.num_edges(edge_type)
                if any(one and one.guard and not one.guard.is_settled for one in arrays):
                    guarded = [one for one in arrays if one is not None]
                    self.unsettled.setdefault(edge_type.id, {})[partition.index] = guarded
        self.rules = {t.id: first.rules(t) for t in schema.edge_types}  # of a view
        self._rules, rules_ptr = Ragged.of(list(self.rules.values()))
        self._adds_edges = augment.ADD_EDGES in self._rules[:, augment.KIND]
        num_sources = schema.node_counts[schema.end_numbers[:, 0]]
        timed = [t.timed for t in schema.edge_types]
        types = np.stack([num_sources, timed, rules_ptr[:-1], rules_ptr[1:]], 1)
        self.arrays = self._tables, types, self._rules  # as `draw_edges` takes them
        self._has = {
            name: np.array([f"{t.id}/{name}" in first.stored for t in schema.edge_types])
            for name in ("earliest", "weight", "hidden")
        }
        self._in_view = self._has["hidden"] | (np.diff(rules_ptr) > 0)
        self.is_view = self._in_view.any()

    def _prepare(self, edge_type: EdgeType, locations: Array) -> None:
        """Tell the guards which columns will be read."""
        if not (unsettled := self.unsettled.get(edge_type.id)):
            return
        parts = self._partitions[0].parts
        for part, positions in book.split(locations, parts).items():
            if (arrays := unsettled.get(part)) is None:
                continue
            columns = np.unique(book.rows_of(locations.take(positions), parts))
            starts, stops = np.split(arrays[0].take(np.concatenate([columns, columns + 1])), 2)
            for guard in filter(None, (stored.guard for stored in arrays[1:])):
                guard.before(starts, stops)
            if all(stored.guard is None or stored.guard.is_settled for stored in arrays):
                unsettled.pop(part, None)
        if not unsettled:
            self.unsettled.pop(edge_type.id, None)

    def draw(self, query: Query) -> Drawn:
        if self.unsettled:
            for edge_type, entries in zip(self._schema.edge_types, query.entries()):
                self._prepare(edge_type, query.locations[entries])
        count, filters, fanouts = len(query.keys), self._filters(query), query.fanouts.tolist()
        ptr, most = buffers.empty(count + 1, np.int64), query.room // EDGE_BYTES
        room = count * max(fanouts) if 0 <= min(fanouts) <= max(fanouts) <= _ROOMY_FANOUT else 0
        if query.sieve:
            room = _SIFTED_EDGES * count + _UNSIFTED_EDGES
        elif query.shared:  # a fan-out is only the expected number of edges
            room += room // 4
        asked = query.fanouts, *query.nodes, query.places, query.keys, query.latest, query.after
        while True:
            room = min(room, most)
            edges = buffers.empty((2, room), self._schema.index_dtype)
            if query.shared:
                norms = buffers.empty(room, np.float32)
                total = labor.draw_shared(*self.arrays, *asked, filters, ptr, edges, norms)
            else:
                total = hop.draw_edges(
                    *self.arrays, *asked, query.replace, query.last, filters, query.sieve, ptr,
                    edges,
                )  # fmt: skip
            if total < 0:
                raise _damage(self._schema.edge_types[~total])
            if total <= room:
                drawn = Drawn(ptr, edges[0, :total], edges[1, :total])
                return cast(Drawn, Normed(*drawn, norms[:total])) if query.shared else drawn
            if total > most and (room == most or not query.sieve):  # a sieve's total is a guess
                raise too_many_edges(total)
            room = total

    def _filters(self, query: Query) -> hop.Filters | None:
        """None, if every edge in a node's span may be drawn, with equal chance."""
        if not (self.is_view or query.weighted or query.banned or len(query.after)):
            return None
        ways = hop.FILTERED * (
            self._in_view | query.banned.types if query.banned else self._in_view
        )
        if query.weighted:
            ways += hop.BY_WEIGHT * self._has["weight"]
        if len(query.after):
            ways += hop.BY_EARLIEST * self._has["earliest"]
        if not np.count_nonzero(ways):
            return None
        nodes = query.nodes.values
        _, spans, banned = query.banned or (None, _NO_SPANS, np.empty(0, nodes.dtype))
        added = Ragged(np.empty((0, 2), nodes.dtype), NO_TIMES)
        if self._adds_edges:
            own = zip(self._schema.edge_types, query.entries())
            added = ragged.stack([self._partitions[0].added(t, nodes[at]) for t, at in own])
        return hop.Filters(ways, spans, banned, added.ptr, added.values)

    def _table(self, edge_type: EdgeType) -> Array:
        return self._tables[self._schema.edge_numbers[edge_type.id]]

    def spans(
        self,
        edge_type: EdgeType,
        nodes: Array,
        places: Array,
        latest: Array = NO_TIMES,
        rules: Array | None = None,
    ) -> Array:
        """The nodes' columns, as in `kernels.columns`, checked and ready to be read."""
        self._prepare(edge_type, places if len(places) else nodes)
        spans = buffers.empty((len(nodes), 3), np.int64)
        rules = self._rules[:0] if rules is None else rules
        if not hop.find_spans(
            self._table(edge_type), rules, nodes, places, latest, latest[:0], spans
        ):
            raise _damage(edge_type)
        return spans

    def are_linked(
        self, edge_type: EdgeType, src: Array, dst: Array, places: Array, latest: Array
    ) -> Array:
        """Whether each pair has a visible edge. `places` are those of `dst`, as in a `Query`."""
        table, rules = self._table(edge_type), self.rules[edge_type.id]
        spans = self.spans(edge_type, dst, places, latest, rules)
        linked = np.zeros(len(src), np.bool_)
        if (spans[:, columns.STOP] - spans[:, columns.START]).sum() > _LONG_COLUMNS * len(dst):
            nodes, numbers = distinct(dst, self._schema.ends(edge_type.key)[1].count)
            ptr, order = sort_by_column(numbers, numbers, 1, len(nodes), np.int64)
            pairs.settle_shared_columns(table, spans, rules, src, ptr, order[:, 1], linked)
        pairs.are_linked(table, spans, rules, src, linked)
        if self._adds_edges:
            added = self._partitions[0].added(edge_type, dst)
            asked = added.row_of_each()
            linked[asked[added.values[:, 0] == src[asked]]] = True
        return linked

    def edges_between(self, edge_type: EdgeType, src: Array, dst: Array, places: Array) -> Array:
        """int64 [n, 2]: for each stored edge of these pairs, its pair's position and its id."""
        table, spans, room = (
            self._table(edge_type),
            self.spans(edge_type, dst, places),
            4 * len(dst),
        )
        while True:
            found = np.empty((room, 2), np.int64)
            if (count := pairs.edges_between(table, spans, src, found)) <= room:
                return found[:count]
            room = count


def _damage(edge_type: EdgeType) -> StoreError:
    return damage(f"The edges of {edge_type.key}")


def too_many_edges(count: int) -> TooLargeError:
    return TooLargeError(int(count) * EDGE_BYTES, "'num_neighbors' or 'batch_size'")


def draw_by_owner(
    query: Query, parts: int, ask: Callable[[dict[int, Query]], dict[int, Drawn]]
) -> Drawn:
    """Put one request to each partition, and its answers back into frontier order."""
    shares = book.split(query.locations, parts)
    answers = ask({part: query.take(entries) for part, entries in shares.items()})
    return merged(query, list(shares.values()), [answers[part] for part in shares])


def merged(query: Query, shares: Sequence[Array], answers: Sequence[Drawn]) -> Drawn:
    """The answer to a query, from those for each share of its nodes."""
    ptr = buffers.empty(len(query.keys) + 1, np.int64)
    for entries, answer in zip(shares, answers):
        ragged.scatter_sizes(answer.ptr, entries, ptr)
    ragged.add_up(ptr)
    if int(ptr[-1]) * EDGE_BYTES > query.room:
        raise too_many_edges(ptr[-1])
    whole = Drawn(ptr, *buffers.empty((2, ptr[-1]), query.nodes.values.dtype))
    if query.shared:
        whole = cast(Drawn, Normed(*whole, buffers.empty(ptr[-1], np.float32)))
    for entries, answer in zip(shares, answers):
        for values, out in zip(answer[1:], whole[1:]):
            ragged.scatter_runs(values, answer.ptr, entries, out, ptr)
    return whole
