"""The graph's inputs, opened and with their columns chosen, before any row is read."""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace
from pyarrow import fs

from raysample.ingest import pieces
from raysample.ingest.folders import files_at
from raysample.ingest.npy import NpyFile
from raysample.ingest.roles import Roles, expected_names, select
from raysample.ingest.rows import InputError
from raysample.ingest.sources import Source, in_memory, open_file
from raysample.ingest.spec import ROW_NUMBER, EdgeTable, GraphSpec, NodeTable, SplitFiles, TableSpec
from raysample.store.location import Location


class Member(NamedTuple):
    """One of a table's files, with the roles as it spells them."""

    source: Source
    roles: Roles
    split: str | None = None  # of all its rows


@dataclass(frozen=True)
class Input:
    """One table. Its `source` and `roles` are those of its first file."""

    title: str
    spec: TableSpec  # without its files
    members: list[Member]
    npy: NpyFile | None = None

    @property
    def source(self) -> Source:
        return self.members[0].source

    @property
    def roles(self) -> Roles:
        return self.members[0].roles

    @property
    def is_keyless(self) -> bool:
        return self.roles.get("key") == (ROW_NUMBER,)

    @property
    def keeps_positions(self) -> bool:
        """Whether it matters which row of its file each one is."""
        return self.npy is not None or self.is_keyless


def open_inputs(
    spec: GraphSpec, filesystem: fs.FileSystem | None
) -> tuple[dict[str, Input], list[Input]]:
    """The node tables by type, and the edge tables."""
    edges = [_open(table, filesystem) for table in spec.edges]
    keys: dict[str, range] = {}  # a matrix has the nodes 1 to N, whether or not they have entries
    nodes: dict[str, Input] = {}
    for table, given in zip(spec.edges, edges):
        _check_types(table, given.source)
        for name, count in zip((table.src_type, table.dst_type), given.source.banner.shape or ()):
            keys.setdefault(name, range(1, count + 1))
            nodes.setdefault(name, _counted(given.title, NodeTable(), keys[name], None))
    for name, node_table in spec.nodes.items():
        x_file = node_table.x_file
        npy = None if x_file is None else NpyFile.open(_locate(x_file, filesystem))
        if npy and node_table.file is None:
            nodes[name] = _counted(str(npy.file), node_table, keys.get(name, range(npy.count)), npy)
        else:
            nodes[name] = _open(node_table, filesystem, npy)
    _check_keyless(spec, nodes)
    return nodes, edges


def _locate(path: Any, filesystem: fs.FileSystem | None) -> Location:
    return path if isinstance(path, Location) else Location.of(path, filesystem)


def _open(table: TableSpec, filesystem: fs.FileSystem | None, npy: NpyFile | None = None) -> Input:
    paths: list[tuple[str | None, Any]]  # with their splits
    if isinstance(table.file, SplitFiles):
        paths = list(table.file.by_split.items())
    elif isinstance(table.file, list | tuple):
        paths = [(None, _locate(path, filesystem)) for path in table.file]
    elif isinstance(table.file, str | os.PathLike | Location):
        paths = [(None, _locate(table.file, filesystem))]
    else:
        source = in_memory(table.file)
        members = [Member(source, select(table, source))]
        return Input(source.title, replace(table, file=None), members, npy)

    title, members, earlier = ", ".join(str(path) for _, path in paths), [], None
    for split, file in ((split, file) for split, path in paths for file in files_at(path)):
        source = open_file(file, table, expected_names(table), earlier)
        if source.pieces:
            roles = select(table, source, like=members[0].roles if members else None)
            members.append(Member(source, roles, split))
            earlier = earlier or source.layout
    for split, path in paths or [(None, title)]:
        if not any(member.split == split for member in members):
            raise InputError(f"'{path if split else title}' has no rows")
    counted = [source for source, _, _ in members if source.banner.num_rows is not None]
    if counted and len(members) > 1:
        raise InputError(f"'{counted[0].title}' starts with counts, so it must be the only file")
    return Input(title, replace(table, file=None), members, npy)


def _counted(title: str, table: NodeTable, keys: range, npy: NpyFile | None) -> Input:
    """Nodes that have no table, but only their keys and perhaps a matrix of features."""
    step = max(2 * pieces.CHUNK_VALUES // (npy.width if npy else 2), 1)
    piece = pieces.Typed("node", partial(pieces.key_range, keys, step), keys.start - 1)
    source = Source(title, ["id"], [piece], len(keys))
    return Input(title, table, [Member(source, select(table, source))], npy)


def _check_types(table: EdgeTable, source: Source) -> None:
    banner, has_one_type = source.banner, table.src_type == table.dst_type
    if banner.is_symmetric and not has_one_type:
        raise InputError(f"'{source.title}' is symmetric, so it has only one kind of node")
    if banner.is_bipartite and has_one_type:
        form = " x ".join(map(str, banner.shape)) if banner.shape else "bipartite"
        raise InputError(
            f"'{source.title}' is {form}, so its sources and destinations are two kinds of node: "
            "name them with --src-type and --dst-type"
        )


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
