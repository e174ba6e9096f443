"""Partitions behind actors. Those on the reader's own node are read in place."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import ray
from ray import cloudpickle

from raysample.kernels import buffers, directory
from raysample.kernels.jit import Array
from raysample.sampling.directories import damaged_places
from raysample.sampling.draws import Drawn, Query, draw_by_owner
from raysample.sampling.numbering import distinct
from raysample.sampling.partitions import LocalPartitions, with_places
from raysample.sampling.rows import Rows, Wanted
from raysample.serving import calls, cluster, fleet
from raysample.serving.cache import Cache
from raysample.serving.calls import Replica
from raysample.serving.maps import Maps
from raysample.serving.rounds import Rounds
from raysample.serving.routes import Route
from raysample.store.leases import Lease
from raysample.store.location import Location
from raysample.store.manifest import DamageError, Manifest
from raysample.store.partition import Partition
from raysample.store.reading import read_whole
from raysample.store.waiting import seconds_for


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
        self._store, self._local_reads, self._name = store, local_reads, name
        # Where local reads are off, the user wants the rows from the actors.
        self.cache_bytes = 0 if cache_bytes is None and not local_reads else cache_bytes
        self._actors = fleet.find(name) if name else []
        is_new, parts = not self._actors, len(manifest.partitions)
        if self._actors:
            kernel, replicas = self._check_joinable(manifest, kernel, replicas)
        self.kernel = kernel or "numba"
        if len(self._actors) < parts:  # another job may be midway
            self._actors = fleet.start(store, manifest, self.kernel, replicas or 1, name)
        # The graphs whose closing stops the actors, once it is that of the last one.
        self._owners: weakref.WeakSet[ServedPartitions] = weakref.WeakSet([] if name else [self])
        try:
            self._show(manifest, is_new)
        except BaseException:
            fleet.stop(self._actors if is_new else [])
            raise

    def _check_joinable(
        self, manifest: Manifest, kernel: str | None, replicas: int | None
    ) -> tuple[str, int]:
        """Returns the kernel and the replicas of the running actors."""
        name, status = self._name, fleet.status_of(self._actors)
        is_same = status.store.path == self._store.path
        if not is_same and status.version.key not in {one.key for one in manifest.history}:
            raise ValueError(f"'name' is {name!r}, under which another store is being served")
        if status.parts != len(manifest.partitions):
            raise ValueError(
                f"{name!r} is being served with {status.parts} partitions, but version "
                f"{manifest.version.number} has {len(manifest.partitions)}. Use another name, or "
                f"call stop_serving({name!r}) first."
            )
        running = {"kernel": status.kernel, "replicas": len(self._actors[0])}
        for option, asked in {"kernel": kernel, "replicas": replicas}.items():
            if asked not in (None, running[option]):
                raise ValueError(
                    f"'{option}' is {asked!r}, but {name!r} is being served with "
                    f"{running[option]!r}. Leave it out to join, or call stop_serving({name!r}) "
                    "first."
                )
        return status.kernel, len(self._actors[0])

    def _show(self, manifest: Manifest, is_new: bool) -> None:
        """Have the actors load a version, and become its partitions."""
        self._manifest, self.version, self._key = manifest, manifest.version, manifest.version.key
        self.schema, self.parts = manifest.schema, len(manifest.partitions)
        self._lease: Lease | None = Lease(self._store, self.version.number)
        self._leaseholder = weakref.ref(self)  # and not the views, which share the lease
        self._seconds = calls.LEAST_WORK + seconds_for(max(manifest.partition_bytes()))
        self._extra: list[Any] = [None] * self.parts
        self._rules: dict[str, Array] = {}
        self._rounds = Rounds()
        self._forget()
        self._replicas = fleet.replicas_of(self._actors, self._key, self._seconds, is_new)
        homes = [
            (part, home) for part, some in enumerate(self._replicas) for _, home in some if home
        ]
        self._maps: Maps | None = Maps(self._store, manifest, homes if self._local_reads else [])
        actor_id = next(home.actor_id for _, home in self._replicas[0] if home)
        self.identity = f"{actor_id}/{self._key}/{self._local_reads}/{self.cache_bytes}"

    def refreshed(self) -> ServedPartitions:
        self._require_open()
        manifest = read_whole(self._store)
        if len(manifest.partitions) != self.parts:  # which takes other actors
            return ServedPartitions(
                self._store, manifest, local_reads=self._local_reads, kernel=self.kernel,
                replicas=len(self._actors[0]), name=self._name, cache_bytes=self.cache_bytes,
            )  # fmt: skip
        other = self._changed()
        other._show(manifest, is_new=False)
        if self in self._owners:
            self._owners.add(other)
        return other

    def _require_open(self) -> None:
        if not self._actors:
            raise ValueError("The graph is closed")
        cluster.require()

    def _forget(self) -> None:
        self._preferred: list[list[Replica]] = []
        self._viewed: tuple[LocalPartitions, LocalPartitions] | None = None  # before and after
        self._cache: Cache | None = None
        self._pool = buffers.keep()

    def ask(
        self,
        function: Callable[..., Any],
        arguments: Mapping[int, tuple],
        meanwhile: Callable[[], dict[int, Any]] = dict,
    ) -> dict[int, Any]:
        self._require_open()
        if not self._preferred:
            self._preferred = list(map(calls.by_preference, self._replicas))
        return calls.call(
            {part: self._preferred[part] for part in arguments},
            lambda part, actor: actor.run.remote(
                self._key, function, self._extra[part], self._rules, *arguments[part]
            ),
            self._seconds,
            meanwhile,
        )

    def consult(
        self, function: Callable[..., Any], arguments: Mapping[int, tuple]
    ) -> dict[int, Any]:
        return self._around_damage(lambda: self._consult(function, arguments))

    def _consult(
        self, function: Callable[..., Any], arguments: Mapping[int, tuple]
    ) -> dict[int, Any]:
        if (local := self._edges_here()) is None:
            return self.ask(function, arguments)
        here = {partition.index for partition in local.held}
        far = {part: given for part, given in arguments.items() if part not in here}
        near = {
            part: tuple(map(_value, given)) for part, given in arguments.items() if part in here
        }
        answer_here = partial(local.ask, function, near)
        answers = self.ask(function, far, meanwhile=answer_here) if far else answer_here()
        return {part: answers[part] for part in arguments}

    def draw(self, query: Query) -> Drawn:
        def ask(queries: dict[int, Query]) -> dict[int, Drawn]:
            return self._consult(LocalPartitions.draw, {p: (one,) for p, one in queries.items()})

        def drawn() -> Drawn:
            if (local := self._edges_here()) and not self.needs_calls:
                return local.draw(query)
            return draw_by_owner(with_places(self, query), self.parts, ask)

        return self._around_damage(drawn)

    @property
    def needs_calls(self) -> bool:
        return self.kernel != "numba" or self.whole is None

    def _edges_here(self) -> LocalPartitions | None:
        """The mapped partitions, with what a view adds. pyg-lib's kernel needs a copy of the edges,
        which only the actors make."""
        local = self._open_maps().local
        if local is None or self.kernel != "numba":
            return None
        if self._viewed is None or self._viewed[0] is not local:
            viewed = local.with_rules(self._rules) if self._rules else local
            if any(self._extra):
                viewed = viewed.extended([_value(self._extra[p.index]) or {} for p in local.held])
            self._viewed = local, viewed
        return self._viewed[1]

    def _open_maps(self) -> Maps:
        self._require_open()
        assert self._maps is not None
        return self._maps

    @property
    def mapped(self) -> dict[int, Partition]:
        """The partitions that this process reads from memory maps."""
        return self._open_maps().partitions

    @property
    def whole(self) -> LocalPartitions | None:
        """All partitions, if all are mapped."""
        local = self._open_maps().local
        return local if local and len(local.held) == self.parts else None

    def _around_damage[Result](self, read: Callable[[], Result]) -> Result:
        """A mapped partition that turns out damaged is left to the actors, and their replicas."""
        while True:
            mapped = self.mapped
            try:
                return read()
            except DamageError as error:
                if error.part not in mapped:
                    raise
                self._open_maps().give_up(error.part)

    def places(self, wanted: Sequence[tuple[str, Array]]) -> list[Array]:
        return self._around_damage(lambda: self._places(wanted))

    def fetch(self, wanted: Sequence[Wanted]) -> list[Rows]:
        """Each remote row is requested once."""

        def prepared() -> list[Rows]:
            found = self._fetch(wanted)
            for rows in found:
                for shards in rows.shards.values():
                    shards.prepare(rows.places)
            return found

        return self._around_damage(prepared)

    def _places(self, wanted: Sequence[tuple[str, Array]]) -> list[Array]:
        if whole := self.whole:
            return whole.places(wanted)
        found, tables = [ids for _, ids in wanted], [self.schema.by_id[id_] for id_, _ in wanted]
        placed = [number for number, table in enumerate(tables) if table.is_placed]
        entries = [
            Wanted(tables[n].id, {f"{tables[n].id}/places": False}, found[n]) for n in placed
        ]
        routes = [self._route(one, *self._distinct(one)) for one in entries]
        for number, rows in zip(placed, self._follow(routes)):
            (shards,) = rows.shards.values()
            found[number] = shards.take(rows.places).astype(np.int64)
            if not directory.are_within(found[number], np.array(tables[number].rows_by_partition)):
                raise damaged_places()
        return found

    def _fetch(self, wanted: Sequence[Wanted]) -> list[Rows]:
        if whole := self.whole:
            return whole.fetch(wanted)
        numbered = [self._distinct(one) for one in wanted]
        places = self.places([(one.table, ids) for one, (ids, _) in zip(wanted, numbered)])
        routes = [self._route(one, at, n) for one, at, (_, n) in zip(wanted, places, numbered)]
        cache = self._cache
        requests = {r: request for r in routes if cache and (request := r.cache_request())}
        if not (cache and requests):
            return self._follow(routes)
        for route, held in zip(requests, cache.look_up(list(requests.values()))):
            if held is not None:
                route.take_from_cache(held)
        found = self._follow(routes)
        if offers := [offer for route, rows in zip(routes, found) if (offer := route.offer(rows))]:
            cache.admit(offers)
        return found

    def _distinct(self, wanted: Wanted) -> tuple[Array, Array]:
        ids = wanted.ids.astype(self.schema.index_dtype, copy=False)
        return distinct(ids, self.schema.by_id[wanted.table].count)

    def _route(self, wanted: Wanted, places: Array, positions: Array) -> Route:
        table = self.schema.by_id[wanted.table]
        return Route(wanted, table, places, positions, self.mapped, self.parts)

    def _follow(self, routes: Sequence[Route]) -> list[Rows]:
        questions: dict[int, dict[int, Wanted]] = {}
        for number, route in enumerate(routes):
            for part, question in route.questions().items():
                questions.setdefault(part, {})[number] = question
        sizes = {number: route.row_size for number, route in enumerate(routes) if route.row_size}
        answers = self._rounds.fetch(self.ask, questions, sizes)
        return [
            route.rows({part: found[number] for part, found in answers.items() if number in found})
            for number, route in enumerate(routes)
        ]

    def share(self, value: Any) -> Any:
        return ray.put(value)

    def extended(self, arrays: Sequence[dict[str, Array]]) -> ServedPartitions:
        return self._changed(_extra=[ray.put(extra) if extra else None for extra in arrays])

    def with_rules(self, rules: dict[str, Array]) -> ServedPartitions:
        return self._changed(_rules=rules)

    def cached(self) -> ServedPartitions:
        """The same partitions, read through this machine's cache, which they keep alive."""
        if self.whole or self.cache_bytes == 0:
            return self
        return self._changed(
            _cache=Cache(self.identity, self.cache_bytes, self._name or self._store.name)
        )

    def _changed(self, **changes: Any) -> ServedPartitions:
        other = object.__new__(ServedPartitions)
        other.__dict__ = self.__dict__ | {"_viewed": None} | changes
        return other

    def close(self) -> None:
        """Stop the actors if they have no name, and this is the last of the objects that started
        them or were refreshed from one."""
        actors, self._actors, self._replicas, self._extra = self._actors, [], [], []
        self._forget()
        if self._maps is not None:
            self._maps.release()
        self._maps = None
        is_owner = self in self._owners
        self._owners.discard(self)
        if self._lease is not None and self._leaseholder() is self:
            self._lease.release()
        if ray.is_initialized() and is_owner and not self._owners:
            fleet.stop(actors)

    def __getstate__(self) -> tuple[cluster.Address, bytes]:
        """Only Ray's pickler keeps object references whole."""
        reset: dict[str, Any] = {
            "_owners": None,
            "_lease": None,
            "_leaseholder": None,
            "_preferred": [],
            "_viewed": None,
            "_cache": None,
        }
        return cluster.address(), cloudpickle.dumps(self.__dict__ | reset)

    def __setstate__(self, state: tuple[cluster.Address, bytes]) -> None:
        cluster.join(state[0])
        self.__dict__ = cloudpickle.loads(state[1]) | {"_owners": weakref.WeakSet()}


def _value(argument: Any) -> Any:
    """What an actor would get for it."""
    return ray.get(argument) if isinstance(argument, ray.ObjectRef) else argument
