"""Scoring a link predictor beside two baselines: popularity, and the look-up of earlier pairs."""

from typing import Any, NamedTuple

import harness
import torch
from rich.console import Console
from rich.table import Table
from torch import Tensor
from torch_geometric.metrics import LinkPredHitRatio, LinkPredMRR, LinkPredRecall

_SCORES_AT_ONCE = 1 << 24
_RECOMMENDED = 20


class Scored(NamedTuple):
    """What a model made of a period's events."""

    src: Tensor  # [events]
    ends: Tensor  # [events, 1 + negatives]: the positive first
    time: Tensor  # [events]
    queries: Tensor  # [events, hidden]
    scores: Tensor  # as `ends`
    real: Tensor  # [events, negatives]: which are true negatives


class Period(NamedTuple):
    """The validation or the test."""

    start: float
    random: Scored
    historical: Scored  # half of whose negatives are the source's earlier destinations
    catalogue: Tensor  # [destinations, hidden], at the start


class Counter:
    """Counts the events that have some key, strictly before some time."""

    def __init__(self, keys: Tensor, time: Tensor) -> None:
        self.keys, key_ranks = keys.unique(return_inverse=True)
        self.times, time_ranks = time.unique(return_inverse=True)
        self.codes = (key_ranks * len(self.times) + time_ranks).sort().values

    def before(self, keys: Tensor, time: Tensor) -> Tensor:
        ranks = torch.searchsorted(self.keys, keys.contiguous()).clamp(max=len(self.keys) - 1)
        first = ranks * len(self.times)
        stop = first + torch.searchsorted(self.times, time.contiguous())
        counts = torch.searchsorted(self.codes, stop) - torch.searchsorted(self.codes, first)
        return counts * (self.keys[ranks] == keys)


