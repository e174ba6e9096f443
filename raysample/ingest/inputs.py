"""The graph's inputs, opened and with their columns chosen, before any row is read."""

from dataclasses import dataclass

from msgspec.structs import replace
from pyarrow import fs

from raysample.ingest import pieces
from raysample.ingest.npy import NpyFile
from raysample.ingest.roles import Roles, expected_names, select, select_like
from raysample.ingest.rows import InputError
from raysample.ingest.sources import Source, locate, open_source
from raysample.ingest.spec import ROW_NUMBER, EdgeTable, GraphSpec, NodeTable, SplitFiles, TableSpec


@dataclass(frozen=True)
class Input:
    """One table. A knowledge graph has a source for each split; others have one, for None."""

    spec: TableSpec  # without its files
    sources: dict[str | None, tuple[Source, Roles]]
    npy: NpyFile | None = None

    @property
    def source(self) -> Source:
        return next(iter(self.sources.values()))[0]

    @property
    def roles(self) -> Roles:
        return next(iter(self.sources.values()))[1]

    @property
    def is_keyless(self) -> bool:
        return self.roles.get("key") == (ROW_NUMBER,)

    @property
    def title(self) -> str:
        return ", ".join(source.title for source, _ in self.sources.values())


def open_inputs(
    spec: GraphSpec, filesystem: fs.FileSystem | None
) -> tuple[dict[str, Input], list[Input]]:
    """The node tables by type, and the edge tables."""
    edges = [_open(table, filesystem) for table in spec.edges]
    nodes = {name: _open_nodes(table, filesystem) for name, table in spec.nodes.items()}
    for table, edge_input in zip(spec.edges, edges):
        _follow_banner(nodes, table, edge_input.source)
    _check_keyless(spec, nodes)
    return nodes, edges


def _check_keyless(spec: GraphSpec, nodes: dict[str, Input]) -> None:
    """A table that others refer to is no table of events, and its duplicates are a fault."""
    linked = {end for table in spec.edges for end in (table.src_type, table.dst_type)}
    linked |= {target for table in spec.nodes.values() for target in table.references.values()}
    for name, table in spec.nodes.items():
        if nodes[name].is_keyless and table.references and table.key is None and name in linked:
            raise InputError(
                f"Other tables refer to {name!r}, but the first column of '{nodes[name].title}' "
                f"has duplicates. Name its 'key', which may be {ROW_NUMBER!r}."
            )


def _open(table: TableSpec, filesystem: fs.FileSystem | None) -> Input:
    files = table.file.by_split if isinstance(table.file, SplitFiles) else {None: table.file}
    (first_split, first_file), *others = files.items()
    first = open_source(first_file, table, expected_names(table), filesystem)
    sources = {first_split: (first, roles := select(table, first))}
    for split, file in others:
        source = open_source(file, table, expected_names(table), filesystem, first.layout)
        sources[split] = source, select_like(table, source, roles)
    return Input(replace(table, file=None), sources)


def _open_nodes(table: NodeTable, filesystem: fs.FileSystem | None) -> Input:
    npy = None if table.x_file is None else NpyFile.open(locate(table.x_file, filesystem))
    if npy and table.file is None:
        step = max(2 * pieces.CHUNK_VALUES // npy.width, 1)
        return _counted(table, str(npy.file), pieces.KeyRange(range(npy.count), step), npy)
    opened = _open(table, filesystem)
    return Input(opened.spec, opened.sources, npy)


def _counted(table: NodeTable, title: str, keys: pieces.KeyRange, npy: NpyFile | None) -> Input:
    source = Source(title, [keys], len(keys.keys))
    return Input(table, {None: (source, select(table, source))}, npy)


def _follow_banner(nodes: dict[str, Input], table: EdgeTable, source: Source) -> None:
    """A matrix has the nodes 1 to N, whether or not they have entries."""
    banner, has_one_type = source.banner, table.src_type == table.dst_type
    if banner.is_symmetric and not has_one_type:
        raise InputError(f"'{source.title}' is symmetric, so it has only one kind of node")
    if banner.is_bipartite and has_one_type:
        form = " x ".join(map(str, banner.shape)) if banner.shape else "bipartite"
        raise InputError(
            f"'{source.title}' is {form}, so its sources and destinations are two kinds of node: "
            "name them with --src-type and --dst-type"
        )
    for name, count in zip((table.src_type, table.dst_type), banner.shape or ()):
        given = nodes.get(name)
        if given is None:
            keys = pieces.KeyRange(range(1, count + 1))
            nodes[name] = _counted(NodeTable(), source.title, keys, None)
        elif given.npy and isinstance(piece := given.source.pieces[0], pieces.KeyRange):
            keys = pieces.KeyRange(range(1, count + 1), piece.step)
            nodes[name] = _counted(NodeTable(), given.title, keys, given.npy)
