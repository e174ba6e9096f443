"""Historical negatives: destinations that a link's source has met before, but not at its time."""

from dataclasses import dataclass

import numpy as np

from raysample.kernels import keys as sets
from raysample.kernels import random
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, offsets
from raysample.sampling.history import History, Spans
from raysample.sampling.pairs import Links, are_linked_within
from raysample.sampling.partitions import Partitions
from raysample.store import times
from raysample.store.schema import EdgeType

# A slot's random negative takes the numbers from -2 up.
_ROUNDING, _FIRST_ROUND = -3, -4
_GROWTH = 8  # of the candidates that a slot tries, from round to round
_AT_ONCE = 1 << 20  # pairs checked in one call, unless one slot has more


def _event_codes(links: Links) -> Array:
    assert links.times is not None
    pairs = random.fold_each(links.src.astype(np.int64), links.dst.astype(np.int64))
    return random.fold_each(pairs, (links.times + 0).view(np.int64))  # -0.0 + 0 is 0.0


def events_of(links: Links) -> Array:
    """The set of these pairs, each with its time."""
    return sets.set_of([_event_codes(links)])


@dataclass(frozen=True, eq=False)
class Historical:
    share: float
    history: History
    linking: tuple[tuple[EdgeType, bool], ...]  # as in `Negatives`
    one_node_type: bool
    labels: Array | None  # as `events_of` gives them. None: the graph shows them all.

    def draw(
        self, partitions: Partitions, links: Links, owners: Array, turns: Array, keys: Array
    ) -> Array:
        """A destination for each slot of the share, as far as one exists, and else -1.

        A link's first slots are its share. If that is no whole number, chance rounds it.
        """
        assert links.times is not None
        quotas = self.share * np.bincount(owners)[owners]
        is_wanted = turns + random.fractions(keys, _ROUNDING, 1) < quotas
        before = times.visible_key(links.times, partitions.schema, strict=True)
        spans = self.history.spans(partitions, links.src, before)
        found, available = np.full(len(keys), -1, links.dst.dtype), spans.counts[owners]
        slots, count, number = np.flatnonzero(is_wanted & (available > 0)), 1, _FIRST_ROUND
        while len(slots):
            step = max(_AT_ONCE // count, 1)
            for some in np.split(slots, range(step, len(slots), step)):
                round_keys = random.fold_each(keys[some], np.full(len(some), number))
                found[some] = self._try(partitions, links, spans, owners[some], round_keys, count)
            slots = slots[(found[slots] < 0) & (available[slots] > count)]
            count, number = count * _GROWTH, number - 1
        return found

    def _try(
        self,
        partitions: Partitions,
        links: Links,
        spans: Spans,
        owners: Array,
        keys: Array,
        count: int,
    ) -> Array:
        """Each slot checks `count` random candidates, or all if it has no more. It takes any one
        of those that pass, which either way is uniform among the allowed, or else -1."""
        ptr = offsets(np.minimum(spans.counts[owners], count))
        tries = Ragged(np.repeat(owners, np.diff(ptr)), ptr)
        available, ranks = spans.counts[tries.values], tries.place_of_each()
        fractions = random.fractions(random.fold_each(keys[tries.row_of_each()], ranks), 0, 1)
        ranks = np.where(available > count, (fractions * available).astype(np.int64), ranks)
        dst = self.history.members(partitions, spans, tries.values, ranks)
        passes = self._allowed(partitions, links.take(tries.values), dst)
        bounds = offsets(passes)[ptr]
        passed = np.diff(bounds)
        picks = bounds[:-1] + (random.fractions(keys, -1, 1) * passed).astype(np.int64)
        return np.where(passed > 0, np.append(dst[passes], -1)[picks], -1)

    def _allowed(self, partitions: Partitions, beside: Links, dst: Array) -> Array:
        """Whether each destination may stand in for that of the link beside it."""
        src, _, stamps = beside
        assert stamps is not None
        is_banned = dst == beside.dst
        if self.one_node_type:
            is_banned |= dst == src
        if self.labels is not None:
            sets.mark_members(_event_codes(Links(src, dst, stamps)), self.labels, is_banned)
        before = times.visible_key(stamps, partitions.schema, strict=True)
        latest = times.happened_key(stamps, partitions.schema)
        for edge_type, flipped in self.linking:
            if edge_type.own_time:  # any other edge is as old as its ends, which are earlier
                ends = (dst, src) if flipped else (src, dst)
                is_banned |= are_linked_within(partitions, edge_type, *ends, before, latest)
        return ~is_banned
