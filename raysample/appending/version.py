"""Writing the version that an append makes.

Attributes and keys get a further segment. The edges that change are written anew, with what else
sampling needs in one piece, so that it runs as fast as on a store that was written at once.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from raysample.appending import columns, placing, segments
from raysample.appending.additions import Addition
from raysample.kernels import book
from raysample.kernels.jit import Array, default_threads
from raysample.sampling import indexing
from raysample.sampling.partitions import LocalPartitions, read_rows
from raysample.store import waiting
from raysample.store.edges import EdgeList
from raysample.store.location import Location
from raysample.store.manifest import File, Manifest, without_arrays
from raysample.store.mapping import Stored
from raysample.store.partition import Partition, visitor
from raysample.store.progress import Progress
from raysample.store.reading import verify_file
from raysample.store.schema import EdgeType, NodeType, Schema, integers_up_to
from raysample.store.tally import Tally, complete, tally_node_times
from raysample.store.writer import Draft

_MOST_THREADS = 4  # each holds one partition's edges of one type
_NONE = np.empty(0, np.int64)


def look_ups(store: Location, manifest: Manifest) -> LocalPartitions:
    """All partitions, of which only the arrays that are asked for come from another file system."""
    return LocalPartitions(list(map(visitor(store, manifest), range(len(manifest.partitions)))))


def publish(
    draft: Draft,
    old: Manifest,
    stored: LocalPartitions,
    added: Mapping[str, Addition],
    progress: Progress,
) -> Manifest:
    """`added` is by table id. `old` may already have the vocabularies of the new version."""
    _check_edges(draft.store, old)
    added = {table.id: added.get(table.id, Addition()) for table in old.schema.tables}
    writer = _Writer(draft, old, stored, added, placing.place_all(stored, added))
    schema, edges, parts = writer.schema, writer.edges, range(stored.parts)
    with waiting.threads("raysample_append", min(default_threads(), _MOST_THREADS)) as (pool,):
        written = list(progress.track(pool.map(writer.write, parts), "Appending", len(parts)))
    cut = None if old.cut is None else old.cut + sum(cut for _, _, cut in edges.values())
    schema = complete(schema, (tally for _, tallies in written for tally in tallies))
    manifest = replace(old, schema=schema, partitions=tuple(files for files, _ in written), cut=cut)
    new_nodes = {t.key: added[t.id].count for t in schema.node_types}
    return draft.publish(indexing.with_indexes(draft, manifest), "append", new_nodes)


def _check_edges(store: Location, old: Manifest) -> None:
    """A reader checks a long file without a table in the background. Here that would be too late:
    its damage would get new checksums."""
    for part, files in enumerate(old.partitions):
        for file in (f for f in files if not f.piece_checksums and store.is_local):
            if any(name.split("/")[1] in ("edges", "time") for name in file.arrays):
                verify_file(store, file, part)


@dataclass
class _Writer:
    """Its dicts go by the tables' ids."""

    draft: Draft
    old: Manifest
    stored: LocalPartitions
    added: Mapping[str, Addition]
    placed: Mapping[str, placing.Placed]

    @cached_property
    def schema(self) -> Schema:
        """With the new counts, but without what the tallies tell."""
        tables = []
        for table in self.old.schema.tables:
            addition, changes = self.added[table.id], dict[str, Any]()
            if table.is_placed:
                owners = book.owners_of(self.placed[table.id].places, self.stored.parts)
                rows = np.bincount(owners, minlength=self.stored.parts) + table.rows_by_partition
                changes["rows_by_partition"] = tuple(rows.tolist())
            if isinstance(table, EdgeType) and addition.count:
                changes |= {
                    "earlier_mirrors": table.mirror_ranges,
                    "added_mirrors": addition.mirrors,
                }
            tables.append(replace(table, count=table.count + addition.count, **changes))
        return self.old.schema.with_tables(tables)

    @cached_property
    def edges(self) -> dict[str, tuple[EdgeList, dict[int, Array], int]]:
        """Each type's new edges, with places for destinations; each partition's among them; and
        how many are cut."""
        found, old_schema, dtype = {}, self.old.schema, self.schema.index_dtype
        for edge_type in old_schema.edge_types:
            addition, ends = self.added[edge_type.id], old_schema.ends(edge_type.key)
            src, dst = (
                placing.places_of(self.stored, self.placed, *end)
                for end in zip(ends, addition.ends)
            )
            edges = EdgeList(
                src=addition.ends[0].astype(dtype),
                dst=dst,
                ids=np.arange(edge_type.count, edge_type.count + addition.count, dtype=dtype),
                own_time=_or_none(addition.time_keys, edge_type.own_time, np.int64),
                src_time=self._node_times(ends[0], addition.ends[0]) if ends[0].timed else None,
                weight=_or_none(addition.weights, edge_type.weighted, np.float64),
            )
            parts = self.stored.parts
            found[edge_type.id] = edges, book.split(dst, parts), book.count_apart(src, dst, parts)
        return found

    @cached_property
    def _shares(self) -> dict[str, dict[int, Array]]:
        """Each partition's among a table's new rows."""
        return {id_: book.split(one.places, self.stored.parts) for id_, one in self.placed.items()}

    def _node_times(self, node_type: NodeType, ids: Array) -> Array:
        keys, is_old = np.empty(len(ids), np.int64), ids < node_type.count
        keys[is_old] = read_rows(self.stored, f"{node_type.id}/time", ids[is_old])
        if (new := self.added[node_type.id].time_keys) is not None:
            keys[~is_old] = new[ids[~is_old] - node_type.count]
        return keys

    def write(self, part: int) -> tuple[tuple[File, ...], list[Tally]]:
        """One file will be outdated by the next append, and the other will stay."""
        before, tallies = visitor(self.draft.store, self.old)(part), list[Tally]()
        kept = {n: 0 for f in self.old.partitions[part] for n in f.arrays if indexing.is_index(n)}
        rows = self.draft.write_any(f"rows-{part}", self._segments(before, kept))
        edges = self.draft.write_any(f"edges-{part}", self._in_one_piece(before, tallies))
        kept |= {name: 0 for file in edges for name in file.arrays}
        return (*without_arrays(self.old.partitions[part], kept), *rows, *edges), tallies

    def _segments(self, before: Partition, kept: dict[str, int]) -> Iterator[tuple[str, Array]]:
        """Notes in `kept` how many of each array's old segments stay."""
        for table in before.schema.tables:
            addition, share = self.added[table.id], self._shares[table.id].get(before.index, _NONE)
            arrays = {table.column_array(name): rows for name, rows in addition.columns.items()}
            if addition.keys is not None:
                arrays[f"{table.id}/keys"] = addition.keys
            for name, values in arrays.items():
                rows = values.take(share) if isinstance(values, pa.Array) else values[share]
                if name not in before.stored:  # so far, the keys were the ids
                    yield name, np.append(before.ids(table), rows).astype(np.int64)
                elif len(share):
                    kept[name], segment = segments.appended(before.stored[name], rows)
                    yield name, segment

    def _in_one_piece(self, before: Partition, tallies: list[Tally]) -> Iterator[tuple[str, Array]]:
        schema, part = self.schema, before.index
        vectors = dict(self._vectors(before))
        yield from vectors.items()

        def after(arrays: dict[str, Array]) -> Partition:
            new = {name: Stored(values) for name, values in (vectors | arrays).items()}
            return Partition(schema, part, before.parts, ChainMap(new, before.stored))  # type: ignore[arg-type]

        for node_type in (t for t in schema.node_types if t.timed):
            keys = after({}).array(f"{node_type.id}/time")
            tallies.append(tally_node_times(node_type.id, after({}).ids(node_type), keys))
        for edge_type in schema.edge_types:
            edges, shares, _ = self.edges[edge_type.id]
            share = shares.get(part, _NONE)
            new = EdgeList(*(None if values is None else values[share] for values in edges))  # type: ignore[arg-type]
            count = after({}).num_rows(schema.ends(edge_type.key)[1])
            arrays = columns.merged(before, schema, edge_type, new, count)
            tallies.append(columns.tally(after(arrays), edge_type))
            yield from arrays.items()

    def _vectors(self, before: Partition) -> Iterator[tuple[str, Array]]:
        """The nodes' times, and what tells where rows lie."""
        for table in (t for t in before.schema.tables if self.added[t.id].count):
            addition, (places, positions) = self.added[table.id], self.placed[table.id]
            share, grown = (
                self._shares[table.id].get(before.index, _NONE),
                self.schema.by_id[table.id],
            )

            def joined(
                name: str, values: Array, dtype: Any, id_: str = table.id
            ) -> tuple[str, Array]:
                old = before.array(f"{id_}/{name}")
                return f"{id_}/{name}", np.concatenate([old, values], dtype=dtype or old.dtype)

            if isinstance(table, NodeType) and addition.time_keys is not None:
                yield joined("time", addition.time_keys[share], np.int64)
            if positions is not None:
                yield joined("order", positions[share], None)
            if table.is_placed:
                by_id = book.owners_of(table.count + np.arange(len(places)), before.parts)
                yield joined(
                    "places", places[by_id == before.index], integers_up_to(grown.num_places)
                )
                ids = [before.ids(table), table.count + share]
                yield f"{table.id}/ids", np.concatenate(ids, dtype=self.schema.index_dtype)


def _or_none(values: Array | None, is_needed: bool, dtype: Any) -> Array | None:
    """A type to which nothing is added has no values, but may need their form."""
    if not is_needed:
        return None
    return np.empty(0, dtype) if values is None else values
