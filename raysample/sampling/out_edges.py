"""Sorting a type's edges by their sources, into the columns of the type `Schema.turned` gives.

Whatever reads columns can then follow out-edges. A store may hold them; a graph in memory makes
them on first use.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from raysample.kernels import book
from raysample.kernels.bits import is_set
from raysample.kernels.jit import Array, default_threads
from raysample.sampling.partitions import LocalPartitions, Partitions, ask_all, read_rows
from raysample.sampling.splits import ask_runs
from raysample.store.edges import EdgeList, build_columns
from raysample.store.partition import Partition
from raysample.store.runs import Run, runs
from raysample.store.schema import EdgeType, integers_up_to


def _record_type(run: Run) -> np.dtype[Any]:
    """An `EdgeList` of the turned type, with a row for each edge."""
    schema, edge_type = run.partition.schema, run.edge_type
    sources, destinations = schema.ends(edge_type.key)
    place = np.promote_types(schema.index_dtype, integers_up_to(sources.num_places))
    fields: dict[str, Any] = {"src": schema.index_dtype, "dst": place, "ids": schema.index_dtype}
    if edge_type.own_time:
        fields["own_time"] = np.int64
    if destinations.timed:
        fields["src_time"] = np.int64
    if edge_type.weighted:
        fields["weight"] = np.float64
    return np.dtype(list(fields.items()))


def turned_records(run: Run, only_shown: bool = False) -> Array:
    """What the destinations' partition knows of these edges, turned round. An edge's own time is
    not stored apart from its source's, so `own_time` holds the sum of the two."""
    records = np.empty(len(run), _record_type(run))
    records["src"], records["dst"], records["ids"] = run.dst, run.src, run.ids
    if run.edge_type.own_time:
        stored = (run.get(name) for name in ("time", "earliest"))
        records["own_time"] = reduce(np.add, (keys for keys in stored if keys is not None))
    if (destinations := run.partition.schema.ends(run.edge_type.key)[1]).timed:
        records["src_time"] = run.partition.array(f"{destinations.id}/time")[run.columns]
    if run.edge_type.weighted:
        records["weight"] = run.get("weight")
    return records[~run.hidden()] if only_shown else records


class _Piles:
    """Each partition's records: in memory or, given a folder, in scratch files."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._held: defaultdict[int, list[Array]] = defaultdict(list)

    def add(self, part: int, records: Array) -> None:
        if self._folder is None:
            self._held[part].append(records)
            return
        with (self._folder / str(part)).open("ab") as file:
            file.write(records.data)

    def pop(self, part: int, dtype: np.dtype[Any]) -> Array:
        if self._folder is None or not (path := self._folder / str(part)).exists():
            return np.concatenate([np.empty(0, dtype), *self._held.pop(part, ())])
        records = np.fromfile(path, dtype)
        path.unlink()
        return records


def by_source(
    partitions: Partitions, edge_type: EdgeType, pieces: Iterable[Array], folder: Path | None = None
) -> Iterator[dict[str, Array]]:
    """Each partition's arrays of the turned type, one at a time, from all `turned_records`."""
    sources, piles = partitions.schema.ends(edge_type.key)[0], _Piles(folder)
    for piece in pieces:  # of which there is at least one
        records, ids = piece.copy(), piece["dst"].astype(partitions.schema.index_dtype)
        if edge_type.own_time and sources.timed:
            records["own_time"] -= read_rows(partitions, f"{sources.id}/time", ids)
        (places,) = partitions.places([(sources.id, ids)])
        records["dst"] = places
        for part, positions in book.split(places, partitions.parts).items():
            piles.add(part, records.take(positions))
    for part in range(partitions.parts):
        yield _columns(partitions, edge_type, part, _in_id_order(piles.pop(part, records.dtype)))


def _in_id_order(records: Array) -> EdgeList:
    order = np.argsort(records["ids"].copy())
    return EdgeList(**{name: records[name][order] for name in records.dtype.names or ()})


def _columns(
    partitions: Partitions, edge_type: EdgeType, part: int, edges: EdgeList
) -> dict[str, Array]:
    schema, parts = partitions.schema, partitions.parts
    count = Partition(schema, part, parts, {}).num_rows(schema.ends(edge_type.key)[0])
    turned = schema.turned(edge_type)
    return build_columns(schema, turned, edges, part, parts, default_threads(), count)[0]


def with_out_edges(partitions: Partitions, is_view: bool) -> Partitions:
    """The same partitions with out-edges: the store's, or else new ones in memory. What a view
    hides, it then hides among them too."""
    schema, parts = partitions.schema, range(partitions.parts)
    if schema.out_edges and not is_view:
        return partitions
    arrays: list[dict[str, Array]] = [{} for _ in parts]
    for edge_type in schema.edge_types:
        if not schema.out_edges:
            pieces = ask_runs(partitions, edge_type, turned_records)
            for part, columns in enumerate(by_source(partitions, edge_type, pieces)):
                arrays[part] |= columns
        name = f"{edge_type.id}/hidden"  # which `extended` would otherwise take away
        for part, bits in enumerate(ask_all(partitions, LocalPartitions.array, name)):
            arrays[part] |= {} if bits is None else {name: bits}
    extended = partitions.extended(arrays)
    for edge_type in schema.edge_types if is_view else ():
        if (hidden := _hidden_by_id(partitions, edge_type)).any():
            turned = schema.turned(edge_type)
            found = ask_all(extended, _hidden_in_columns, turned, partitions.share(hidden))
            for part, bits in enumerate(found):
                arrays[part][f"{turned.id}/hidden"] = bits
    return partitions.extended(arrays)


def _hidden_ids(run: Run) -> Array:
    return run.ids[run.hidden()]


def _hidden_by_id(partitions: Partitions, edge_type: EdgeType) -> Array:
    """A bit for each edge id."""
    hidden = np.zeros(edge_type.count, np.bool_)
    for ids in ask_runs(partitions, edge_type, _hidden_ids):
        hidden[ids] = True
    return np.packbits(hidden, bitorder="little")


def _hidden_in_columns(local: LocalPartitions, turned: EdgeType, by_id: Array) -> Array:
    marks = (is_set(by_id, run.ids) for run in runs(local.only, turned))
    return np.concatenate([np.packbits(some, bitorder="little") for some in marks])
