"""The staged tables as a schema, and their way into the partitions."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from raysample.ingest import attributes, precedent
from raysample.ingest.assembly import Assembler
from raysample.ingest.attributes import Earlier, Encoding, Unknown
from raysample.ingest.routing import EdgeRouter, NodeRouter, Spill, Spiller
from raysample.ingest.rows import InputError
from raysample.ingest.staging import Edges, Staged, Staging
from raysample.locality import compression
from raysample.store.manifest import Manifest
from raysample.store.schema import (
    NODE,
    RELATION,
    EdgeType,
    Narrow,
    NodeType,
    Origin,
    Remark,
    Schema,
    Times,
)
from raysample.store.tally import manifest_of
from raysample.store.writer import Draft

_SORT_INDICES, _SORT_TIMES, _SORT_WEIGHTS = 6, 40, 24  # what sorting holds for each edge; bytes


@dataclass
class Plan:
    """The staged tables as a schema. The dicts go by the tables' ids."""

    staging: Staging
    like: Schema | None = None  # whose vocabularies are kept
    unknown: Unknown = "code"  # what becomes of the words that those lack
    compress: dict[Any, str] = field(default_factory=dict)  # as the user asked
    tables: dict[str, Staged] = field(default_factory=dict)
    encodings: dict[str, Encoding] = field(default_factory=dict)
    attribute_spills: dict[str, list[Spill]] = field(default_factory=dict)
    edge_spills: dict[str, list[Spill]] = field(default_factory=dict)

    def write(self, schema: Schema, parts: int, inputs: tuple[str, ...], draft: Draft) -> Manifest:
        staging, memory = self.staging, working_memory(schema) // parts
        assembler = self.route(schema, parts, draft)
        written = staging.runner.map(
            "Writing partitions", Assembler.write, range(parts), assembler, memory
        )
        staging.scratch.files.delete_dir(staging.scratch.path)
        return replace(manifest_of(replace(schema, origins=self.origins()), written), inputs=inputs)

    def route(self, schema: Schema, parts: int, draft: Draft) -> Assembler:
        """Split the rows among the partitions."""
        staging = self.staging
        spiller = Spiller(staging.scratch, parts, schema.index_dtype)
        for node_type in schema.node_types:
            if node_type.columns:
                self._route_nodes(node_type, spiller)
        for edges in staging.edges:
            self._route_edges(schema, edges, spiller)

        nodes = {node_type.id: staging.nodes[node_type.key] for node_type in schema.node_types}
        spills = self.attribute_spills, self.edge_spills
        return Assembler(draft, schema, parts, nodes, self.encodings, *spills)

    def origins(self) -> tuple[Origin, ...]:
        return tuple(
            Origin(id_, table.title, table.roles, table.all_remarks(), table.options)
            for id_, table in self.tables.items()
        )

    def _earlier(self, key: Any) -> Earlier | None:
        table = precedent.table_of(self.like, key) if self.like else None
        if self.like is None or table is None:
            return None
        origin = precedent.origin_of(self.like, table)
        return Earlier(
            table.columns, origin.columns.get("lists", ()) if origin else (), self.unknown
        )

    def schema(self) -> Schema:
        staging = self.staging
        edge_types: list[EdgeType] = []
        node_types = tuple(self._node_type(f"n{at}", name) for at, name in enumerate(staging.nodes))
        kinds = [(edges.key, edges.has_reverse) for edges in staging.edges]
        heterogeneous = len(node_types) > 1 or kinds != [((NODE, RELATION, NODE), False)]
        time_name = "edge_time" if not heterogeneous and node_types[0].timed else "time"
        for edges in staging.edges:
            edge_types += self._edge_types(len(edge_types), edges, time_name)
        keys = [edge_type.key for edge_type in edge_types]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise InputError(
                f"Two tables give the edge type {repeated[0]}: give them different names, or list "
                "their files in one table"
            )
        own_time = any(edge_type.own_time for edge_type in edge_types)
        attrs = tuple(dict.fromkeys(["time", time_name])) if own_time else ("time",)
        times = None
        if staging.time_kind:
            times = Times(attrs, staging.time_kind, float_dtype=self._narrowest_time())
        schema = Schema(
            heterogeneous=heterogeneous,
            node_types=node_types,
            edge_types=tuple(edge_types),
            times=times,
            weight_attr=attributes.WEIGHT if any(t.weighted for t in edge_types) else None,
        )
        return self._with_halves(schema)

    def _with_halves(self, schema: Schema) -> Schema:
        """Features that came as float16 are stored so, unless the user chose their type."""
        halves = []
        for table, asked in zip(schema.tables, compression.planned(schema, self.compress).tables):
            encoding = self.encodings.get(table.id)
            if encoding and encoding.is_half and not asked.columns[name := encoding.x_name].narrow:
                half = replace(table.columns[name], narrow=Narrow("float16", is_exact=True))
                halves.append(replace(table, columns=table.columns | {name: half}))
        return schema.with_tables(halves)

    def _narrowest_time(self) -> str:
        """The narrowest type of float in which a time came."""
        types = {time for table in self.tables.values() for time in table.types("time")}
        bits = min((time.bit_width for time in types if pa.types.is_floating(time)), default=64)
        return f"float{bits}"

    def _node_type(self, id_: str, name: str) -> NodeType:
        nodes, columns = self.staging.nodes[name], {}
        timed = nodes.time_keys is not None
        if table := self.staging.node_tables.get(name):
            kind = self.staging.time_kind if timed else None
            self.tables[id_] = table
            self.encodings[id_] = attributes.plan(table, False, "time", kind, self._earlier(name))
            columns = self.encodings[id_].columns
        count, key_column = nodes.numbering.count, nodes.numbering.column
        return NodeType(
            id=id_, key=name, count=count, columns=columns, timed=timed, key_column=key_column
        )

    def _edge_types(self, first: int, edges: Edges, time_name: str) -> list[EdgeType]:
        (src, relation, dst), table, staging = edges.key, edges.table, self.staging
        own_time = "time" in table.roles
        kind = staging.time_kind if own_time else None
        encoding = attributes.plan(table, True, time_name, kind, self._earlier(edges.key))
        table.options["undirected"] = edges.mirrored
        keys = [edges.key] + [(dst, f"rev_{relation}", src)] * edges.has_reverse
        self.tables[f"e{first}"] = table
        self.encodings |= {f"e{first + at}": encoding for at in range(len(keys))}
        mirrors = sum(chunk.count - chunk.loops for chunk in table.chunks) * edges.mirrored
        return [
            EdgeType(
                id=f"e{first + at}",
                key=key,
                count=table.count + mirrors,
                columns=encoding.columns,
                timed=own_time or staging.nodes[key[0]].time_keys is not None,
                own_time=own_time,
                weighted="weight" in table.roles,
                added_mirrors=mirrors,
            )
            for at, key in enumerate(keys)
        ]

    def _route_nodes(self, node_type: NodeType, spiller: Spiller) -> None:
        table = self.tables[node_type.id]
        router = NodeRouter(spiller, self.staging.nodes[node_type.key], table.npy)
        before = _starts(0, (chunk.num_read for chunk in table.chunks))
        items = [item for item in zip(table.chunks, before) if item[0].count]
        routed = self.staging.runner.map("Splitting nodes", NodeRouter.route, items, router)
        self.attribute_spills[node_type.id] = [spill for spills in routed for spill in spills]

    def _route_edges(self, schema: Schema, edges: Edges, spiller: Spiller) -> None:
        (src, relation, dst), table, staging = edges.key, edges.table, self.staging
        ends, names = (
            (staging.nodes[src], staging.nodes[dst]),
            table.roles["src"] + table.roles["dst"],
        )
        router = EdgeRouter(
            spiller, ends, names, staging.time_kind, edges.mirrored, edges.has_reverse
        )
        chunks = [chunk for chunk in table.chunks if chunk.count]
        firsts = _starts(0, (chunk.count for chunk in chunks))
        first_mirrors = _starts(table.count, (chunk.count - chunk.loops for chunk in chunks))
        items = list(zip(chunks, firsts, first_mirrors))
        routed = staging.runner.map("Splitting edges", EdgeRouter.route, items, router)

        own = schema.edge_type(edges.key)
        forward, backward = [r.edges for r in routed], [r.backward for r in routed if r.backward]
        self.edge_spills[own.id] = forward + backward * edges.mirrored
        self.attribute_spills[own.id] = [
            spill for r in routed for spill in (r.attributes, r.mirror_attributes) if spill
        ]
        if edges.has_reverse:
            reverse = schema.edge_type((dst, f"rev_{relation}", src)).id
            self.edge_spills[reverse] = backward
            self.attribute_spills[reverse] = self.attribute_spills[own.id]
        if own.count > table.count and sum(r.asymmetry for r in routed) % 2**64 == 0:
            text = "edges that had their reverse already, so that mirroring doubled them"
            table.remarks.append(Remark(text, own.count - table.count, table.title))


def _starts(first: int, sizes: Iterable[int]) -> Iterable[int]:
    return itertools.accumulate(sizes, initial=first)


def working_memory(schema: Schema) -> int:
    """The bytes that assembling the whole graph at once would take."""
    size = sum(
        table.count * math.prod(column.shape) * np.dtype(column.dtype).itemsize
        for table in schema.tables
        for column in table.columns.values()
    )
    for own in schema.edge_types:
        size += own.count * (_SORT_INDICES * schema.index_dtype.itemsize)
        size += own.count * (_SORT_TIMES * own.timed + _SORT_WEIGHTS * own.weighted)
    return size
