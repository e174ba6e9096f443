"""A dry run: how a build understands the start of each input, and what it would come to."""

import lzma
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import to_builtins
from rich.filesize import decimal

from raysample.ingest import labels, numbering, values
from raysample.ingest.chunks import Chunk
from raysample.ingest.inputs import Input, Member
from raysample.ingest.numbering import Numbering
from raysample.ingest.plan import Plan, working_memory
from raysample.ingest.reader import Reader
from raysample.ingest.records import open_bytes
from raysample.ingest.rows import shown
from raysample.ingest.runner import Runner
from raysample.ingest.spec import SPLITS, GraphSpec
from raysample.ingest.staging import Edges, Nodes, Staged, Staging, kind_of_times
from raysample.ingest.summary import Summary, table_lines
from raysample.locality import compression
from raysample.locality.layout import Layout
from raysample.store.location import Location
from raysample.store.schema import Schema

_SHOWN, _SHOWN_VALUES = 5, 4  # rows of a table, and values of a vector
_PROBE_BYTES = 1 << 18


@dataclass(frozen=True)
class _Start:
    """The first chunk of a table, or of each of its splits."""

    given: Input
    table: Staged  # whose chunks claim the estimated number of all rows
    columns: dict[str, pa.Array]  # of the first chunk

    @classmethod
    def of(cls, given: Input, skip_bad: bool, scratch: Location) -> _Start:
        splits: dict[str | None, list[Member]] = {}
        for member in given.members:
            splits.setdefault(member.split, []).append(member)
        found = (_first_chunk(given, members, skip_bad, scratch) for members in splits.values())
        chunks = list(filter(None, found))
        table = Staged.of(given, [_scaled(chunk, scale) for chunk, scale in chunks])
        table.check_has_rows()
        first = next(chunk for chunk, _ in chunks if chunk.count)
        return cls(given, table, first.rows(skip_bad).columns)

    @property
    def is_counted(self) -> bool:
        """A Ray dataset does not tell its size before it has run."""
        return self.given.source.file is not None or self.given.source.num_rows is not None

    def described(self, kind: str | list[str]) -> Summary:
        given, first = self.given, {role: found[:_SHOWN] for role, found in self.columns.items()}
        at = np.asarray(first.pop("position", []))
        columns = {"key": pa.array(at)} if given.is_keyless else {}
        for role, column in first.items():
            name, _, position = role.partition("/")
            columns[given.roles[name][int(position)] if position else name] = _plain(role, column)
        if npy := given.npy:
            rows = min(int(at.max(initial=0)) + 1, npy.count)
            columns[npy.file.name] = pa.array(npy.features(0, rows)[at[at < rows]].tolist())
        return {
            "type": kind,
            "count": self.table.count if self.is_counted else None,
            "source": given.title,
            "columns": {role: list(names) for role, names in given.roles.items()},
            "remarks": to_builtins(self.table.all_remarks()),
            "first_rows": [
                dict(zip(columns, row)) for row in zip(*(c.to_pylist() for c in columns.values()))
            ],
        }


def _plain(role: str, column: pa.Array) -> pa.Array:
    if role == "split":
        return pa.array(["none", *SPLITS]).take(np.asarray(column) + 1)
    if role == "y" and values.is_string(column):
        numbers = labels.target_numbers(column)
        return column if numbers is None else numbers
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+$", "")
    return column


def _first_chunk(
    given: Input, members: list[Member], skip_bad: bool, scratch: Location
) -> tuple[Chunk, float] | None:
    """With an estimate of how many times as many rows all the files have."""
    for source, roles, split in members:
        reader = Reader(given.spec, source, roles, skip_bad, split, given.keeps_positions)
        if first := next((rows for rows in reader.rows() if len(rows.numbers)), None):
            break
    else:
        return None
    num_read = total = len(first.numbers)
    counts = [member.source.num_rows for member in members]
    if None not in counts:
        total = sum(filter(None, counts))
    elif source.file:
        num_lines = _num_lines(source.file, sum(member.source.size for member in members))
        total *= max(num_lines / first.numbers[-1], 1)
    return reader.chunk(scratch, {}, first), total / num_read


