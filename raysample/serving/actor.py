"""The actor that serves one partition."""

import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import ray

from raysample.sampling.partitions import LocalPartitions
from raysample.store.location import Location
from raysample.store.manifest import DamageError, Manifest, StoreError
from raysample.store.partition import fetch_partition

_FETCH_SECONDS = 60


class Home(NamedTuple):
    """Where an actor runs, and the folder from which other processes there can map its files."""

    actor_id: str  # the same after a restart
    node_id: str
    address: str  # of the node
    folder: Location
    files: tuple[str, ...]
    kernel: str


# It asks for no CPU, since trainers may hold them all.
@ray.remote(num_cpus=0, max_restarts=-1, max_concurrency=4, concurrency_groups={"pings": 1})
class PartitionActor:
    """A shell around the same `LocalPartitions` that `open_graph` uses. It has no state that the
    store does not hold, so a restart loses nothing."""

    def __init__(self, store: Location, manifest: Manifest, index: int, kernel: str) -> None:
        self._store, self._manifest, self._index, self._kernel = store, manifest, index, kernel
        name = f"raysample-{ray.get_runtime_context().get_actor_id()}"  # the same after a restart
        self._folder = store if store.is_local else Location.of(tempfile.gettempdir()) / name
        self._lock = threading.Lock()
        self._local: LocalPartitions | None = None

    def _loaded(self) -> LocalPartitions:
        """Loading waits for the first call, whose caller then sees why it failed."""
        with self._lock:
            if self._local is None:
                self._fetch()
                self._local = LocalPartitions.open(
                    self._folder, self._manifest, [self._index], self._kernel
                )
            return self._local

    def _fetch(self) -> None:
        """A missing file is an error at once, but a network may be back soon."""
        deadline = time.monotonic() + _FETCH_SECONDS
        while True:
            try:
                return fetch_partition(self._store, self._manifest, self._index, self._folder)
            except OSError as error:
                if time.monotonic() > deadline:
                    message = f"Partition {self._index} of '{self._store}' cannot be read: {error}"
                    raise StoreError(message) from None
            time.sleep(2)

    def home(self) -> Home:
        self._loaded()
        files = tuple(file.path for file in self._manifest.partitions[self._index])
        here = ray.get_runtime_context()
        node = here.get_node_id(), ray.util.get_node_ip_address()
        return Home(here.get_actor_id(), *node, self._folder, files, self._kernel)

    @ray.method(concurrency_group="pings")
    def ping(self) -> None:
        """Answers while all other threads are busy."""

    def run(self, function: Callable[..., Any], extra: Any, rules: Any, *args: Any) -> Any:
        def attempt(local: LocalPartitions) -> Any:
            local = local.extended([extra]) if extra else local
            return function(local.with_rules(rules) if rules else local, *args)

        try:
            return attempt(local := self._loaded())
        except DamageError:
            if self._store.is_local or self._local is None:
                raise
        with self._lock:  # only the copy may be damaged
            if self._local is local:
                self._local = None
                self.remove_copy()
        return attempt(self._loaded())

    @ray.method(concurrency_group="pings")
    def remove_copy(self) -> None:
        if not self._store.is_local:
            shutil.rmtree(self._folder.path, ignore_errors=True)

    def __ray_shutdown__(self) -> None:
        self.remove_copy()
