"""One partition's edges in CSC form, and what the schema learns from them."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from raysample.kernels import book, csc
from raysample.kernels.jit import Array
from raysample.store.schema import EdgeType, Schema
from raysample.store.times import ALWAYS, NEVER


class EdgeList(NamedTuple):
    """Checked edges of one type, in the order of their ids. Times are keys."""

    src: Array
    dst: Array
    ids: Array | None = None  # None: 0, 1, 2, ...
    own_time: Array | None = None
    src_time: Array | None = None
    weight: Array | None = None  # float64


@dataclass(frozen=True)
class Tally:
    """What one partition adds to the schema for one table. Hashes add up over partitions."""

    table: str
    content: int
    forward: int = 0
    backward: int = 0
    max_degree: int = 0
    first: int = NEVER
    last: int = ALWAYS


def checked_ids(values: Any, count: int, name: str) -> Array:
    """`values` as an array of ids below `count`."""
    ids = np.asarray(values)
    if ids.size == 0:
        return ids.astype(np.int64)
    if ids.dtype.kind not in "iu":
        raise TypeError(f"'{name}' must hold integer ids (got {ids.dtype})")
    if ids.min() < 0 or ids.max() >= count:
        bad = ids[(ids < 0) | (ids >= count)].flat[0]
        raise ValueError(f"'{name}' holds the id {bad}, which is out of range [0, {count})")
    return ids


def checked_weights(values: Any, count: int, name: str) -> Array:
    """`values` as `count` float64 weights."""
    weights = np.asarray(values)
    if weights.shape not in ((count,), (count, 1)) or weights.dtype.kind not in "biuf":
        raise ValueError(
            f"'{name}' needs to match the number of nodes or edges, with one number for each of "
            f"{count} (got {weights.dtype} of shape {weights.shape})"
        )
    weights = np.ascontiguousarray(weights.reshape(count), np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        if count and not (weights.min() >= 0 and np.isfinite(weights.sum())):
            at = np.argmax(np.where(weights >= 0, weights, np.inf))
            raise ValueError(
                f"'{name}' holds the weight {weights[at]} at position {at}; weights must not be "
                "negative or NaN, and their sum must be finite"
            )
    return weights


def build_columns(
    schema: Schema, edge_type: EdgeType, edges: EdgeList, part: int, parts: int
) -> tuple[dict[str, Array], Tally]:
    """The arrays for the edges whose destinations one partition owns."""
    num_columns = book.num_owned(schema.node_type(edge_type.key[2]).count, part, parts)
    colptr = np.zeros(num_columns + 1, schema.index_dtype)
    pairs = np.empty((len(edges.src), 2), schema.index_dtype)
    csc.count_columns(edges.dst, parts, colptr)
    csc.fill_columns(edges.src, edges.dst, parts, colptr, pairs)
    arrays = {"colptr": colptr, "edges": pairs}

    def in_column_order(values: Array) -> Array:
        out = np.empty(len(values), values.dtype)
        csc.in_column_order(values, pairs, out)
        return out

    times = [time for time in (edges.own_time, edges.src_time) if time is not None]
    if times:
        arrays["time"] = in_column_order(np.maximum(*times) if len(times) == 2 else times[0])
        csc.sort_columns(colptr, pairs, arrays["time"])
    if len(times) == 2:  # a window must hold both times
        arrays["earliest"] = in_column_order(np.minimum(*times))
    if edges.weight is not None:
        arrays["weight"] = in_column_order(edges.weight)
        arrays["weight_sum"] = np.empty(len(pairs))
        csc.column_sums(colptr, arrays["weight"], arrays["weight_sum"])
    if edges.ids is not None:
        pairs[:, 1] = in_column_order(edges.ids)

    forward = csc.hash_pairs(edges.src, edges.dst)
    described = [
        pairs[:, 0],
        *(arrays[k].view(np.int64) for k in ("time", "weight") if k in arrays),
    ]
    tally = Tally(
        edge_type.id,
        content=forward + sum(csc.hash_pairs(pairs[:, 1], values) for values in described),
        forward=forward,
        backward=csc.hash_pairs(edges.dst, edges.src),
        max_degree=int(np.diff(colptr).max(initial=0)),
        first=int(arrays["time"].min(initial=NEVER)) if times else NEVER,
        last=int(arrays["time"].max(initial=ALWAYS)) if times else ALWAYS,
    )
    return {f"{edge_type.id}/{name}": array for name, array in arrays.items()}, tally


def tally_node_times(table: str, keys: Array, part: int, parts: int) -> Tally:
    ids = book.ids_at(part, np.arange(len(keys)), parts)
    first, last = int(keys.min(initial=NEVER)), int(keys.max(initial=ALWAYS))
    return Tally(table, csc.hash_pairs(ids, keys), first=first, last=last)


def complete(schema: Schema, tallies: Iterable[Tally]) -> Schema:
    """Add the mirrors, degrees, time range and fingerprint, given all partitions' tallies."""
    by_table: dict[str, list[Tally]] = {table.id: [] for table in schema.tables}
    for tally in tallies:
        by_table[tally.table].append(tally)

    def totals(field: str) -> dict[str, int]:
        return {id_: sum(getattr(t, field) for t in own) % 2**64 for id_, own in by_table.items()}

    forward, backward, content = totals("forward"), totals("backward"), totals("content")
    edge_types = tuple(
        replace(
            own,
            max_degree=max(tally.max_degree for tally in by_table[own.id]),
            mirrors=tuple(
                other.id
                for other in schema.edge_types
                if own.count and other.key[::-2] == own.key[::2]
                if backward[other.id] == forward[own.id]
            ),
        )
        for own in schema.edge_types
    )
    times = schema.times
    timed = [tally for own in by_table.values() for tally in own if tally.first <= tally.last]
    if times and timed:
        times = replace(times, first=min(t.first for t in timed), last=max(t.last for t in timed))
    identity = repr([(table.key, table.count, content[table.id]) for table in schema.tables])
    fingerprint = hashlib.blake2b(identity.encode(), digest_size=8).hexdigest()
    return replace(schema, edge_types=edge_types, times=times, fingerprint=fingerprint)
