"""What a graph holds, and in which form."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

TimeKind: TypeAlias = Literal["integer", "float", "datetime"]
Direction: TypeAlias = Literal["forward", "backward", "both"]  # in-edges, out-edges, or both
# An edge type's (source, relation, destination), or whatever part of that tells it, as in PyG.
EdgeTypeKey: TypeAlias = tuple[str, str, str] | tuple[str, str] | str
ARROW = "arrow"  # the dtype of a column of Python values, such as strings

# The types of a homogeneous graph.
NODE, RELATION = "node", "to"


# The binary digits that each type of float holds.
DIGITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


def narrowest_float(dtypes: Iterable[str]) -> str:
    return min({"float64", *dtypes} & set(DIGITS), key=DIGITS.__getitem__)


def turned_id(edge_type_id: str) -> str:
    """The id of the type that `Schema.turned` gives."""
    return f"{edge_type_id}/out"


def integers_up_to(count: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if count < 2**31 - 1 else np.int64)


def item_size(dtype: str) -> int:
    """The bytes in one value of a torch dtype, whose name ends in its bits."""
    bits = "".join(filter(str.isdigit, dtype.split("_")[0]))
    return max(int(bits or 8) // 8, 1)


class Narrow(Struct, frozen=True, omit_defaults=True):
    """How a compressed attribute is stored."""

    dtype: str
    steps: bytes = b""  # for int8: a scale for each value in a row, and then an offset for each
    is_exact: bool = False  # whether the values came in this type, so that none was rounded


class Column(Struct, frozen=True, omit_defaults=True):
    """An attribute with one row for each node or edge."""

    dtype: str  # torch's name for it, or ARROW
    shape: tuple[int, ...] = ()  # of one row
    axis: int = 0  # where PyG keeps the rows: -1 for names like `edge_label_index`
    labels: tuple[tuple[str, ...], ...] = ()  # the vocabulary of each code, if it holds codes
    names: tuple[str, ...] = ()  # what each value in a row is, if it was built from a table
    narrow: Narrow | None = None

    @property
    def row_size(self) -> int:
        """The bytes of a row in a batch. For Python values it is a guess."""
        return 64 if self.dtype == ARROW else math.prod(self.shape) * item_size(self.dtype)

    @property
    def stored_size(self) -> int:
        """The bytes of a row on disk, in a cache and on the wire."""
        if self.narrow is None:
            return self.row_size
        return math.prod(self.shape) * item_size(self.narrow.dtype)


class Table(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The attributes of a node type, of an edge type, or of the graph itself."""

    id: str  # starts the names of its arrays
    count: int
    columns: dict[str, Column] = {}
    values: dict[str, Any] = {}  # attributes without rows: those that JSON can hold,
    tensors: dict[str, Column] = {}  # and the others, which partition 0 holds whole
    timed: bool = False
    rows_by_partition: tuple[int, ...] = ()  # if its rows lie in the locality order

    @property
    def is_placed(self) -> bool:
        """Whether it takes a directory to find its rows."""
        return bool(self.rows_by_partition)

    @property
    def num_places(self) -> int:
        """A bound on its rows' places, which without a directory are their ids."""
        rows = self.rows_by_partition
        return max(rows) * len(rows) if rows else self.count

    def column_array(self, name: str) -> str:
        return f"{self.id}/columns/{name}"

    def tensor_array(self, name: str) -> str:
        return f"{self.id}/tensors/{name}"


class NodeType(Table, frozen=True, kw_only=True):
    key: str
    key_column: Column | None = None  # users' keys, in id order; None if the ids are the keys


class EdgeType(Table, frozen=True, kw_only=True):
    """`timed` edges have their own time or their source's; `own_time` tells which."""

    RELATIONS: ClassVar[str] = "edge_type"  # the attribute that makes each edge a triple

    key: tuple[str, str, str]
    own_time: bool = False
    weighted: bool = False
    mirrors: tuple[str, ...] = ()  # ids of the types that hold exactly these edges, reversed
    max_degree: int = 0
    added_mirrors: int = 0  # the last so many edges are those that an undirected build added
    earlier_mirrors: tuple[tuple[int, int], ...] = ()  # the ranges of those before the last append

    @property
    def mirror_ranges(self) -> tuple[tuple[int, int], ...]:
        last = ((self.count - self.added_mirrors, self.count),) if self.added_mirrors else ()
        return self.earlier_mirrors + last

    def are_mirrors(self, ids: NDArray[Any]) -> NDArray[np.bool_]:
        """Whether an undirected build added each of these edges."""
        return np.searchsorted(np.ravel(self.mirror_ranges), ids, "right") % 2 == 1

    @property
    def has_relations(self) -> bool:
        column = self.columns.get(self.RELATIONS)
        return column is not None and "int" in column.dtype and column.shape in ((), (1,))


class Times(Struct, frozen=True):
    attrs: tuple[str, ...]
    kind: TimeKind
    first: int = 0  # as keys: see `times.to_keys`
    last: int = 0
    float_dtype: str = "float64"  # the narrowest type of float in which any of them was given


class Remark(Struct, frozen=True):
    """Something that a user should know about `count` rows or values of an input."""

    text: str
    count: int
    example: str
    skipped: bool = False


class Origin(Struct, frozen=True):
    """The input that a table was built from."""

    table: str  # its id
    source: str
    columns: dict[str, tuple[str, ...]]  # those taken, by their role
    remarks: tuple[Remark, ...] = ()
    options: dict[str, str | bool] = {}  # by which later files are read too


