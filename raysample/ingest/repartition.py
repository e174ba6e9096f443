"""Giving a store another layout, without the files that it was built from."""

from pyarrow import fs

from raysample.ingest.summary import Summary, summarize
from raysample.locality.compression import Compress
from raysample.locality.layout import Layout
from raysample.sampling.indexing import with_out_edges
from raysample.store.location import Location, PathLike
from raysample.store.reading import verify_checksums
from raysample.store.writer import revising


def repartition_graph(
    path: PathLike,
    num_partitions: int | None = None,
    *,
    locality: bool | None = None,
    compress: Compress | None = None,
    out_edges: bool | None = None,
    filesystem: fs.FileSystem | None = None,
    progress: bool | None = None,
) -> Summary:
    """Write a store anew, as its next version. Ids, keys and batches stay.

    With no option but `path`, the store gets a locality order. The old files stay until
    `prune_graph`.

    Args:
        path: The store's folder, or a URI such as `s3://bucket/key`.
        num_partitions: At most 4,096. By default, as many as it has.
        locality: Whether nodes that are linked lie together. By default a store keeps its order,
            and a large one gets one.
        compress: Float attributes to store with less precision, such as `{"x": "int8"}`.
        out_edges: Whether to store each edge with its source too, as `sample_direction` needs. By
            default, as the store does. If this is the only option, no other file is written anew.
        filesystem: The `pyarrow.fs` file system that `path` is on.
        progress: Whether to show progress bars. By default, only on a terminal.

    Returns:
        Plain values that describe the store, as from `build_graph`.

    Raises:
        StoreError: The store is missing or damaged.

    Examples:
        >>> raysample.write_graph(raysample.ring_graph(), "ring", num_partitions=2)
        >>> summary = raysample.repartition_graph("ring")
        >>> print(f"{summary['edges_cut']:.0%} of the edges are cut")
        33% of the edges are cut
    """
    is_layout_unnamed = num_partitions is None and locality is None and not compress
    if is_layout_unnamed and out_edges is None:
        locality = True
    layout = Layout.of(num_partitions, locality, compress, progress, out_edges)
    with revising(store := Location.of(path, filesystem)) as (draft, old):
        verify_checksums(store, old)  # or damage would get new checksums
        if is_layout_unnamed and out_edges is not None:
            manifest = with_out_edges(draft, old, out_edges)
        else:
            manifest = layout.rewrite(draft, old, int(num_partitions or len(old.partitions)))
        manifest = draft.publish(manifest, "repartition", new_nodes={})
    return summarize(store, manifest)
