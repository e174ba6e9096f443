"""`build_graph`, whose options describe the common graphs without a configuration file."""

import logging
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow import fs

from raysample.ingest import precedent
from raysample.ingest.build import Settings, build, extend, rehearse
from raysample.ingest.rows import InputError
from raysample.ingest.spec import (
    ColumnRef,
    ColumnRefs,
    EdgeTable,
    GraphSpec,
    NodeTable,
    read_config,
    split_files,
)
from raysample.ingest.summary import Summary, summarize
from raysample.locality.compression import Compress
from raysample.locality.layout import Layout
from raysample.store.location import Location, PathLike
from raysample.store.manifest import read_manifest
from raysample.store.schema import NODE

if TYPE_CHECKING:
    from ray.data import Dataset

type TableLike = PathLike | Sequence[PathLike] | pa.Table | Dataset

_NODE_OPTIONS = {
    "nodes": "file",
    "node_time": "time",
    "node_header": "header",
    "node_skip_lines": "skip_lines",
} | {name: name for name in ("key", "x", "categories", "lists", "y", "split")}
_EDGE_OPTIONS = {"edges": "file", "edge_name": "name", "edge_attr": "x", "edge_split": "split"}
_SETTINGS = (
    "num_partitions", "locality", "compress", "overwrite", "skip_bad_rows", "filesystem", "use_ray",
    "progress", "out_edges", "append", "like", "force", "dry_run",
)  # fmt: skip
_SHARED_OPTIONS = (
    "delimiter",
    "comments",
    "quotes",
    "encoding",
    "time_format",
    "list_separator",
    "decimal",
    "missing",
)


