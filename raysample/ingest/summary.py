"""What a store holds, as plain data and as text."""

from collections.abc import Iterator
from typing import Any

import msgspec
from rich.filesize import decimal

from raysample.store import times
from raysample.store.location import Location
from raysample.store.manifest import Manifest
from raysample.store.schema import ARROW, EdgeType, NodeType, Table

type Summary = dict[str, Any]
_LISTED = 6  # names shown of a longer list


def summarize(store: Location, manifest: Manifest) -> Summary:
    """`docs/building.md` lists the fields."""
    schema, span = manifest.schema, manifest.schema.times
    origins = {origin.table: origin for origin in schema.origins}

    def described(table: Table) -> Summary:
        origin = origins.get(table.id)
        return {
            "count": table.count,
            "timed": table.timed,
            "attributes": {
                name: {"dtype": column.dtype, "shape": list(column.shape)}
                | ({"categories": list(map(len, column.labels))} if column.labels else {})
                | ({"compressed": column.narrow.dtype} if column.narrow else {})
                for name, column in table.columns.items()
            },
            "source": origin and origin.source,
            "columns": {role: list(names) for role, names in origin.columns.items()}
            if origin
            else {},
            "remarks": msgspec.to_builtins(list(origin.remarks)) if origin else [],
        }

    def nodes(own: NodeType) -> Summary:
        column = own.key_column
        keys = "ids" if column is None else "text" if column.dtype == ARROW else "integer"
        return {"type": own.key, "keys": keys} | described(own)

    def edges(own: EdgeType) -> Summary:
        mean = own.count / max(schema.ends(own.key)[1].count, 1)
        degrees = {"mean_in_degree": mean, "max_in_degree": own.max_degree}
        return {"type": list(own.key)} | degrees | described(own)

    edge_arrays = [f"{edge_type.id}/edges" for edge_type in schema.edge_types]
    num_edges = sum(edge_type.count for edge_type in schema.edge_types)
    return {
        "path": str(store),
        "version": manifest.version.number,
        "num_nodes": sum(own.count for own in schema.node_types),
        "num_edges": num_edges,
        "num_partitions": len(manifest.partitions),
        "locality": schema.is_ordered,
        "out_edges": schema.out_edges,
        "edges_cut": None if manifest.cut is None else manifest.cut / max(num_edges, 1),
        "heterogeneous": schema.heterogeneous,
        "fingerprint": schema.fingerprint,
        "time": span
        and {
            "kind": span.kind,
            "first": times.as_text(span.first, span.kind),
            "last": times.as_text(span.last, span.kind),
        },
        "skipped_rows": sum(r.count for o in schema.origins for r in o.remarks if r.skipped),
        "node_types": [nodes(own) for own in schema.node_types],
        "edge_types": [edges(own) for own in schema.edge_types],
        "partitions": [
            {
                "bytes": size,
                "edges": sum(
                    f.arrays[a].shape[0] for f in files for a in edge_arrays if a in f.arrays
                ),
            }
            for files, size in zip(manifest.partitions, manifest.partition_bytes())
        ],
    }


def versions(manifest: Manifest) -> list[Summary]:
    return [
        {
            "version": one.number,
            "created": one.created,
            "action": one.action,
            "num_nodes": one.num_nodes,
            "num_edges": one.num_edges,
            "bytes": one.size,
            "new_bytes": one.new_size,
        }
        for one in manifest.history
    ]


def as_text(summary: Summary) -> str:
    return "\n".join(_lines(summary))


def _lines(summary: Summary) -> Iterator[str]:
    yield f"{summary['path']}: {summary['num_nodes']:,} nodes, {summary['num_edges']:,} edges"
    for own in summary["node_types"]:
        name = f" {own['type']}" * summary["heterogeneous"]
        keys = "keys are the ids" if own["keys"] == "ids" else f"{own['keys']} keys"
        yield f"\nNodes{name}: {own['count']:,} ({keys})"
        yield from table_lines(own)
    for own in summary["edge_types"]:
        name = f" ({', '.join(own['type'])})" * summary["heterogeneous"]
        degrees = f"mean {own['mean_in_degree']:,.1f}, max {own['max_in_degree']:,}"
        yield f"\nEdges{name}: {own['count']:,} (in-degree: {degrees})"
        yield from table_lines(own)
    yield ""
    if time := summary["time"]:
        yield f"Time: {time['first']} to {time['last']} ({time['kind']})"
    sizes, edges = ([part[field] for part in summary["partitions"]] for field in ("bytes", "edges"))
    yield (
        f"Partitions: {len(sizes)}, with {min(edges):,} to {max(edges):,} edges; "
        f"{decimal(sum(sizes))} in all, the largest {max(sizes) * len(sizes) / sum(sizes):.2f}x "
        "the mean"
    )
    layout = "in a locality order" if summary["locality"] else "by id"
    cut = (
        "" if summary["edges_cut"] is None else f"; {summary['edges_cut']:.1%} of the edges are cut"
    )
    yield f"Nodes lie {layout}{cut}"
    if summary["out_edges"]:
        yield "Out-edges are stored too"
    for one in summary.get("versions", ()):
        yield (
            f"Version {one['version']}: {one['created']}, {one['action']}; {one['num_nodes']:,} "
            f"nodes, {one['num_edges']:,} edges; {decimal(one['bytes'])}, of which "
            f"{decimal(one['new_bytes'])} new"
        )
    if summary["skipped_rows"]:
        yield f"Bad rows skipped: {summary['skipped_rows']:,}"
    if summary.get("verified"):
        yield "All checksums match."


def table_lines(table: Summary) -> Iterator[str]:
    if table["source"]:
        yield f"  from        {table['source']}"
        taken = (f"{role} = {_listed(names)}" for role, names in table["columns"].items())
        yield f"  columns     {'; '.join(taken)}"
    if table.get("attributes"):
        stored = (_attribute(name, column) for name, column in table["attributes"].items())
        yield f"  attributes  {'; '.join(stored)}"
    for remark in table["remarks"]:
        kind = "skipped" if remark["skipped"] else "note"
        yield f"  {kind:<12}{remark['count']:,} x {remark['text']}; first: {remark['example']}"


def _attribute(name: str, column: Summary) -> str:
    text = f"{name} {column['dtype']}{column['shape'] or ''}"
    if "compressed" in column:
        return f"{text} (stored as {column['compressed']})"
    return f"{text} ({_listed(column['categories'])} values)" if "categories" in column else text


def _listed(items: list[Any]) -> str:
    more = f" and {len(items) - _LISTED:,} more" * (len(items) > _LISTED)
    return ", ".join(map(str, items[:_LISTED])) + more
