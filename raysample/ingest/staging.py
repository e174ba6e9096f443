"""From inputs to chunks whose keys all have ids: reading, numbering and following references."""

import itertools
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from raysample.ingest import codes, numbering
from raysample.ingest.chunks import Chunk, read_batch, save, write_batches
from raysample.ingest.inputs import Input
from raysample.ingest.names import means
from raysample.ingest.npy import NpyFile
from raysample.ingest.numbering import Numbering
from raysample.ingest.precedent import SPELLINGS
from raysample.ingest.reader import Reader
from raysample.ingest.roles import Roles
from raysample.ingest.rows import InputError, Rows, merged, shown
from raysample.ingest.runner import Runner
from raysample.ingest.spec import ROW_NUMBER, EdgeTable, GraphSpec, NodeTable
from raysample.ingest.values import has_codes, is_string
from raysample.kernels.jit import Array
from raysample.store import times
from raysample.store.location import Location
from raysample.store.schema import Remark, TimeKind

_GROUP = 4  # chunks whose distinct keys one task finds


@dataclass
class Staged:
    """A table in chunks."""

    title: str
    roles: Roles
    chunks: list[Chunk]
    npy: NpyFile | None = None
    remarks: list[Remark] = field(default_factory=list)
    options: dict[str, str | bool] = field(default_factory=dict)  # as in an `Origin`

    @classmethod
    def of(cls, given: Input, chunks: list[Chunk]) -> Staged:
        spellings = {name: getattr(given.spec, name) for name in SPELLINGS}
        options = {name: value for name, value in spellings.items() if value is not None}
        return cls(given.title, given.roles, chunks, given.npy, options=options)

    @property
    def count(self) -> int:
        return sum(chunk.count for chunk in self.chunks)

    def all_remarks(self) -> tuple[Remark, ...]:
        return merged([*(r for chunk in self.chunks for r in chunk.remarks), *self.remarks])

    def types(self, column: str) -> set[pa.DataType]:
        """Those that the column has in any chunk with rows."""
        schemas = (chunk.schema for chunk in self.chunks if chunk.count)
        return {schema.field(column).type for schema in schemas if column in schema.names}

    def check_has_rows(self) -> None:
        if not self.count:
            skipped = [f"; {r.example}: {r.text}" for r in self.all_remarks() if r.skipped]
            raise InputError(
                f"'{self.title}' has no {'good ' * bool(skipped)}rows{''.join(skipped)}"
            )


@dataclass(frozen=True)
class Nodes:
    """What edges need to know of a node type."""

    name: str
    numbering: Numbering
    time_keys: Array | None = None  # by id
    is_closed: bool = False  # of a store's nodes: whether only a node table can add to them

    def ids(self, rows: Rows, column: str, name: str) -> Array:
        """The ids of the keys in a column that the user calls `name`."""
        ids = self.numbering.ids(keys := rows.columns[column])
        problem, known = f"{name!r} is not in the node table of {self.name!r}", self.numbering.keys
        if known is not None and is_string(known):
            problem += f", whose keys are text such as {shown(known[0].as_py())}"
        rows.reject(ids < 0, problem, keys)
        return ids


class Edges(NamedTuple):
    key: tuple[str, str, str]
    table: Staged
    mirrored: bool  # within this type
    has_reverse: bool  # a `rev_` type

    @classmethod
    def of(cls, spec: EdgeTable, given: Input, table: Staged, reverse: bool) -> Edges:
        undirected = spec.undirected or given.source.banner.is_symmetric
        mirrored = undirected and spec.src_type == spec.dst_type
        return cls(spec.edge_key, table, mirrored, (undirected or reverse) and not mirrored)


class Lookup(NamedTuple):
    column: str
    name: str
    nodes: Nodes


