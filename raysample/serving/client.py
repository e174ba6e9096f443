"""Partitions behind actors."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import ray
from ray import cloudpickle
from ray.actor import ActorHandle

from raysample.kernels import book, buffers
from raysample.kernels.jit import Array
from raysample.sampling.draws import Drawn, Query, draw_by_owner
from raysample.sampling.numbering import distinct
from raysample.sampling.partitions import LocalPartitions
from raysample.sampling.rows import Rows, Shards, Wanted
from raysample.serving import calls, cluster, fleet
from raysample.serving.actor import Home
from raysample.serving.cached_rows import CachedRows
from raysample.store.location import Location
from raysample.store.manifest import Manifest, StoreError
from raysample.store.partition import Partition, map_partition, pack_values


class ServedPartitions:
    is_served = True

    def __init__(
        self,
        store: Location,
        manifest: Manifest,
        *,
        local_reads: bool,
        kernel: str | None,
        replicas: int | None,
        name: str | None,
        cache_bytes: int | None,
    ) -> None:
        cluster.connect()
        self.schema, self.parts = manifest.schema, len(manifest.partitions)
        self._manifest, self._local_reads, self._name = manifest, local_reads, name
        # Where local reads are off, the user wants the rows from the actors.
        self.cache_bytes = 0 if cache_bytes is None and not local_reads else cache_bytes
        self._actors = fleet.find(name) if name else []
        self._is_owner = not self._actors
        if len(self._actors) < self.parts and self._serves(manifest):  # another job may be midway
            self._actors = fleet.start(store, manifest, kernel or "numba", replicas or 1, name)
        self._extra: list[Any] = [None] * self.parts
        self._rules: dict[str, Array] = {}
        self._forget()
        try:
            if not self._serves(manifest):
                raise ValueError(f"'name' is {name!r}, under which another store is being served")
            self._homes = self._find_homes()
            self.kernel = self._homes[0][0].kernel
            self.identity = f"{self._homes[0][0].actor_id}/{local_reads}/{cache_bytes}"
            asked = {"kernel": kernel, "replicas": replicas}
            for option, running in {"kernel": self.kernel, "replicas": len(self._homes[0])}.items():
                if asked[option] not in (None, running):
                    raise ValueError(
                        f"'{option}' is {asked[option]!r}, but {name!r} is being served with "
                        f"{running!r}. Leave it out to join, or call stop_serving({name!r}) first."
                    )
        except BaseException:
            fleet.stop(self._actors if self._is_owner else [])
            raise

    def _serves(self, manifest: Manifest) -> bool:
        """Whether the actors, if there are any, have this store's files."""
        first = dict(enumerate(self._actors[:1]))
        homes = calls.call(first, lambda _, actor: actor.home.remote()).values()
        return all(home.files == tuple(f.path for f in manifest.partitions[0]) for home in homes)

    def _forget(self) -> None:
        self._preferred: list[list[ActorHandle]] = []
        self._mapped: dict[int, Partition] | None = None
        self._cache: dict[str, CachedRows] = {}  # by node type id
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
        cluster.require()
        if not self._preferred:
            self._preferred = [
                calls.by_preference(actors, [home.node_id for home in homes])
                for actors, homes in zip(self._actors, self._homes)
            ]
        return calls.call(
            {part: self._preferred[part] for part in arguments},
            lambda part, actor: actor.run.remote(
                function, self._extra[part], self._rules, *arguments[part]
            ),
        )

    def draw(self, query: Query) -> Drawn:
        def ask(queries: dict[int, Query]) -> dict[int, Drawn]:
            return self.ask(LocalPartitions.draw, {part: (one,) for part, one in queries.items()})

        return draw_by_owner(query, self.parts, ask)

    @property
    def mapped(self) -> dict[int, Partition]:
        """The partitions whose rows this process reads from memory maps."""
        if self._mapped is None:
            cluster.require()
            here, mapped = ray.get_runtime_context().get_node_id(), {}
            for part, homes in enumerate(self._homes if self._local_reads else ()):
                for home in (home for home in homes if home.node_id == here):
                    with contextlib.suppress(StoreError):  # its actor has moved away, or ended
                        mapped[part] = map_partition(home.folder, self._manifest, part)
            self._mapped = mapped
        return self._mapped

    def fetch(self, wanted: Sequence[Wanted]) -> list[Rows]:
        """Each remote row is requested once."""
        requests: dict[int, list[tuple[int, Wanted]]] = {}
        routes = [self._route(number, one, requests) for number, one in enumerate(wanted)]
        answers = self.ask(_read_rows, {part: (asked,) for part, asked in requests.items()})
        found = []
        for number, (one, (rows, cached)) in enumerate(zip(wanted, routes)):
            sources = [
                self.mapped[p].arrays if p in self.mapped else answers.get(p, {}).get(number, {})
                for p in range(self.parts)
            ] + cached
            for name, packed in one.arrays.items():
                rows.shards[name] = Shards([source.get(name) for source in sources], packed)
            found.append(rows)
        return found

    def _route(
        self, number: int, one: Wanted, requests: dict[int, list[tuple[int, Wanted]]]
    ) -> tuple[Rows, list[dict[str, Array]]]:
        """Add what is remote to the requests, and rewrite each id to its row's place: in a mapped
        partition, in an answer, or in the cache, which counts as one more partition."""
        if len(self.mapped) == self.parts:
            return Rows({}, one.ids, len(one.ids)), []
        count = next(table.count for table in self.schema.tables if table.id == one.table)
        unique, places = distinct(one.ids.astype(self.schema.index_dtype, copy=False), count)
        cache = self._cache.get(one.table)
        cached = [cache.arrays] if cache and set(one.arrays) <= set(cache.arrays) else []
        slots, codes = self.parts + len(cached), np.empty(len(unique), np.int64)
        rest, remote = np.arange(len(unique)), 0
        if cache and cached:
            held, rows = cache.find(unique)
            codes[held], rest = book.ids_at(self.parts, rows, slots), np.flatnonzero(~held)
        # Without any row, partition 0 still tells the arrays' dtypes and shapes.
        for part, chosen in (book.split(unique[rest], self.parts) or {0: rest}).items():
            positions = rest[chosen]
            if part in self.mapped:
                rows = book.rows_of(unique[positions], self.parts).astype(np.int64)
            else:
                requests.setdefault(part, []).append((number, one._replace(ids=unique[positions])))
                rows, remote = np.arange(len(positions)), remote + len(positions)
            codes[positions] = book.ids_at(part, rows, slots)
        local, hits = len(rest) - remote, len(unique) - len(rest)
        return Rows({}, codes.take(places), local, remote, hits), cached

    def share(self, value: Any) -> Any:
        return ray.put(value)

    def extended(self, arrays: Sequence[dict[str, Array]]) -> ServedPartitions:
        return self._changed(_extra=[ray.put(extra) if extra else None for extra in arrays])

    def with_rules(self, rules: dict[str, Array]) -> ServedPartitions:
        return self._changed(_rules=rules)

    def with_cache(self, cache: dict[str, CachedRows]) -> ServedPartitions:
        return self._changed(_cache=cache)

    def _changed(self, **changes: Any) -> ServedPartitions:
        other = object.__new__(ServedPartitions)
        other.__dict__ = self.__dict__ | changes | {"_is_owner": False}
        return other

    def close(self) -> None:
        """Stop the actors if this object started them and they have no name."""
        actors, self._actors, self._extra = self._actors, [], []
        self._forget()
        if ray.is_initialized() and self._is_owner and not self._name:
            fleet.stop(actors)

    def __getstate__(self) -> tuple[cluster.Address, bytes]:
        """Only Ray's pickler keeps object references whole."""
        reset = {"_is_owner": False, "_preferred": [], "_mapped": None, "_cache": {}}
        return cluster.address(), cloudpickle.dumps(self.__dict__ | reset)

    def __setstate__(self, state: tuple[cluster.Address, bytes]) -> None:
        cluster.join(state[0])
        self.__dict__ = cloudpickle.loads(state[1])


def _read_rows(
    local: LocalPartitions, wanted: list[tuple[int, Wanted]]
) -> dict[int, dict[str, Array]]:
    found: dict[int, dict[str, Array]] = {number: {} for number, _ in wanted}
    for number, one in wanted:
        for name, packed in one.arrays.items():
            shards = local.shards(name, packed)
            values = pack_values(shards.take_arrow(one.ids)) if packed else shards.take(one.ids)
            found[number][name] = values
    return found
