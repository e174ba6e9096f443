"""Partitions behind actors."""

import contextlib
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import ray
from ray import cloudpickle

from raysample.kernels import buffers, directory
from raysample.kernels.jit import Array
from raysample.sampling.directories import damaged_places
from raysample.sampling.draws import Drawn, Query, draw_by_owner
from raysample.sampling.numbering import distinct
from raysample.sampling.partitions import LocalPartitions
from raysample.sampling.rows import Rows, Wanted
from raysample.serving import calls, cluster, fleet
from raysample.serving.cache import Cache
from raysample.serving.calls import Replica
from raysample.serving.rounds import Rounds
from raysample.serving.routes import Route
from raysample.store.location import Location
from raysample.store.manifest import DamageError, Manifest, StoreError
from raysample.store.mapping import Opening
from raysample.store.partition import Partition, map_partition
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
        self.schema, self.parts = manifest.schema, len(manifest.partitions)
        self._manifest, self._local_reads, self._name = manifest, local_reads, name
        # Where local reads are off, the user wants the rows from the actors.
        self.cache_bytes = 0 if cache_bytes is None and not local_reads else cache_bytes
        self._seconds = calls.LEAST_WORK + seconds_for(max(manifest.partition_bytes()))
        self._store, self._token = store, secrets.token_hex()
        self._actors = fleet.find(name) if name else []
        self._is_owner = not self._actors
        if len(self._actors) < self.parts and self._serves(manifest):  # another job may be midway
            self._actors = fleet.start(store, manifest, kernel or "numba", replicas or 1, name)
        self._extra: list[Any] = [None] * self.parts
        self._rules: dict[str, Array] = {}
        self._rounds = Rounds()
        self._forget()
        try:
            if not self._serves(manifest):
                raise ValueError(f"'name' is {name!r}, under which another store is being served")
            self._replicas = fleet.replicas_of(self._actors, self._seconds, self._is_owner)
            home = next(replica.home for replica in self._replicas[0] if replica.home)
            self.kernel = home.kernel
            self.identity = f"{home.actor_id}/{local_reads}/{cache_bytes}"
            asked = {"kernel": kernel, "replicas": replicas}
            found = {"kernel": self.kernel, "replicas": len(self._actors[0])}
            for option, running in found.items():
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
        first = {0: list(map(Replica, self._actors[0]))} if self._actors else {}
        homes = calls.call(first, lambda _, actor: actor.home.remote(), self._seconds).values()
        return all(home.files == tuple(f.path for f in manifest.partitions[0]) for home in homes)

    def _forget(self) -> None:
        self._preferred: list[list[Replica]] = []
        self._mapped: dict[int, Partition] | None = None
        self._whole: LocalPartitions | None = None
        self._cache: Cache | None = None
        self._pool = buffers.keep()

    def ask(self, function: Callable[..., Any], arguments: Mapping[int, tuple]) -> dict[int, Any]:
        if not self._actors:
            raise ValueError("The graph is closed")
        cluster.require()
        if not self._preferred:
            self._preferred = list(map(calls.by_preference, self._replicas))
        return calls.call(
            {part: self._preferred[part] for part in arguments},
            lambda part, actor: actor.run.remote(
                function, self._extra[part], self._rules, *arguments[part]
            ),
            self._seconds,
        )

    def draw(self, query: Query) -> Drawn:
        def ask(queries: dict[int, Query]) -> dict[int, Drawn]:
            return self.ask(LocalPartitions.draw, {part: (one,) for part, one in queries.items()})

        if self.schema.is_ordered:
            ends = (self.schema.ends(edge_type.key)[1].id for edge_type in self.schema.edge_types)
            wanted = [(id_, query.nodes.values[at]) for id_, at in zip(ends, query.entries())]
            query = query._replace(places=np.concatenate(self.places(wanted)))
        return draw_by_owner(query, self.parts, ask)

    @property
    def mapped(self) -> dict[int, Partition]:
        """The partitions whose rows this process reads from memory maps."""
        if self._mapped is None:
            cluster.require()
            here, mapped = ray.get_runtime_context().get_node_id(), {}
            folders = {
                part: home.folder
                for part, replicas in enumerate(self._replicas if self._local_reads else ())
                for _, home in replicas
                if home and home.node_id == here
            }
            opening = replace(
                Opening.of(self._store, self._manifest, list(folders)), token=self._token
            )
            for part, folder in folders.items():
                with contextlib.suppress(StoreError, OSError):  # damaged, or its actor has gone
                    mapped[part] = map_partition(folder, self._manifest, part, opening)
            self._mapped = mapped
        return self._mapped

    @property
    def whole(self) -> LocalPartitions | None:
        """All partitions, if all are mapped."""
        if self._whole is None and len(self.mapped) == self.parts:
            self._whole = LocalPartitions([self.mapped[part] for part in range(self.parts)])
        return self._whole

    def _around_damage[Result](self, read: Callable[[], Result]) -> Result:
        """A mapped partition that turns out damaged is left to the actors, and their replicas."""
        while True:
            mapped = self.mapped
            try:
                return read()
            except DamageError as error:
                if error.part not in mapped:
                    raise
                self._mapped = {
                    part: one for part, one in self.mapped.items() if part != error.part
                }
                self._whole = None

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
        if self.whole:
            return self.whole.places(wanted)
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
        if self.whole:
            return self.whole.fetch(wanted)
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
        return self._changed(_cache=Cache(self.identity, self.cache_bytes))

    def _changed(self, **changes: Any) -> ServedPartitions:
        other = object.__new__(ServedPartitions)
        other.__dict__ = self.__dict__ | changes | {"_is_owner": False}
        return other

    def close(self) -> None:
        """Stop the actors if this object started them and they have no name."""
        actors, self._actors, self._replicas, self._extra = self._actors, [], [], []
        self._forget()
        if ray.is_initialized() and self._is_owner and not self._name:
            fleet.stop(actors)

    def __getstate__(self) -> tuple[cluster.Address, bytes]:
        """Only Ray's pickler keeps object references whole."""
        reset = {
            "_is_owner": False,
            "_preferred": [],
            "_mapped": None,
            "_whole": None,
            "_cache": None,
        }
        return cluster.address(), cloudpickle.dumps(self.__dict__ | reset)

    def __setstate__(self, state: tuple[cluster.Address, bytes]) -> None:
        cluster.join(state[0])
        self.__dict__ = cloudpickle.loads(state[1])
