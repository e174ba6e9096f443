"""A dry run: how a build understands the start of each input, and what it would come to."""

import lzma
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import to_builtins
from msgspec.structs import replace
from rich.filesize import decimal

from raysample.ingest import labels, numbering, values
from raysample.ingest.inputs import Input
from raysample.ingest.plan import working_memory
from raysample.ingest.reader import Reader
from raysample.ingest.records import open_bytes
from raysample.ingest.roles import Roles
from raysample.ingest.rows import Rows, shown
from raysample.ingest.sources import Source
from raysample.ingest.spec import SPLITS, EdgeTable, GraphSpec
from raysample.ingest.summary import Summary, table_lines
from raysample.locality import compression
from raysample.locality.layout import Layout
from raysample.store.schema import Column, EdgeType, NodeType, Schema

_SHOWN, _SHOWN_VALUES = 5, 4  # rows of a table, and values of a vector
_PROBE_BYTES = 1 << 18


@dataclass(frozen=True)
class _Start:
    """The first rows of a table, typed by their role."""

    given: Input
    rows: Rows
    count: int | None  # an estimate for the whole table; None for a Ray dataset

    @classmethod
    def of(cls, given: Input, skip_bad: bool) -> _Start:
        starts = [
            _first_rows(given, split, source, roles, skip_bad)
            for split, (source, roles) in given.sources.items()
        ]
        counts = [count for _, count in starts if count is not None]
        return cls(given, starts[0][0], sum(counts) if counts else None)

    def keys(self, role: str) -> pa.Array:
        keys = self.rows.columns[role].filter(self.rows.good)
        return values.narrowed(keys, may_be_numbers=self.rows.style is not None)

    def columns(self, x_name: str) -> dict[str, Column]:
        """As far as it takes to tell their size."""
        found, width = {}, self.given.npy.width if self.given.npy else 0
        for role, column in self.rows.columns.items():
            if role == "x":
                width += column.type.list_size
            elif role.startswith("lists/"):
                width += len(column.flatten().unique().drop_null())
            elif role == "split":
                found[role] = Column("bool", (len(SPLITS),))
            elif role == "weight":
                found[role] = Column("float32")
            elif role.split("/")[0] in ("y", "time", "relation", "categories"):
                found[role] = Column("int64")
        return found | ({x_name: Column("float32", (width,))} if width else {})

    def described(self, kind: str | list[str]) -> Summary:
        at, roles = np.flatnonzero(self.rows.good)[:_SHOWN], self.given.roles
        columns = {"key": pa.array(at)} if self.given.is_keyless else {}
        for role, column in self.rows.columns.items():
            name, _, position = role.partition("/")
            title = roles[name][int(position)] if position else name
            columns[title] = self._plain(role, column).take(at)
        if npy := self.given.npy:
            rows = min(int(at.max(initial=0)) + 1, npy.count)
            columns[npy.file.name] = pa.array(npy.features(0, rows)[at[at < rows]].tolist())
        return {
            "type": kind,
            "count": self.count,
            "source": self.given.title,
            "columns": {role: list(names) for role, names in roles.items()},
            "remarks": to_builtins(self.rows.remarks),
            "first_rows": [
                dict(zip(columns, row)) for row in zip(*(c.to_pylist() for c in columns.values()))
            ],
        }

    def _plain(self, role: str, column: pa.Array) -> pa.Array:
        if role in ("key", "src", "dst") or role.startswith("references/"):
            return values.narrowed(column, may_be_numbers=self.rows.style is not None)
        if role == "split":
            return pa.array(["none", *SPLITS]).take(np.asarray(column) + 1)
        if role == "y" and values.is_string(column):
            numbers = labels.target_numbers(column)
            return column if numbers is None else numbers
        if pa.types.is_timestamp(column.type):
            return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+$", "")
        return column


def _first_rows(
    given: Input, split: str | None, source: Source, roles: Roles, skip_bad: bool
) -> tuple[Rows, int | None]:
    """With an estimate of the number of rows."""
    reader = Reader(given.spec, roles, skip_bad, split)
    first = next((rows for rows in reader.rows(source.pieces[0]) if len(rows.numbers)), None)
    if first is None:
        return Rows(source.title, np.empty(0), {}, skip_bad), 0
    num_read, num_rows = len(first.numbers), source.num_rows
    if num_rows is None and source.files:
        num_lines = _num_lines(source)
        is_whole = num_lines <= first.numbers[-1]
        num_rows = num_read if is_whole else round(num_lines * num_read / first.numbers[-1])
    rows, _ = reader.typed(first, {})
    return rows, num_rows and round(num_rows * int(rows.good.sum()) / num_read)


def _num_lines(source: Source) -> float:
    """From those in a stretch of the first file, which is packed again if the file is packed."""
    file = source.files[0]
    with open_bytes(file) as stream:
        head = stream.read(_PROBE_BYTES)
    size = len(head)
    if size < _PROBE_BYTES:
        size = file.info().size
    elif file.name.lower().endswith((".gz", ".zst", ".lz4")):
        size = len(zlib.compress(head))
    elif file.name.lower().endswith((".xz", ".bz2")):
        size = len(lzma.compress(head))
    return len(head.splitlines()) * source.size / size


