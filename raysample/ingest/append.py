"""An append from files: the build's first passes, and then the rows go to `appending`."""

import dataclasses
import re
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from raysample.appending import additions, version
from raysample.appending.additions import Addition
from raysample.ingest import attributes, numbering, precedent
from raysample.ingest.assembly import Assembler
from raysample.ingest.plan import Plan
from raysample.ingest.rows import InputError, shown
from raysample.ingest.spec import GraphSpec
from raysample.ingest.staging import Nodes
from raysample.kernels import hashes
from raysample.kernels.jit import Array
from raysample.sampling.partitions import LocalPartitions, read_rows
from raysample.sampling.rows import Wanted
from raysample.store import narrow
from raysample.store.manifest import Manifest
from raysample.store.schema import ARROW, Column, EdgeType, NodeType, Origin, Schema
from raysample.store.writer import Draft


def check_types(spec: GraphSpec, schema: Schema) -> None:
    for key in (*spec.node_types(), *(table.edge_key for table in spec.edges)):
        if precedent.table_of(schema, key) is None:
            known = [t.key for t in schema.tables if type(t.key) is type(key)]
            raise InputError(
                f"The store has no type {key!r}: it has {known}. Name the table's types with "
                "--src-type, --edge-name, --dst-type and --node-type."
            )


def known_nodes(stored: LocalPartitions, names: list[str]) -> dict[str, Nodes]:
    """The store's nodes of these types."""
    found = {}
    for node_type in map(stored.schema.node_type, names):
        numbered, time_keys = numbering.Numbering(node_type.count), None
        if column := node_type.key_column:
            (rows,) = stored.fetch([_all_keys(node_type)])
            (shards,) = rows.shards.values()
            take = shards.take_arrow if column.dtype == ARROW else shards.take
            numbered = numbering.in_id_order(pa.array(take(rows.places)))
        if node_type.timed:
            time_keys = read_rows(stored, f"{node_type.id}/time", np.arange(node_type.count))
        is_closed = bool(node_type.columns)  # a new node of such a type needs a row
        found[node_type.key] = Nodes(node_type.key, numbered, time_keys, is_closed)
    return found


def _all_keys(node_type: NodeType) -> Wanted:
    is_text = node_type.key_column is not None and node_type.key_column.dtype == ARROW
    return Wanted(node_type.id, {f"{node_type.id}/keys": is_text}, np.arange(node_type.count))


