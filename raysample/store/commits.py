"""Replacing a store's manifest in one step, so that of two writers only one succeeds.

A local store has a lock. An object store has none, so there a writer puts down a claim and lists
the claims. It goes on only if its own stands alone: of two writers, at least one sees the other's.
"""

import contextlib
import os
import secrets
import time
from collections.abc import Iterator

import xxhash
from pyarrow import fs

from raysample.store.location import Location
from raysample.store.manifest import MANIFEST, StoreError

CLAIM = ".raysample-claim-"
STALE_SECONDS = 60.0  # after which a claim is taken for that of a writer who was killed


def published_text(store: Location) -> bytes:
    """Empty if the store has no manifest."""
    manifest = store / MANIFEST
    return manifest.read() if manifest.info().type == fs.FileType.File else b""


def stamp(text: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(text)


def overtaken(store: Location) -> StoreError:
    return StoreError(
        f"Another process has changed '{store}' while this one was writing. Nothing of this one's "
        "was stored: run it again."
    )


def commit(store: Location, pending: Location, base: str) -> list[str]:
    """Make a file the manifest, if that still has the `stamp` `base`. Returns the names that the
    store's folder held just before."""
    with _claimed(store) as since:
        if stamp(published_text(store)) != base:
            raise overtaken(store)
        names = store.names()
        if time.monotonic() - since > STALE_SECONDS / 2 and not store.is_local:
            raise StoreError(f"'{store}' answers too slowly for a safe change. Nothing was stored.")
        _replace_manifest(store, pending)
    sync(store)
    return names


def _replace_manifest(store: Location, pending: Location) -> None:
    """Azure moves nothing without a hierarchical namespace. A copy does as well there; a plain
    write would not, since Arrow first empties the blob."""
    try:
        store.files.move(pending.path, (store / MANIFEST).path)
    except NotImplementedError:
        store.files.copy_file(pending.path, (store / MANIFEST).path)
        with contextlib.suppress(OSError):  # the version is published, whatever becomes of this
            store.files.delete_file(pending.path)


@contextlib.contextmanager
def _claimed(store: Location) -> Iterator[float]:
    """Gives the time of the claim."""
    if store.is_local:
        yield time.monotonic()
        return
    claim, deadline = store / f"{CLAIM}{secrets.token_hex(8)}", time.monotonic() + 2 * STALE_SECONDS
    while (since := time.monotonic()) < deadline:
        claim.write(b"")
        try:
            if _stands_alone(store, claim):
                yield since
                return
        finally:
            with contextlib.suppress(OSError):
                store.files.delete_file(claim.path)
        time.sleep(secrets.randbelow(500) / 1000)
    raise StoreError(f"Another process is writing to '{store}'")


def _stands_alone(store: Location, claim: Location) -> bool:
    """Ages go by the store's own clock."""
    claims = {c.base_name: c.mtime_ns for c in store.children() if c.base_name.startswith(CLAIM)}
    now = claims.pop(claim.name)
    stale = [name for name, then in claims.items() if now and now - then > STALE_SECONDS * 1e9]
    for name in stale:
        with contextlib.suppress(OSError):
            store.files.delete_file((store / name).path)
    return len(stale) == len(claims)


def sync(location: Location) -> None:
    if location.is_local:
        descriptor = os.open(location.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
