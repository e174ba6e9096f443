"""Merging new edges into a partition's columns, which end up as if they were written at once."""

import numpy as np

from raysample.kernels import csc, hashes
from raysample.kernels.jit import Array
from raysample.store.edges import EdgeList, build_columns, content_hash
from raysample.store.partition import EDGE_ARRAYS, Partition
from raysample.store.runs import runs
from raysample.store.schema import EdgeType, Schema
from raysample.store.tally import Tally
from raysample.store.times import ALWAYS, NEVER


def merged(
    old: Partition, schema: Schema, edge_type: EdgeType, new: EdgeList, num_columns: int
) -> dict[str, Array]:
    """The arrays that change. `new` has its destinations' places in place of their ids."""
    prefix, dtype = f"{edge_type.id}/", schema.index_dtype
    colptr = old.array(prefix + "colptr").astype(dtype)
    is_wider, is_longer = dtype != old.schema.index_dtype, num_columns + 1 > len(colptr)
    colptr = np.pad(colptr, (0, num_columns + 1 - len(colptr)), "edge")
    if not len(new.src) and not is_wider:
        return {prefix + "colptr": colptr} if is_longer else {}

    added, _ = build_columns(schema, edge_type, new, old.index, old.parts, num_columns=num_columns)
    columns = np.repeat(np.arange(num_columns), np.diff(added[prefix + "colptr"]))
    points = colptr[columns + 1].astype(np.int64)  # among the old edges, which have lower ids
    if edge_type.timed:
        csc.points_by_time(
            colptr, old.array(prefix + "time"), columns, added[prefix + "time"], points
        )
    arrays = {prefix + "colptr": colptr + added[prefix + "colptr"]}
    for name in (prefix + name for name in EDGE_ARRAYS if prefix + name in added):
        values = old.array(name).astype(added[name].dtype, copy=False)
        arrays[name] = _inserted(values, added[name], points)
    if edge_type.weighted:
        csc.column_sums(*(arrays[prefix + name] for name in ("colptr", "weight", "weight_sum")))
    return arrays


def _inserted(old: Array, new: Array, points: Array) -> Array:
    """`np.insert` for sorted points, at the speed of a copy."""
    out = np.empty((len(old) + len(new), *old.shape[1:]), old.dtype)
    width = out[:1].nbytes
    csc.insert_rows(old.ctypes.data, len(old), new.ctypes.data, points, width, out.ctypes.data)
    return out


def tally(partition: Partition, edge_type: EdgeType) -> Tally:
    """What `build_columns` would have found, but for the cut."""
    content = forward = backward = 0
    first, last = NEVER, ALWAYS
    for run in runs(partition, edge_type):
        time = run.get("time")
        content += content_hash(run.pairs, time, run.get("weight"))
        as_given, turned_round = hashes.hash_pairs(run.src.copy(), run.dst)
        forward, backward = forward + as_given, backward + turned_round
        if time is not None:
            first, last = time.min(initial=first), time.max(initial=last)
    max_degree = int(np.diff(partition.array(f"{edge_type.id}/colptr")).max(initial=0))
    return Tally(
        edge_type.id, forward + content, forward, backward, max_degree, int(first), int(last)
    )