def build_graph(
    path: PathLike,
    edges: TableLike | None = None,
    *,
    triples: PathLike | None = None,
    config: PathLike | None = None,
    src: ColumnRef | None = None,
    dst: ColumnRef | None = None,
    time: ColumnRef | None = None,
    weight: ColumnRef | None = None,
    relation: ColumnRef | None = None,
    edge_attr: ColumnRefs | None = None,
    edge_split: ColumnRef | None = None,
    undirected: bool = False,
    adjacency: bool = False,
    src_type: str | None = None,
    dst_type: str | None = None,
    edge_name: str | None = None,
    nodes: TableLike | None = None,
    node_type: str | None = None,
    key: ColumnRef | None = None,
    x: ColumnRefs | PathLike | None = None,
    categories: ColumnRefs | None = None,
    lists: ColumnRefs | None = None,
    y: ColumnRef | None = None,
    split: ColumnRef | None = None,
    node_time: ColumnRef | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    skip_lines: int | None = None,
    node_header: bool | None = None,
    node_skip_lines: int | None = None,
    comments: str | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    time_format: str | None = None,
    list_separator: str | None = None,
    decimal: str | None = None,
    missing: str | None = None,
    num_partitions: int | None = None,
    locality: bool | None = None,
    compress: Compress | None = None,
    out_edges: bool | None = None,
    overwrite: bool = False,
    append: bool = False,
    like: PathLike | None = None,
    force: bool = False,
    skip_bad_rows: bool = False,
    dry_run: bool = False,
    filesystem: fs.FileSystem | None = None,
    use_ray: bool | None = None,
    progress: bool | None = None,
) -> Summary:
    """Build a store from files or tables, given as one of `edges`, `triples` and `config`.

    A column goes by its name, in any letter case, or by its position from 1. Options win; then
    what a file declares about itself; then position, where that leaves one reading.

    Args:
        path: The store's folder, or a URI such as `s3://bucket/key`.
        edges: A file, a folder, a pattern, a list of them, an Arrow table or a Ray dataset, with
            a row for each edge. The rows' order gives the edges' ids.
        triples: A file of (head, relation, tail) keys, or a folder of train, valid and test files.
        config: A TOML file that describes any number of tables, in place of the options for them.
        src: The column with the sources' keys. By default the one so named, or else the first.
        dst: The column with the destinations' keys. By default the one so named, or the second.
        time: The column with the edges' times, by which the store is sampled.
        weight: The column for `edge_weight`, by which it can be sampled.
        relation: The column for `edge_type`, as codes.
        edge_attr: The columns for `edge_attr`.
        edge_split: The column for the edges' `train_mask`, `val_mask` and `test_mask`.
        undirected: Whether to add each edge's mirror or, between two node types, `rev_<name>`.
        adjacency: Whether each line of `edges` is a node followed by all its neighbors.
        src_type: The sources' node type. With `dst_type`, it makes a heterogeneous graph.
        dst_type: The destinations' node type.
        edge_name: The middle part of the edge type.
        nodes: A table like `edges`, with a row for each node.
        node_type: Which of two node types `nodes` describes.
        key: The column with the nodes' keys. By default `id`, or else the first. With
            `"row-number"`, row `i` is the node `i`.
        x: The nodes' columns for `x`, or an `.npy` file with a row for each node.
        categories: The nodes' columns for `x_cat`, as codes.
        lists: The nodes' columns of lists, which become multi-hot columns at the end of `x`.
        y: The nodes' column for `y`.
        split: The column for the nodes' `train_mask`, `val_mask` and `test_mask`.
        node_time: The column with the nodes' times.
        delimiter: What stands between the fields of a text file.
        header: Whether the first row of `edges` names the columns.
        skip_lines: How many lines to skip at the top of `edges`.
        node_header: Whether the first row of `nodes` names the columns.
        node_skip_lines: How many lines to skip at the top of `nodes`.
        comments: The characters that start a comment line. By default, `#` and `%`.
        quotes: Whether `"` encloses a field, as it does by default.
        encoding: That of the text files. By default, UTF-8.
        time_format: How times are written, such as `%d.%m.%Y`.
        list_separator: What stands between the items of `lists`, or the labels of `y`, in text.
        decimal: The mark before a fraction in text, `.` or `,`. By default, what the file shows.
        missing: Further words that stand for no value in text, such as `NA,NULL`.
        num_partitions: At most 4,096. By default it follows from the graph's size.
        locality: Whether nodes that are linked lie together. By default they do from 2^24 edges
            or 1 GB of attributes on.
        compress: Float attributes to store with less precision, such as `{"x": "int8"}`: as
            `float16`, `bfloat16` or `int8`. Batches have them in their own dtype.
        out_edges: Whether to store each edge with its source too, as `sample_direction` needs.
        overwrite: Whether a store that is there gets this graph as its next version.
        append: Whether to add to the store at `path`, by key. Options that are left out are as in
            its first build, and new keys and categories take the next ids and codes.
        like: A store whose column roles and vocabularies this one takes, so that its models fit.
        force: Whether to append edge files again, and despite what the store has no room for.
        skip_bad_rows: Whether to leave out and count the rows that cannot be read.
        dry_run: Whether to read only the start of each input and write nothing.
        filesystem: The `pyarrow.fs` file system that all paths are on.
        use_ray: Whether Ray tasks do the work. By default they do from 256 MB of input, if a
            cluster is running.
        progress: Whether to show progress bars. By default, only on a terminal.

    Returns:
        Plain values that describe the store: its counts, types, attributes, and remarks on the
        input. A dry run gives each table's roles and first rows, and estimates of the size.

    Raises:
        InputError: An input cannot be read as described. It gives the file, the row and the value.
        StoreError: `path` is in the way.

    Examples:
        >>> import pyarrow as pa
        >>> src, dst = raysample.ring_graph().edge_index.tolist()
        >>> edges = pa.table({"src": src, "dst": dst})
        >>> raysample.build_graph("ring", edges, undirected=True)["num_edges"]
        12
    """
    options = {name: value for name, value in locals().items() if value is not None}
    unset = [name for name in ("undirected", "adjacency") if not options.get(name)]
    for name in ("path", *_SETTINGS, *unset):
        options.pop(name, None)
    store = Location.of(path, filesystem)
    layout = Layout.of(num_partitions, locality, compress, progress, out_edges)
    settings = Settings(filesystem, layout, skip_bad_rows, use_ray)
    if append:
        of_layout = {
            "partitions": num_partitions,
            "locality": locality,
            "compress": compress or None,
            "out_edges": out_edges,
        }
        given = of_layout | {"overwrite": overwrite or None, "like": like}
        if unused := [name for name, value in given.items() if value is not None]:
            raise InputError(
                f"--append keeps the store's own layout, and takes no {_flags(unused)}"
            )
    elif force:
        raise InputError("--force is for --append. To replace a store, pass --overwrite.")
    model = store if append else like and Location.of(like, filesystem)
    earlier = read_manifest(model).schema if model else None
    spec = _spec(precedent.with_types(options, earlier) if earlier else options, filesystem, append)
    if dry_run:
        return {"path": str(store)} | rehearse(spec, settings, earlier, append)
    if append:
        manifest = extend(store, spec, settings, force)
    else:
        manifest = build(store, spec, settings, overwrite, earlier)
    summary = summarize(store, manifest)
    if skip_bad_rows:
        logging.getLogger(__name__).warning(f"Bad rows skipped: {summary['skipped_rows']:,}")
    return summary


