"""The public `Graph`."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import N_KEYS

from raysample.batch.payload import Foreign, Payload
from raysample.batch.tensors import as_numbers, as_tensor
from raysample.graph import choices, contents
from raysample.graph.reverses import Place, Reverses
from raysample.graph.seed_times import seed_times
from raysample.kernels.computed import STRETCH, Computed
from raysample.kernels.hashes import digest
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.sampling import masks, out_edges, restriction, splits
from raysample.sampling.attributes import Attributes, id_field
from raysample.sampling.augmentation import Augmentation
from raysample.sampling.history import History
from raysample.sampling.keys import find_keys
from raysample.sampling.partitions import LocalPartitions, Partitions, read_rows
from raysample.store.checks import checked_ids
from raysample.store.schema import ARROW, Direction, EdgeType, EdgeTypeKey, NodeType, Schema

Ids: TypeAlias = Tensor | Array | Sequence[int]
EdgeChoice: TypeAlias = Ids | str | tuple[object, object] | slice  # a mask, its name, a time range
ColumnName: TypeAlias = str | tuple[EdgeTypeKey, str]  # alone, or after its node or edge type


class Graph:
    """A partitioned graph. `open_graph` and `serve_graph` make one; loaders take one.

    It can be pickled, and is a context manager.

    Args:
        partitions: Where its edges and attributes are: in this process, or behind actors.

    Examples:
        >>> raysample.write_graph(raysample.ring_graph(), "ring")
        >>> with raysample.open_graph("ring") as graph:
        ...     print(graph)
        Graph(num_nodes=6, num_edges=6, num_partitions=1)
    """

    def __init__(self, partitions: Partitions) -> None:
        self.partitions, self.augmentation = partitions, Augmentation()
        self.resident: dict[Any, Foreign] = {}  # attributes that loaders keep on a device
        self.facts: dict[Any, Any] = {}  # what took a pass to learn, shared with all views
        self.split_types: frozenset[str] = frozenset()  # ids of the types that views have split
        self._splits: tuple[str, ...] = ()  # a digest for each `view`
        self._template: Any = None
        self._by_source: dict[str, Any] = {}  # out-edges and histories, which a view has its own of

    @property
    def schema(self) -> Schema:
        """The stored types with their counts, attributes and times."""
        return self.partitions.schema

    @property
    def num_partitions(self) -> int:
        """How many partitions the store has."""
        return self.partitions.parts

    @property
    def num_nodes_dict(self) -> dict[str, int]:
        """The number of nodes of each type."""
        return {node_type.key: node_type.count for node_type in self.schema.node_types}

    @property
    def num_edges_dict(self) -> dict[tuple[str, str, str], int]:
        """The number of edges of each type. A view counts those that it shows, in a pass."""
        return {
            t.key: splits.count_edges(self.partitions, t) if self.is_view else t.count
            for t in self.schema.edge_types
        }

    @property
    def num_nodes(self) -> int:
        """The number of nodes, over all types."""
        return sum(self.num_nodes_dict.values())

    @property
    def num_edges(self) -> int:
        """The number of edges, over all types. A view counts those that it shows."""
        return sum(self.num_edges_dict.values())

    @property
    def version(self) -> int | None:
        """The number of the store's version that it shows. A graph over a `Data` has none."""
        return self.partitions.version.number if self.partitions.version else None

    def refresh(self) -> "Graph":
        """Open the store's latest version, in the same way. This graph stays as it is.

        Returns:
            A new `Graph`. If this one is served, the same actors serve both, until both are closed.

        Examples:
            >>> raysample.write_graph(raysample.ring_graph(), "ring")
            >>> graph = raysample.open_graph("ring")
            >>> raysample.add_column("ring", "y", torch.zeros(6))
            >>> graph.version, graph.refresh().version
            (1, 2)
        """
        if self.is_view or self.version is None:
            raise ValueError("Only a store's whole graph can be refreshed: make a view after that")
        return Graph(self.partitions.refreshed())

    def new_nodes(self, node_type: str | None = None) -> range:
        """Tell which nodes came with this version.

        Args:
            node_type: Their type. It can be left out if there is only one.

        Returns:
            Their ids: those that an append added, or all if the version was written whole.

        Examples:
            >>> from torch_geometric.data import Data
            >>> raysample.write_graph(raysample.ring_graph(), "ring")
            >>> version = raysample.append_graph("ring", Data(x=torch.zeros(2, 1)))
            >>> raysample.open_graph("ring").new_nodes()
            range(6, 8)
        """
        table, version = self.schema.node_type(node_type), self.partitions.version
        count = version.new_nodes.get(table.key, 0) if version else table.count
        return range(table.count - count, table.count)

    @property
    def is_view(self) -> bool:
        """Whether it comes from `view`, or from a `MultiViewLoader`'s augmentation."""
        return bool(self._splits or self.augmentation.steps)

    @property
    def fingerprint(self) -> str:
        """Tells graphs apart by their edges, times, weights and views, not by their partitions."""
        return digest(self.schema.fingerprint, self._splits, self.augmentation)

    def view(self, edges: EdgeChoice | Mapping[EdgeTypeKey, EdgeChoice]) -> Self:
        """Show only some edges, and hide the reverses of the others too. Nothing is copied.

        Args:
            edges: A mask, its name, or a time range (start, stop). With types, a name or a range
                applies to each type that has it, and a dict gives one of the three by edge type.

        Returns:
            A graph with the same nodes, ids and attributes.

        Examples:
            >>> raysample.write_graph(raysample.ring_graph(), "ring")
            >>> graph = raysample.open_graph("ring")
            >>> graph.view(torch.arange(6) < 2).edge_index()
            tensor([[5, 0],
                    [0, 1]])
        """
        schema = self.schema
        if isinstance(edges, Mapping):
            specs = [(schema.edge_type(key), spec) for key, spec in edges.items()]
        elif isinstance(edges, str) or choices.is_time_range(edges):
            names = self.payload().names
            having = [
                t
                for t in schema.edge_types
                if (edges in names(t) if isinstance(edges, str) else splits.has_times(schema, t))
            ]
            specs = [(edge_type, edges) for edge_type in having or schema.edge_types]
        else:
            specs = [(schema.edge_type(None), edges)]
        chosen = {t.id: self.edge_choice(t, spec, "edges") for t, spec in specs}
        view = copy.copy(self)
        view._by_source = {}
        echoes = [echo for edge_type, _ in specs for echo in self._echoes(edge_type)]
        view.partitions = restriction.restrict(self.partitions, chosen, echoes)
        view.split_types = self.split_types.union(chosen)
        view._splits = (*self._splits, digest(*chosen, *chosen.values()))
        return view

    def _echoes(self, edge_type: EdgeType) -> list[restriction.Echo]:
        """Where else a view must hide the edges of this type that it leaves out."""
        reverses, echoes = self.reverses(), []
        for place in reverses.places(edge_type, reverses.direct(edge_type)):
            if place == Place(edge_type, False):
                continue
            by_time = self.keeps_time(edge_type, place)
            by_relation = reverses.keeps_relation(edge_type, place)
            inverses = reverses.inverses(edge_type, place) if by_relation else ()
            echoes.append(restriction.Echo(edge_type, *place, by_time, by_relation, inverses))
        return echoes

    def keeps_time(self, edge_type: EdgeType, place: Place) -> bool:
        """Whether both have their own times, and a link stands in that place at its own."""
        if not (edge_type.own_time and place.edge_type.own_time):
            return False
        names = self.time_name(edge_type), self.time_name(place.edge_type)
        return self.reverses().keeps_time(edge_type, place, names)

    def _mask(self, table: NodeType | EdgeType, spec: Any, name: str) -> Iterator[Array]:
        """A user's mask for the argument `name`, in stretches: as given, or the attribute that it
        names."""
        if isinstance(spec, str) and spec not in (known := self.payload().names(table)):
            raise ValueError(
                f"'{name}' is {spec!r}, but the attributes of {table.key!r} are {known}"
            )
        if isinstance(spec, str) and spec in masks.names(table):
            mask = Computed(table.count, lambda ids: self.rows(table, spec, ids).numpy())
            return mask.stretches()
        values = self.rows(table, spec) if isinstance(spec, str) else spec
        return iter([choices.checked_mask(table, values, name)])

    def chosen_nodes(self, table: NodeType, spec: Any, name: str) -> Array:
        """int64: the ids that a user's mask, or its name, chooses."""
        ids = masks.indexed(self.partitions, table, spec) if isinstance(spec, str) else None
        if ids is not None:
            return ids.astype(np.int64)
        found, start = [], 0
        for stretch in self._mask(table, spec, name):
            found.append(start + np.flatnonzero(stretch))
            start += len(stretch)
        return np.concatenate(found)

    def chosen_edges(self, edge_type: EdgeType, spec: Any, name: str) -> list[Array]:
        """The ids, sources and destinations of what `edge_choice` chooses."""
        found = masks.indexed(self.partitions, edge_type, spec) if isinstance(spec, str) else None
        if found is not None:
            return list(found.T.copy())
        choice = self.edge_choice(edge_type, spec, name)
        return splits.list_edges(self.partitions, edge_type, choice)

    def shown_edges(self, edge_type: EdgeType, dtype: Any) -> tuple[Array | None, Array]:
        """The ids of all edges that it shows, unless that is every id; and their `edge_index`."""
        if self.is_view:
            ids, *ends = splits.list_edges(self.partitions, edge_type, None)
            return ids, np.stack(ends, dtype=dtype)
        splits.all_edges(self.partitions, edge_type, found := np.empty((2, edge_type.count), dtype))
        return None, found

    def edge_choice(self, edge_type: EdgeType, spec: Any, name: str) -> splits.Choice:
        """A user's mask, its name, or a time range."""
        if choices.is_time_range(spec):
            return choices.time_range(self.schema, edge_type, spec, name, self.seed_times)
        stretches = self._mask(edge_type, spec, name)
        return np.concatenate([np.packbits(some, bitorder="little") for some in stretches])

    def seed_times(self, values: Any, name: str) -> Array:
        """A user's times, as int64 or float64."""
        return seed_times(self.partitions, self.facts, values, name)

    def reverses(self) -> Reverses:
        """Tells which of the graph's edges are the reverse of which."""
        return Reverses(self.partitions, lambda *rows: as_numbers(self.rows(*rows)), self.facts)

    def time_name(self, edge_type: EdgeType) -> str:
        """The attribute with the times of a type that has its own."""
        assert self.schema.times is not None
        names = self.payload().names(edge_type)
        return next(name for name in reversed(self.schema.times.attrs) if name in names)

    def augmented(self, augmentation: Augmentation) -> Self:
        view = copy.copy(self)
        view.augmentation, view.partitions = augmentation, augmentation.applied(self.partitions)
        view._by_source = {}
        return view

    def partitions_for(self, direction: Direction) -> Partitions:
        """With what it takes to sample in that direction. A view or a `Data` pays once for that."""
        if direction == "forward":
            return self.partitions
        if self.version is not None and not self.schema.out_edges:
            raise ValueError(
                f"'sample_direction' is {direction!r}, but the store has no out-edges. Add them "
                "with `raysample repartition STORE --out-edges` or `repartition_graph(path, "
                "out_edges=True)`, which need no source files. `write_graph` and `build_graph` "
                "take out_edges=True too."
            )
        if self.augmentation.has("add_edge"):
            raise ValueError(
                f"'sample_direction' is {direction!r}, but the edges that 'add_edge' adds can be "
                "found only from their destinations"
            )
        if "out" not in self._by_source:
            self._by_source["out"] = out_edges.with_out_edges(self.partitions, self.is_view)
        found: Partitions = self._by_source["out"]
        return found

    def history(self, edge_type: EdgeType) -> History:
        """The sources' earlier destinations. Unless the store holds them, they take one pass."""
        if edge_type.id not in self._by_source:
            self._by_source[edge_type.id] = History.of(self.partitions, edge_type, self.is_view)
        found: History = self._by_source[edge_type.id]
        return found

    def payload(self) -> Payload:
        """What batches carry."""
        if self._template is None:
            self._template = _stored_constants(self.partitions)
        attributes = Attributes(self.partitions, self.schema.tables, self.augmentation)
        return Payload(self.schema, attributes, self._template)

    def column(self, name: ColumnName, ids: Ids | None = None) -> Tensor | Any:
        """Read a node or edge attribute.

        Args:
            name: The attribute's name or, where types share it, (type, name).
            ids: The rows to read, as ids or a mask. By default, all.

        Returns:
            A tensor, or a list for Python values such as text.

        Examples:
            >>> raysample.write_graph(raysample.ring_graph(), "ring")
            >>> graph = raysample.open_graph("ring")
            >>> graph.column("x", [4, 2]).tolist()
            [[4.0], [2.0]]
        """
        key, name = name if isinstance(name, tuple) else (None, name)
        payload = self.payload()
        tables = self.schema.tables if key is None else [self.schema.table(key)]
        having = [table for table in tables if name in payload.names(table)]
        if len(having) > 1:
            raise ValueError(f"{[t.key for t in having]} all have {name!r}: pass (type, name)")
        if not having:
            known = sorted({own for table in tables for own in payload.names(table)})
            raise ValueError(f"There is no attribute {name!r}; the attributes are {known}")
        if ids is None:
            return self.rows(having[0], name)
        if choices.is_mask(ids, having[0], self.schema, "ids"):
            ids = np.flatnonzero(choices.checked_mask(having[0], ids, "ids"))
        return self.rows(having[0], name, _ids(as_numbers(ids), having[0]))

    @property
    def x(self) -> Tensor:
        """All nodes' features, which a PyG model's `inference(loader)` asks for by this name."""
        return self.column("x")

    def rows(self, table: NodeType | EdgeType, name: str, ids: Array | None = None) -> Any:
        """`column` for a known attribute and checked ids."""
        stored = table.columns.get(name)
        if ids is None and stored and stored.row_size <= 8 and table.count > STRETCH:
            # The ids of all rows would take more memory than their values.
            stretches = Computed.arange(table.count, np.int64).stretches()
            return torch.cat([self.rows(table, name, some) for some in stretches], stored.axis)
        ids = np.arange(table.count) if ids is None else ids.astype(np.int64, copy=False)
        payload = self.payload().select(lambda t, own: (t.id, own) == (table.id, name))
        if payload.foreign:
            return payload.index(table, name, torch.from_numpy(ids))
        block = {(table.id, id_field(table)): Ragged.of_row(ids)}
        values = payload.attributes.read(block)[table.id, name].values
        column = next(t.columns[name] for t in payload.attributes.tables if t.id == table.id)
        return values.tolist() if column.dtype == ARROW else as_tensor(values, column)

    def edge_index(self, edge_type: EdgeTypeKey | None = None) -> Tensor:
        """Read all edges of one type.

        Args:
            edge_type: Their type. It can be left out if there is only one.

        Returns:
            int64 [2, edges]: the sources and destinations, in the order of the edges' ids.

        Examples:
            >>> raysample.write_graph(raysample.ring_graph(), "ring")
            >>> graph = raysample.open_graph("ring")
            >>> graph.edge_index()
            tensor([[5, 0, 1, 2, 3, 4],
                    [0, 1, 2, 3, 4, 5]])
        """
        return torch.from_numpy(self.shown_edges(self.schema.edge_type(edge_type), np.int64)[1])

    def node_keys(self, ids: Ids, node_type: str | None = None) -> list[str | int]:
        """Tell what nodes were called in the files from which the graph was built.

        Args:
            ids: The nodes' ids.
            node_type: Their type. It can be left out if there is only one.

        Returns:
            A key for each id. In a store without keys, that is the id.

        Examples:
            >>> import pyarrow as pa
            >>> edges = pa.table({"src": ["ann", "bo", "cy"], "dst": ["bo", "cy", "ann"]})
            >>> summary = raysample.build_graph("ring", edges)
            >>> raysample.open_graph("ring").node_keys([2, 0])
            ['cy', 'ann']
        """
        table = self.schema.node_type(node_type)
        ids = _ids(as_numbers(ids), table)
        if table.key_column is None:
            return list(ids.tolist())
        keys = read_rows(self.partitions, f"{table.id}/keys", ids, table.key_column)
        return list(keys if table.key_column.dtype == ARROW else keys.tolist())

    def node_ids(
        self, keys: Ids | Sequence[str] | str | int, node_type: str | None = None
    ) -> Tensor:
        """Find nodes by what they were called in the files from which the graph was built.

        Args:
            keys: The nodes' keys, or one key.
            node_type: Their type. It can be left out if there is only one.

        Returns:
            int64 [keys]: their ids.

        Raises:
            KeyError: No node has one of the keys.

        Examples:
            >>> import pyarrow as pa
            >>> edges = pa.table({"src": ["ann", "bo", "cy"], "dst": ["bo", "cy", "ann"]})
            >>> summary = raysample.build_graph("ring", edges)
            >>> raysample.open_graph("ring").node_ids(["cy", "ann"])
            tensor([2, 0])
        """
        table = self.schema.node_type(node_type)
        wanted = pa.array(
            as_numbers(keys).reshape(-1) if isinstance(keys, Tensor | str | int) else keys
        )
        is_text = table.key_column is not None and table.key_column.dtype == ARROW
        try:
            typed = wanted.cast(pa.large_string() if is_text else pa.int64())
        except pa.ArrowInvalid as error:
            raise KeyError(f"The keys of {table.key!r} are integers: {error}") from None
        if table.key_column is None:
            ids = typed.fill_null(-1).to_numpy().copy()
        else:
            ids = find_keys(self.partitions, table, typed)
        if (unknown := np.flatnonzero((ids < 0) | (ids >= table.count))).size:
            raise KeyError(
                f"No node of type {table.key!r} has the key {wanted[unknown[0]].as_py()!r}"
            )
        return torch.from_numpy(ids)

    def to_pyg(self) -> Data | HeteroData:
        """Read the whole graph into memory.

        Returns:
            A `Data` or, with types, a `HeteroData`. A view's edges keep their ids in `e_id`.

        Examples:
            >>> raysample.write_graph(raysample.ring_graph(), "ring")
            >>> graph = raysample.open_graph("ring")
            >>> graph.to_pyg()
            Data(x=[6, 1], edge_index=[2, 6])
        """
        payload = self.payload()
        data = copy.copy(payload.template)
        for table in self.schema.tables:
            store, ids, names = contents.store_of(data, table), None, payload.names(table)
            if isinstance(table, EdgeType):
                ids, edge_index = self.shown_edges(table, np.int64)
                store["edge_index"] = torch.from_numpy(edge_index)
                if ids is not None:
                    store["e_id"] = torch.from_numpy(ids.astype(np.int64))
            elif not N_KEYS.intersection(names):
                store["num_nodes"] = table.count
            for name in names:
                store[name] = self.rows(table, name, ids)
        return data

    def close(self) -> None:
        """Release the memory maps, and stop the actors if this object started them.

        Examples:
            >>> raysample.write_graph(raysample.ring_graph(), "ring")
            >>> graph = raysample.open_graph("ring")
            >>> graph.close()
        """
        self.resident.clear()
        self._by_source.clear()
        self.partitions.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        other.__dict__ = dict(self.__dict__)
        return other

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"resident": {}, "_by_source": {}}

    def __repr__(self) -> str:
        edges = "view" if self.is_view else f"num_edges={self.num_edges}"
        return f"Graph(num_nodes={self.num_nodes}, {edges}, num_partitions={self.num_partitions})"


def _ids(ids: Array, table: NodeType | EdgeType) -> Array:
    return checked_ids(ids, table.count, "ids").reshape(-1).astype(np.int64)


def _stored_constants(partitions: Partitions) -> Any:
    """An empty batch with the attributes that have no rows."""
    schema = partitions.schema
    data = HeteroData() if schema.heterogeneous else Data()
    stores = [contents.store_of(data, table) for table in schema.tables]
    for table, store in zip((*schema.tables, schema.graph), (*stores, data)):
        for name, value in table.values.items():
            store[name] = value
        for name, column in table.tensors.items():
            (bits,) = partitions.ask(
                LocalPartitions.array, {0: (table.tensor_array(name),)}
            ).values()
            store[name] = as_tensor(np.array(bits), column)[0]
    return data
