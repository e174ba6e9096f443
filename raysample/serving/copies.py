"""Local folders for partitions from an object store.

Ray lets an actor clean up only if it ends gracefully. So each folder is locked for as long as its
actor lives, and a new actor removes those that nobody holds.
"""

import contextlib
import fcntl
import os
import shutil
import tempfile
from pathlib import Path

_PREFIX = "raysample-copy-"


def claim(actor_id: str) -> Path:
    """A folder that this process holds until it ends. A restarted actor may find its files."""
    folder = Path(tempfile.gettempdir()) / f"{_PREFIX}{actor_id}"
    while not _hold(folder):
        pass
    for other in folder.parent.glob(f"{_PREFIX}*"):
        _remove_if_unlocked(other)
    return folder


def _hold(folder: Path) -> bool:
    """Fails if another actor removed the folder before it was locked."""
    folder.mkdir(mode=0o700, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        descriptor = os.open(folder, os.O_RDONLY)  # which stays open
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        return os.path.samestat(os.fstat(descriptor), folder.stat())
    return False


def _remove_if_unlocked(folder: Path) -> None:
    with contextlib.suppress(OSError):  # it is held, gone, or another user's
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
        finally:
            os.close(descriptor)
