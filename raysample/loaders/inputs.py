"""Users' seed nodes, checked."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from torch_geometric.data import TensorAttr

from raysample.batch.tensors import as_numbers
from raysample.graph import choices
from raysample.graph.graph import Graph
from raysample.kernels.computed import Computed
from raysample.kernels.jit import Array
from raysample.loaders.arguments import conflict
from raysample.loaders.by_type import InputsByType
from raysample.sampling.around_nodes import NodeInputs, own_times
from raysample.sampling.partitions import read_rows
from raysample.store.checks import checked_ids
from raysample.store.schema import NodeType, Schema


def checked_nodes(values: Any, table: NodeType, schema: Schema, name: str) -> Array:
    """A copy, so that the user may change theirs."""
    ids = checked_ids(as_numbers(values), table.count, name)
    if ids.ndim != 1 and ids.shape[1:] != (1,):  # as `mask.nonzero()` gives them
        raise ValueError(f"'{name}' must have one dimension of ids (got shape {ids.shape})")
    return (ids if ids.ndim == 1 else ids[:, 0]).astype(schema.index_dtype)


def checked_input_ids(values: Any, count: int) -> Array | None:
    if values is not None and (values := as_numbers(values)).shape != (count,):
        raise ValueError(f"'input_id' must hold {count} ids (got shape {values.shape})")
    return None if values is None else values.astype(np.int64)


def checked_times(graph: Graph, values: Any, count: int, name: str) -> tuple[Array, Array]:
    """A time for each seed: to sample by, and in the dtype in which batches carry it."""
    given, stamps = as_numbers(values), graph.seed_times(values, name)
    if stamps.shape not in ((), (1,), (count,), (count, 1)):
        raise ValueError(f"'{name}' must hold one time, or {count} (got shape {stamps.shape})")
    stamps = stamps.repeat(count) if stamps.size == 1 else stamps.flatten()
    return stamps, stamps.astype(given.dtype, copy=False) if given.dtype.kind in "if" else stamps


def node_times(graph: Graph, node_type: NodeType, ids: Array) -> Array:
    """As keys."""
    keys: Array = read_rows(graph.partitions, f"{node_type.id}/time", ids)
    return keys


def split_type(schema: Schema, input_nodes: Any) -> tuple[NodeType, Any]:
    """The seeds' type, and what is left of `input_nodes`."""
    if isinstance(input_nodes, TensorAttr):
        index = input_nodes.index if input_nodes.is_set("index") else None
        return schema.node_type(input_nodes.group_name), index
    is_pair = isinstance(input_nodes, tuple | list) and len(input_nodes) == 2
    if is_pair and isinstance(input_nodes[0], str | None):
        return schema.node_type(input_nodes[0]), input_nodes[1]
    if schema.heterogeneous and isinstance(input_nodes, str):
        return schema.node_type(input_nodes), None
    if len(schema.node_types) > 1:
        raise ValueError(
            f"'input_nodes' must be a node type, or (type, nodes), with a type among "
            f"{[t.key for t in schema.node_types]} (got {input_nodes!r:.200})"
        )
    return schema.node_types[0], input_nodes


def nodes_by_type(
    graph: Graph, input_nodes: Any, time: Any, input_id: Any, time_attr: Any
) -> dict[str, NodeInputs]:
    """From a loader's arguments, each of which may be a dict by type."""
    schema = graph.schema

    def full_key(key: str | None) -> str:
        return schema.node_type(key).key

    if isinstance(input_nodes, Mapping):
        given = InputsByType.several("input_nodes", schema, list(input_nodes.items()), full_key)
    else:
        node_type, nodes = split_type(schema, input_nodes)
        given = InputsByType.one("input_nodes", node_type.key, nodes, full_key)
    times, ids = given.spread(time, "input_time"), given.spread(input_id, "input_id")
    found = {
        id_: node_inputs(
            graph, schema.node_type(key), given.inputs[id_], times[id_], ids[id_], time_attr
        )
        for id_, key in given.keys.items()
    }
    given.check_times({id_: inputs.times for id_, inputs in found.items()}, "input_time")
    return found


def node_inputs(
    graph: Graph, node_type: NodeType, nodes: Any, time: Any, input_id: Any, time_attr: Any
) -> NodeInputs:
    """`nodes` holds ids, a mask or its name; None is all."""
    if nodes is None:
        nodes = Computed.arange(node_type.count, graph.schema.index_dtype)
    elif _has_a_time_for_each(nodes, time):
        pass  # so zeros and ones are ids: a mask would have a time for each one
    elif isinstance(nodes, str) or choices.is_mask(nodes, node_type, graph.schema, "input_nodes"):
        nodes = graph.chosen_nodes(node_type, nodes, "input_nodes")
        input_id = nodes if input_id is None else input_id
    return seed_inputs(graph, node_type, nodes, time, input_id, time_attr)


def _has_a_time_for_each(nodes: Any, time: Any) -> bool:
    if time is None or isinstance(nodes, str):
        return False
    nodes = as_numbers(nodes)
    return nodes.dtype != np.bool_ and as_numbers(time).size == nodes.size > np.count_nonzero(nodes)


def seed_inputs(
    graph: Graph, node_type: NodeType, nodes: Any, time: Any, input_id: Any, time_attr: Any
) -> NodeInputs:
    """`nodes` holds ids."""
    schema, are_all = graph.schema, isinstance(nodes, Computed)
    nodes = nodes if are_all else checked_nodes(nodes, node_type, schema, "input_nodes")
    stamps: Array | Computed | None = None
    given: Array | Computed | None = None
    if schema.times is None or time_attr is False:
        if time is not None:
            raise conflict("input_time", True)
    elif time is not None:
        is_one = are_all and len(nodes) > 1 and as_numbers(time).size == 1
        stamps, given = checked_times(graph, time, 1 if is_one else len(nodes), "input_time")
        if is_one:
            stamps, given = (Computed.repeat(one, len(nodes)) for one in (stamps, given))
    elif node_type.timed:
        read = partial(own_times, graph.partitions, node_type, schema.times.kind)
        stamps = Computed(len(nodes), read) if are_all else read(nodes)
    elif time_attr is not None:
        raise ValueError(
            f"Seed time needs to be specified: nodes of type {node_type.key!r} have no "
            f"{time_attr!r}, so pass 'input_time'"
        )
    return NodeInputs(node_type, nodes, checked_input_ids(input_id, len(nodes)), stamps, given)