class History:
    """All events of the labels' type, to tell what had happened by some time."""

    def __init__(
        self, edge_index: Tensor, time: Tensor, sizes: tuple[int, int], one_type: bool
    ) -> None:
        src, dst = edge_index
        order = src.argsort()
        self.dst, self.time, self.num_dst = dst[order], time[order], sizes[1]
        self.ptr = torch.searchsorted(src[order], torch.arange(sizes[0] + 1))
        self.pairs, self.received = Counter(src * self.num_dst + dst, time), Counter(dst, time)
        self.of_src, self.of_dst = (
            [Counter(edge_index.flatten(), time.repeat(2))] * 2
            if one_type
            else [Counter(src, time), self.received]
        )
        self.one_type = one_type

    def with_baselines(self, scored: Scored) -> dict[str, Tensor]:
        """Like the model, each baseline knows all that came before an event."""
        time, pairs = scored.time[:, None], scored.src[:, None] * self.num_dst + scored.ends
        return {
            "model": scored.scores,
            "popularity": self.received.before(scored.ends, time).double(),
            "lookup": (self.pairs.before(pairs, time) > 0).double(),
        }

    def judge(self, name: str, period: Period) -> dict[str, Any]:
        """The figures of the period `val` or `test`, under the names that the manual lists."""
        random, historical = period.random, period.historical
        has_history = self.of_src.before(random.src, random.time) > 0
        recommended, is_new = self.recommend(period)
        found: dict[str, Any] = {}
        for suffix, scored, rows in (
            ("", random, torch.ones_like(has_history)),
            ("_with_history", random, has_history),
            ("_historical", historical, torch.ones_like(has_history)),
        ):
            for method, scores in self.with_baselines(scored).items():
                figures = among_negatives(scores[rows], scored.real[rows])
                if scored is random and method in recommended:
                    chosen, metric = is_new & rows, LinkPredRecall(_RECOMMENDED)
                    figures[f"recall_at_{_RECOMMENDED}"] = _measure(
                        metric, recommended[method][chosen], random.ends[chosen, 0]
                    )
                prefix = _prefix(name, method)
                found |= {f"{prefix}_{key}{suffix}": value for key, value in figures.items()}
        is_unknown = self.of_dst.before(random.ends, random.time[:, None]) == 0
        found[f"{_prefix(name, 'no_history')}_auc"] = auc(is_unknown.float(), random.real)
        return found | {f"{name}_links": len(random.src)}

    def seen(self, src: Tensor, time: Tensor) -> Tensor:
        """For each source, the destinations that it had before its time: bool [sources, all]."""
        sizes = self.ptr[src + 1] - self.ptr[src]
        rows = torch.repeat_interleave(sizes)
        events = torch.arange(len(rows)) + (self.ptr[src] - sizes.cumsum(0) + sizes)[rows]
        earlier = self.time[events] < time[rows]
        seen = torch.zeros(len(src), self.num_dst, dtype=torch.bool)
        seen[rows[earlier], self.dst[events[earlier]]] = True
        if self.one_type:
            seen[torch.arange(len(src)), src] = True
        return seen

    def recommend(self, period: Period) -> tuple[dict[str, Tensor], Tensor]:
        """For each event, the best of all destinations that its source has not had, by the model
        and by popularity; and whether it is no repeat. Neither method recommends a destination
        that is new since the period's start."""
        src, ends, time, queries, *_ = period.random
        popularity = self.dst[self.time < period.start].bincount(minlength=self.num_dst).float()
        # In random order, so that ids break no ties.
        ids = torch.randperm(self.num_dst, generator=torch.Generator().manual_seed(0))
        ids = ids[popularity[ids] > 0]
        catalogue, popularity = period.catalogue[ids], popularity[ids]
        best: dict[str, list[Tensor]] = {"model": [], "popularity": []}
        is_new = []
        for rows in torch.arange(len(src)).split(max(_SCORES_AT_ONCE // self.num_dst, 1)):
            seen = self.seen(src[rows], time[rows])
            is_new.append(~seen.gather(1, ends[rows, :1])[:, 0])
            seen = seen[:, ids]
            for method, scores in (
                ("model", queries[rows] @ catalogue.T),
                ("popularity", popularity),
            ):
                top = torch.where(seen, -torch.inf, scores).topk(min(_RECOMMENDED, len(ids)))
                best[method].append(ids[top.indices])
        return {method: torch.cat(some) for method, some in best.items()}, torch.cat(is_new)


def _prefix(period: str, method: str) -> str:
    if method == "model":
        return period
    return method if period == "test" else f"{period}_{method}"


def _measure(metric: Any, ranked: Tensor, positives: Tensor) -> float | None:
    """`ranked` holds each event's candidates, the best first."""
    if not ranked.numel():
        return None
    metric.update(ranked, (torch.arange(len(ranked)), positives))
    return float(metric.compute())


def among_negatives(scores: Tensor, real: Tensor) -> dict[str, float | None]:
    """`scores` holds each event's positive and then its negatives, of which `real` marks the true
    ones. Ties fall in random order, so equal scores do as well as chance."""
    scores, real = scores[real.any(1)], real[real.any(1)]
    scores[:, 1:][~real] = -torch.inf
    shuffled = torch.rand(scores.shape, generator=torch.Generator().manual_seed(0)).argsort(1)
    ranked = shuffled.gather(1, scores.gather(1, shuffled).argsort(1, descending=True))
    metrics = {
        "mrr": LinkPredMRR(scores.size(1)),
        "hits_at_1": LinkPredHitRatio(1),
        "hits_at_3": LinkPredHitRatio(3),
        "recall_at_5": LinkPredRecall(5),
    }
    positives = torch.zeros(len(ranked), dtype=torch.long)
    found = {name: _measure(metric, ranked, positives) for name, metric in metrics.items()}
    return {"auc": auc(scores, real)} | found


def auc(scores: Tensor, real: Tensor) -> float | None:
    positive, negative = scores[real.any(1), 0], scores[:, 1:][real]
    both = torch.cat([positive, negative])
    return harness.auc(both, torch.arange(len(both)) < len(positive))


def show(name: str, figures: dict[str, Any]) -> None:
    """Print the main figures of a period."""
    metrics = "mrr", "hits_at_1", "hits_at_3", "recall_at_5", "auc"
    table = Table(name, "negatives", *metrics, box=None)
    for negatives, suffix in ("random", ""), ("half-historical", "_historical"):
        for method in "model", "popularity", "lookup":
            values = (figures[f"{_prefix(name, method)}_{metric}{suffix}"] for metric in metrics)
            table.add_row(method, negatives, *("" if v is None else f"{v:.3f}" for v in values))
    Console().print(table)
