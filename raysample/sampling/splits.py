"""Choosing edges by a mask or a time range, in a pass that takes one run of them at a time."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from raysample.kernels import augment, bits
from raysample.kernels.jit import Array
from raysample.sampling.partitions import LocalPartitions, Partitions, ask_all, stored_index
from raysample.store.partition import Partition
from raysample.store.runs import Run, runs
from raysample.store.schema import EdgeType, Schema

_RUNS_AT_ONCE = 8  # over all partitions, but one for each at least
SAMPLE_SIZE = 1024  # which gives a share to within about 0.01
_TRIPLES_SAMPLE_SIZE = 16_384  # with relations, each of which is judged on its own


class TimeRange(NamedTuple):
    """The times in (after, latest], as keys. An edge's is the latest of its own and its ends'."""

    after: int
    latest: int


# Edges of one type: a bit for each edge id, a time range, or None for all that the graph shows.
Choice = Array | TimeRange | None


def has_times(schema: Schema, edge_type: EdgeType) -> bool:
    """Whether a `TimeRange` can choose among its edges."""
    return edge_type.timed or schema.ends(edge_type.key)[1].timed


def times_of(run: Run, *names: str) -> list[Array]:
    """These arrays of times, and that of each edge's destination, as far as they exist."""
    found = [run.get(name) for name in names]
    if (dst := run.partition.schema.ends(run.edge_type.key)[1]).timed:
        found.append(run.partition.array(f"{dst.id}/time")[run.columns])
    return [times for times in found if times is not None]


def is_chosen(run: Run, choice: Choice) -> Array:
    if choice is None:
        return ~run.hidden()
    if isinstance(choice, TimeRange):
        time = reduce(np.maximum, times_of(run, "time"))
        return (time > choice.after) & (time <= choice.latest)
    return bits.is_set(choice, run.ids)


def ask_runs(
    partitions: Partitions, edge_type: EdgeType, function: Callable[..., Any], *arguments: Any
) -> Iterator[Any]:
    """`function(run, *arguments)` for each run of each partition, a few at a time."""
    step, left = max(_RUNS_AT_ONCE // partitions.parts, 1), list(range(partitions.parts))
    for first in count(0, step):
        question = edge_type, slice(first, first + step), function, *arguments
        answers = partitions.ask(_on_runs, dict.fromkeys(left, question))
        left = [part for part, found in answers.items() if len(found) == step]
        while answers:
            yield from answers.popitem()[1]
        if not left:
            return


def _on_runs(
    local: LocalPartitions,
    edge_type: EdgeType,
    numbers: slice,
    function: Callable[..., Any],
    *arguments: Any,
) -> list[Any]:
    return [function(run, *arguments) for run in runs(local.only, edge_type, numbers)]


def _list_chosen(run: Run, choice: Choice) -> Array:
    return run.listed(is_chosen(run, choice))


def _list_added(local: LocalPartitions, edge_type: EdgeType) -> Array:
    if not local.only.adds_edges(edge_type):
        return np.empty((0, 3), local.schema.index_dtype)
    added = local.only.added(edge_type, nodes := local.only.nodes(edge_type))
    return np.column_stack([added.values[:, ::-1], np.repeat(nodes, added.sizes)])


def _count_shown(local: LocalPartitions, edge_type: EdgeType) -> int:
    shown = sum(np.count_nonzero(~run.hidden()) for run in runs(local.only, edge_type))
    return int(shown) + len(_list_added(local, edge_type))


def count_edges(partitions: Partitions, edge_type: EdgeType) -> int:
    """How many edges a view shows."""
    return sum(ask_all(partitions, _count_shown, edge_type))


def _ends(run: Run) -> tuple[Array, Array]:
    return run.pairs, run.dst


def all_edges(partitions: Partitions, edge_type: EdgeType, out: Array) -> None:
    """Write each stored edge's source and destination to its column of `out`."""
    for pairs, dst in ask_runs(partitions, edge_type, _ends):
        ids = pairs[:, 1].astype(np.intp)
        out[0][ids], out[1][ids] = pairs[:, 0], dst


def list_edges(partitions: Partitions, edge_type: EdgeType, choice: Choice) -> list[Array]:
    """The ids, sources and destinations of the chosen edges, in the order of their ids.

    A mask or a range chooses among all edges, also those that a view hides.
    """
    found = list(ask_runs(partitions, edge_type, _list_chosen, partitions.share(choice)))
    found += ask_all(partitions, _list_added, edge_type) if choice is None else []
    listed = np.concatenate(found)
    found.clear()
    if 8 * len(ids := listed[:, 0]) <= edge_type.count:
        order = np.argsort(ids)
    else:  # a counting sort
        order = np.full(ids.max() + 1, -1, ids.dtype)
        order[ids] = np.arange(len(ids), dtype=ids.dtype)
        order = order[order >= 0]
    return [column[order] for column in listed.T]


def sample_name(edge_type: EdgeType) -> str:
    return f"{edge_type.id}/sample"


def sample_of(partition: Partition, edge_type: EdgeType) -> Array:
    """A partition's part of `sample_edges`."""
    colptr, edges = (partition.array(f"{edge_type.id}/{name}") for name in ("colptr", "edges"))
    size = _TRIPLES_SAMPLE_SIZE if edge_type.has_relations else SAMPLE_SIZE
    positions = augment.drawn_edges(edges, augment.threshold(size / (edge_type.count or 1)))
    columns = np.searchsorted(colptr, positions.astype(colptr.dtype), "right") - 1
    dst = partition.nodes(edge_type, columns)
    return np.stack([edges[positions, 1], edges[positions, 0], dst], 1, dtype=np.int64)


def _sample(local: LocalPartitions, edge_type: EdgeType) -> Array:
    return sample_of(local.only, edge_type)


def sample_edges(partitions: Partitions, edge_type: EdgeType) -> Array:
    """int64 [sample, 3]: the ids, sources and destinations of some edges, chosen by their ids."""
    found = stored_index(partitions, sample_name(edge_type))
    return np.concatenate(ask_all(partitions, _sample, edge_type)) if found is None else found
