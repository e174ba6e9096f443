"""The actor that serves one partition, of any of a store's versions."""

import shutil
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.util.metrics import Counter

from raysample.sampling.partitions import LocalPartitions
from raysample.serving import copies
from raysample.store.leases import Lease
from raysample.store.location import Location
from raysample.store.manifest import DamageError, Manifest, StoreError, Version, read_manifest
from raysample.store.partition import fetch_partition

_FETCH_SECONDS = 60
_VERSIONS_KEPT = 3  # any other is loaded again when it is asked for

type VersionKey = tuple[int, str]  # a `Version.key`


class Home(NamedTuple):
    """Where an actor runs, and the folder from which other processes there can map its files."""

    actor_id: str  # the same after a restart
    node_id: str
    address: str  # of the node
    folder: Location


class Status(NamedTuple):
    store: Location
    parts: int
    kernel: str
    address: str
    version: Version  # the latest that it has loaded
    size: int  # the bytes of the files that it has mapped


@dataclass
class _Loaded:
    manifest: Manifest
    local: LocalPartitions
    last_use: float = field(default_factory=time.monotonic)


# It asks for no CPU, since trainers may hold them all.
@ray.remote(num_cpus=0, max_restarts=-1, max_concurrency=4, concurrency_groups={"pings": 1})
class PartitionActor:
    """A shell around the same `LocalPartitions` that `open_graph` uses. Each call names its
    version, and the store holds all else, so a restart loses nothing."""

    def __init__(
        self, store: Location, first: Manifest, index: int, kernel: str, name: str | None
    ) -> None:
        self._store, self._first, self._index, self._kernel = store, first, index, kernel
        self._id = ray.get_runtime_context().get_actor_id()  # the same after a restart
        self._folder = store if store.is_local else Location.of(copies.claim(self._id))
        self._lock = threading.Lock()  # for loading, which holds up no version that is loaded
        self._versions: dict[VersionKey, _Loaded] = {}
        self._newest = first.version
        # A named graph outlives the jobs that hold leases.
        self._holds_lease = bool(name) and index == 0
        self._lease: Lease | None = None
        tags = {"graph": name or store.name, "partition": str(index)}
        self._calls, self._bytes = (
            Counter(f"raysample_{what}", text, tuple(tags)).set_default_tags(tags)
            for what, text in (("calls", "Calls to an actor"), ("sent_bytes", "Its answers' bytes"))
        )

    def _loaded(self, key: VersionKey) -> LocalPartitions:
        """Loading waits for the first call, whose caller then sees why it failed."""
        if (loaded := self._versions.get(key)) is None:
            with self._lock:
                loaded = self._versions.get(key) or self._load(key)
        loaded.last_use = time.monotonic()
        return loaded.local

    def _load(self, key: VersionKey) -> _Loaded:
        manifest = self._fetched(key)
        local = LocalPartitions.open(self._folder, manifest, [self._index], self._kernel)
        loaded = _Loaded(manifest, local)
        by_use = sorted(self._versions.items(), key=lambda item: -item[1].last_use)
        self._versions = dict(by_use[: _VERSIONS_KEPT - 1]) | {key: loaded}
        if not self._store.is_local:
            needed = {Path((self._folder / path).path) for path in self._files()}
            for path in set(Path(self._folder.path).glob("*/*")) - needed:
                path.unlink()
        if key[0] >= self._newest.number:
            self._newest = manifest.version
            if self._holds_lease and (self._lease is None or self._lease.version != key[0]):
                self._lease = Lease(self._store, key[0], self._id)
        return loaded

    def _files(self) -> dict[str, int]:
        """Those of the loaded versions, with their sizes."""
        manifests = [loaded.manifest for loaded in self._versions.values()]
        return {f.path: f.size for manifest in manifests for f in manifest.partitions[self._index]}

    def _fetched(self, key: VersionKey) -> Manifest:
        """A missing file is an error at once, but a network may be back soon."""
        deadline = time.monotonic() + _FETCH_SECONDS
        while True:
            try:
                manifest = self._manifest(key)
                fetch_partition(self._store, manifest, self._index, self._folder)
                return manifest
            except OSError as error:
                if time.monotonic() > deadline:
                    message = f"Partition {self._index} of '{self._store}' cannot be read: {error}"
                    raise StoreError(message) from None
            time.sleep(2)

    def _manifest(self, key: VersionKey) -> Manifest:
        if key == self._first.version.key:
            return self._first
        manifest = read_manifest(self._store, key[0])
        if manifest.version.key != key:
            raise StoreError(f"Version {key[0]} of '{self._store}' is that of another store now")
        return manifest.only(self._index)

    def home(self, key: VersionKey) -> Home:
        self._loaded(key)
        node_id = ray.get_runtime_context().get_node_id()
        return Home(self._id, node_id, ray.util.get_node_ip_address(), self._folder)

    def run(
        self, key: VersionKey, function: Callable[..., Any], extra: Any, rules: Any, *args: Any
    ) -> Any:
        def attempt() -> Any:
            local = self._loaded(key)
            local = local.extended([extra]) if extra else local
            result = function(local.with_rules(rules) if rules else local, *args)
            self._calls.inc()
            if size := _size(result):
                self._bytes.inc(size)
            return result

        try:
            return attempt()
        except DamageError as error:
            if self._store.is_local:
                raise
            with self._lock:  # only the copy may be damaged
                self._versions = {}
                Path((self._folder / error.path).path).unlink(missing_ok=True)
        return attempt()

    @ray.method(concurrency_group="pings")
    def ping(self) -> None:
        """Answers while all other threads are busy."""

    @ray.method(concurrency_group="pings")
    def status(self) -> Status:
        address, size = ray.util.get_node_ip_address(), sum(self._files().values())
        parts = len(self._first.partitions)
        return Status(self._store, parts, self._kernel, address, self._newest, size)

    @ray.method(concurrency_group="pings")
    def clean_up(self) -> None:
        self._lease = None
        if not self._store.is_local:
            shutil.rmtree(self._folder.path, ignore_errors=True)

    def __ray_shutdown__(self) -> None:
        self.clean_up()


def _size(value: Any) -> int:
    """The bytes of the arrays in an answer."""
    if isinstance(value, Mapping | tuple | list):
        return sum(map(_size, value.values() if isinstance(value, Mapping) else value))
    return int(getattr(value, "nbytes", 0))