def _num_keys(samples: list[tuple[pa.Array, int]]) -> int:
    """The distinct keys in some columns, from the first keys and the length of each."""
    samples = [(keys, count) for keys, count in samples if len(keys)]
    if not samples:
        return 0
    distinct = numbering.distinct([keys for keys, _ in samples])
    most = len(distinct) * sum(count for _, count in samples) / sum(len(k) for k, _ in samples)
    if not values.is_string(distinct):  # integers seldom leave many gaps
        most = min(most, int(np.max(distinct)) - int(np.min(distinct)) + 1)
    return max(round(most), len(distinct))


def _outline(spec: GraphSpec, nodes: dict[str, _Start], edges: list[_Start]) -> Schema:
    """A schema with the estimated counts, and attributes of the right size."""
    node_types: list[NodeType] = []
    edge_types: list[EdgeType] = []
    for name in spec.node_types():
        if name in nodes:
            count, columns = nodes[name].count or 0, nodes[name].columns("x")
        else:
            ends = [
                (start.keys(end), start.count or 0)
                for table, start in zip(spec.edges, edges)
                for end, node_type in (("src", table.src_type), ("dst", table.dst_type))
                if node_type == name and start.rows.columns
            ]
            count, columns = _num_keys(ends), {}
        node_types.append(
            NodeType(id=f"n{len(node_types)}", key=name, count=count, columns=columns)
        )

    tables = list(zip(spec.edges, edges))
    for name, node_table in spec.nodes.items():
        for column, target in node_table.references.items():
            reference = EdgeTable(file=None, src_type=name, name=column, dst_type=target)
            tables.append((reference, nodes[name]))
    for at, (table, start) in enumerate(tables):
        is_doubled = table.undirected or spec.reverse or start.given.source.banner.is_symmetric
        edge_type = EdgeType(
            id=f"e{at}",
            key=table.edge_key,
            count=(start.count or 0) * (2 if is_doubled else 1),
            timed="time" in start.given.roles,
            weighted="weight" in start.given.roles,
        )
        is_reference = at >= len(edges)
        edge_types.append(
            edge_type if is_reference else replace(edge_type, columns=start.columns("edge_attr"))
        )
    return Schema(heterogeneous=True, node_types=tuple(node_types), edge_types=tuple(edge_types))


def _stored_size(schema: Schema) -> int:
    """An edge has its source and its id, and a node its key and its place among the edges."""
    size = sum(t.count * column.stored_size for t in schema.tables for column in t.columns.values())
    for edges in schema.edge_types:
        sorted_by = (8 if edges.timed else 0) + (8 if edges.weighted else 0)
        size += edges.count * (2 * schema.index_dtype.itemsize + sorted_by)
    return size + sum(16 * nodes.count for nodes in schema.node_types)


def of(
    spec: GraphSpec, nodes: dict[str, Input], edges: list[Input], layout: Layout, skip_bad: bool
) -> Summary:
    """`docs/building.md` lists the fields."""
    node_starts = {name: _Start.of(given, skip_bad) for name, given in nodes.items()}
    edge_starts = [_Start.of(given, skip_bad) for given in edges]
    schema = _outline(spec, node_starts, edge_starts)
    features = {k: v for k, v in layout.compress.items() if k in ("x", "edge_attr")}
    estimate = {
        "num_nodes": sum(node_type.count for node_type in schema.node_types),
        "num_edges": sum(edge_type.count for edge_type in schema.edge_types),
        "bytes": _stored_size(compression.planned(schema, features)),
        "num_partitions": layout.partitions(schema, working_memory(schema)),
        "locality": layout.is_ordered(schema),
    }
    is_known = all(start.count is not None for start in [*node_starts.values(), *edge_starts])
    return {
        "node_types": [start.described(name) for name, start in node_starts.items()],
        "edge_types": [s.described(list(t.edge_key)) for t, s in zip(spec.edges, edge_starts)],
        "estimate": estimate if is_known else None,
    }


def as_text(preview: Summary) -> str:
    return "\n".join(_lines(preview))


def _lines(preview: Summary) -> Iterator[str]:
    yield f"{preview['path']}: a dry run, from the start of each input; nothing was written"
    tables = [(f"Nodes {table['type']}", table) for table in preview["node_types"]]
    tables += [(f"Edges ({', '.join(table['type'])})", table) for table in preview["edge_types"]]
    for title, table in tables:
        yield f"\n{title}: about {table['count']:,} rows"
        yield from table_lines(table)
        for at, row in enumerate(table["first_rows"]):
            text = "; ".join(f"{name} = {_brief(value)}" for name, value in row.items())
            yield f"  {'' if at else 'first rows':<12}{text}"
    estimate = preview["estimate"]
    yield (
        f"\nEstimate: {estimate['num_nodes']:,} nodes, {estimate['num_edges']:,} edges; "
        f"{decimal(estimate['bytes'])} in {estimate['num_partitions']} partition(s), "
        + ("in a locality order" if estimate["locality"] else "by id")
    )


def _brief(value: Any) -> str:
    if isinstance(value, list):
        more = f", ... ({len(value):,} values)" if len(value) > _SHOWN_VALUES else ""
        return f"[{', '.join(map(_brief, value[:_SHOWN_VALUES]))}{more}]"
    if isinstance(value, float):
        return str(np.float32(value)) if float(np.float32(value)) == value else str(value)
    return "null" if value is None else shown(value)
