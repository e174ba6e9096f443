"""What a link sampler hides."""

from dataclasses import replace
from typing import Any

from raysample.graph.graph import Graph
from raysample.graph.reverses import Place
from raysample.loaders import arguments
from raysample.loaders.labels import Labels
from raysample.sampling.around_links import LinkRecipe, LinkTask
from raysample.sampling.bans import Hiding
from raysample.sampling.negatives import Negatives
from raysample.sampling.options import Options
from raysample.store.schema import EdgeType, EdgeTypeKey, Schema


def direct_reverses(graph: Graph, labels: Labels, reverse: EdgeTypeKey | None) -> list[EdgeType]:
    """The types that the edges show to be reverses of the labels', and the one that was named."""
    labelled, found = labels.edge_type, labels.reverses(graph)
    if reverse is None:
        return found
    named = graph.schema.edge_type(reverse)
    if named.key[::-2] != labels.inputs.key[::2]:
        raise ValueError(
            f"'reverse_edge_type' is {named.key}, which cannot reverse {labels.inputs.key}"
        )
    if named == labelled or named in found:
        return found
    if (
        labelled is not None
        and labelled.id in graph.split_types
        and named.id not in graph.split_types
    ):
        raise ValueError(
            f"'reverse_edge_type' is {named.key}, whose edges do not mirror the labels' type, so "
            "the view has hidden none of them. Give it an entry of its own in `graph.view({...})`."
        )
    return [*found, named]


def _with_partners(places: list[Place], schema: Schema, options: Options) -> list[Place]:
    """Also the places from which a bidirectional batch would turn an edge into one of these."""
    by_id, found = {t.id: t for t in schema.edge_types}, list(places)
    for place in found:  # which grows
        if place.edge_type.id in options.partners:
            partner = Place(by_id[options.partners[place.edge_type.id]], not place.flipped)
            found += [] if partner in found else [partner]
    return found


def _hiding(
    graph: Graph, labels: Labels, places: list[Place], options: Options
) -> tuple[Hiding, ...]:
    """The places in which time does not hide the labels by itself."""
    labelled, reverses = labels.edge_type, graph.reverses()
    time_hides = labels.inputs.links.times is not None and not labels.are_past
    hiding = []
    for place in _with_partners(places, graph.schema, options):
        has_its_time = place.edge_type.own_time and place in places
        if has_its_time and labelled is not None and labelled.own_time:
            has_its_time = time_hides and graph.keeps_time(labelled, place)
        if time_hides and has_its_time:
            continue
        are_triples = labels.inputs.relations is not None and place in places
        if are_triples and labelled is not None and reverses.keeps_relation(labelled, place):
            hiding.append(Hiding(*place, True, reverses.inverses(labelled, place)))
        else:
            hiding.append(Hiding(*place, False, ()))
    return tuple(hiding)


def link_recipe(
    graph: Graph,
    options: Options,
    by_type: dict[str, Labels],
    sampling: Any,
    drawn: dict[str, Negatives],
    *,
    exclude_supervision: bool,
    reverse: EdgeTypeKey | None,
    described: str,
) -> LinkRecipe:
    """The dicts go by the ids under which a block describes the links."""
    if reverse is not None and len(by_type) > 1:
        raise ValueError(
            f"'reverse_edge_type' is {reverse!r}, but it is for links of one type, and "
            "'edge_label_index' has several"
        )
    tasks = {}
    for id_, labels in by_type.items():
        temporal, labelled = labels.inputs.links.times is not None, labels.edge_type
        places = graph.reverses().places(labelled, direct_reverses(graph, labels, reverse))
        if temporal and labelled is not None and labelled.own_time:
            arguments.check_reverses_have_times(options, labelled, places)
        if labelled and options.subgraph == "bidirectional" and reverse is not None:
            named = graph.schema.edge_type(reverse)
            options = replace(
                options, partners=options.partners | {labelled.id: named.id, named.id: labelled.id}
            )
        hiding = _hiding(graph, labels, places, options) if exclude_supervision else ()
        if temporal and exclude_supervision:  # events at the label's time are not yet known
            has_time = labelled is not None and labelled.own_time
            strict = {t.id for t in graph.schema.edge_types if t.own_time or has_time}
            options = replace(options, strict=options.strict | strict)
        if hiding and graph.partitions.kernel == "pyg-lib":
            raise ValueError(
                "kernel='pyg-lib' cannot hide labelled pairs: pass exclude_supervision=False"
            )
        amount, triplet = _slots(labels, sampling)
        tasks[id_] = LinkTask(labels.inputs, drawn.get(id_), amount, triplet, hiding, described)
    return LinkRecipe(graph.partitions_for(options.direction), options, tasks)


def _slots(labels: Labels, sampling: Any) -> tuple[float, bool]:
    """How many negatives stand beside each link, and whether they come as triplets."""
    has_labels = labels.inputs.labels is not None
    if (given := labels.inputs.given_negatives) is not None:
        if has_labels:
            raise ValueError("'edge_label' has no use with 'neg_candidates', which give triplets")
        return given.width, True
    if sampling is None:
        return 0, False
    if sampling.is_triplet() and has_labels:
        raise ValueError("'edge_label' needs to be undefined for 'triplet'-based negative sampling")
    return sampling.amount, sampling.is_triplet()
