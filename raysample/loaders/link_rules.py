"""What a link sampler hides, and what counts as a negative."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from torch_geometric.sampler import NegativeSampling

from raysample.batch.assemble import SeedLayout
from raysample.batch.tensors import as_numbers
from raysample.graph.graph import Graph
from raysample.graph.reverses import Place
from raysample.loaders import arguments
from raysample.loaders.labels import Labels
from raysample.sampling.bans import Hiding
from raysample.sampling.candidates import Candidates
from raysample.sampling.links import LinkTask
from raysample.sampling.negatives import Links, Negatives, Positives
from raysample.sampling.options import Options
from raysample.sampling.progress import digest
from raysample.store.checks import checked_weights
from raysample.store.schema import Column, EdgeType, NodeType, Schema

if TYPE_CHECKING:
    from raysample.loaders.sampler import NeighborSampler

_MOST_NEGATIVES = 1 << 20  # for each positive
_RANKINGS_KEPT = 8


def negative_sampling(given: Any) -> Any:
    """PyG's `NegativeSampling`, from anything that casts to it, or None."""
    try:
        sampling = NegativeSampling.cast(given)
    except (TypeError, ValueError) as error:
        raise ValueError(f"'neg_sampling' cannot be {given!r}: {error}") from None
    if sampling is not None and not sampling.amount <= _MOST_NEGATIVES:
        raise ValueError(f"'amount' may be at most {_MOST_NEGATIVES} (got {sampling.amount})")
    return sampling


def candidates(
    sampler: "NeighborSampler", node_type: NodeType, temporal: bool, weight: Any, name: str
) -> Candidates:
    """Ranking takes a pass over the edges, so the sampler keeps the last few."""
    weights = None if weight is None else checked_weights(as_numbers(weight), node_type.count, name)
    key, kept = (node_type.id, temporal, digest(weights)), sampler.rankings
    if key not in kept:
        if len(kept) >= _RANKINGS_KEPT:
            kept.clear()
        kept[key] = Candidates.rank(sampler.graph.partitions, node_type, temporal, weights)
    return kept[key]


def _direct_reverses(sampler: "NeighborSampler", labels: Labels) -> list[EdgeType]:
    """The types that the edges show to be reverses of the labels', and the one that was named."""
    graph, own, links = sampler.graph, labels.edge_type, labels.inputs.links
    if own is not None and own.count:
        found = graph.reverses().direct(own)
    else:
        found = graph.reverses().of_absent_type(labels.key, links.src, links.dst)
    if sampler.reverse_edge_type is None:
        return found
    named = graph.schema.edge_type(sampler.reverse_edge_type)
    if named.key[::-2] != labels.key[::2]:
        raise ValueError(f"'reverse_edge_type' is {named.key}, which cannot reverse {labels.key}")
    if named == own or named in found:
        return found
    if own is not None and own.id in graph.split_types and named.id not in graph.split_types:
        raise ValueError(
            f"'reverse_edge_type' is {named.key}, whose edges do not mirror those of {own.key}, so "
            "the view has hidden none of them. Give it an entry of its own in `graph.view({...})`."
        )
    return [*found, named]


def negatives(sampler: "NeighborSampler", labels: Labels, sampling: Any) -> Negatives:
    (src, dst), links = sampler.graph.schema.ends(labels.key), labels.inputs.links
    temporal, own = links.times is not None, labels.edge_type
    is_undirected = own is not None and sampler.graph.reverses().is_undirected(own)
    reverses = _direct_reverses(sampler, labels)
    linking = [(other, True) for other in reverses]
    if own is not None:  # an exact mirror has nothing to add
        linking += [(own, True)] if is_undirected else []
        linking = [(own, False), *(one for one in linking if one[0].id not in own.mirrors)]
    positives = None
    if not labels.are_shown and len((known := links.take(np.flatnonzero(links.dst >= 0))).src):
        positives = Positives.of(_both_ways(known) if is_undirected else known, dst.count)
    sources = None
    if sampling.is_binary():
        sources = candidates(sampler, src, temporal, sampling.src_weight, "src_weight")
    elif sampling.src_weight is not None:
        raise ValueError("'src_weight' has no use in triplet mode, which keeps each link's source")
    destinations = candidates(sampler, dst, temporal, sampling.dst_weight, "dst_weight")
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
    own, reverses = labels.edge_type, graph.reverses()
    time_hides = labels.inputs.links.times is not None and not labels.are_past
    hiding = []
    for place in _with_partners(places, graph.schema, options):
        if time_hides and place.edge_type.own_time and place in places:
            continue
        by_relation = labels.inputs.relations is not None and place in places
        by_relation = by_relation and own is not None and reverses.keeps_relation(own, place)
        hiding.append(Hiding(*place, by_relation))
    return tuple(hiding)


def link_task(
    sampler: "NeighborSampler", labels: Labels, sampling: Any, drawn: Negatives | None
) -> LinkTask:
    graph, temporal = sampler.graph, labels.inputs.links.times is not None
    options, own = sampler.options(temporal), labels.edge_type
    places = graph.reverses().places(own, _direct_reverses(sampler, labels))
    if temporal and own is not None and own.own_time:
        arguments.check_reverses_have_times(options, own, places)
    if own and options.subgraph == "bidirectional" and sampler.reverse_edge_type is not None:
        named = graph.schema.edge_type(sampler.reverse_edge_type)
        options = replace(options, partners=options.partners | {own.id: named.id, named.id: own.id})
    hiding = _hiding(graph, labels, places, options) if sampler.exclude_supervision else ()
    if temporal and sampler.exclude_supervision:  # events at the label's time are not yet known
        has_time = own is not None and own.own_time
        strict = {t.id for t in graph.schema.edge_types if t.own_time or has_time}
        options = replace(options, strict=options.strict | strict)
    if hiding and graph.partitions.kernel == "pyg-lib":
        raise ValueError(
            "kernel='pyg-lib' cannot hide labelled pairs: pass exclude_supervision=False"
        )
    if sampling is not None and sampling.is_triplet() and labels.column is not None:
        raise ValueError("'edge_label' needs to be undefined for 'triplet'-based negative sampling")
    amount, triplet = (0, False) if sampling is None else (sampling.amount, sampling.is_triplet())
    return LinkTask(graph.partitions, options, labels.inputs, drawn, amount, triplet, hiding)


def link_layout(labels: Labels, task: LinkTask) -> SeedLayout:
    src, _, dst = labels.key
    replaced = ("edge_label_index", "edge_label", "edge_label_time")
    if not task.triplet:
        return SeedLayout(
            labels.key, {}, {"edge_label": labels.column} if labels.column else {}, replaced
        )
    elsewhere = dict.fromkeys(("dst_pos_index", "dst_neg_index", "neg_mask"), (dst,))
    shape = (int(task.amount),) if task.amount > 1 else ()
    return SeedLayout(
        labels.key,
        elsewhere | {"src_index": (src,), "seed_time": (src, dst)},
        {"dst_neg_index": Column("int64", shape), "neg_mask": Column("bool", shape)},
        replaced,
    )
