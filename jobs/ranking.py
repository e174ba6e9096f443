"""Scoring a link predictor, beside the baseline that recommends what is popular."""

from typing import Any, NamedTuple

import harness
import torch
from torch import Tensor

_SCORES_AT_ONCE = 1 << 24


class Scored(NamedTuple):
    """What a model made of the test events."""

    src: Tensor  # [events]
    ends: Tensor  # [events, 1 + negatives]: the positive first
    time: Tensor  # [events]
    queries: Tensor  # [events, hidden]
    scores: Tensor  # as `ends`
    real: Tensor  # [events, negatives]: which are true negatives


class History:
    """All events of the labels' type, to tell what a node had done by some time."""

    def __init__(
        self, edge_index: Tensor, time: Tensor, split: Any, sizes: tuple[int, int], one_type: bool
    ) -> None:
        src, dst = edge_index
        order = src.argsort()
        self.dst, self.time = dst[order], time[order]
        self.ptr = torch.searchsorted(src[order], torch.arange(sizes[0] + 1))
        self.popularity = dst[time < split].bincount(minlength=sizes[1]).float()
        ends = [edge_index.flatten()] * 2 if one_type else [src, dst]
        self.first = [
            time.max().repeat(size).scatter_reduce(0, own, time.repeat(1 + one_type), "amin")
            for size, own in zip(sizes, ends)
        ]
        self.one_type = one_type

    def judge(self, scored: Scored, catalogue: Tensor) -> dict[str, Any]:
        """The figures of the model, whose rows for all destinations are `catalogue`, and those of
        the baselines."""
        src, ends, time, queries, scores, real = scored
        ranks, known = (
            self.ranks(queries, catalogue, src, ends[:, 0], time),
            self.has_history(0, src, time),
        )
        is_new = ~self.has_history(1, ends, time[:, None])
        found = figures("test", scores, real, ranks[:, 0], known)
        found |= figures("popularity", self.popularity[ends], real, ranks[:, 1], known)
        return found | {"no_history_auc": auc(is_new.float(), real), "test_links": len(known)}

    def has_history(self, end: int, nodes: Tensor, time: Tensor) -> Tensor:
        return self.first[end][nodes] < time

    def seen(self, src: Tensor, time: Tensor) -> Tensor:
        """For each source, the destinations that it had before its time: bool [sources, all]."""
        sizes = self.ptr[src + 1] - self.ptr[src]
        rows = torch.repeat_interleave(sizes)
        events = torch.arange(len(rows)) + (self.ptr[src] - sizes.cumsum(0) + sizes)[rows]
        earlier = self.time[events] < time[rows]
        seen = torch.zeros(len(src), len(self.popularity), dtype=torch.bool)
        seen[rows[earlier], self.dst[events[earlier]]] = True
        if self.one_type:
            seen[torch.arange(len(src)), src] = True
        return seen

    def ranks(
        self, queries: Tensor, catalogue: Tensor, src: Tensor, dst: Tensor, time: Tensor
    ) -> Tensor:
        """Each event's rank among all destinations not yet seen, by the model and by popularity.
        NaN for a repeat. Neither method recommends a destination that is new since the split."""
        found, step = [torch.empty(0, 2)], max(_SCORES_AT_ONCE // len(catalogue), 1)
        for own in torch.arange(len(src)).split(step) if len(src) else ():
            seen, target = self.seen(src[own], time[own]), dst[own, None]
            by_model = (queries[own] @ catalogue.T).masked_fill(self.popularity == 0, -torch.inf)
            both = [
                _rank(scores.gather(1, target), scores, ~seen.scatter(1, target, True))
                for scores in (by_model, self.popularity.expand_as(by_model))
            ]
            found.append(torch.stack(both, 1).masked_fill(seen.gather(1, target), torch.nan))
        return torch.cat(found)


def _rank(own: Tensor, others: Tensor, counts: Tensor) -> Tensor:
    """Ties share their places."""
    return 1 + ((others > own) & counts).sum(1) + ((others == own) & counts).sum(1) / 2


def figures(
    name: str, scores: Tensor, real: Tensor, ranks: Tensor, known: Tensor
) -> dict[str, Any]:
    """`scores` holds each event's positive and then its negatives, of which `real` marks the true
    ones. `known` marks the events whose source has a history."""
    found: dict[str, Any] = {}
    for suffix, rows in (("", torch.ones_like(known)), ("_with_history", known)):
        own, marks, places = scores[rows], real[rows], ranks[rows & ~ranks.isnan()]
        reciprocal = 1 / _rank(own[:, :1], own[:, 1:], marks)[marks.any(1)]
        found |= {
            f"{name}_auc{suffix}": auc(own, marks),
            f"{name}_mrr{suffix}": float(reciprocal.mean()) if len(reciprocal) else None,
            f"{name}_recall_at_20{suffix}": float((places <= 20).float().mean())
            if len(places)
            else None,
        }
    return found


def auc(scores: Tensor, real: Tensor) -> float | None:
    positive, negative = scores[real.any(1), 0], scores[:, 1:][real]
    both = torch.cat([positive, negative])
    return harness.auc(both, torch.arange(len(both)) < len(positive))