class Schema(Struct, frozen=True, kw_only=True, dict=True):
    heterogeneous: bool
    node_types: tuple[NodeType, ...]
    edge_types: tuple[EdgeType, ...]
    graph: Table = Table(id="g", count=0)
    times: Times | None = None
    weight_attr: str | None = None
    fingerprint: str = ""  # of the counts, edges, times and weights
    origins: tuple[Origin, ...] = ()
    regions: tuple[int, ...] = ()  # the offsets of the locality order's regions, if there is one
    out_edges: bool = False  # whether the store holds each edge with its source too

    @property
    def is_ordered(self) -> bool:
        return bool(self.regions)

    @cached_property
    def by_id(self) -> dict[str, NodeType | EdgeType]:
        return {table.id: table for table in self.tables}

    @cached_property
    def tables(self) -> tuple[NodeType | EdgeType, ...]:
        return self.node_types + self.edge_types

    @cached_property
    def edge_numbers(self) -> dict[str, int]:
        """Each edge type's position, by its id."""
        return {edge_type.id: number for number, edge_type in enumerate(self.edge_types)}

    @cached_property
    def node_counts(self) -> NDArray[np.int64]:
        return np.array([t.count for t in self.node_types], np.int64)

    @cached_property
    def end_numbers(self) -> NDArray[np.int64]:
        """For each edge type, the positions of its two ends among the node types."""
        numbers = {t.key: number for number, t in enumerate(self.node_types)}
        ends = [numbers[end] for t in self.edge_types for end in t.key[::2]]
        return np.array(ends, np.int64).reshape(-1, 2)

    @cached_property
    def index_dtype(self) -> np.dtype[Any]:
        """The type of ids and offsets."""
        return integers_up_to(max([table.count for table in self.tables], default=0))

    @cached_property
    def time_dtype(self) -> str:
        """The narrowest type of float among the times. Not every store's `times` names it."""
        if self.times is None:
            return "float64"
        columns = (t.columns[n] for t in self.tables for n in self.times.attrs if n in t.columns)
        return narrowest_float([self.times.float_dtype, *(column.dtype for column in columns)])

    def node_type(self, key: str | None) -> NodeType:
        """The type of that name. None stands for the only one."""
        for node_type in self.node_types:
            if node_type.key == key or (key is None and len(self.node_types) == 1):
                return node_type
        known = [node_type.key for node_type in self.node_types]
        raise ValueError(f"The node type must be one of {known} (got {key!r})")

    def edge_type(self, key: Any) -> EdgeType:
        """The type of that name, which may be shortened as in PyG. None stands for the only one."""
        key = tuple(key) if isinstance(key, list) else key
        found = [t for t in self.edge_types if key in (None, t.key, t.key[1], t.key[::2])]
        found = found or [t for t in self.edge_types if key == "__".join(t.key)]
        if len(found) != 1:
            known = [edge_type.key for edge_type in self.edge_types]
            raise ValueError(f"The edge type must be one of {known} (got {key!r})")
        return found[0]

    def edge_type_with_id(self, id_: str) -> EdgeType:
        return self.edge_types[self.edge_numbers[id_]]

    def table(self, key: Any) -> NodeType | EdgeType:
        """The node or edge type of that name."""
        is_node = isinstance(key, str) and all(t.key[1] != key for t in self.edge_types)
        is_node |= any(node_type.key == key for node_type in self.node_types)
        return self.node_type(key) if is_node else self.edge_type(key)

    def is_sampled_by(self, name: str) -> bool:
        """Whether the attribute of that name holds the times or the weights."""
        return name in (self.weight_attr, *(self.times.attrs if self.times else ()))

    def with_tables(self, tables: Iterable[Any]) -> "Schema":
        """With these in place of the tables that have their ids."""
        new = {table.id: table for table in tables}
        return replace(
            self,
            node_types=tuple(new.get(t.id, t) for t in self.node_types),
            edge_types=tuple(new.get(t.id, t) for t in self.edge_types),
            graph=new.get(self.graph.id, self.graph),
        )

    def ends(self, edge_key: tuple[str, str, str]) -> tuple[NodeType, NodeType]:
        return self.node_type(edge_key[0]), self.node_type(edge_key[2])

    def turned(self, edge_type: EdgeType) -> EdgeType:
        """The type whose in-edges are this one's out-edges."""
        return self._turned[edge_type.id]

    @cached_property
    def _turned(self) -> dict[str, EdgeType]:
        return {
            t.id: EdgeType(
                id=turned_id(t.id),
                key=t.key[::-1],
                count=t.count,
                own_time=t.own_time,
                timed=t.own_time or self.ends(t.key)[1].timed,
                weighted=t.weighted,
                max_degree=t.count,  # only a bound
            )
            for t in self.edge_types
        }

    def followed(self, direction: Direction) -> list[tuple[EdgeType, EdgeType]]:
        """The types whose in-edges are drawn to sample in that direction, each with the stored one
        that it is, or is turned from."""
        inward = [(t, t) for t in self.edge_types if direction != "backward"]
        return inward + [(self.turned(t), t) for t in self.edge_types if direction != "forward"]

    def facing(self, direction: Direction) -> "Schema":
        """With the `followed` types as its edge types."""
        return replace(self, edge_types=tuple(shown for shown, _ in self.followed(direction)))
