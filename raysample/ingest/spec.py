"""What to build: tables, and the role of their columns. A configuration file spells it out."""

import graphlib
import posixpath
import re
import tomllib
from collections.abc import Collection
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace
from pyarrow import fs

from raysample.ingest.rows import InputError
from raysample.store.location import Location
from raysample.store.schema import NODE, RELATION

type ColumnRef = str | int  # a name in any letter case, or a position from 1
type ColumnRefs = ColumnRef | list[ColumnRef]
type Name = Annotated[str, Meta(min_length=1)]
SEVERAL = ("x", "categories", "lists")  # the roles that take any number of columns
ROW_NUMBER = "row-number"  # in place of a key column
SPLITS = {"train": "train|training", "val": "val|valid|validation|dev", "test": "test|testing"}


class SplitFiles(Struct, frozen=True):
    by_split: dict[str | None, Location]  # None for triples that have no split


class TableSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`docs/building.md` explains each field."""

    file: Any  # a path, a list of paths, an Arrow table or a Ray dataset
    time: ColumnRef | None = None
    split: ColumnRef | None = None
    x: ColumnRefs = []
    categories: ColumnRefs = []
    lists: ColumnRefs = []
    list_separator: str | None = None
    time_format: str | None = None

    delimiter: str | None = None
    header: bool | None = None
    skip_lines: int = 0
    comments: str | None = None
    quotes: bool = True
    encoding: str = "utf-8-sig"
    decimal: str | None = None
    missing: str | None = None


class NodeTable(TableSpec, frozen=True, kw_only=True):
    file: Any = None  # None: the keys are the row numbers of `x_file`
    x_file: Any = None
    key: ColumnRef | None = None
    y: ColumnRef | None = None
    references: dict[Name, Name] = {}  # foreign keys: column -> node type
    optional: list[str] = []  # those of them that may be null
    time_from: str | None = None  # the one that gives a row its time


class EdgeTable(TableSpec, frozen=True, kw_only=True):
    name: Name = RELATION
    src_type: Name = NODE
    dst_type: Name = NODE
    src: ColumnRef | None = None
    dst: ColumnRef | None = None
    weight: ColumnRef | None = None
    relation: ColumnRef | None = None
    undirected: bool = False
    adjacency: bool = False
    has_types: bool = True  # False if its node types are the default ones, and nobody said so

    @property
    def edge_key(self) -> tuple[str, str, str]:
        return self.src_type, self.name, self.dst_type


class GraphSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    nodes: dict[Name, NodeTable] = {}
    edges: list[EdgeTable] = []
    reverse: bool = False  # whether every directed edge type gets a `rev_` type

    def node_types(self) -> list[str]:
        ends = [end for table in self.edges for end in (table.src_type, table.dst_type)]
        referred = [to for table in self.nodes.values() for to in table.references.values()]
        return list(dict.fromkeys([*ends, *self.nodes, *referred]))

    def time_order(self) -> list[str]:
        """The node types, each after the one from which it takes its time."""
        parents = {
            name: [table.references[table.time_from]] if table.time_from else []
            for name, table in self.nodes.items()
        }
        try:
            return list(graphlib.TopologicalSorter(parents).static_order())
        except graphlib.CycleError as error:
            raise InputError(f"'time_from' goes round in a circle: {error.args[1]}") from None


def check(spec: GraphSpec, known: Collection[str] = ()) -> None:
    """Refuse tables that do not fit together. `known` are the node types of a store to add to."""
    for own in [*spec.nodes.values(), *spec.edges]:
        if own.skip_lines < 0 or own.list_separator == "":
            raise InputError("'skip_lines' must not be negative, nor 'list_separator' empty")
        if own.decimal not in (None, ".", ","):
            raise InputError(f"'decimal' must be '.' or ',' (got {own.decimal!r})")
    if not (known or spec.edges or any(table.references for table in spec.nodes.values())):
        raise InputError("The graph has no edges: it needs [[edges]], or nodes with 'references'")
    for name, table in spec.nodes.items():
        if table.file is None and table.x_file is None:
            raise InputError(f"The nodes {name!r} need a 'file'")
        for column in [*table.optional, *filter(None, [table.time_from])]:
            if column not in table.references:
                raise InputError(
                    f"{column!r} is not among the references of {name!r}: {list(table.references)}"
                )
        for column, target in table.references.items():
            if target not in spec.nodes and target not in known:
                raise InputError(
                    f"The column {column!r} of {name!r} refers to {target!r}, which is not among "
                    f"the node tables {list(spec.nodes)}"
                )
        if table.time_from:
            parent = spec.nodes.get(table.references[table.time_from])
            if table.time is not None or table.time_from in table.optional:
                raise InputError(f"With 'time_from', {name!r} cannot have a 'time' or lack one")
            if not known and parent and parent.time is None and not parent.time_from:
                raise InputError(f"{name!r} takes its time from a table that has none")
    spec.time_order()


def read_config(config: Location) -> GraphSpec:
    """Paths in it start from its own folder."""
    if config.info().type != fs.FileType.File:
        raise InputError(f"There is no file '{config}'")
    content = config.read()
    try:
        spec = msgspec.convert(tomllib.loads(content.decode("utf-8-sig")), GraphSpec)
    except ValueError as error:
        raise InputError(f"{config}: {error}") from None

    def located(path: Any) -> Any:
        if isinstance(path, list):
            return [located(one) for one in path]
        if path is not None and not isinstance(path, str):
            raise InputError(f"{config}: a file must be given as a path (got {path!r})")
        if path is None or "://" in path or path.startswith("~"):
            return path
        return Location.of(posixpath.join(posixpath.dirname(config.path), path), config.filesystem)

    return replace(
        spec,
        nodes={
            name: replace(table, file=located(table.file), x_file=located(table.x_file))
            for name, table in spec.nodes.items()
        },
        edges=[replace(table, file=located(table.file)) for table in spec.edges],
    )


def split_files(folder: Location) -> SplitFiles:
    """The `train`, `valid` and `test` files of a knowledge graph, unless it is one file."""
    if folder.info().type != fs.FileType.Directory:
        return SplitFiles({None: folder})
    names = sorted(child.base_name for child in folder.children())
    found: dict[str | None, Location] = {}
    for split, spellings in SPLITS.items():
        pattern = rf"({spellings})(\.(txt|tsv|csv|jsonl|npy|parquet))?(\.(gz|bz2|zst|xz))?"
        matches = [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]
        if len(matches) > 1 or (split == "train" and not matches):
            raise InputError(
                f"'{folder}' must hold one {split} file, such as {split}.txt (found {matches})"
            )
        if matches:
            found[split] = folder / matches[0]
    return SplitFiles(found)
