"""Opening a store in this process, or serving it from actors."""

from pyarrow import fs

from raysample.graph.graph import Graph
from raysample.sampling.partitions import KERNELS, LocalPartitions
from raysample.store.checks import checked_count, one_of
from raysample.store.location import Location, PathLike
from raysample.store.manifest import Manifest, read_whole


def open_graph(
    path: PathLike, *, kernel: str = "numba", filesystem: fs.FileSystem | None = None
) -> Graph:
    """Read a store through memory maps, without Ray. A remote one is first copied to local disk."""
    store = Location.of(path, filesystem)
    manifest = _checked(store, kernel)
    return Graph(LocalPartitions.open(store, manifest, range(len(manifest.partitions)), kernel))


def serve_graph(
    path: PathLike,
    local_reads: bool = True,
    *,
    replicas: int | None = None,
    name: str | None = None,
    cache_bytes: int | None = None,
    kernel: str | None = None,
    filesystem: fs.FileSystem | None = None,
) -> Graph:
    """Serve each partition from `replicas` Ray actors, on the running cluster or a local Ray.

    With `local_reads`, the attribute rows of partitions on the reader's node come from memory
    maps. Each machine caches up to `cache_bytes` of the other rows: by default a quarter of its
    object store. Jobs that pass one `name` share the actors, which then last until `stop_serving`.
    `replicas` and `kernel` are by default 1 and "numba", or those of the actors that are joined.
    """
    from raysample.serving.client import ServedPartitions

    store = Location.of(path, filesystem)
    if not isinstance(name, str | None) or name == "":
        raise ValueError(f"'name' must be a name or None (got {name!r})")
    served = ServedPartitions(
        store,
        _checked(store, "numba" if kernel is None else kernel),
        local_reads=local_reads,
        kernel=kernel,
        replicas=None if replicas is None else checked_count(replicas, "replicas", 1),
        name=name,
        cache_bytes=None if cache_bytes is None else checked_count(cache_bytes, "cache_bytes"),
    )
    return Graph(served)


def stop_serving(name: str) -> None:
    """Stop the actors of `serve_graph(..., name=name)`."""
    from raysample.serving import fleet

    fleet.stop_named(name)


def _checked(store: Location, kernel: str) -> Manifest:
    if one_of("kernel", kernel, KERNELS) == "pyg-lib":
        import raysample.sampling.pyg_lib  # noqa: F401 (says so if it is missing)
    return read_whole(store)