@dataclass
class Staging:
    runner: Runner
    scratch: Location
    skip_bad: bool
    time_kind: TimeKind | None = None  # before `load`: that of the store to append to
    known: dict[str, Nodes] = field(default_factory=dict)  # that store's nodes
    nodes: dict[str, Nodes] = field(default_factory=dict)
    node_tables: dict[str, Staged] = field(default_factory=dict)
    edges: list[Edges] = field(default_factory=list)

    def load(self, spec: GraphSpec, nodes: dict[str, Input], edges: list[Input]) -> None:
        owners = [codes.of_nodes(name, cast(NodeTable, own.spec)) for name, own in nodes.items()]
        tables = self._read_all(
            [*nodes.values(), *edges], [*owners, *map(codes.of_edges, spec.edges)]
        )
        self.node_tables, edge_tables = dict(zip(nodes, tables)), tables[len(nodes) :]
        self.time_kind = kind_of_times([*self.node_tables.values(), *edge_tables], self.time_kind)
        self.nodes = {name: known for name, known in self.known.items() if known.is_closed}
        for name in dict.fromkeys([*spec.time_order(), *nodes]):
            if name in nodes:
                self._number_table(name, cast(NodeTable, nodes[name].spec))
        for table, own, staged in zip(spec.edges, edges, edge_tables):
            self._add_edges(table, own, staged, spec.reverse)
        for name, node_table in spec.nodes.items():
            self._add_references(name, node_table, spec.reverse)
        for name in spec.node_types():
            if name not in self.nodes:
                self._number_ends(name)
        self.nodes = {name: self.nodes[name] for name in spec.node_types()}

    def _read_all(self, inputs: list[Input], owners: list[dict[str, codes.Owner]]) -> list[Staged]:
        tables = [self._read(given) for given in inputs]
        stored = {name: known.numbering.keys for name, known in self.known.items()}
        coded = [name for name, keys in stored.items() if keys is not None and has_codes(keys)]
        misread = codes.misread_columns(owners, [table.chunks for table in tables], coded)
        return [
            self._read(given, columns) if columns else table
            for given, table, columns in zip(inputs, tables, misread)
        ]

    def _read(self, given: Input, coded: frozenset[str] = frozenset()) -> Staged:
        readers = [
            Reader(
                given.spec,
                replace(source, pieces=[piece]),
                roles,
                self.skip_bad,
                split,
                given.keeps_positions,
                share_of_cores=1 / len(given.members) if source.is_text else 0,
                coded=coded,
            )
            for source, roles, split in given.members
            for piece in source.pieces
        ]
        title, is_here = f"Reading {given.title.rsplit('/', 1)[-1]}", given.source.file is None
        found = self.runner.map(title, _chunks, readers, self.scratch, here=is_here)
        chunks = [chunk for some in found for chunk in some]
        table = Staged.of(given, chunks)
        num_read, banner = sum(chunk.num_read for chunk in chunks), given.source.banner
        if banner.num_rows not in (None, num_read):
            fix = "" if banner.shape else ". If its first row is an edge, pass --no-header."
            raise InputError(
                f"'{table.title}' is cut off or damaged: it announces {banner.num_rows:,} entries "
                f"and has {num_read:,}{fix}"
            )
        if given.npy and given.npy.count != num_read:
            raise InputError(
                f"'{given.npy.file}' has {given.npy.count:,} rows, but there are {num_read:,} nodes"
            )
        table.check_has_rows()
        marks = {mark for chunk in chunks for mark in chunk.separators}
        for at, mark in sorted(marks) if given.spec.list_separator is None else ():
            if (at, "|") not in marks:
                name = given.roles["lists"][at]
                raise InputError(
                    f"The lists {name!r} in '{table.title}' have {mark!r} and no '|'. Pass "
                    f"--list-separator {mark!r}, or --list-separator '|' if each is a single item."
                )
        return table

    def _screen(self, table: Staged, lookups: list[Lookup]) -> None:
        """Ids follow from the counts of good rows, so rows to skip must go before any is given."""
        if self.skip_bad and lookups:
            shared = lookups, self.scratch
            table.chunks = self.runner.map("Checking keys", _screened, table.chunks, shared)
            table.check_has_rows()

    def _number_table(self, name: str, spec: NodeTable) -> None:
        table, parent = self.node_tables[name], None
        if table.roles["key"] == (ROW_NUMBER,):
            self._add_row_numbers(table, self.known.get(name))
        if spec.time_from:
            at = list(spec.references).index(spec.time_from)
            target = self.nodes[spec.references[spec.time_from]]
            parent = Lookup(f"references/{at}", table.roles["references"][at], target)
            self._screen(table, [parent])
        keys = (chunk.read(["key"])["key"] for chunk in table.chunks)
        numbered = numbering.number(keys, pa.string() in table.types("key"))
        table.remarks += numbered.remarks
        if numbered.count < table.count:
            self._reject_repeats(table, numbered, spec)
        time_keys, known = None, self.known.get(name)
        numbered = known.numbering.followed_by(numbered, repr(name)) if known else numbered
        if parent or "time" in table.roles:
            time_keys = np.empty(numbered.count, np.int64)
            if known and known.time_keys is not None:
                time_keys[: len(known.time_keys)] = known.time_keys
            shared = numbered, parent, self.time_kind
            for ids, own in self.runner.map("Dating nodes", _node_times, table.chunks, shared):
                time_keys[ids] = own
        self.nodes[name] = Nodes(name, numbered, time_keys)

    def _add_row_numbers(self, table: Staged, known: Nodes | None) -> None:
        """As the keys. Those of an append go on after the store's last."""
        first = 0
        if known and known.numbering.count:
            first = known.numbering.keys_of(np.array([known.numbering.count - 1]))[0].as_py()
            if not isinstance(first, int):
                raise InputError(f"The store's keys of {known.name!r} are text, not row numbers")
            first += 1
        starts = itertools.accumulate((chunk.num_read for chunk in table.chunks), initial=first)
        items = list(zip(table.chunks, starts))
        table.chunks = self.runner.map("Numbering rows", _with_row_numbers, items, self.scratch)

    def _reject_repeats(self, table: Staged, numbered: Numbering, spec: NodeTable) -> None:
        """If the key is so only by its position, the rows may be good and the key wrong."""
        is_sure = spec.key is not None or means(table.roles["key"][0], "key")
        fix = (
            ""
            if is_sure
            else f"If that is not the key, name it with --key, or pass --key {ROW_NUMBER}."
        )
        seen = np.zeros(numbered.count, np.bool_)
        for at, chunk in enumerate(table.chunks):
            rows = chunk.rows(self.skip_bad)
            ids = numbered.ids(rows.columns["key"])
            is_first = np.zeros(len(ids), np.bool_)
            is_first[np.unique(ids, return_index=True)[1]] = True
            problem = f"the key {table.roles['key'][0]!r} is a duplicate of an earlier row's"
            rows.reject(~is_first | seen[ids], problem, rows.columns["key"], fix)
            seen[ids] = True
            table.chunks[at] = chunk.without_bad(rows, self.scratch)

    def _add_edges(self, spec: EdgeTable, given: Input, table: Staged, reverse: bool) -> None:
        ends = {"src": spec.src_type, "dst": spec.dst_type}
        known = [(end, self.nodes[name]) for end, name in ends.items() if name in self.nodes]
        self._screen(table, [Lookup(end, table.roles[end][0], nodes) for end, nodes in known])
        self.edges.append(Edges.of(spec, given, table, reverse))

    def _add_references(self, name: str, spec: NodeTable, reverse: bool) -> None:
        nodes = self.node_tables[name]
        for at, (given, target) in enumerate(spec.references.items()):
            column = nodes.roles["references"][at]
            shared = f"references/{at}", column, given in spec.optional, self.scratch, self.skip_bad
            chunks = self.runner.map(f"Following {column}", _references, nodes.chunks, shared)
            table = Staged(nodes.title, {"src": nodes.roles["key"], "dst": (column,)}, chunks)
            if table.count:
                self._screen(table, [Lookup("dst", column, self.nodes[target])])
            self.edges.append(Edges((name, given, target), table, False, reverse))

    def _number_ends(self, name: str) -> None:
        """A type without a node table has the keys that its edges have."""
        found, is_text = [], False
        for key, table, _, _ in self.edges:
            if ends := [end for end, own in (("src", key[0]), ("dst", key[2])) if own == name]:
                chunks, last = [chunk for chunk in table.chunks if chunk.count], table
                groups = [chunks[at : at + _GROUP] for at in range(0, len(chunks), _GROUP)]
                found += self.runner.map("Finding keys", _distinct, groups, (ends, self.scratch))
                is_text |= any(pa.string() in table.types(end) for end in ends)
        numbered = numbering.number((read_batch(file, 0)["key"] for file in found), is_text)
        last.remarks += numbered.remarks
        if known := self.known.get(name):
            numbered = known.numbering.followed_by(numbered, repr(name))
        self.nodes[name] = Nodes(name, numbered)


