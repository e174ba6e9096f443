"""Users' labelled links, checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from msgspec import structs

from raysample.batch.tensors import as_bits, as_numbers, as_tensor, dtype_name
from raysample.graph import choices, contents
from raysample.graph.graph import Graph
from raysample.kernels.jit import Array
from raysample.loaders.arguments import conflict
from raysample.loaders.by_type import InputsByType
from raysample.loaders.given_negatives import checked_negatives
from raysample.loaders.inputs import checked_input_ids, checked_nodes, checked_times, node_times
from raysample.sampling.around_links import LinkInputs
from raysample.sampling.negatives import Positives
from raysample.sampling.pairs import Links
from raysample.store import times
from raysample.store.schema import RELATION, Column, EdgeType, Schema


@dataclass(frozen=True)
class Labels:
    """Links with what is known of their type."""

    edge_type: EdgeType | None  # None if the graph has no such edges
    inputs: LinkInputs
    are_shown: bool  # each is an edge that the graph shows, from no later than the label's time
    are_past: bool  # some are stored edges from before their label's time, which hides no such edge
    _reverses: list[list[EdgeType]] = field(default_factory=list)  # once they are known

    def reverses(self, graph: Graph) -> list[EdgeType]:
        """The types that the edges show to be direct reverses of the labels' type."""
        if self.edge_type is not None and self.edge_type.count:
            return graph.reverses().direct(self.edge_type)
        if not self._reverses:
            (src, dst, _), values = self.inputs.links, self.inputs.labels
            is_link = dst >= 0
            if values is not None and values.ndim == 1 and values.any():  # 0 marks a negative
                is_link &= values != 0
            found = graph.reverses().of_absent_type(self.inputs.key, src[is_link], dst[is_link])
            self._reverses.append(found)
        return self._reverses[0]


def _names_two_node_types(schema: Schema, key: Any) -> bool:
    known = [node_type.key for node_type in schema.node_types]
    return isinstance(key, tuple | list) and len(key) == 2 and all(end in known for end in key)


def label_type(schema: Schema, key: Any) -> tuple[tuple[str, str, str], EdgeType | None]:
    is_short = _names_two_node_types(schema, key)
    if is_short and all(t.key[::2] != tuple(key) for t in schema.edge_types):
        key = key[0], RELATION, key[1]  # as PyG completes it
    if (
        isinstance(key, tuple | list)
        and len(key) == 3
        and tuple(key) not in [t.key for t in schema.edge_types]
    ):
        return (schema.node_type(key[0]).key, key[1], schema.node_type(key[2]).key), None
    edge_type = schema.edge_type(key)
    return edge_type.key, edge_type


def links_by_type(schema: Schema, given: Any) -> InputsByType:
    """From `edge_label_index`."""

    def full_key(key: Any) -> tuple[str, str, str]:
        return label_type(schema, key)[0]

    if isinstance(given, Mapping):
        return InputsByType.several("edge_label_index", schema, list(given.items()), full_key)
    if isinstance(given, tuple | list) and given and all(map(_is_triple_of_names, given)):
        pairs = [(key, None) for key in given]
        return InputsByType.several("edge_label_index", schema, pairs, full_key)
    return InputsByType.one("edge_label_index", *_split_edge_type(schema, given), full_key)


def _is_triple_of_names(key: Any) -> bool:
    return isinstance(key, tuple | list) and len(key) == 3 and all(isinstance(n, str) for n in key)


def _split_edge_type(schema: Schema, given: Any) -> tuple[Any, Any]:
    """The labels' type as named, and what is left of `edge_label_index`."""
    if schema.heterogeneous and isinstance(given, tuple | list) and given:
        if all(isinstance(part, str) for part in given):
            is_named_mask = len(given) == 2 and not _names_two_node_types(schema, given)
            return (given[0], given[1]) if is_named_mask else (given, None)
        if (
            len(given) == 2
            and isinstance(given[0], tuple | list | str)
            and isinstance(given[0][0], str)
        ):
            return given[0], given[1]
    if len(schema.edge_types) > 1:
        raise ValueError(
            "'edge_label_index' must be an edge type, (type, links) or a dict of links by type, "
            f"with types such as {[t.key for t in schema.edge_types]} (got {given!r:.200})"
        )
    return None, given


