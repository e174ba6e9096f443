"""Users' labelled links, checked."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from raysample.graph import choices, contents
from raysample.graph.graph import Graph
from raysample.loaders.arguments import conflict
from raysample.loaders.inputs import checked_input_ids, checked_nodes, checked_times, node_times
from raysample.sampling import splits
from raysample.sampling.links import LinkInputs
from raysample.sampling.negatives import Links
from raysample.store import times
from raysample.store.schema import Column, EdgeType, Schema


@dataclass(frozen=True)
class Labels:
    """Links with what is known of their type."""

    key: tuple[str, str, str]
    edge_type: EdgeType | None  # None if the graph has no such edges
    inputs: LinkInputs
    column: Column | None  # the form of `edge_label`
    are_all_edges: bool


def label_type(schema: Schema, key: Any) -> tuple[tuple[str, str, str], EdgeType | None]:
    if (
        isinstance(key, tuple | list)
        and len(key) == 3
        and tuple(key) not in [t.key for t in schema.edge_types]
    ):
        return (schema.node_type(key[0]).key, key[1], schema.node_type(key[2]).key), None
    edge_type = schema.edge_type(key)
    return edge_type.key, edge_type


def split_edge_type(schema: Schema, given: Any) -> tuple[Any, Any]:
    """The labels' type as named, and what is left of `edge_label_index`."""
    if schema.heterogeneous and isinstance(given, tuple | list) and given:
        if all(isinstance(part, str) for part in given):
            is_named_mask = len(given) == 2 and all(
                t.key[::2] != tuple(given) for t in schema.edge_types
            )
            return (given[0], given[1]) if is_named_mask else (given, None)
        if (
            len(given) == 2
            and isinstance(given[0], tuple | list | str)
            and isinstance(given[0][0], str)
        ):
            return given[0], given[1]
    if len(schema.edge_types) > 1:
        raise ValueError(
            "'edge_label_index' must be an edge type, or (type, links), with a type such as "
            f"{[t.key for t in schema.edge_types]} (got {given!r:.200})"
        )
    return None, given


def link_inputs(
    graph: Graph, named: Any, index: Any, label: Any, time: Any, input_id: Any, time_attr: Any
) -> Labels:
    """`index` holds pairs, or chooses among the graph's own edges; None is all of them."""
    schema = graph.schema
    key, edge_type = label_type(schema, named)
    ends, edge_ids = schema.ends(key), None
    is_choice = index is None or isinstance(index, str) or choices.is_time_range(index)
    if is_choice or getattr(index, "dtype", None) in (torch.bool, np.bool_):
        if edge_type is None:
            raise ValueError(f"'edge_label_index' chooses edges of {key}, which the graph lacks")
        choice = (
            None
            if index is None
            else choices.edge_choice(graph, edge_type, index, "edge_label_index")
        )
        edge_ids, src, dst = splits.list_edges(graph.partitions, edge_type, choice)
        input_id = (
            edge_ids if input_id is None and (index is not None or graph.is_view) else input_id
        )
    else:
        if (
            not hasattr(index, "__len__")
            or len(index) != 2
            or np.shape(index[0]) != np.shape(index[1])
        ):
            raise ValueError(f"'edge_label_index' must have shape [2, links] (got {index!r:.200})")
        src, dst = (checked_nodes(index[i], ends[i], schema, "edge_label_index") for i in (0, 1))

    stamps = given = None
    if schema.times is None or time_attr is False:
        if time is not None:
            raise conflict("edge_label_time", True)
    elif time is not None:
        stamps, given = checked_times(time, len(src), schema, "edge_label_time")
    elif edge_type and edge_ids is not None and edge_type.own_time:
        name = next(
            n for n in reversed(schema.times.attrs) if n in graph.payload().names(edge_type)
        )
        stamps, given = checked_times(graph.rows(edge_type, name, edge_ids), len(src), schema, name)
    elif edge_ids is not None and any(end.timed for end in ends):  # when both ends exist
        keys = [node_times(graph, end, ids) for end, ids in zip(ends, (src, dst)) if end.timed]
        stamps = given = times.from_keys(np.max(keys, axis=0), schema.times.kind)
    elif time_attr is not None:
        raise conflict("edge_label_time", False)

    labels = column = None
    if isinstance(label, str):
        if edge_type is None or edge_ids is None or label not in graph.payload().names(edge_type):
            raise ValueError(
                f"'edge_label' is {label!r}, but a name must be that of an attribute of the "
                "graph's own edges, among which 'edge_label_index' must choose"
            )
        label = graph.rows(edge_type, label, edge_ids)
    if label is not None:
        pair = contents.plain(label if isinstance(label, torch.Tensor) else np.asarray(label))
        if pair is None or pair[0].shape[:1] != (len(src),):
            raise ValueError(
                f"'edge_label' must hold numbers for {len(src)} links (got {label!r:.200})"
            )
        labels, column = pair[0].copy(), pair[1]
    inputs = LinkInputs(
        (ends[0].id, ends[1].id),
        Links(src, dst, stamps),
        checked_input_ids(input_id, len(src)),
        given,
        labels,
    )
    return Labels(key, edge_type, inputs, column, index is None)
