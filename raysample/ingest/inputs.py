"""The graph's inputs, opened and with their columns chosen, before any row is read."""

from dataclasses import dataclass

from msgspec.structs import replace
from pyarrow import fs

from raysample.ingest import pieces
from raysample.ingest.npy import NpyFile
from raysample.ingest.rows import InputError
from raysample.ingest.selection import Roles, expected_names, select, select_like
from raysample.ingest.sources import Source, locate, named_like, open_source
from raysample.ingest.spec import EdgeTable, GraphSpec, NodeTable, SplitFiles, TableSpec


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
    def title(self) -> str:
        return ", ".join(source.title for source, _ in self.sources.values())


def open_inputs(
    spec: GraphSpec, filesystem: fs.FileSystem | None
) -> tuple[dict[str, Input], list[Input]]:
    """The node tables by type, and the edge tables."""
    edges = [_open(table, filesystem) for table in spec.edges]
    nodes = {name: _open_nodes(table, filesystem) for name, table in spec.nodes.items()}
    for table, edge_input in zip(spec.edges, edges):
        if matrix := edge_input.source.matrix:
            _add_matrix_nodes(nodes, table, edge_input.source, matrix.rows, matrix.columns)
    return nodes, edges


def _open(table: TableSpec, filesystem: fs.FileSystem | None) -> Input:
    files = table.file.by_split if isinstance(table.file, SplitFiles) else {None: table.file}
    sources: dict[str | None, tuple[Source, Roles]] = {}
    for split, file in files.items():
        source = open_source(file, table, expected_names(table), filesystem)
        if sources:
            first, first_roles = next(iter(sources.values()))
            source = named_like(source, first)
            sources[split] = source, select_like(table, source, first_roles)
        else:
            sources[split] = source, select(table, source)
    return Input(replace(table, file=None), sources)


def _open_nodes(table: NodeTable, filesystem: fs.FileSystem | None) -> Input:
    npy = None if table.x_file is None else NpyFile.open(locate(table.x_file, filesystem))
    if npy and table.file is None:
        step = max(2 * pieces.CHUNK_VALUES // npy.width, 1)
        return _counted(table, str(npy.file), pieces.KeyRange(range(npy.count), step), npy)
    opened = _open(table, filesystem)
    return Input(opened.spec, opened.sources, npy)


def _counted(table: NodeTable, title: str, keys: pieces.KeyRange, npy: NpyFile | None) -> Input:
    source = Source(title, [keys])
    return Input(table, {None: (source, select(table, source))}, npy)


def _add_matrix_nodes(
    nodes: dict[str, Input], table: EdgeTable, source: Source, rows: int, columns: int
) -> None:
    """A matrix has the nodes 1 to N, whether or not they have entries."""
    if table.src_type == table.dst_type and rows != columns:
        raise InputError(
            f"'{source.title}' is {rows} x {columns}, so its rows and columns are two kinds of "
            "node: name them with --src-type and --dst-type"
        )
    for name, count in ((table.src_type, rows), (table.dst_type, columns)):
        own = nodes.get(name)
        if own is None:
            keys = pieces.KeyRange(range(1, count + 1))
            nodes[name] = _counted(NodeTable(), source.title, keys, None)
        elif own.npy and isinstance(piece := own.source.pieces[0], pieces.KeyRange):
            keys = pieces.KeyRange(range(1, count + 1), piece.step)
            nodes[name] = _counted(NodeTable(), own.title, keys, own.npy)