def _scaled(chunk: Chunk, scale: float) -> Chunk:
    return replace(chunk, count=round(chunk.count * scale), loops=round(chunk.loops * scale))


def _num_lines(file: Location, total_size: int) -> float:
    """From those in a stretch of the first file, which is packed again if the file is packed."""
    with open_bytes(file) as stream:
        head = stream.read(_PROBE_BYTES)
    size = len(head)
    if size < _PROBE_BYTES:
        size = file.info().size
    elif file.name.lower().endswith((".gz", ".zst", ".lz4")):
        size = len(zlib.compress(head))
    elif file.name.lower().endswith((".xz", ".bz2")):
        size = len(lzma.compress(head))
    return len(head.splitlines()) * total_size / size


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


def _pretend(
    staging: Staging, spec: GraphSpec, nodes: dict[str, _Start], edges: list[_Start]
) -> None:
    """Fill `staging` as if all rows had been read, with estimates for their counts."""
    staging.node_tables = {name: start.table for name, start in nodes.items()}
    staging.time_kind = kind_of_times([start.table for start in (*nodes.values(), *edges)], None)
    for name in spec.node_types():
        ends = [
            (start.columns[end], start.table.count)
            for table, start in zip(spec.edges, edges)
            for end, node_type in (("src", table.src_type), ("dst", table.dst_type))
            if node_type == name
        ]
        count = nodes[name].table.count if name in nodes else _num_keys(ends)
        described = spec.nodes.get(name)
        is_timed = described and (described.time is not None or described.time_from)
        staging.nodes[name] = Nodes(name, Numbering(count), np.empty(0) if is_timed else None)
    for table, start in zip(spec.edges, edges):
        staging.edges.append(Edges.of(table, start.given, start.table, spec.reverse))
    for name, node_table in spec.nodes.items():
        chunks = [replace(chunk, schema=pa.schema([])) for chunk in nodes[name].table.chunks]
        for column, target in node_table.references.items():
            references = Staged(name, {}, chunks)
            staging.edges.append(Edges((name, column, target), references, False, spec.reverse))


def _stored_size(schema: Schema) -> int:
    """An edge has its source and its id, and a node its key and its place among the edges."""
    size = sum(t.count * column.stored_size for t in schema.tables for column in t.columns.values())
    for edges in schema.edge_types:
        sorted_by = (8 if edges.timed else 0) + (8 if edges.weighted else 0)
        size += edges.count * (2 * schema.index_dtype.itemsize + sorted_by)
    return size + sum(16 * nodes.count for nodes in schema.node_types)


def of(
    spec: GraphSpec,
    nodes: dict[str, Input],
    edges: list[Input],
    like: Schema | None,
    layout: Layout,
    skip_bad: bool,
) -> Summary:
    """`docs/building.md` lists the fields."""
    with tempfile.TemporaryDirectory(prefix="raysample-") as folder:
        scratch = Location.of(folder)
        node_starts = {name: _Start.of(given, skip_bad, scratch) for name, given in nodes.items()}
        edge_starts = [_Start.of(given, skip_bad, scratch) for given in edges]
        staging = Staging(Runner({}, layout.progress), scratch, skip_bad)
        _pretend(staging, spec, node_starts, edge_starts)
        schema = Plan(staging, like, unknown="note", compress=layout.compress).schema()
    estimate = {
        "num_nodes": sum(node_type.count for node_type in schema.node_types),
        "num_edges": sum(edge_type.count for edge_type in schema.edge_types),
        "bytes": _stored_size(compression.planned(schema, layout.compress)),
        "num_partitions": layout.partitions(schema, working_memory(schema)),
        "locality": layout.is_ordered(schema),
    }
    is_known = all(start.is_counted for start in [*node_starts.values(), *edge_starts])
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
