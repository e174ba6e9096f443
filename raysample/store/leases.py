"""Telling `prune`, wherever it runs, which versions are being served.

A lease is an empty file in the store that is written again every minute. One whose holder was
killed runs out.
"""

import atexit
import contextlib
import re
import secrets
import threading
import time
import weakref

from raysample.store.location import Location

_PREFIX = ".raysample-served-"
_RENEW_SECONDS, LIFE_SECONDS = 60, 300


class Lease:
    """It lasts until `release`, or until it is dropped. A store that is read-only gets none."""

    def __init__(self, store: Location, version: int, holder: str | None = None) -> None:
        file, ended = (
            store / f"{_PREFIX}{version}-{holder or secrets.token_hex(8)}",
            threading.Event(),
        )
        self.version, self.release = version, weakref.finalize(self, _end, file, ended)
        atexit.register(self.release)  # before Arrow shuts its S3 client down
        with contextlib.suppress(OSError):
            file.write(b"")
            threading.Thread(None, _renew, "lease", (file, ended), daemon=True).start()


def _renew(file: Location, ended: threading.Event) -> None:
    while not ended.wait(_RENEW_SECONDS):
        with contextlib.suppress(OSError):
            file.write(b"")


def _end(file: Location, ended: threading.Event) -> None:
    ended.set()
    with contextlib.suppress(OSError):  # on this thread, since Python may be ending
        file.filesystem.delete_file(file.path)


def served_versions(store: Location) -> set[int]:
    """Leases that have run out are removed."""
    found = set()
    for child in store.children():
        if match := re.fullmatch(rf"{re.escape(_PREFIX)}(\d+)-\w+", child.base_name):
            if child.mtime_ns is None or time.time() - child.mtime_ns / 1e9 < LIFE_SECONDS:
                found.add(int(match[1]))
            else:
                with contextlib.suppress(OSError):
                    store.files.delete_file(child.path)
    return found
