"""How a store is to lie on disk, and the one way there from any other store.

`write_graph` and a build first write a plain store, split by id, and then come here, as
`repartition_graph` does with a published one.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from raysample.locality import compression, order
from raysample.locality.moving import Move
from raysample.locality.source import Source
from raysample.locality.spill import stored_copy
from raysample.sampling.indexing import with_indexes
from raysample.store.location import Location
from raysample.store.manifest import Manifest
from raysample.store.partition import fetch_partition
from raysample.store.progress import Progress
from raysample.store.schema import Schema
from raysample.store.writer import Draft, choose_partitions

# From either of these sizes on, a store has an order by default.
LARGE_EDGES, LARGE_ATTRIBUTES = 1 << 24, 10**9


@dataclass(frozen=True)
class Layout:
    """A user's checked options."""

    num_partitions: int | None
    locality: bool | None
    compress: dict[Any, str]
    progress: Progress
    out_edges: bool | None  # None: as the store has it, and for a new one False

    @classmethod
    def of(
        cls, num_partitions: Any, locality: Any, compress: Any, progress: Any, out_edges: Any = None
    ) -> "Layout":
        choose_partitions(num_partitions, 0)
        for name, value in {"locality": locality, "out_edges": out_edges}.items():
            if not isinstance(value, bool | None):
                raise TypeError(f"'{name}' must be True, False or None (got {value!r})")
        compress, progress = compression.checked(compress), Progress.of(progress)
        return cls(num_partitions, locality, compress, progress, out_edges)

    def is_ordered(self, schema: Schema) -> bool:
        if self.locality is not None:
            return self.locality
        edges = sum(edge_type.count for edge_type in schema.edge_types)
        size = sum(
            t.count * column.row_size for t in schema.tables for column in t.columns.values()
        )
        return schema.is_ordered or edges >= LARGE_EDGES or size >= LARGE_ATTRIBUTES

    def partitions(self, schema: Schema, num_bytes: int) -> int:
        """By default an order is cut where it was bisected, into a power of two."""
        parts = choose_partitions(self.num_partitions, num_bytes)
        if self.num_partitions is None and self.is_ordered(schema):
            return 1 << (parts - 1).bit_length()
        return parts

    def publish(self, draft: Draft, schema: Schema, write: Callable[[Draft], Manifest]) -> Manifest:
        """Publish the plain store that `write` writes, in this layout. `schema` is its outline."""
        if compression.planned(schema, self.compress) == schema and not self.is_ordered(schema):
            return draft.publish(self._indexed(draft, write(draft)))
        plain = Draft(draft.store, f"{draft.folder}/plain", is_scratch=True)
        draft.store.files.create_dir(folder := (draft.store / plain.folder).path)
        manifest = write(plain)
        parts = len(manifest.partitions)
        return draft.publish(
            self.rewrite(draft, manifest, parts, lambda: draft.store.files.delete_dir(folder))
        )

    def rewrite(
        self, draft: Draft, old: Manifest, parts: int, when_read: Callable[[], None] = lambda: None
    ) -> Manifest:
        """Write what `old` describes in this layout. `when_read` may remove its files."""
        store, schema = draft.store, compression.planned(old.schema, self.compress)
        with draft.scratch() as name:
            scratch = Path(name)
            source = Source(store if store.is_local else Location.of(scratch), old, self.progress)
            for index in () if store.is_local else range(len(old.partitions)):
                fetch_partition(store, old, index, source.folder)
            move = self._move(source, compression.fitted(source, schema), parts, scratch)
            schema = move.spill()
            when_read()
            files = tuple(
                (draft.write(f"part-{part}", move.arrays(part)),)
                for part in self.progress.track(range(parts), "Writing partitions")
            )
        return self._indexed(draft, Manifest(schema, files, cut=move.cut, inputs=old.inputs))

    def _indexed(self, draft: Draft, manifest: Manifest) -> Manifest:
        if self.out_edges is not None:
            manifest = replace(manifest, schema=replace(manifest.schema, out_edges=self.out_edges))
        return with_indexes(draft, manifest)

    def _move(self, source: Source, schema: Schema, parts: int, scratch: Path) -> Move:
        if not self.is_ordered(schema):
            nodes = {t.id: order.by_id(schema, t, parts) for t in schema.node_types}
            return Move(source, replace(schema, regions=()), parts, nodes, scratch)
        sizes = stored_copy(order.vertex_sizes(source, schema), scratch)
        if schema.is_ordered:  # it stays, and with it each rank's share
            found = order.stored(source)
        else:
            (folder := scratch / "graphs").mkdir()
            found = order.find(source, sizes, folder)
            shutil.rmtree(folder)
        schema = replace(schema, regions=tuple(found.regions.tolist()))
        return Move(source, schema, parts, order.in_order(schema, found, sizes, parts), scratch)
