"""A graph over a PyG object in this process's memory. Only its edges are copied."""

import copy
from typing import Any

import numpy as np
from msgspec.structs import replace
from torch import Tensor

from raysample.batch.payload import Foreign, Payload, Watched
from raysample.graph import contents
from raysample.graph.convert import Topology
from raysample.graph.graph import Graph
from raysample.kernels.jit import Array
from raysample.sampling.attributes import Attributes
from raysample.sampling.partitions import LocalPartitions
from raysample.sampling.rows import WholeArrays
from raysample.store.partition import Partition
from raysample.store.schema import EdgeType, Schema
from raysample.store.tally import complete


class MemoryGraph(Graph):
    def __init__(self, source: Any, time_attr: Any = None, weight_attr: str | None = None) -> None:
        topology = Topology.of(data := contents.as_data(source), time_attr, weight_attr)
        ((arrays, tallies),) = topology.partitions(1)
        schema = complete(topology.schema, tallies)
        schema = _with_relations(schema, contents.attributes(data, schema), arrays)
        super().__init__(LocalPartitions([Partition(schema, 0, 1, {}).extended(arrays)]))
        self.source = source
        stores = {t.id: contents.store_of(data, t) for t in schema.edge_types}
        self._twice = frozenset(id_ for id_ in stores if contents.has_edges_twice(stores[id_]))

    def fits(self, source: Any) -> bool:
        """Whether another object may give the attributes: it has these edges, or none."""
        schema, ends = contents.structure(contents.as_data(source))
        if source is self.source or not any(edge_type.count for edge_type in schema.edge_types):
            return True
        if {t.key for t in schema.edge_types} != {t.key for t in self.schema.edge_types}:
            return False
        return all(np.array_equal(ends[t.id], self.edge_index(t.key)) for t in schema.edge_types)

    def payload(self) -> Payload:
        """The source's attributes as they are now: scripts add and remove some between epochs."""
        data, schema = contents.as_data(self.source, with_edges=False), self.partitions.schema
        found, template = contents.attributes(data, schema), copy.copy(data)
        tables, arrays, foreign, adjacency, devices, watched = [], {}, {}, {}, {}, {}
        for table in schema.tables:
            columns, store = {}, contents.store_of(template, table)
            for name, own in found[table.id].rows.items():
                del store[name]
                if _is_gathered(own) and (pair := contents.plain(own.values)):
                    arrays[table.column_array(name)], columns[name] = pair
                    watched[table.id, name] = Watched(own.values, pair[0])
                else:
                    foreign[table.id, name] = own
            if isinstance(table, EdgeType):
                if (adj_t := contents.adjacency(store, table.id in self._twice)) is not None:
                    adjacency[table.id] = adj_t
                if isinstance(edges := store.get("edge_index"), Tensor) and not edges.is_cpu:
                    devices[table.id] = edges.device
                del store["edge_index"], store["adj_t"]
            tables.append(replace(table, columns=columns))
        attributes = Attributes(WholeArrays(schema, arrays), tuple(tables), self.augmentation)
        return Payload(
            schema, attributes, template, foreign, adjacency, self._twice, devices, watched
        )


def _with_relations(
    schema: Schema, found: dict[str, contents.Attributes], arrays: dict[str, Array]
) -> Schema:
    """Sampling reads triples' relations as it would from a store, so they join the `arrays`."""
    edge_types = []
    for edge_type in schema.edge_types:
        relations = found[edge_type.id].rows.get(edge_type.RELATIONS)
        if relations is not None and (pair := contents.plain(contents.whole(relations))):
            arrays[edge_type.column_array(edge_type.RELATIONS)] = pair[0].copy()
            edge_type = replace(edge_type, columns={edge_type.RELATIONS: pair[1]})
        edge_types.append(edge_type)
    return replace(schema, edge_types=tuple(edge_types))


def _is_gathered(own: Foreign) -> bool:
    """Whether the kernels can read the rows where they are."""
    values = own.values
    if own.axis:
        return False
    if isinstance(values, np.ndarray):
        return bool(values.flags.c_contiguous)
    is_plain = type(values) is Tensor and values.is_cpu and not values.requires_grad
    return is_plain and not values.is_sparse and not values.is_sparse_csr and values.is_contiguous()


def as_graph(data: Any, time_attr: Any = None, weight_attr: str | None = None) -> Graph:
    return data if isinstance(data, Graph) else MemoryGraph(data, time_attr, weight_attr)