def link_inputs(
    graph: Graph,
    named: Any,
    index: Any,
    label: Any,
    time: Any,
    input_id: Any,
    time_attr: Any,
    candidates: Any = None,
) -> Labels:
    """`index` holds pairs, or chooses among the graph's own edges; None is all of them."""
    schema = graph.schema
    key, edge_type = label_type(schema, named)
    ends, edge_ids, relations = schema.ends(key), None, None
    if are_stored := _is_choice(index):
        if edge_type is None:
            raise ValueError(f"'edge_label_index' chooses edges of {key}, which the graph lacks")
        edge_ids, src, dst = _chosen_edges(graph, edge_type, index)
        input_id = edge_ids if input_id is None else input_id
        if edge_type.has_relations:
            relations = as_numbers(graph.rows(edge_type, edge_type.RELATIONS, edge_ids)).ravel()
    else:
        is_two = hasattr(index, "__len__") and len(index) == 2
        if not is_two or np.shape(index[0]) != np.shape(index[1]):
            raise ValueError(f"'edge_label_index' must have shape [2, links] (got {index!r:.200})")
        src, dst = (checked_nodes(index[i], ends[i], schema, "edge_label_index") for i in (0, 1))

    stamps = given = own_stamps = None
    if schema.times is None or time_attr is False:
        if time is not None:
            raise conflict("edge_label_time", True)
    else:
        if edge_type and are_stored:
            own_stamps, given = _stored_times(graph, edge_type, edge_ids, src, dst)
        stamps = own_stamps
        if time is not None:
            stamps, given = checked_times(graph, time, len(src), "edge_label_time")
        elif stamps is None and time_attr is not None:
            raise conflict("edge_label_time", False)
    differ = own_stamps is not None and stamps is not own_stamps

    def values_of(given: Any, argument: str) -> Any:
        """The argument's own, or those of the attribute that it names."""
        if not isinstance(given, str):
            return given
        if edge_type is None or not are_stored or given not in graph.payload().names(edge_type):
            raise ValueError(
                f"'{argument}' is {given!r}, but a name must be that of an attribute of the "
                "graph's own edges, among which 'edge_label_index' must choose"
            )
        return graph.rows(edge_type, given, edge_ids)

    labels = column = negatives = None
    if label is not None:
        labels, column = _checked_labels(values_of(label, "edge_label"), len(src))
    if candidates is not None:
        candidates = values_of(candidates, "neg_candidates")
        negatives = checked_negatives(candidates, len(src), ends[1], schema)
    inputs = LinkInputs(
        key=key,
        ends=(ends[0].id, ends[1].id),
        links=Links(src, dst, stamps),
        input_id=checked_input_ids(input_id, len(src)),
        given_times=given,
        labels=labels,
        label_column=column,
        relations=relations,
        given_negatives=negatives,
    )
    are_shown = are_stored and (index is None or not graph.is_view) and not differ
    if stamps is not None and ends[0].timed:  # an edge shows only once its source exists
        are_shown = False
    return Labels(
        edge_type,
        inputs,
        are_shown=are_shown,
        are_past=differ and bool(np.any(np.greater(stamps, own_stamps))),  # type: ignore[arg-type]
    )


def require_times(graph: Graph, labels: Labels, index: Any, time_attr: Any) -> None:
    """Links that came without times would see a timed store's whole future. Stored edges of a type
    without times hold at all times, unless their reverses have some."""
    if graph.schema.times is None or time_attr is False or labels.inputs.links.times is not None:
        return
    if not _is_choice(index) or any(other.own_time for other in labels.reverses(graph)):
        raise ValueError(
            "The graph has times, but the pairs in 'edge_label_index' have none. Pass "
            "'edge_label_time', so that each sees only its past; or time_attr=False, to let them "
            "see edges of any time."
        )


def _is_choice(index: Any) -> bool:
    if index is None or isinstance(index, str) or choices.is_time_range(index):
        return True
    return getattr(index, "ndim", None) == 1  # a mask, since pairs have two dimensions


def _chosen_edges(
    graph: Graph, edge_type: EdgeType, index: Any
) -> tuple[Array | None, Array, Array]:
    """Their ids, unless that is every id; their sources; and their destinations. A split has each
    row of an undirected build once."""
    if index is None:
        shown, (src, dst) = graph.shown_edges(edge_type, graph.schema.index_dtype)
        return shown, src, dst
    ids, src, dst = graph.chosen_edges(edge_type, index, "edge_label_index")
    is_row = ~edge_type.are_mirrors(ids)
    if is_row.all() or not is_row.any():
        return ids, src, dst
    rows = Positives.of(
        Links(src[is_row], dst[is_row], None), graph.schema.ends(edge_type.key)[1].count
    )
    keep = is_row | ~rows.have_happened(Links(dst, src, None))
    return ids[keep], src[keep], dst[keep]


def _stored_times(
    graph: Graph, edge_type: EdgeType, ids: Array | None, src: Array, dst: Array
) -> tuple[Array, Array] | tuple[None, None]:
    """As `checked_times`: the edges' own times, or else the time at which both ends exist."""
    schema = graph.schema
    assert schema.times is not None
    if edge_type.own_time:
        name = graph.time_name(edge_type)
        return checked_times(graph, graph.rows(edge_type, name, ids), len(src), name)
    ends = zip(schema.ends(edge_type.key), (src, dst))
    if keys := [node_times(graph, end, nodes) for end, nodes in ends if end.timed]:
        stamps = times.from_keys(np.max(keys, axis=0), schema.times.kind)
        return stamps, stamps
    return None, None


def _checked_labels(label: Any, count: int) -> tuple[Array, Column]:
    pair = contents.plain(label if isinstance(label, torch.Tensor) else np.asarray(label))
    if pair is None or pair[0].shape[:1] != (count,):
        raise ValueError(f"'edge_label' must hold numbers for {count} links (got {label!r:.200})")
    return pair[0].copy(), pair[1]


def spare_zero(graph: Graph, labels: Labels, given: Any) -> Labels:
    """As in PyG, labels that start at 0 move up by one, since 0 marks a binary negative.

    An attribute's whole column decides, so that a label means the same in every split.
    """
    inputs = labels.inputs
    if inputs.labels is None or inputs.label_column is None:
        return labels
    values = every = as_tensor(inputs.labels, inputs.label_column)
    if isinstance(given, str) and labels.edge_type:
        every = torch.as_tensor(graph.rows(labels.edge_type, given))
    if not (every == 0).any():
        return labels
    if (every < 0).any():
        raise ValueError(
            "'edge_label' holds both 0 and negative numbers, but 0 marks the negatives of "
            "'neg_sampling'. Add a constant, so that the labels start at 0 or above."
        )
    if not every.is_floating_point() and (every + 1 < every).any():  # the type's last value
        values = values.long()
    labels.reverses(graph)  # while a 0 still tells which are no links
    shifted = values + 1
    column = structs.replace(inputs.label_column, dtype=dtype_name(shifted.dtype))
    return replace(labels, inputs=replace(inputs, labels=as_bits(shifted), label_column=column))
