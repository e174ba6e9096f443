"""Adding an attribute to a store."""

from typing import Any

from msgspec.structs import replace
from pyarrow import fs

from raysample.batch.payload import Foreign
from raysample.graph.write import as_stored, shares_of, with_tables
from raysample.store.location import Location, PathLike
from raysample.store.manifest import read_manifest
from raysample.store.schema import Schema, Table
from raysample.store.writer import drafting


def add_column(
    path: PathLike,
    name: Any,
    values: Any,
    *,
    overwrite: bool = False,
    filesystem: fs.FileSystem | None = None,
) -> None:
    """Add a node or edge attribute to a store, with a row for each id, without rebuilding it.

    The number of rows tells the type; where it does not, pass (type, name), or in a homogeneous
    graph put `edge` in an edge attribute's name. Readers that are running keep what they opened.
    """
    store = Location.of(path, filesystem)
    key, name = name if isinstance(name, tuple) else (None, name)
    if not isinstance(name, str) or name in ("", "edge_index", "adj_t", "num_nodes"):
        raise ValueError(f"'name' cannot be {name!r}")
    stored, column = as_stored(name, Foreign(values))
    read_manifest(store)  # so that a missing store is named as such
    with drafting(store, overwrite=True) as draft:
        manifest = read_manifest(store)
        schema, parts = manifest.schema, len(manifest.partitions)
        table = _table_for(schema, key, name, len(stored))
        sharing = [table] if schema.heterogeneous else [*schema.tables, schema.graph]
        if name in (schema.weight_attr, *(schema.times.attrs if schema.times else ())):
            raise ValueError(f"'name' is {name!r}, by which the store is sampled; rebuild it")
        for other in (t for t in sharing if name in t.columns | t.values | t.tensors):
            if name not in table.columns or other is not table:
                raise ValueError(f"'name' is {name!r}, which another kind of attribute has")
            if not overwrite:
                raise ValueError(
                    f"The attribute {name!r} exists. To replace it, pass overwrite=True."
                )
        array, files = table.column_array(name), []
        for part, old in enumerate(manifest.partitions):
            kept = (
                replace(f, arrays={k: v for k, v in f.arrays.items() if k != array}) for f in old
            )
            new = draft.write(f"part-{part}", shares_of({array: (table, stored)}, part, parts))
            files.append([*(file for file in kept if file.arrays), new])
        draft.publish(
            with_tables(schema, [replace(table, columns=table.columns | {name: column})]), files
        )


def _table_for(schema: Schema, key: Any, name: str, count: int) -> Table:
    tables = schema.tables if key is None else [schema.table(key)]
    fitting = [table for table in tables if table.count == count]
    if len(fitting) == 2 and not schema.heterogeneous:
        return fitting["edge" in name]
    if len(fitting) != 1:
        counts = {table.key: table.count for table in fitting or tables}
        advice = "; pass (type, name)" if fitting else ""
        raise ValueError(f"'values' has {count} rows, and the types have {counts}{advice}")
    return fitting[0]