def kind_of_times(tables: list[Staged], stored: TimeKind | None) -> TimeKind | None:
    examples = {
        chunk.schema.field("time").type: f"{chunk.place} {chunk.first_number}"
        for table in tables
        for chunk in reversed(table.chunks)
        if chunk.count and "time" in chunk.schema.names
    }
    if len(examples) > 1 and (dates := examples.pop(pa.timestamp("ns"), None)):
        raise InputError(
            f"Times must be all dates or all numbers, but are dates at {dates} and numbers at "
            f"{examples.popitem()[1]}"
        )
    empty = [np.asarray(pa.array([], own)) for own in examples]
    kind = times.common_kind(empty, "time") if empty else stored
    if stored not in (None, kind) and (stored, kind) != ("float", "integer"):
        raise InputError(
            f"The store's times are of the kind {stored}, but those at {examples.popitem()[1]} are "
            f"of the kind {kind}"
        )
    return stored or kind


def time_keys_of(values: pa.Array, kind: TimeKind) -> Array:
    return times.to_keys(np.asarray(values), kind, "time")


def _chunks(scratch: Location, reader: Reader) -> list[Chunk]:
    return reader.chunks(scratch)


def _with_row_numbers(scratch: Location, item: tuple[Chunk, int]) -> Chunk:
    chunk, start = item
    rows = chunk.rows(skip_bad=False)
    rows.columns["key"] = pa.array(start + np.asarray(rows.columns["position"]))
    saved = save(rows, scratch)
    return replace(chunk, file=saved.file, schema=saved.schema)


