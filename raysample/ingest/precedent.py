"""Reading files as an earlier build did: with its types, column roles and ways of writing."""

from typing import Any

from msgspec.structs import replace

from raysample.ingest.spec import SEVERAL, GraphSpec, SplitFiles, TableSpec
from raysample.store.schema import EdgeType, NodeType, Origin, Schema

# The options for what a file does not tell by itself
SPELLINGS = ("time_format", "list_separator", "decimal", "missing")


def origin_of(schema: Schema, table: NodeType | EdgeType | None) -> Origin | None:
    return next((origin for origin in schema.origins if table and origin.table == table.id), None)


def table_of(schema: Schema, key: Any) -> Any:
    """The node or edge type with that very key, or None."""
    return next((table for table in schema.tables if table.key == key), None)


def with_types(options: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """`build_graph`'s options, with the types that they leave out and that only one table fits."""
    if "config" in options or not schema.heterogeneous:
        return options
    names = ("src_type", "edge_name", "dst_type")
    built = [t for t in schema.edge_types if origin_of(schema, t)] or schema.edge_types
    fitting = [
        t for t in built if all(options.get(n, part) == part for n, part in zip(names, t.key))
    ]
    found = dict(zip(names, fitting[0].key)) if len(fitting) == 1 and _has_edges(options) else {}
    described = [t.key for t in schema.node_types if origin_of(schema, t)]
    if "nodes" in options and len(described) == 1:
        found["node_type"] = described[0]
    return found | options


def _has_edges(options: dict[str, Any]) -> bool:
    return "edges" in options or "triples" in options


def with_roles(spec: GraphSpec, schema: Schema, appending: bool) -> GraphSpec:
    """What the spec does not say is as it was for the store's tables. An append mirrors the edges
    if in doubt, since it takes the mirrors back where the files have them."""
    nodes = {
        name: _with_roles(table, schema, table_of(schema, name))
        for name, table in spec.nodes.items()
    }
    edges, reverse = [], spec.reverse
    for table in spec.edges:
        edge_type = table_of(schema, table.edge_key)
        table, (src, relation, dst) = _with_roles(table, schema, edge_type), table.edge_key
        has_reverse = edge_type is not None and _is_derived(schema, (dst, f"rev_{relation}", src))
        was_mirrored = edge_type is not None and is_undirected(schema, edge_type)
        if has_reverse and src == dst:
            reverse = True
        elif has_reverse or was_mirrored or (was_mirrored is None and appending):
            table = replace(table, undirected=True)
        edges.append(replace(table, has_types=True))
    return replace(spec, nodes=nodes, edges=edges, reverse=reverse)


def _is_derived(schema: Schema, key: tuple[str, str, str]) -> bool:
    return (edge_type := table_of(schema, key)) is not None and not origin_of(schema, edge_type)


def is_undirected(schema: Schema, edge_type: EdgeType) -> bool | None:
    """Whether its build added each edge's mirror. None if it has them all, for no known reason."""
    if (origin := origin_of(schema, edge_type)) and "undirected" in origin.options:
        return bool(origin.options["undirected"])
    return None if edge_type.id in edge_type.mirrors else False


def _with_roles[Table: TableSpec](table: Table, schema: Schema, stored: Any) -> Table:
    origin = origin_of(schema, stored)
    if origin is None or table.file is None:
        return table
    roles: dict[str, Any] = {}
    for role, names in origin.columns.items():
        if role != "references" and getattr(table, role, True) in (None, []):
            roles[role] = list(names) if role in SEVERAL else names[0]
    if isinstance(table.file, SplitFiles) and None not in table.file.by_split:
        roles.pop("split", None)
    unsaid = (name for name in SPELLINGS if getattr(table, name) is None)
    return replace(table, **roles, **{name: origin.options.get(name) for name in unsaid})
