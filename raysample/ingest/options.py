"""`build_graph`, whose options describe the common graphs without a configuration file."""

import os
import re
import sys
from typing import Any

from pyarrow import fs

from raysample.ingest.build import build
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
from raysample.store.location import Location, PathLike
from raysample.store.schema import NODE

_NODE_OPTIONS = {
    "nodes": "file",
    "node_time": "time",
    "node_header": "header",
    "node_skip_lines": "skip_lines",
} | {name: name for name in ("key", "x", "categories", "lists", "y", "split")}
_EDGE_OPTIONS = {"edges": "file", "edge_name": "name", "edge_attr": "x", "edge_split": "split"}
_SHARED_OPTIONS = ("delimiter", "comments", "quotes", "encoding", "time_format", "list_separator")


def build_graph(
    path: PathLike,
    edges: Any = None,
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
    src_type: str | None = None,
    dst_type: str | None = None,
    edge_name: str | None = None,
    nodes: Any = None,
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
    num_partitions: int | None = None,
    overwrite: bool = False,
    skip_bad_rows: bool = False,
    filesystem: fs.FileSystem | None = None,
    use_ray: bool | None = None,
    progress: bool | None = None,
) -> Summary:
    """Build the store `path` from one of `edges`, `triples` and `config`, and describe it.

    `edges` and `nodes` each take a file, a folder, a list of them, an Arrow table or a Ray dataset.
    A column goes by its name, in any letter case, or by its position from 1. All paths are on
    `filesystem`, if it is given. `docs/building.md` explains each option.

    Raises:
        InputError: an input cannot be read as described. It gives the file, the row and the value.
        StoreError: `path` is in the way.
    """
    options = {name: value for name, value in locals().items() if value is not None}
    settings = ("num_partitions", "overwrite", "skip_bad_rows", "filesystem", "use_ray", "progress")
    for name in ("path", *settings, *["undirected"] * (not undirected)):
        options.pop(name, None)
    store = Location.of(path, filesystem)
    manifest = build(
        store,
        _spec(options, filesystem),
        filesystem=filesystem,
        num_partitions=num_partitions,
        overwrite=overwrite,
        skip_bad_rows=skip_bad_rows,
        use_ray=use_ray,
        progress=sys.stderr.isatty() if progress is None else progress,
    )
    return summarize(store, manifest)


def _flags(names: Any) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in names)


def _spec(options: dict[str, Any], filesystem: fs.FileSystem | None) -> GraphSpec:
    if len(kinds := [name for name in ("edges", "triples", "config") if name in options]) != 1:
        raise InputError(
            f"Give one of --edges, --triples and --config (got {_flags(kinds) or 'none'})"
        )
    if "config" in options:
        config = Location.of(options.pop("config"), filesystem)
        if options:
            raise InputError(f"With --config, {_flags(options)} must go into that file")
        return read_config(config)
    if "triples" in options:
        if "edge_split" in options:
            raise InputError("With --triples the files give the splits, not --edge-split")
        files = split_files(Location.of(options.pop("triples"), filesystem))
        options = {"edges": files, **options}
    if ("src_type" in options) != ("dst_type" in options):
        raise InputError("--src-type and --dst-type go together")

    shared = {name: options.pop(name) for name in _SHARED_OPTIONS if name in options}
    node_options = {name: options.pop(name) for name in _NODE_OPTIONS if name in options}
    node_type = options.pop("node_type", None)
    edges = EdgeTable(**{_EDGE_OPTIONS.get(k, k): value for k, value in options.items()} | shared)
    if not node_options and node_type is None:
        return GraphSpec(edges=[edges])
    nodes = _node_table(node_options, shared)
    return GraphSpec(nodes={_node_type(node_type, edges): nodes}, edges=[edges])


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
