"""Negative pairs that really are negative.

A slot draws candidates, in growing rounds, until one passes the check. The few slots that are
left put every candidate through the same check, and draw among those that pass.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raysample.kernels import random
from raysample.kernels.jit import Array
from raysample.kernels.pairs import fill_slots
from raysample.kernels.ragged import offsets
from raysample.sampling.candidates import Candidates, Pools
from raysample.sampling.historical import Historical
from raysample.sampling.pairs import Links, are_linked
from raysample.sampling.partitions import Partitions
from raysample.store import times
from raysample.store.schema import EdgeType

_ROUNDS = (1, *(3 * 4**n for n in range(9)))  # candidates that a slot draws in each
_SHORT_ROUND = 256  # a longer one must cost a slot far less than checking all its candidates
_SHARERS = 256  # slots that are taken to share one listing, where all have the same candidates
_AT_ONCE = 1 << 20  # pairs checked in one call
# A slot with more possible pairs than this keeps its last source, and lists only destinations.
_MOST_PAIRS = 1 << 24


class Positives(NamedTuple):
    """Labelled pairs, which are no negatives from the time at which they first happen."""

    num_dst: int
    codes: Array  # int64: one for each pair, sorted
    times: Array | None  # beside the codes, ascending among equal ones

    @classmethod
    def of(cls, links: Links, num_dst: int) -> "Positives":
        codes = links.src.astype(np.int64) * num_dst + links.dst
        if links.times is None:
            return cls(num_dst, np.sort(codes), None)
        order = np.lexsort((links.times, codes))
        return cls(num_dst, codes[order], links.times[order])

    def have_happened(self, links: Links) -> Array:
        codes = links.src.astype(np.int64) * self.num_dst + links.dst
        first = self.codes.searchsorted(codes)
        found: Array = self.codes.take(first, mode="clip") == codes
        if self.times is not None:
            found &= self.times.take(first, mode="clip") <= links.times
        return found


@dataclass(frozen=True, eq=False)
class Negatives:
    # The types whose edges are links, and whether each holds them turned round.
    linking: tuple[tuple[EdgeType, bool], ...]
    one_node_type: bool
    sources: Candidates | None  # None: a negative keeps its positive's source
    destinations: Candidates
    positives: Positives | None = None  # None: the graph shows them all
    historical: Historical | None = None

    def draw(
        self, partitions: Partitions, links: Links, owners: Array, turns: Array, keys: Array
    ) -> tuple[Array, Array, Array]:
        """A pair for each slot, which is number `turns[slot]` beside `links[owners[slot]]`.

        Returns the sources, the destinations, and whether each is a negative. Where none exists,
        the slot repeats its positive.
        """
        if self.historical is None:
            return _Search(self, partitions, links, owners, keys).run()
        src, dst = links.src[owners], self.historical.draw(partitions, links, owners, turns, keys)
        found = dst >= 0
        if len(left := np.flatnonzero(~found)):
            search = _Search(self, partitions, links, owners[left], keys[left])
            src[left], dst[left], found[left] = search.run()
        return src, dst, found

    def allowed(self, partitions: Partitions, links: Links) -> Array:
        """The check, but for the positive beside each pair."""
        ok = links.src != links.dst if self.one_node_type else np.ones(len(links.src), np.bool_)
        if self.positives is not None:
            ok &= ~self.positives.have_happened(links)
        latest = None if links.times is None else times.happened_key(links.times, partitions.schema)
        for edge_type, flipped in self.linking:
            src, dst = (links.dst, links.src) if flipped else (links.src, links.dst)
            ok &= ~are_linked(partitions, edge_type, src, dst, latest)
        return ok


class _Search:
    def __init__(
        self, rules: Negatives, partitions: Partitions, links: Links, owners: Array, keys: Array
    ) -> None:
        self.rules, self.partitions, self.keys = rules, partitions, keys
        self.beside = links.take(owners)
        self.src, self.dst = self.beside.src.copy(), self.beside.dst.copy()
        self.found = np.zeros(len(keys), np.bool_)
        self.last_source = self.beside.src.astype(np.int64)
        self.dst_pools = rules.destinations.pools(partitions, links.dst, links.times).take(owners)
        self.src_pools: Pools | None = None
        self.num_dst, self.num_src = self.dst_pools.counts.sum(1), np.ones(len(keys), np.int64)
        if rules.sources:
            self.src_pools = rules.sources.pools(partitions, links.src, links.times).take(owners)
            self.num_src = self.src_pools.counts.sum(1)

    def run(self) -> tuple[Array, Array, Array]:
        space, drawn = self.num_src * self.num_dst.astype(np.float64), 0
        left = space.nonzero()[0]  # the slots that have candidates, and no negative yet
        for count in _ROUNDS:
            if not len(left):
                break
            least = drawn // 4 if count < _SHORT_ROUND else 16 * count
            if count >= _SHORT_ROUND and self.src_pools and self.beside.times is None:
                least = min(_SHARERS * least, _MOST_PAIRS)
            slots = left[space[left] > least] if least else left
            for start in range(0, len(slots), _AT_ONCE // count):
                self._try(slots[start : start + _AT_ONCE // count], drawn, count)
            left, drawn = left[~self.found[left]], drawn + count
        if len(left):
            self._list_all(left, space[left] <= _MOST_PAIRS)
        return self.src, self.dst, self.found

    def _try(self, slots: Array, first: int, count: int) -> None:
        """Let each slot draw `count` candidates, from its number `first` on."""
        tries, rules, partitions = slots.repeat(count), self.rules, self.partitions
        fractions = random.fractions(self.keys.take(slots), 2 * first, 2 * count)
        src, _, stamps = self.beside.take(tries)
        dst = rules.destinations.draw(partitions, self.dst_pools, tries, fractions[::2])
        if rules.sources and self.src_pools:
            src = rules.sources.draw(partitions, self.src_pools, tries, fractions[1::2])
            self.last_source[slots] = src[::count]
        src, dst = src.astype(self.src.dtype, copy=False), dst.astype(self.dst.dtype, copy=False)
        ok = rules.allowed(partitions, Links(src, dst, stamps))
        fill_slots(tries, src, dst, ok, self.src, self.dst, self.found)

    def _list_all(self, slots: Array, small: Array) -> None:
        """Slots with the same candidates are one case, whose pairs are checked once."""
        free = small & (self.src_pools is not None)
        traits = [np.where(free, -1, self.last_source[slots]), self.dst_pools.from_back[slots]]
        if self.src_pools:
            traits.append(self.src_pools.from_back[slots])
        if self.beside.times is not None:
            traits.append(self.beside.times[slots].view(np.int64))
        _, examples, case_of = np.unique(np.stack(traits, 1), True, True, axis=0)
        ptr = offsets((np.where(free, self.num_src[slots], 1) * self.num_dst[slots])[examples])
        passed = [
            self._passing(slots[examples], free[examples], ptr, start)
            for start in range(0, ptr[-1], _AT_ONCE)
        ]
        cases, src, dst, weights = (np.concatenate(column) for column in zip(*passed))
        bounds = np.searchsorted(cases, np.arange(len(examples) + 1))
        fractions = random.fractions(self.keys[slots], -2, 1)
        for slot, case, fraction in zip(slots, case_of.ravel(), fractions):
            own = slice(bounds[case], bounds[case + 1])
            other = (src[own] != self.beside.src[slot]) | (dst[own] != self.beside.dst[slot])
            if (choices := own.start + np.flatnonzero(other)).size:
                sums = np.cumsum(weights[choices])
                pick = choices[np.searchsorted(sums[:-1], fraction * sums[-1], "right")]
                self.src[slot], self.dst[slot], self.found[slot] = src[pick], dst[pick], True

    def _passing(self, examples: Array, free: Array, ptr: Array, start: int) -> tuple[Array, ...]:
        """The case, ends and weight of each passing pair, among the cases' pairs from `start`."""
        numbers = np.arange(start, min(start + _AT_ONCE, ptr[-1]))
        cases = np.searchsorted(ptr, numbers, "right") - 1
        slots, rules = examples[cases], self.rules
        src_numbers, dst_numbers = np.divmod(numbers - ptr[cases], self.num_dst[slots])
        dst, weights = rules.destinations.member(
            self.partitions, self.dst_pools.take(slots), dst_numbers
        )
        src = self.last_source[slots]
        if rules.sources and self.src_pools:
            listed, by = rules.sources.member(
                self.partitions, self.src_pools.take(slots), src_numbers
            )
            src, weights = (
                np.where(free[cases], listed, src),
                weights * np.where(free[cases], by, 1),
            )
        ok = rules.allowed(self.partitions, Links(src, dst, self.beside.take(slots).times))
        return cases[ok], src[ok], dst[ok], weights[ok]