def _screened(shared: tuple[list[Lookup], Location], chunk: Chunk) -> Chunk:
    (lookups, scratch), rows = shared, chunk.rows(skip_bad=True)
    for column, name, nodes in lookups:
        rows.reject(rows.columns[column].is_null(), f"{name!r} is missing")
        nodes.ids(rows, column, name)
    return chunk.without_bad(rows, scratch)


def _node_times(
    shared: tuple[Numbering, Lookup | None, TimeKind], chunk: Chunk
) -> tuple[Array, Array]:
    (numbered, parent, kind), rows = shared, chunk.rows(skip_bad=False)
    ids = numbered.ids(rows.columns["key"])
    if not chunk.count:
        return ids, ids
    if parent is None:
        return ids, time_keys_of(rows.columns["time"], kind)
    rows.reject(rows.columns[parent.column].is_null(), f"{parent.name!r} is missing")
    parent_ids = parent.nodes.ids(rows, parent.column, parent.name)
    return ids, cast(Array, parent.nodes.time_keys)[parent_ids]


def _references(shared: tuple[str, str, bool, Location, bool], chunk: Chunk) -> Chunk:
    """A chunk of nodes as the edges of one of its foreign keys."""
    column, name, is_optional, scratch, skip_bad = shared
    rows = chunk.rows(skip_bad)
    rows.columns = {"src": rows.columns["key"], "dst": rows.columns[column]}
    is_null = np.asarray(rows.columns["dst"].is_null())
    if is_optional:
        rows.note(rows.numbers[is_null], f"rows without a {name!r}, and so without its edge")
        rows.good &= ~is_null
    rows.reject(is_null, f"{name!r} is missing, and is not listed as 'optional'")
    return save(rows, scratch)


def _distinct(shared: tuple[list[str], Location], chunks: list[Chunk]) -> Location:
    ends, scratch = shared
    keys = numbering.distinct([own for chunk in chunks for own in chunk.read(ends).values()])
    batch = pa.record_batch({"key": keys})
    return write_batches(scratch, batch.schema, [batch])
