"""Opening a store in this process, or serving it from actors."""

from pyarrow import fs

from raysample.graph.graph import Graph
from raysample.sampling.partitions import KERNELS, LocalPartitions
from raysample.store.checks import checked_count, one_of
from raysample.store.location import Location, PathLike
from raysample.store.manifest import Manifest
from raysample.store.reading import read_whole


def open_graph(
    path: PathLike,
    *,
    version: int | None = None,
    kernel: str = "numba",
    filesystem: fs.FileSystem | None = None,
) -> Graph:
    """Read a store in this process, through memory maps and without Ray.

    Args:
        path: The store's folder, or a URI such as `s3://bucket/key`. A remote store is first copied
            to local disk.
        version: Its number, from 1. By default, the latest.
        kernel: What samples a hop: `"numba"`, or `"pyg-lib"` if that is installed.
        filesystem: The `pyarrow.fs` file system that `path` is on.

    Returns:
        The graph, for any loader.

    Raises:
        StoreError: The store is missing, damaged or too new.

    Examples:
        >>> raysample.write_graph(raysample.ring_graph(), "ring")
        >>> raysample.open_graph("ring").num_nodes
        6
    """
    store = Location.of(path, filesystem)
    manifest = _checked(store, kernel, version)
    return Graph(LocalPartitions.open(store, manifest, range(len(manifest.partitions)), kernel))


def serve_graph(
    path: PathLike | None = None,
    local_reads: bool = True,
    *,
    version: int | None = None,
    replicas: int | None = None,
    name: str | None = None,
    cache_bytes: int | None = None,
    kernel: str | None = None,
    filesystem: fs.FileSystem | None = None,
) -> Graph:
    """Serve a store's partitions from Ray actors, on the running cluster or a local Ray.

    Args:
        path: The store's folder, or a URI such as `s3://bucket/key`. To join a `name` that is
            being served, it can be left out.
        local_reads: Whether a process reads the edges and attributes of the partitions on its own
            node from memory maps. If not, it asks the actors for everything.
        version: Its number, from 1. By default, the latest.
        replicas: The actors for each partition. By default 1, or as many as the named graph has.
        name: Jobs that pass one name share the actors, which then last until `stop_serving`.
        cache_bytes: How much each machine keeps of the rows that it fetches. By default, a quarter
            of its object store.
        kernel: What samples a hop: `"numba"` or `"pyg-lib"`. By default the first, or the named
            graph's.
        filesystem: The `pyarrow.fs` file system that `path` is on.

    Returns:
        The graph, for any loader. Without a `name`, closing it stops the actors.

    Raises:
        StoreError: The store is missing, damaged or too new.

    Examples:
        >>> raysample.write_graph(raysample.ring_graph(), "ring")
        >>> with raysample.serve_graph("ring") as graph:
        ...     raysample.NeighborLoader(graph, [1, 1])([3]).n_id
        tensor([3, 2, 1])
    """
    from raysample.serving import fleet
    from raysample.serving.client import ServedPartitions

    if not isinstance(name, str | None) or name == "":
        raise ValueError(f"'name' must be a name or None (got {name!r})")
    if path is not None:
        store = Location.of(path, filesystem)
    elif name is not None:
        store = fleet.status_of(fleet.named(name)).store
    else:
        raise TypeError("serve_graph needs a 'path', or the 'name' of a graph that is being served")
    served = ServedPartitions(
        store,
        _checked(store, "numba" if kernel is None else kernel, version),
        local_reads=local_reads,
        kernel=kernel,
        replicas=None if replicas is None else checked_count(replicas, "replicas", 1),
        name=name,
        cache_bytes=None if cache_bytes is None else checked_count(cache_bytes, "cache_bytes"),
    )
    return Graph(served)


def stop_serving(name: str) -> None:
    """Stop the actors of a named graph, for all jobs that use them.

    Args:
        name: The one that `serve_graph` was given.

    Examples:
        >>> raysample.write_graph(raysample.ring_graph(), "ring")
        >>> graph = raysample.serve_graph("ring", name="shared")
        >>> raysample.stop_serving("shared")
    """
    from raysample.serving import fleet

    fleet.stop(fleet.named(name))


def _checked(store: Location, kernel: str, version: int | None) -> Manifest:
    if one_of("kernel", kernel, KERNELS) == "pyg-lib":
        import raysample.sampling.pyg_lib  # noqa: F401 (says so if it is missing)
    return read_whole(store, version)
