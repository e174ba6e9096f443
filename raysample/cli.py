"""The commands that build, describe and serve stores."""

import json
import signal
import sys
from importlib import metadata
from typing import Annotated, Any

import typer

app = typer.Typer(
    help="Build, describe and serve the graph stores that raysample samples from.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
_INPUT, _EDGES, _NODES = "Input (give one)", "Edge columns", "Node table"
_TEXT, _BUILD = "Text files (detected unless given)", "The build"


def _option(panel: str, metavar: str | None, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, rich_help_panel=panel)


def _print(path: str, summary: dict[str, Any], as_json: bool) -> None:
    """With the store's versions."""
    from raysample.ingest.summary import as_text, versions
    from raysample.store.location import Location
    from raysample.store.manifest import read_manifest

    summary = summary | {"versions": versions(read_manifest(Location.of(path)))}
    typer.echo(json.dumps(summary) if as_json else as_text(summary))


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(metadata.version("raysample"))
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    pass


Text = str | None
Several = list[str] | None
Json = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]
Store = Annotated[str, typer.Argument(help="A store's folder or URI.")]
Version = Annotated[int | None, typer.Option(metavar="N", help="By default the latest.")]
Locality = Annotated[
    bool | None, _option(_BUILD, None, "Keep linked nodes together; by default in large graphs.")
]
OutEdges = Annotated[
    bool | None, _option(_BUILD, None, "Store edges by source too, for sample_direction.")
]
Compress = Annotated[
    Several,
    _option(_BUILD, "NAME=TYPE", "Store floats as float16, bfloat16 or int8, as in x=int8."),
]


def _by_name(compress: Several) -> Any:
    found: dict[str, str] = {}
    for pair in (pair for given in compress or () for pair in given.split(",")):
        name, _, dtype = (text.strip() for text in pair.rpartition("="))
        if not name:
            raise ValueError(f"--compress must be NAME=TYPE, such as x=int8 (got {pair!r})")
        if found.setdefault(name, dtype.lower()) != dtype.lower():
            raise ValueError(f"--compress gives {name!r} two types")
    return found


