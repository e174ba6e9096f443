"""The served partitions that lie on this process's node, which it reads without asking an actor."""

import contextlib
import secrets
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ray

from raysample.sampling.partitions import LocalPartitions
from raysample.serving import cluster
from raysample.serving.actor import Home
from raysample.store.location import Location
from raysample.store.manifest import Manifest, StoreError
from raysample.store.mapping import Opening
from raysample.store.partition import Partition, map_partition

_RECEIVED_KEPT = 3


class Maps:
    """Of one version. The files are mapped when they are first needed."""

    def __init__(
        self,
        store: Location,
        manifest: Manifest,
        homes: Sequence[tuple[int, Home]],
        token: str = "",
    ) -> None:
        """`homes` has a partition's number beside the place of each actor that holds it."""
        self._store, self._manifest, self._homes = store, manifest, homes
        self._token = token or secrets.token_hex()
        self._lock = threading.Lock()
        self._partitions: dict[int, Partition] | None = None
        self._local: LocalPartitions | None = None

    @property
    def partitions(self) -> dict[int, Partition]:
        """By their numbers, in order."""
        with self._lock:
            if self._partitions is None:
                self._partitions = self._mapped()
            return self._partitions

    @property
    def local(self) -> LocalPartitions | None:
        """The same as one, if there are any."""
        partitions = self.partitions
        with self._lock:
            if self._local is None and partitions and partitions is self._partitions:
                self._local = LocalPartitions(list(partitions.values()))
            return self._local

    def _mapped(self) -> dict[int, Partition]:
        cluster.require()
        here, mapped = ray.get_runtime_context().get_node_id(), {}
        folders = {part: home.folder for part, home in self._homes if home.node_id == here}
        opening = replace(Opening.of(self._store, self._manifest, list(folders)), token=self._token)
        for part, folder in folders.items():
            with contextlib.suppress(StoreError, OSError):  # damaged, or its actor has gone
                mapped[part] = map_partition(folder, self._manifest, part, opening)
        return mapped

    def give_up(self, part: int) -> None:
        """Leave a partition to its actors."""
        with self._lock:
            self._partitions = {p: one for p, one in (self._partitions or {}).items() if p != part}
            self._local = None

    def release(self) -> None:
        """Let the files go, as soon as no graph in this process uses them."""
        _received.pop(self._token, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (self._store, self._manifest, self._homes, self._token)


# A worker is sent the graph with every task. A new map would fault all its pages in again.
_received: dict[str, Maps] = {}


def _receive(
    store: Location, manifest: Manifest, homes: Sequence[tuple[int, Home]], token: str
) -> Maps:
    maps = _received.pop(token, None) or Maps(store, manifest, homes, token)
    _received[token] = maps
    for stale in list(_received)[:-_RECEIVED_KEPT]:
        _received.pop(stale, None)
    return maps
