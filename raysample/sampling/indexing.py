"""Writing a store's indexes: whatever a loader would otherwise learn by a pass over the graph.

They go into one more file for each partition. A small table has none, and neither has a store from
0.2.0; there the same functions run on first use. Out-edges, if they were asked for, get a file of
their own, whatever their number.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from raysample.kernels.bits import as_bits
from raysample.kernels.jit import Array
from raysample.sampling import candidates, history, keys, masks, out_edges, splits
from raysample.sampling.partitions import LocalPartitions
from raysample.store import times
from raysample.store.manifest import Manifest, without_arrays
from raysample.store.partition import Partition, visitor
from raysample.store.runs import runs
from raysample.store.schema import EdgeType, NodeType, Schema
from raysample.store.writer import Draft

LEAST_ROWS = 1 << 16  # of a table with indexes
_BY_SOURCE = ("out", "history")  # the arrays that come with out-edges
Mask = tuple[NodeType | EdgeType, str]


def is_index(array: str) -> bool:
    return array.split("/")[1] in ("ranking", "key_index", "chosen", "sample", *_BY_SOURCE)


def with_indexes(draft: Draft, manifest: Manifest) -> Manifest:
    """For a manifest without any."""
    schema = manifest.schema
    large = [table for table in schema.tables if table.count >= LEAST_ROWS]
    ranked = [t for t in schema.node_types if _is_ranking_costly(schema, t)]
    indexer = _Indexer(
        manifest,
        visitor(draft.store, manifest),
        masks=[(table, name) for table in large for name in masks.names(table)],
        ranked=ranked,
        keyed=[t for t in large if isinstance(t, NodeType) and t.key_column],
        sampled=[t for t in large if isinstance(t, EdgeType)],
    )
    indexed = indexer.write(draft, "index")
    return _write_out_edges(draft, indexed) if schema.out_edges else indexed


def with_out_edges(draft: Draft, manifest: Manifest, are_wanted: bool) -> Manifest:
    """With new ones, or without any. All other files stay."""
    names = (name for files in manifest.partitions for file in files for name in file.arrays)
    dropped = {name: 0 for name in names if name.split("/")[1] in _BY_SOURCE}
    manifest = replace(
        manifest,
        schema=replace(manifest.schema, out_edges=are_wanted),
        partitions=tuple(without_arrays(files, dropped) for files in manifest.partitions),
    )
    return _write_out_edges(draft, manifest) if are_wanted else manifest


def _write_out_edges(draft: Draft, manifest: Manifest) -> Manifest:
    """They are sorted by way of scratch files, so that memory holds only one partition's."""
    visit, parts = visitor(draft.store, manifest), range(len(manifest.partitions))
    whole = LocalPartitions([visit(part) for part in parts])  # for the nodes' places and times

    def arrays(edge_type: EdgeType, folder: Path) -> Iterator[dict[str, Array]]:
        """Each partition's in turn."""
        folder.mkdir()
        every_run = (run for part in parts for run in runs(visit(part), edge_type))
        pieces = map(out_edges.turned_records, every_run)
        for part, found in enumerate(out_edges.by_source(whole, edge_type, pieces, folder)):
            if splits.has_times(manifest.schema, edge_type):
                found |= history.history_arrays(whole, edge_type, part, found)
            yield found

    partitions = []
    with draft.scratch() as scratch:
        by_type = [arrays(t, Path(scratch, t.id)) for t in manifest.schema.edge_types]
        for part, files in enumerate(manifest.partitions):
            named = (item for each in by_type for item in next(each).items())
            partitions.append((*files, *draft.write_any(f"out-{part}", named)))
    return replace(manifest, partitions=tuple(partitions))


def with_mask_index(draft: Draft, manifest: Manifest, table_id: str, name: str) -> Manifest:
    """For one new attribute, if it is a mask."""
    table = manifest.schema.by_id[table_id]
    if table.count < LEAST_ROWS or name not in masks.names(table):
        return manifest
    return _Indexer(manifest, visitor(draft.store, manifest), [(table, name)]).write(draft, "mask")


def _is_ranking_costly(schema: Schema, node_type: NodeType) -> bool:
    rule = candidates.temporal_rule(schema, node_type)
    edges = sum(t.count for t in candidates.timed_edges(schema, node_type))
    return rule != "any" and node_type.count + edges >= LEAST_ROWS


@dataclass
class _Indexer:
    """A first visit to each partition gathers what spans them all, and a second one writes."""

    manifest: Manifest
    visit: Callable[[int], Partition]
    masks: Sequence[Mask]
    ranked: Sequence[NodeType] = ()
    keyed: Sequence[NodeType] = ()
    sampled: Sequence[EdgeType] = ()
    _first_times: dict[str, Array] = field(default_factory=dict)  # by node type id

    def write(self, draft: Draft, name: str) -> Manifest:
        if not (self.masks or self.ranked or self.keyed or self.sampled):
            return self.manifest
        sparse, partitions = self._gather(), []
        for part, files in enumerate(self.manifest.partitions):
            arrays = self._arrays(self.visit(part), sparse)
            partitions.append((*files, *draft.write_any(f"{name}-{part}", arrays)))
        return replace(self.manifest, partitions=tuple(partitions))

    def _gather(self) -> list[tuple[Mask, Array]]:
        """Returns the masks that choose few rows, each with a bit for every id."""
        self._first_times = {t.id: np.full(t.count, times.NEVER) for t in self.ranked}
        chosen: dict[int, list[Array]] = {number: [] for number in range(len(self.masks))}
        for partition in map(self.visit, range(len(self.manifest.partitions))):
            for node_type in self.ranked:
                candidates.lower_first_times(
                    partition, node_type, 0, self._first_times[node_type.id]
                )
            for number, found in list(chosen.items()):
                table, name = self.masks[number]
                ids = masks.chosen_ids(partition, table, name)
                if ids is None or len(ids) + sum(map(len, found)) > masks.MOST_CHOSEN * table.count:
                    del chosen[number]
                else:
                    found.append(ids)
        return [
            (self.masks[number], as_bits(np.concatenate(found), self.masks[number][0].count))
            for number, found in chosen.items()
        ]

    def _arrays(
        self, partition: Partition, sparse: Iterable[tuple[Mask, Array]]
    ) -> Iterator[tuple[str, Array]]:
        for (table, name), bits in sparse:
            if isinstance(table, EdgeType):
                yield masks.index_name(table, name), masks.with_ends(partition, table, bits)
            elif (ids := masks.chosen_ids(partition, table, name)) is not None:
                yield masks.index_name(table, name), ids
        for node_type in self.ranked:
            yield from candidates.ranking(partition, node_type, self._first_times[node_type.id])
        for node_type in self.keyed:
            yield keys.index_name(node_type), keys.index(partition, node_type)
        for edge_type in self.sampled:
            yield splits.sample_name(edge_type), splits.sample_of(partition, edge_type)
