"""What a link sampler hides, and what counts as a negative."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch_geometric.sampler import NegativeSampling

from raysample.graph.graph import Graph
from raysample.graph.reverses import Place
from raysample.loaders import arguments
from raysample.loaders.labels import Labels
from raysample.loaders.rankings import Rankings
from raysample.sampling.around_links import LinkRecipe
from raysample.sampling.bans import Hiding
from raysample.sampling.negatives import Links, Negatives, Positives
from raysample.sampling.options import Options
from raysample.store.schema import EdgeType, EdgeTypeKey, Schema

_MOST_NEGATIVES = 1 << 20  # for each positive


def negative_sampling(given: Any) -> Any:
    """PyG's `NegativeSampling`, from anything that casts to it, or None."""
    try:
        sampling = NegativeSampling.cast(given)
    except (TypeError, ValueError) as error:
        raise ValueError(f"'neg_sampling' cannot be {given!r}: {error}") from None
    if sampling is not None and not sampling.amount <= _MOST_NEGATIVES:
        raise ValueError(f"'amount' may be at most {_MOST_NEGATIVES} (got {sampling.amount})")
    return sampling


def _direct_reverses(graph: Graph, labels: Labels, reverse: EdgeTypeKey | None) -> list[EdgeType]:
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


def negatives(
    graph: Graph, labels: Labels, sampling: Any, reverse: EdgeTypeKey | None, rankings: Rankings
) -> Negatives:
    (src, dst), links = graph.schema.ends(labels.inputs.key), labels.inputs.links
    temporal, labelled = links.times is not None, labels.edge_type
    is_undirected = labelled is not None and graph.reverses().is_undirected(labelled)
    reverses = _direct_reverses(graph, labels, reverse)
    linking = [(other, True) for other in reverses]
    if labelled is not None:  # an exact mirror has nothing to add
        linking += [(labelled, True)] if is_undirected else []
        linking = [
            (labelled, False),
            *(one for one in linking if one[0].id not in labelled.mirrors),
        ]
    positives = None
    if not labels.are_shown and len((known := links.take(np.flatnonzero(links.dst >= 0))).src):
        positives = Positives.of(_both_ways(known) if is_undirected else known, dst.count)
    sources = None
    if sampling.is_binary():
        sources = rankings.of(graph, src, temporal, sampling.src_weight, "src_weight")
    elif sampling.src_weight is not None:
        raise ValueError("'src_weight' has no use in triplet mode, which keeps each link's source")
    destinations = rankings.of(graph, dst, temporal, sampling.dst_weight, "dst_weight")
    return Negatives(tuple(linking), src.id == dst.id, sources, destinations, positives)


def _both_ways(links: Links) -> Links:
    src, dst, times = links
    twice = None if times is None else np.tile(times, 2)
    return Links(np.concatenate([src, dst]), np.concatenate([dst, src]), twice)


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
    labels: Labels,
    sampling: Any,
    drawn: Negatives | None,
    *,
    exclude_supervision: bool,
    reverse: EdgeTypeKey | None,
    described: str,
) -> LinkRecipe:
    temporal, labelled = labels.inputs.links.times is not None, labels.edge_type
    places = graph.reverses().places(labelled, _direct_reverses(graph, labels, reverse))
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
    if sampling is not None and sampling.is_triplet() and labels.inputs.labels is not None:
        raise ValueError("'edge_label' needs to be undefined for 'triplet'-based negative sampling")
    amount, triplet = (0, False) if sampling is None else (sampling.amount, sampling.is_triplet())
    return LinkRecipe(
        graph.partitions, options, labels.inputs, drawn, amount, triplet, hiding, described
    )