def _flags(names: Any) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in names)


def _spec(options: dict[str, Any], filesystem: fs.FileSystem | None, append: bool) -> GraphSpec:
    kinds = [name for name in ("edges", "triples", "config") if name in options]
    if append and not kinds and "nodes" in options:
        return _only_nodes(options)
    if len(kinds) != 1:
        raise InputError(
            f"Give one of --edges, --triples and --config (got {_flags(kinds) or 'none'})"
        )
    if "config" in options:
        config = Location.of(options.pop("config"), filesystem)
        if options:
            raise InputError(f"With --config, {_flags(options)} must go into that file")
        return read_config(config)
    if "triples" in options:
        files = split_files(Location.of(options.pop("triples"), filesystem))
        if "edge_split" in options and None not in files.by_split:
            raise InputError("With --triples the files give the splits, not --edge-split")
        options = {"edges": files, **options}
    if ("src_type" in options) != ("dst_type" in options):
        raise InputError("--src-type and --dst-type go together")

    shared = {name: options.pop(name) for name in _SHARED_OPTIONS if name in options}
    node_options = {name: options.pop(name) for name in _NODE_OPTIONS if name in options}
    node_type = options.pop("node_type", None)
    fields = {_EDGE_OPTIONS.get(name, name): value for name, value in options.items()}
    edges = EdgeTable(**fields, **shared, has_types="src_type" in options)
    if not node_options and node_type is None:
        return GraphSpec(edges=[edges])
    nodes = _node_table(node_options, shared)
    return GraphSpec(nodes={_node_type(node_type, edges): nodes}, edges=[edges])


def _only_nodes(options: dict[str, Any]) -> GraphSpec:
    node_type = options.pop("node_type", NODE)
    shared = {name: options.pop(name) for name in _SHARED_OPTIONS if name in options}
    if of_edges := [name for name in options if name not in _NODE_OPTIONS]:
        raise InputError(f"{_flags(of_edges)} describes an edge table: give one with --edges")
    return GraphSpec(nodes={node_type: _node_table(options, shared)})


def _is_npy(x: Any) -> bool:
    return isinstance(x, os.PathLike) or bool(re.search(r"(?i)\.npy(\?|$)", str(x)))


def _node_table(options: dict[str, Any], shared: dict[str, Any]) -> NodeTable:
    given = options.pop("x", [])
    given = given if isinstance(given, list | tuple) else [given]
    x_file = next(filter(_is_npy, given), None)
    if columns := [one for one in given if one is not x_file]:
        options["x"] = columns
    if "nodes" not in options and (options or x_file is None):
        raise InputError(
            f"{_flags(options) or '--node-type'} describes a node table: give one with --nodes "
            "(edges have --edge-attr and --edge-split)"
        )
    fields = {_NODE_OPTIONS[name]: value for name, value in options.items()}
    return NodeTable(x_file=x_file, **fields, **shared)


def _node_type(given: str | None, edges: EdgeTable) -> str:
    types = list(dict.fromkeys([edges.src_type, edges.dst_type]))
    if given in types or (given is None and len(types) == 1):
        return given or types[0]
    raise InputError(
        f"--node-type must say which of {types} the node table describes (got {given!r})"
        + "; types are named with --src-type and --dst-type" * (types == [NODE])
    )
