"""One partition's edges in CSC form."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from raysample.kernels import book, csc, hashes, ragged
from raysample.kernels.jit import Array
from raysample.store.schema import EdgeType, Schema
from raysample.store.tally import Tally
from raysample.store.times import ALWAYS, NEVER

_LEAST_SHARE = 1 << 18  # edges that are worth a thread
_BUCKETS = 1024  # at most, unless each would then have more than 2**16 columns
_NO_VALUES = np.empty(0, np.int64)


class EdgeList(NamedTuple):
    """Checked edges of one type, in the order of their ids. Times are keys."""

    src: Array
    dst: Array
    ids: Array | None = None  # None: 0, 1, 2, ...
    own_time: Array | None = None
    src_time: Array | None = None
    weight: Array | None = None  # float64


def _in_shares(work: Callable[[int, slice], Any], bounds: Array) -> list[Any]:
    """`work(share, its slice)` for each pair of neighboring bounds, each on a thread."""
    slices = [slice(*pair) for pair in pairwise(bounds.tolist())]
    if len(slices) == 1:
        return [work(0, slices[0])]
    with ThreadPoolExecutor(len(slices)) as threads:
        return list(threads.map(work, range(len(slices)), slices))


def _even_shares(count: int, threads: int) -> Array:
    shares = max(min(threads, count // _LEAST_SHARE), 1)
    return np.arange(shares + 1) * count // shares


def sort_by_column(
    src: Array, dst: Array, parts: int, num_columns: int, dtype: Any, threads: int = 1
) -> tuple[Array, Array]:
    """The columns' offsets, and their (source, position in the input) pairs, in input order."""
    shift = min((num_columns // _BUCKETS).bit_length(), 16)
    shares = _even_shares(len(dst), threads)
    counts = np.zeros((len(shares) - 1, (num_columns >> shift) + 1), np.int64)
    _in_shares(lambda n, own: csc.count_buckets(dst[own], parts, shift, counts[n]), shares)
    ptr = ragged.offsets(counts.sum(0))
    cursors = ptr[:-1] + counts.cumsum(0) - counts
    pairs, low = np.empty((len(dst), 2), dtype), np.empty(len(dst), np.uint16)
    colptr = np.full(num_columns + 1, len(dst), dtype)

    def fill(n: int, own: slice) -> None:
        csc.fill_buckets(src[own], dst[own], own.start, parts, shift, cursors[n], pairs, low)

    def sort(_: int, own: slice) -> None:
        csc.sort_buckets(
            ptr[own.start : own.stop + 1], shift, pairs, low, colptr[own.start << shift :]
        )

    _in_shares(fill, shares)
    _in_shares(sort, np.searchsorted(ptr, shares))
    return colptr, pairs


def content_hash(pairs: Array, *described: Array | None) -> int:
    """Of some edges' sources, and of their times and weights if they have any, by their ids."""
    values = (array.view(np.int64) for array in described if array is not None)
    return sum(hashes.hash_edges(pairs, some) for some in (_NO_VALUES, *values))


def build_columns(
    schema: Schema,
    edge_type: EdgeType,
    edges: EdgeList,
    part: int,
    parts: int,
    threads: int = 1,
    num_columns: int | None = None,
) -> tuple[dict[str, Array], Tally]:
    """The arrays for the edges whose destinations one partition owns."""
    if num_columns is None:
        num_columns = book.num_owned(schema.node_type(edge_type.key[2]).count, part, parts)
    colptr, pairs = sort_by_column(
        edges.src, edges.dst, parts, num_columns, schema.index_dtype, threads
    )
    times = [time for time in (edges.own_time, edges.src_time) if time is not None]
    sources = {"time": np.maximum(*times) if len(times) == 2 else times[0]} if times else {}
    if len(times) == 2:  # a window must hold both times
        sources["earliest"] = np.minimum(*times)
    if edges.weight is not None:
        sources["weight"] = edges.weight
    arrays = {name: np.empty(len(pairs), values.dtype) for name, values in sources.items()}
    if edges.weight is not None:
        arrays["weight_sum"] = np.empty(len(pairs))

    def finish(_: int, columns: slice) -> list[int]:
        ptr = colptr[columns.start : columns.stop + 1]
        own = slice(ptr[0], ptr[-1])
        for name, values in sources.items():
            csc.in_column_order(values, pairs[own], arrays[name][own])
            if name == "time":
                csc.sort_columns(ptr, pairs, arrays["time"])
        if edges.weight is not None:
            csc.column_sums(ptr, arrays["weight"], arrays["weight_sum"])
        if edges.ids is not None:
            csc.in_column_order(
                edges.ids, pairs[own], ids := np.empty(len(pairs[own]), pairs.dtype)
            )
            pairs[own, 1] = ids
        described = (arrays[name][own] for name in ("time", "weight") if name in arrays)
        content = content_hash(pairs[own], *described)
        src, dst = edges.src[own], edges.dst[own]  # any split of the input will do
        cut = book.count_apart(src, dst, parts) if parts > 1 else 0
        return [content, *hashes.hash_pairs(src, dst), cut]

    bounds = np.searchsorted(colptr, _even_shares(len(pairs), threads))
    content, forward, backward, cut = map(sum, zip(*_in_shares(finish, bounds)))
    tally = Tally(
        edge_type.id,
        content=forward + content,
        forward=forward,
        backward=backward,
        max_degree=int(np.diff(colptr).max(initial=0)),
        first=int(arrays["time"].min(initial=NEVER)) if times else NEVER,
        last=int(arrays["time"].max(initial=ALWAYS)) if times else ALWAYS,
        cut=cut,
    )
    arrays = {"colptr": colptr, "edges": pairs} | arrays
    return {f"{edge_type.id}/{name}": array for name, array in arrays.items()}, tally
