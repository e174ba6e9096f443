"""Each machine's one cache of remote node attributes.

It is filled once, with the rows that the machine's first loader is most likely to read. It lives
in Ray's object store, so all processes there share it, and it is freed with the last of them.
"""

from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import ray
from ray.actor import ActorHandle
from ray.exceptions import RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysample.kernels import book
from raysample.kernels.jit import Array
from raysample.sampling import reach
from raysample.sampling.attributes import Attributes, row_size
from raysample.sampling.recipes import GraphRecipe
from raysample.sampling.rows import Wanted
from raysample.serving.cached_rows import CachedRows
from raysample.serving.client import ServedPartitions
from raysample.store.schema import ARROW, NodeType

_DEFAULT_SHARE = 0.25  # of the node's object store
_FETCH_BYTES = 1 << 28


@dataclass(frozen=True)
class Cache:
    rows: dict[str, CachedRows] = field(default_factory=dict)  # by node type id
    keeper: ActorHandle | None = None  # holding it lets later processes find the cache

    def serving(self, attributes: Attributes) -> Attributes:
        """The same attributes, read through this cache."""
        served = cast(ServedPartitions, attributes.source)
        return replace(attributes, source=served.with_cache(self.rows))


@ray.remote(num_cpus=0)
class _Keeper:
    def __init__(self) -> None:
        self._filled: list[Any] = []

    def rows(self, request: list[Any]) -> list[Any]:
        """The arguments come wrapped, so that they are fetched only if the cache is empty."""
        self._filled = self._filled or [ray.put(_fill(*ray.get(request[0])))]
        return self._filled


def for_task(task: GraphRecipe, attributes: Attributes, batch_size: int) -> Cache:
    """This machine's cache. If there is none yet, it is filled for `task`."""
    served = cast(ServedPartitions, task.partitions)
    if len(served.mapped) == served.parts:
        return Cache()
    node, budget = ray.get_runtime_context().get_node_id(), served.cache_bytes
    if budget is None:
        resources = next(info["Resources"] for info in ray.nodes() if info["NodeID"] == node)
        budget = int(resources["object_store_memory"] * _DEFAULT_SHARE)
    has_rows = any(isinstance(table, NodeType) and table.columns for table in attributes.tables)
    if not budget or not has_rows:
        return Cache()
    keeper = _Keeper.options(  # type: ignore[attr-defined]
        name=f"raysample-cache/{served.identity}/{node}",
        get_if_exists=True,
        scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
    ).remote()
    try:
        request = [ray.put((task, attributes, batch_size, budget))]
        return Cache(ray.get(ray.get(keeper.rows.remote(request))[0]), keeper)
    except RayActorError, ray.exceptions.OwnerDiedError:  # it ended with the process that made it
        return Cache()


def _fill(
    task: GraphRecipe, attributes: Attributes, batch_size: int, budget: int
) -> dict[str, CachedRows]:
    served = cast(ServedPartitions, task.partitions)
    chances, tables, sizes = reach.chances(task, batch_size), {}, {}
    for table in (t for t in attributes.tables if isinstance(t, NodeType)):
        if columns := {n: c for n, c in table.columns.items() if c.dtype != ARROW and row_size(c)}:
            tables[table.id] = {table.column_array(name): False for name in columns}
            sizes[table.id] = sum(map(row_size, columns.values()))
            for part in served.mapped:
                chances[table.id][book.owned(part, served.parts)] = 0
    # A byte saves the more traffic the likelier its row is, whatever the row's width.
    candidates = {id_: np.flatnonzero(chances[id_]) for id_ in tables}
    if not any(map(len, candidates.values())):
        return {}
    order = np.argsort(-np.concatenate([chances[id_][ids] for id_, ids in candidates.items()]))
    counts = list(map(len, candidates.values()))
    fits = np.empty(len(order), np.bool_)
    fits[order] = np.cumsum(np.repeat(list(sizes.values()), counts)[order]) <= budget
    found = {}
    for (id_, ids), fitting in zip(candidates.items(), np.split(fits, np.cumsum(counts))):
        if fitting.any():
            chosen = np.zeros(len(chances[id_]), np.bool_)
            chosen[ids[fitting]] = True
            arrays = _read(served, Wanted(id_, tables[id_], ids[fitting]), sizes[id_])
            found[id_] = CachedRows.of(chosen, arrays)
    return found


def _read(served: ServedPartitions, wanted: Wanted, row_bytes: int) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    step = max(_FETCH_BYTES // row_bytes, 1)
    for start in range(0, len(wanted.ids), step):
        (rows,) = served.fetch([wanted._replace(ids=wanted.ids[start : start + step])])
        for name, shards in rows.shards.items():
            values = shards.take(rows.ids)
            if name not in arrays:
                arrays[name] = np.empty((len(wanted.ids), *values.shape[1:]), values.dtype)
            arrays[name][start : start + step] = values
    return arrays
