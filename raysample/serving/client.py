"""Partitions behind actors."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import ray
from ray import cloudpickle
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysample.kernels import book, buffers
from raysample.kernels.jit import Array
from raysample.sampling.draws import Drawn, Query, draw_by_owner
from raysample.sampling.nodes import distinct
from raysample.sampling.partitions import LocalPartitions
from raysample.sampling.rows import Rows, Shards, Wanted
from raysample.serving import calls, cluster, placement
from raysample.serving.actor import Home, PartitionActor
from raysample.store.location import Location
from raysample.store.manifest import Manifest, StoreError
from raysample.store.partition import Partition, map_partition, pack_values

_NAMESPACE = "raysample"


class ServedPartitions:
    is_served = True

    def __init__(
        self,
        store: Location,
        manifest: Manifest,
        *,
        local_reads: bool,
        kernel: str,
        replicas: int,
        name: str | None,
    ) -> None:
        cluster.connect()
        self.schema, self.parts, self.kernel = manifest.schema, len(manifest.partitions), kernel
        self._manifest, self._local_reads, self._name = manifest, local_reads, name
        self._actors = _find(name, self.parts) if name else []
        self._is_owner = not self._actors
        self._actors = self._actors or _start(store, manifest, kernel, replicas, name)
        self._extra: list[Any] = [None] * self.parts
        self._forget()
        try:
            self._homes = self._find_homes()
        except BaseException:
            self.close(stop=self._is_owner)
            raise
        if name and any(
            home.files != tuple(file.path for file in files)
            for homes, files in zip(self._homes, manifest.partitions)
            for home in homes
        ):
            raise ValueError(f"'name' is {name!r}, under which another store is being served")

    def _forget(self) -> None:
        self._preferred: list[list[Any]] = []
        self._mapped: dict[int, Partition] | None = None
        self._pool = buffers.keep()

    def _find_homes(self) -> list[list[Home]]:
        by_replica = [
            calls.call(dict(enumerate([a] for a in actors)), lambda _, actor: actor.home.remote())
            for actors in zip(*self._actors)
        ]
        return [[homes[part] for homes in by_replica] for part in range(self.parts)]

    def ask(self, function: Callable[..., Any], arguments: Mapping[int, tuple]) -> dict[int, Any]:
        if not self._actors:
            raise ValueError("The graph is closed")
        if not self._preferred:
            self._preferred = [
                calls.by_preference(actors, [home.node_id for home in homes])
                for actors, homes in zip(self._actors, self._homes)
            ]
        return calls.call(
            {part: self._preferred[part] for part in arguments},
            lambda part, actor: actor.run.remote(function, self._extra[part], *arguments[part]),
        )

    def draw(self, queries: Sequence[Query]) -> list[Drawn]:
        def ask(requests: dict[int, list[Query]]) -> dict[int, list[Drawn]]:
            return self.ask(LocalPartitions.draw, {part: (own,) for part, own in requests.items()})

        return draw_by_owner(queries, self.parts, ask)

    @property
    def mapped(self) -> dict[int, Partition]:
        """The partitions whose rows this process reads from memory maps."""
        if self._mapped is None:
            here, mapped = ray.get_runtime_context().get_node_id(), {}
            for part, homes in enumerate(self._homes if self._local_reads else ()):
                for home in (home for home in homes if home.node_id == here):
                    with contextlib.suppress(StoreError):  # its actor has moved away, or ended
                        mapped[part] = map_partition(home.folder, self._manifest, part)
            self._mapped = mapped
        return self._mapped

    def fetch(self, wanted: Sequence[Wanted]) -> list[Rows]:
        """Each remote row is requested once. Its id is rewritten to its place in the answer."""
        requests: dict[int, list[Wanted]] = {}
        rewritten = []
        for one in wanted:
            ids = one.ids
            if len(self.mapped) < self.parts:
                count = next(table.count for table in self.schema.tables if table.id == one.table)
                unique, places = distinct(ids.astype(self.schema.index_dtype, copy=False), count)
                codes = unique.astype(np.int64)
                # Without any row, partition 0 still tells the arrays' dtypes and shapes.
                for part, own in (book.split(unique, self.parts) or {0: places}).items():
                    if part not in self.mapped:
                        requests.setdefault(part, []).append(one._replace(ids=unique[own]))
                        codes[own] = book.ids_at(part, np.arange(len(own)), self.parts)
                ids = codes.take(places)
            rewritten.append(ids)
        pieces = {part: partition.arrays for part, partition in self.mapped.items()}
        pieces |= self.ask(_read_rows, {part: (own,) for part, own in requests.items()})
        return [
            Rows(
                {
                    name: Shards([pieces.get(p, {}).get(name) for p in range(self.parts)], packed)
                    for name, packed in one.arrays.items()
                },
                ids,
            )
            for one, ids in zip(wanted, rewritten)
        ]

    def share(self, value: Any) -> Any:
        return ray.put(value)

    def extended(self, arrays: Sequence[dict[str, Array]]) -> "ServedPartitions":
        other = object.__new__(ServedPartitions)
        extra = [ray.put(own) if own else None for own in arrays]
        other.__dict__ = self.__dict__ | {"_extra": extra, "_is_owner": False}
        return other

    def close(self, stop: bool = False) -> None:
        """Stop the actors if this object started them and they have no name, or if told to."""
        actors = [actor for own in self._actors for actor in own]
        self._actors, self._extra = [], []
        self._forget()
        if ray.is_initialized() and (stop or (self._is_owner and not self._name)):
            with contextlib.suppress(RayError):
                ray.get([actor.remove_copy.remote() for actor in actors], timeout=10)
            for actor in actors:
                ray.kill(actor)

    def __getstate__(self) -> bytes:
        state = self.__dict__ | {"_is_owner": False, "_preferred": [], "_mapped": None}
        return bytes(cloudpickle.dumps(state))  # only Ray's pickler keeps object references whole

    def __setstate__(self, state: bytes) -> None:
        self.__dict__ = cloudpickle.loads(state)


def _read_rows(local: LocalPartitions, wanted: list[Wanted]) -> dict[str, Array]:
    found = {}
    for one in wanted:
        for name, packed in one.arrays.items():
            shards = local.shards(name, packed)
            found[name] = (
                pack_values(shards.take_arrow(one.ids)) if packed else shards.take(one.ids)
            )
    return found


def _start(
    store: Location, manifest: Manifest, kernel: str, replicas: int, name: str | None
) -> list[list[Any]]:
    sizes = manifest.partition_bytes()
    nodes = placement.place(sizes, placement.free_memory(store, manifest), replicas)

    def start(part: int, replica: int, node: str) -> Any:
        options = {
            "memory": sizes[part],
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=True),
        }
        if name:
            options |= {"name": f"{name}/{part}/{replica}", "namespace": _NAMESPACE}
            options |= {"lifetime": "detached", "get_if_exists": True}
        # Passed by value: an argument in the object store could be gone when the actor restarts.
        return PartitionActor.options(**options).remote(store, manifest.only(part), part, kernel)  # type: ignore[attr-defined]

    return [[start(p, r, node) for r, node in enumerate(own)] for p, own in enumerate(nodes)]


def _find(name: str, parts: int) -> list[list[Any]]:
    """The actors that already serve under a name, if every partition has one."""
    found: list[list[Any]] = [[] for _ in range(parts)]
    for part, actors in enumerate(found):
        with contextlib.suppress(ValueError):
            while True:
                actors.append(ray.get_actor(f"{name}/{part}/{len(actors)}", _NAMESPACE))
    return found if all(found) else []
