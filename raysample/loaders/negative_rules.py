"""A user's `neg_sampling`, and what counts as a negative beside their labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from torch_geometric.sampler import NegativeSampling

from raysample.graph.graph import Graph
from raysample.loaders.labels import Labels
from raysample.loaders.link_rules import direct_reverses
from raysample.loaders.rankings import Rankings, historical_share
from raysample.sampling.historical import Historical, events_of
from raysample.sampling.negatives import Negatives, Positives
from raysample.sampling.pairs import Links
from raysample.sampling.splits import has_times
from raysample.store.schema import EdgeType, EdgeTypeKey

_MOST_NEGATIVES = 1 << 20  # for each positive


class HistoricalSampling(NegativeSampling):
    """PyG's options, and the share of the negatives that are earlier destinations."""

    def __init__(self, historical: float, **options: Any) -> None:
        super().__init__(**options)
        if not isinstance(historical, Real) or isinstance(historical, bool):
            raise TypeError(f"'historical' must be a share from 0 to 1 (got {historical!r})")
        self.historical = float(historical)
        if not 0 <= self.historical <= 1:
            raise ValueError(f"'historical' must be a share from 0 to 1 (got {historical!r})")


def negative_sampling(given: Any) -> Any:
    """PyG's `NegativeSampling`, from anything that casts to it, or None."""
    try:
        if isinstance(given, Mapping) and "historical" in given:
            sampling = HistoricalSampling(**given)
        else:
            sampling = NegativeSampling.cast(given)
    except (TypeError, ValueError) as error:
        raise ValueError(f"'neg_sampling' cannot be {given!r}: {error}") from None
    if sampling is not None and not sampling.amount <= _MOST_NEGATIVES:
        raise ValueError(f"'amount' may be at most {_MOST_NEGATIVES} (got {sampling.amount})")
    return sampling


def differ_beyond_amount(now: Any, first: Any) -> bool:
    """Of a loader's options for negatives, and of a copy from when it was made."""
    return now is not None and (
        any(getattr(now, n) is not getattr(first, n) for n in ("mode", "src_weight", "dst_weight"))
        or historical_share(now) != historical_share(first)
    )


@dataclass(frozen=True)
class Rules:
    """For one loader, or one call of a sampler."""

    graph: Graph
    all_labels: list[Labels]  # one for each type
    sampling: Any
    reverse: EdgeTypeKey | None
    rankings: Rankings

    def beside(self, labels: Labels, drawn_from: Graph) -> Negatives:
        graph, sampling, rankings = self.graph, self.sampling, self.rankings
        (src, dst), temporal = (
            graph.schema.ends(labels.inputs.key),
            labels.inputs.links.times is not None,
        )
        self._check_weights()
        linking, known = self._linking(labels), self._known(labels)
        sources = None
        if sampling.is_binary():
            sources = rankings.of(graph, src, temporal, sampling.src_weight, "src_weight")
        destinations = rankings.of(graph, dst, temporal, sampling.dst_weight, "dst_weight")
        positives = None if known is None else Positives.of(known, dst.count)
        historical = None
        if share := historical_share(sampling):
            history = drawn_from.history(self._timed_type(labels))
            events = None if known is None else events_of(known)
            historical = Historical(share, history, linking, src.id == dst.id, events)
        return Negatives(linking, src.id == dst.id, sources, destinations, positives, historical)

    def _check_weights(self) -> None:
        if self.sampling.src_weight is not None and not self.sampling.is_binary():
            raise ValueError(
                "'src_weight' has no use in triplet mode, which keeps each link's source"
            )
        for name, end in (("src_weight", 0), ("dst_weight", 2)):
            types = sorted({labels.inputs.key[end] for labels in self.all_labels})
            if getattr(self.sampling, name) is not None and len(types) > 1:
                raise ValueError(f"'{name}' is for one node type, but the links have {types} there")

    def _timed_type(self, labels: Labels) -> EdgeType:
        """The type whose edges are the labels' history."""
        asked, labelled = f"'historical' is {self.sampling.historical}", labels.edge_type
        if labels.inputs.links.times is None:
            raise ValueError(
                f"{asked}, but the links have no times, so nothing is earlier than they are. Name "
                "the graph's times with 'time_attr'."
            )
        if labelled is None or not has_times(self.graph.schema, labelled):
            raise ValueError(
                f"{asked}, but the graph has no edges of type {labels.inputs.key} with times"
            )
        return labelled

    def _is_undirected(self, labels: Labels) -> bool:
        labelled = labels.edge_type
        return labelled is not None and self.graph.reverses().is_undirected(labelled)

    def _linking(self, labels: Labels) -> tuple[tuple[EdgeType, bool], ...]:
        """The types whose edges are links, and whether each holds them turned round."""
        labelled = labels.edge_type
        turned = direct_reverses(self.graph, labels, self.reverse)
        if labelled is None:
            return tuple((other, True) for other in turned)
        turned = [*turned, labelled] if self._is_undirected(labels) else turned
        # An exact mirror has nothing to add.
        return (labelled, False), *((t, True) for t in turned if t.id not in labelled.mirrors)

    def _known(self, labels: Labels) -> Links | None:
        """The labels that stand for links of this type, as far as the graph may not show them."""
        pieces = []
        for other in (one for one in self.all_labels if not one.are_shown):
            links = other.inputs.links.take(np.flatnonzero(other.inputs.links.dst >= 0))
            if other is labels:
                pieces.append(links)
            if (
                self._is_undirected(labels)
                if other is labels
                else self._are_reverses(labels, other)
            ):
                pieces.append(Links(links.dst, links.src, links.times))
        if not any(len(piece.src) for piece in pieces):
            return None
        src, dst, times = zip(*pieces)
        stamps = None if times[0] is None else np.concatenate(times)
        return Links(np.concatenate(src), np.concatenate(dst), stamps)

    def _are_reverses(self, first: Labels, second: Labels) -> bool:
        """Whether the labels of two types are each other's reverses."""
        return second.edge_type in first.reverses(self.graph) or first.edge_type in second.reverses(
            self.graph
        )
