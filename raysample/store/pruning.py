"""Deleting old versions."""

import contextlib
import posixpath
from typing import Any

from msgspec.structs import replace
from pyarrow import fs

from raysample.store.checks import checked_count
from raysample.store.leases import served_versions
from raysample.store.location import Location, PathLike
from raysample.store.manifest import read_version
from raysample.store.writer import revising


def prune_graph(
    path: PathLike, keep: int = 1, *, filesystem: fs.FileSystem | None = None
) -> dict[str, Any]:
    """Delete a store's older versions, but for those that are being served.

    Files that a remaining version shares stay. A process that has a deleted version open keeps
    what it has mapped, but cannot send that graph to another.

    Args:
        path: The store's folder, or a URI such as `s3://bucket/key`.
        keep: How many of the latest versions stay.
        filesystem: The `pyarrow.fs` file system that `path` is on.

    Returns:
        The numbers of the versions that were `removed`, and of those that were spared since they
        are `served`; and the `bytes` that were freed.

    Raises:
        StoreError: The store is missing, or another process is writing to it.

    Examples:
        >>> raysample.write_graph(raysample.ring_graph(), "ring")
        >>> raysample.add_column("ring", "y", torch.zeros(6))
        >>> raysample.prune_graph("ring", keep=1)["removed"]
        [1]
    """
    store, keep = Location.of(path, filesystem), checked_count(keep, "keep", 1)
    with revising(store) as (draft, latest):
        in_use, older = served_versions(store), [one.number for one in latest.history[:-keep]]
        removed = [number for number in older if number not in in_use]
        kept = tuple(one for one in latest.history if one.number not in removed)
        needed = {one.manifest for one in kept}
        for version in kept:
            files = read_version(store, latest, version.number).partitions
            needed |= {file.path for some in files for file in some}
        folders = {folder for one in latest.history for folder in one.folders}
        folders |= {posixpath.dirname(one.manifest) for one in latest.history[:-1]}
        unneeded = [
            file
            for folder in folders
            for file in (store / folder).children()
            if file.is_file and f"{folder}/{file.base_name}" not in needed
        ]
        draft.commit(replace(latest, history=kept))
        for file in unneeded:
            with contextlib.suppress(FileNotFoundError):  # with its folder
                store.files.delete_file(file.path)
    served = [number for number in older if number in in_use]
    return {"removed": removed, "served": served, "bytes": sum(file.size for file in unneeded)}
