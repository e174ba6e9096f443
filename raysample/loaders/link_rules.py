"""What a link sampler hides, and what counts as a negative."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from torch_geometric.sampler import NegativeSampling

from raysample.batch.assemble import SeedLayout
from raysample.batch.tensors import as_numbers
from raysample.kernels.jit import Array
from raysample.loaders.labels import Labels
from raysample.sampling.candidates import Candidates
from raysample.sampling.links import LinkTask
from raysample.sampling.negatives import Negatives, pair_codes
from raysample.sampling.progress import digest
from raysample.store.checks import checked_weights
from raysample.store.schema import Column, EdgeType, NodeType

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


def negatives(sampler: "NeighborSampler", labels: Labels, sampling: Any) -> Negatives:
    (src, dst), links = sampler.graph.schema.ends(labels.key), labels.inputs.links
    temporal, edge_type = links.times is not None, labels.edge_type
    positives: Array | None = None
    if not temporal and not labels.are_all_edges:
        known = links.dst >= 0
        pairs = [(links.src[known], links.dst[known])]
        if edge_type and edge_type.id in edge_type.mirrors:  # an undirected graph
            pairs.append(pairs[0][::-1])
        positives = np.sort(np.concatenate([pair_codes(*pair, dst.count) for pair in pairs]))
    sources = None
    if sampling.is_binary():
        sources = candidates(sampler, src, temporal, sampling.src_weight, "src_weight")
    destinations = candidates(sampler, dst, temporal, sampling.dst_weight, "dst_weight")
    return Negatives(edge_type, src.id == dst.id, sources, destinations, positives)


def _reverses(sampler: "NeighborSampler", key: tuple[str, str, str]) -> list[EdgeType]:
    schema = sampler.graph.schema
    found = schema.reverses(key)
    if sampler.reverse_edge_type is not None:
        named = schema.edge_type(sampler.reverse_edge_type)
        if named.key[::-2] != key[::2]:
            raise ValueError(f"'reverse_edge_type' is {named.key}, which cannot reverse {key}")
        found.append(named)
    return found


def link_task(
    sampler: "NeighborSampler", labels: Labels, sampling: Any, drawn: Negatives | None
) -> LinkTask:
    graph, temporal = sampler.graph, labels.inputs.links.times is not None
    options, own, hiding = sampler.options(temporal), labels.edge_type, []
    reverses = _reverses(sampler, labels.key)
    for edge_type in graph.schema.edge_types if sampler.exclude_supervision else ():
        by_time = temporal and edge_type.own_time
        if by_time or (temporal and own and own.own_time):
            options = replace(options, strict=options.strict | {edge_type.id})
        if not by_time and (edge_type == own or edge_type in reverses):
            hiding.append((edge_type.id, edge_type == own, edge_type in reverses))
    if hiding and graph.partitions.kernel == "pyg-lib":
        raise ValueError(
            "kernel='pyg-lib' cannot hide labelled pairs: pass exclude_supervision=False"
        )
    if sampling is not None and sampling.is_triplet() and labels.column is not None:
        raise ValueError("'edge_label' needs to be undefined for 'triplet'-based negative sampling")
    amount, triplet = (0, False) if sampling is None else (sampling.amount, sampling.is_triplet())
    return LinkTask(graph.partitions, options, labels.inputs, drawn, amount, triplet, tuple(hiding))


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