@app.command(no_args_is_help=True)
def build(
    out: Annotated[str, typer.Argument(help="The store to write: a folder, or a URI (s3://...).")],
    edges: Annotated[
        Several, _option(_INPUT, "PATH", "Text, JSON lines, Parquet, .npy; a folder or a pattern.")
    ] = None,
    triples: Annotated[
        Text, _option(_INPUT, "PATH", "File of triples, or folder of train, valid, test.")
    ] = None,
    config: Annotated[Text, _option(_INPUT, "FILE", "TOML file that lists several tables.")] = None,
    src: Annotated[Text, _option(_EDGES, "COLUMN", "Source; by default by name, or first.")] = None,
    dst: Annotated[
        Text, _option(_EDGES, "COLUMN", "Destination; by default by name, or next.")
    ] = None,
    time: Annotated[Text, _option(_EDGES, "COLUMN", "Time: numbers or dates.")] = None,
    weight: Annotated[Text, _option(_EDGES, "COLUMN", "Sampling weight: edge_weight.")] = None,
    relation: Annotated[Text, _option(_EDGES, "COLUMN", "Relation, as codes: edge_type.")] = None,
    edge_attr: Annotated[Several, _option(_EDGES, "COLUMNS", "Numbers: edge_attr.")] = None,
    edge_split: Annotated[Text, _option(_EDGES, "COLUMN", "train, val or test: masks.")] = None,
    undirected: Annotated[
        bool, _option(_EDGES, None, "Add the reverse of each edge.", "--undirected")
    ] = False,
    adjacency: Annotated[
        bool, _option(_EDGES, None, "Each line is a node and its neighbors.", "--adjacency")
    ] = False,
    src_type: Annotated[Text, _option(_EDGES, "NAME", "Node type of the sources.")] = None,
    dst_type: Annotated[Text, _option(_EDGES, "NAME", "Node type of the destinations.")] = None,
    edge_name: Annotated[Text, _option(_EDGES, "NAME", "The edge type's name; else 'to'.")] = None,
    nodes: Annotated[Several, _option(_NODES, "PATH", "Table with a row for each node.")] = None,
    node_type: Annotated[Text, _option(_NODES, "NAME", "Which of two types it describes.")] = None,
    key: Annotated[
        Text, _option(_NODES, "COLUMN", "Key, or row-number; else 'id' or first.")
    ] = None,
    x: Annotated[
        Several, _option(_NODES, "COLUMNS", "Numbers, as a,b or 2-9 or 'f_*'; or a .npy file: x.")
    ] = None,
    categories: Annotated[Several, _option(_NODES, "COLUMNS", "Words, as codes: x_cat.")] = None,
    lists: Annotated[Several, _option(_NODES, "COLUMNS", "Lists like a|b, multi-hot in x.")] = None,
    y: Annotated[Text, _option(_NODES, "COLUMN", "Class or target: y.")] = None,
    split: Annotated[Text, _option(_NODES, "COLUMN", "train, val or test: masks.")] = None,
    node_time: Annotated[Text, _option(_NODES, "COLUMN", "When the node appears.")] = None,
    delimiter: Annotated[Text, _option(_TEXT, "CHAR", "One character, 'tab' or 'space'.")] = None,
    header: Annotated[bool | None, _option(_TEXT, None, "Whether the edges have a header.")] = None,
    skip_lines: Annotated[int | None, _option(_TEXT, "N", "Lines above the edge table.")] = None,
    node_header: Annotated[bool | None, _option(_TEXT, None, "The same for --nodes.")] = None,
    node_skip_lines: Annotated[int | None, _option(_TEXT, "N", "The same for --nodes.")] = None,
    comments: Annotated[
        Text, _option(_TEXT, "CHARS", "What starts a comment; else # and %.")
    ] = None,
    quotes: Annotated[bool | None, _option(_TEXT, None, 'Whether " encloses a field.')] = None,
    encoding: Annotated[Text, _option(_TEXT, "NAME", "By default UTF-8.")] = None,
    time_format: Annotated[Text, _option(_TEXT, "FORMAT", "Of dates, as in %d/%m/%Y.")] = None,
    list_separator: Annotated[Text, _option(_TEXT, "TEXT", "Within lists; by default |.")] = None,
    decimal: Annotated[Text, _option(_TEXT, "MARK", "Before a fraction: . or ,")] = None,
    missing: Annotated[Text, _option(_TEXT, "WORDS", "Further nulls, as in NA,NULL.")] = None,
    num_partitions: Annotated[
        int | None, _option(_BUILD, "N", "By default one for each gigabyte.", "--partitions")
    ] = None,
    locality: Locality = None,
    compress: Compress = None,
    out_edges: OutEdges = None,
    overwrite: Annotated[
        bool, _option(_BUILD, None, "Replace a store, as its next version.", "--overwrite")
    ] = False,
    append: Annotated[
        bool, _option(_BUILD, None, "Add to the store, read as its first build was.", "--append")
    ] = False,
    like: Annotated[Text, _option(_BUILD, "STORE", "Take its roles and vocabularies.")] = None,
    force: Annotated[
        bool, _option(_BUILD, None, "Append a file again, or what does not fit.", "--force")
    ] = False,
    skip_bad_rows: Annotated[
        bool, _option(_BUILD, None, "Count bad rows instead of stopping.", "--skip-bad-rows")
    ] = False,
    dry_run: Annotated[
        bool, _option(_BUILD, None, "Show how the inputs start; write nothing.", "--dry-run")
    ] = False,
    use_ray: Annotated[
        bool | None,
        _option(_BUILD, None, "By default, large builds use a running cluster.", "--ray/--no-ray"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Build a store from files. A COLUMN is a name, in any letter case, or a position from 1."""
    options = {k: v for k, v in locals().items() if k not in ("out", "as_json") and v != []}
    from raysample.ingest import preview
    from raysample.ingest.options import build_graph

    summary = build_graph(out, **options | {"compress": _by_name(compress)})
    if dry_run:
        typer.echo(json.dumps(summary) if as_json else preview.as_text(summary))
    else:
        _print(out, summary, as_json)


@app.command(no_args_is_help=True)
def repartition(
    path: Store,
    num_partitions: Annotated[
        int | None, _option(_BUILD, "N", "By default as many as it has.", "--partitions")
    ] = None,
    locality: Locality = None,
    compress: Compress = None,
    out_edges: OutEdges = None,
    as_json: Json = False,
) -> None:
    """Write a store anew, without its source files. Without options it gets a locality order."""
    from raysample.ingest.repartition import repartition_graph

    summary = repartition_graph(
        path, num_partitions, locality=locality, compress=_by_name(compress), out_edges=out_edges
    )
    _print(path, summary, as_json)


@app.command(no_args_is_help=True)
def info(
    path: Store,
    as_json: Json = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Read every file and check its checksum.")
    ] = False,
    version: Version = None,
) -> None:
    """Describe a store, and list its versions."""
    from raysample.ingest.summary import summarize
    from raysample.store.location import Location
    from raysample.store.reading import read_whole, verify_checksums

    store = Location.of(path)
    manifest = read_whole(store, version)
    if verify:
        verify_checksums(store, manifest)
    _print(path, summarize(store, manifest) | {"verified": verify}, as_json)


@app.command(no_args_is_help=True)
def prune(
    path: Store,
    keep: Annotated[int, typer.Option(metavar="N", help="The latest versions that stay.")] = 1,
    as_json: Json = False,
) -> None:
    """Delete a store's older versions, but for those that are being served."""
    from rich.filesize import decimal

    from raysample.store.pruning import prune_graph

    found = prune_graph(path, keep)
    removed = ", ".join(map(str, found["removed"])) or "none"
    text = f"Versions removed: {removed}; {decimal(found['bytes'])} freed"
    if found["served"]:
        text += f"\nSpared, since they are being served: {', '.join(map(str, found['served']))}"
    typer.echo(json.dumps(found) if as_json else text)


@app.command(no_args_is_help=True)
def serve(
    path: Store,
    name: Annotated[str, typer.Option(help="By which jobs join: serve_graph(name=...).")],
    replicas: Annotated[int | None, typer.Option(help="Actors for each partition; else 1.")] = None,
    version: Version = None,
) -> None:
    """Keep a graph up on the running Ray cluster. Run it again to load the latest version."""
    from raysample.serving import cluster
    from raysample.serving.client import ServedPartitions
    from raysample.store.checks import checked_count
    from raysample.store.location import Location
    from raysample.store.reading import read_whole

    manifest = read_whole(store := Location.of(path), version)
    if not name:
        raise ValueError("--name must not be empty")
    if not cluster.is_running():
        raise ValueError(
            "No Ray cluster is running, and one of this command's own would end with it. Run it "
            "on a cluster's node, or set RAY_ADDRESS."
        )
    replicas = None if replicas is None else checked_count(replicas, "replicas", 1)
    ServedPartitions(
        store, manifest, local_reads=False, kernel=None, replicas=replicas, name=name, cache_bytes=0
    ).close()
    typer.echo(f"Serving version {manifest.version.number} of {store} as {name!r}")


@app.command()
def ls(as_json: Json = False) -> None:
    """List the graphs that the running Ray cluster serves under a name."""
    from rich.filesize import decimal

    from raysample.serving import operations

    graphs = operations.served()
    lines = [
        f"{one['name']}: {one['health']}; version {one['version']} of {one['path']}; "
        f"{one['num_partitions']} partitions x {one['replicas']}, {decimal(one['memory_bytes'])}, "
        f"on {', '.join(one['nodes']) or 'no node'}"
        + (f"; silent partitions: {one['silent_partitions']}" if one["silent_partitions"] else "")
        for one in graphs
    ]
    typer.echo(json.dumps(graphs) if as_json else "\n".join(lines) or "No graph is being served")


@app.command(no_args_is_help=True)
def stop(name: Annotated[str, typer.Argument(help="As `raysample ls` shows it.")]) -> None:
    """Stop serving a named graph, for all jobs that use it."""
    from raysample.serving import fleet

    fleet.stop(fleet.named(name))
    typer.echo(f"Stopped {name!r}")


@app.command()
def doctor(
    path: Annotated[Text, typer.Argument(help="A store that the cluster is to serve.")] = None,
    as_json: Json = False,
) -> None:
    """Check this machine or the running cluster, and say what to do about each fault."""
    from raysample.doctor import findings
    from raysample.doctor.examination import examine

    found = examine(path)
    typer.echo(findings.as_json(found) if as_json else findings.as_text(found))
    raise typer.Exit(0 if findings.is_healthy(found) else 1)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a draft is removed
    try:
        app(prog_name="raysample")
    except (ValueError, OSError, MemoryError) as error:
        typer.echo(f"Error: {str(error) or 'out of memory; try more --partitions'}", err=True)
        sys.exit(1)