@dataclasses.dataclass
class Append:
    """The plan's tables have ids of their own, and are matched with the store's by their keys."""

    draft: Draft
    old: Manifest
    stored: LocalPartitions
    plan: Plan
    force: bool

    def publish(self, inputs: tuple[str, ...]) -> Manifest:
        read, schema = self.plan.schema(), self.old.schema
        assembler, added, tables = self.plan.route(read, 1, self.draft), {}, []
        for new in read.tables:
            if (table := precedent.table_of(schema, new.key)) is None:
                raise InputError(f"The store has no type {new.key!r}, and an append adds none")
            ids, rows = self._rows(assembler, new, table)
            if isinstance(new, NodeType):
                added[table.id], table = self._nodes(new, table, ids, rows)
            else:
                added[table.id] = self._edges(assembler, new, table, rows)
            tables.append(_with_vocabularies(table, rows))
        self.plan.staging.scratch.files.delete_dir(self.plan.staging.scratch.path)
        schema = replace(schema.with_tables(tables), origins=self._origins(read))
        old = replace(self.old, schema=schema, inputs=(*self.old.inputs, *inputs))
        return version.publish(
            self.draft, old, self.stored, added, self.plan.staging.runner.progress
        )

    def _rows(
        self, assembler: Assembler, new: NodeType | EdgeType, table: NodeType | EdgeType
    ) -> tuple[Array, dict[str, tuple[Array, Column]]]:
        """The ids of the rows that were read, in order, and the attributes by stored name."""
        pieces = list(assembler.encoded(new, 0))
        ids = np.concatenate([np.empty(0, np.int64), *(some for some, _ in pieces)])
        order, schema, rows = np.argsort(ids), self.old.schema, {}
        stored_names = {attributes.WEIGHT: schema.weight_attr}
        stored_names |= dict.fromkeys(("time", "edge_time"), additions.time_name(schema, table))
        for name, column in new.columns.items() if pieces else ():
            values = np.concatenate([some[name] for _, some in pieces], dtype=column.dtype)
            name = stored_names.get(name) or name
            _check_names(
                column, table.columns.get(name), f"{name!r} of {additions.title(schema, table)}"
            )
            kept_as = table.columns[name].narrow if name in table.columns else None
            if kept_as and kept_as.is_exact and not self.force:
                _check_is_half(values, f"{name!r} of {additions.title(schema, table)}")
            rows[name] = values[order], column
        return ids[order], rows

    def _nodes(
        self, new: NodeType, table: NodeType, ids: Array, rows: dict[str, tuple[Array, Column]]
    ) -> tuple[Addition, NodeType]:
        """With the type as it will be, since keys that were the ids may be so no longer."""
        numbered, repeated = (
            self.plan.staging.nodes[new.key].numbering,
            int((ids < table.count).sum()),
        )
        fresh = {name: (values[repeated:], column) for name, (values, column) in rows.items()}
        addition = self._checked(table, new.count - table.count, fresh)
        if repeated:
            again = {name: (values[:repeated], column) for name, (values, column) in rows.items()}
            self._check_unchanged(table, ids[:repeated], again, numbered)
        key_column = table.key_column or numbered.column
        if key_column is None or not addition.count:
            return addition, table
        keys = numbered.keys_of(np.arange(table.count, new.count))
        keys = keys if key_column.dtype == ARROW else np.asarray(keys)
        return dataclasses.replace(addition, keys=keys), replace(table, key_column=key_column)

    def _check_unchanged(
        self, table: NodeType, ids: Array, rows: dict[str, Any], numbered: numbering.Numbering
    ) -> None:
        """A node table may list known nodes again, but what it says of them would be lost."""
        given = additions.checked(self.stored, table, len(ids), rows, force=True).columns
        for name in rows:
            stored, read = read_rows(self.stored, table.column_array(name), ids), given[name]
            differs = (stored != read) & ((stored == stored) | (read == read))  # NaN equals NaN
            if (changed := np.flatnonzero(differs.reshape(len(ids), -1).any(1))).size:
                key = numbered.keys_of(ids[changed[:1]])[0].as_py()
                raise InputError(
                    f"The node {shown(key)} is in the store already, with another {name!r}, as are "
                    f"{len(changed) - 1:,} more. An append changes no stored row: leave them out "
                    "of the node table, or replace the attribute with add_column."
                )

    def _edges(
        self, assembler: Assembler, new: EdgeType, table: EdgeType, rows: dict[str, Any]
    ) -> Addition:
        edges, count, mirrors = assembler.edge_list(new, 0), new.count, new.added_mirrors
        assert edges.ids is not None
        order = np.argsort(edges.ids, kind="stable")
        src, dst = (ends[order].astype(np.int64) for ends in (edges.src, edges.dst))
        if mirrors and precedent.is_undirected(self.old.schema, table) is None:
            as_given, turned_round = hashes.hash_pairs(src[:-mirrors], dst[:-mirrors])
            if as_given == turned_round:  # so the store's mirrors came from its files too
                count, mirrors = count - mirrors, 0
        rows = {name: (values[:count], column) for name, (values, column) in rows.items()}
        addition = self._checked(table, count, rows)
        return dataclasses.replace(addition, ends=(src[:count], dst[:count]), mirrors=mirrors)

    def _checked(self, table: NodeType | EdgeType, count: int, rows: dict[str, Any]) -> Addition:
        try:
            return additions.checked(self.stored, table, count, rows, self.force)
        except ValueError as error:
            raise InputError(str(error)) from None

    def _origins(self, read: Schema) -> tuple[Origin, ...]:
        """The first build's columns, with this one's sources and remarks."""
        found = {origin.table: origin for origin in self.old.schema.origins}
        for origin in self.plan.origins():
            id_ = precedent.table_of(self.old.schema, read.by_id[origin.table].key).id
            first = found.get(id_, replace(origin, table=id_, options={}))
            found[id_] = replace(first, source=origin.source, remarks=origin.remarks)
        return tuple(found.values())


def _with_vocabularies(table: Any, rows: dict[str, tuple[Array, Column]]) -> Any:
    grown = {name: replace(table.columns[name], labels=rows[name][1].labels) for name in rows}
    return replace(table, columns=table.columns | grown)


def _check_is_half(values: Array, what: str) -> None:
    if not np.array_equal(narrow.as_dtype(values, "float16"), values, equal_nan=True):
        raise InputError(
            f"{what} came as float16 and is stored so, but the new values have more digits. To "
            "round them, pass force=True (--force)."
        )


def _check_names(read: Column, stored: Column | None, what: str) -> None:
    """The same width is not enough. A position, or an `.npy` file's name, says nothing."""
    if stored is None:
        return
    if len(read.labels) != len(stored.labels):
        kinds = ["words" if column.labels else "numbers" for column in (read, stored)]
        if kinds[0] != kinds[1]:
            raise InputError(f"{what} holds {kinds[0]}, but the store's was made from {kinds[1]}")
    for names in zip(read.names, stored.names):
        is_unnamed = any(re.match(r"(?i)\d+([=\[]|$)|.*\.npy\[", name) for name in names)
        if not is_unnamed and len({name.strip().casefold() for name in names}) > 1:
            raise InputError(f"{what} would take {names[0]!r} where the store has {names[1]!r}")
