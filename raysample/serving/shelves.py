"""What a machine's cache holds: the remote rows that have lately been read most.

Each kind of request, a node type with some of its arrays, has a shelf of its own. The shelves
divide the cache's bytes as they do the reads.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raysample.kernels import buffers, cache
from raysample.kernels.jit import Array

_WAYS = 16  # slots in a set
_COUNTERS = 16  # for each slot
_LEAST_ROW = 16  # bytes that a row is taken to have, since its slot costs some too
_HALF_LIFE = 32  # after so many reads for each slot, older ones count half
_TRIAL = 0.25  # after so many, the hits are compared with those that the counts promised


class Kind(NamedTuple):
    arrays: tuple[str, ...]
    row_size: int  # of them all, in bytes
    num_places: int


class Request(NamedTuple):
    kind: Kind
    places: Array  # distinct
    reads: Array  # uint16: how many batches read each


class Held(NamedTuple):
    """The answer to a request."""

    positions: Array  # of the places that the cache holds
    arrays: dict[str, Array]  # their rows
    welcome: Array  # the positions of those that it would rather hold, the most read first
    totals: Array  # their reads so far


class Offer(NamedTuple):
    """Rows that were welcome."""

    kind: Kind
    places: Array
    totals: Array
    arrays: dict[str, Array]


class Shelf:
    def __init__(self, kind: Kind, slots: int) -> None:
        sets = -(-slots // _WAYS)
        shape = sets, -(-slots // sets) if slots >= kind.num_places else slots // sets
        self.slots, counters = slots, min(_COUNTERS * slots, kind.num_places)
        self._index = cache.Index(
            np.zeros(shape, np.int64), np.zeros(shape, np.uint16), np.zeros(counters, np.uint16)
        )
        self._arrays: dict[str, Array] = {}
        self._lately, self._before = np.zeros((2, 2), np.int64)  # reads, and the hits among them
        self._age = 0

    def look_up(self, places: Array, reads: Array) -> Held:
        slots, totals = np.empty(len(places), np.int64), np.empty(len(places), np.uint16)
        cache.count(self._index.counters, places, reads, totals)
        cache.find(self._index, places, totals, slots)
        held, welcome = np.flatnonzero(slots >= 0), np.flatnonzero(slots == cache.WELCOME)
        arrays = {name: buffers.take(rows, slots[held]) for name, rows in self._arrays.items()}
        if halvings := self._halvings(int(reads.sum()), int(reads[held].sum())):
            for counts in (self._index.slot_reads, self._index.counters, totals):
                counts >>= halvings
            totals = np.maximum(totals, 1)
            welcome = np.flatnonzero(slots < 0) if halvings > 1 else welcome
        welcome = welcome[np.argsort(~totals[welcome], kind="stable")[: self.slots]]
        return Held(held, arrays, welcome, totals[welcome])

    def _halvings(self, reads: int, hits: int) -> int:
        """Counts fade slowly, so that they tell rare rows apart. But where the hits fall off, as
        when another loader starts, they are out of date, and fade at once."""
        self._lately += reads, hits
        if (trials := int(self._lately[0] / (_TRIAL * self.slots))) < 1 or self._lately[0] < 64:
            return 0
        (reads, hits), (old_reads, old_hits) = self._lately.tolist(), self._before.tolist()
        self._before += self._lately
        self._lately[:], self._age = 0, self._age + reads
        if 2 * hits * old_reads < old_hits * reads:
            halvings = min(2 * trials, 15)
        else:
            halvings = int(self._age >= _HALF_LIFE * self.slots)
        if halvings:
            self._before, self._age = self._before >> halvings, 0
        return halvings

    def admit(self, offer: Offer) -> None:
        slots = np.empty(len(offer.places), np.int64)
        # Ray's arrays are read-only, which Numba would compile anew for.
        cache.claim(self._index, offer.places.astype(np.int64), offer.totals.copy(), slots)
        taken = np.flatnonzero(slots >= 0)
        for name, rows in offer.arrays.items():
            if name not in self._arrays:
                self._arrays[name] = np.empty((self._index.tags.size, *rows.shape[1:]), rows.dtype)
            self._arrays[name][slots[taken]] = rows if len(taken) == len(rows) else rows[taken]


class Shelves:
    def __init__(self, budget: int) -> None:
        self._budget, self._pool = budget, buffers.keep()
        self._shelves: dict[Kind, Shelf] = {}
        self._demand: dict[Kind, float] = {}  # the bytes that were read lately

    def look_up(self, requests: Sequence[Request]) -> list[Held | None]:
        self._divide(requests)
        return [
            shelf.look_up(places.astype(np.int64), reads.copy())
            if (shelf := self._shelves.get(kind))
            else None
            for kind, places, reads in requests
        ]

    def admit(self, offers: Sequence[Offer]) -> None:
        for offer in offers:
            if shelf := self._shelves.get(offer.kind):
                shelf.admit(offer)

    def _divide(self, requests: Sequence[Request]) -> None:
        """A shelf that changes its size starts empty, so that waits until one is far too small."""
        asked = [int(one.reads.sum()) * one.kind.row_size for one in requests]
        fading = 0.5 ** min(sum(asked) / (2 * self._budget), 16)
        self._demand = {kind: size * fading for kind, size in self._demand.items()}
        for request, size in zip(requests, asked):
            self._demand[request.kind] = self._demand.get(request.kind, 0) + size
        due = self._due_slots()
        has = {kind: shelf.slots for kind, shelf in self._shelves.items()}
        if any(self._is_too_small(kind, has.get(kind, 0), slots) for kind, slots in due.items()):
            self._shelves = {
                kind: self._shelves[kind] if slots == has.get(kind) else Shelf(kind, slots)
                for kind, slots in due.items()
                if slots
            }

    def _is_too_small(self, kind: Kind, slots: int, due: int) -> bool:
        """A small share's ups and downs are not worth emptying the other shelves."""
        if due == kind.num_places:
            return slots < due
        return 1.5 * slots < due and 16 * due * _cost(kind) >= self._budget

    def _due_slots(self) -> dict[Kind, int]:
        """What a kind cannot fill goes to the others."""
        demand = {kind: size for kind, size in self._demand.items() if size}
        room, total, due = self._budget, sum(demand.values()), {}
        for kind in sorted(demand, key=lambda kind: kind.num_places * _cost(kind) / demand[kind]):
            share = min(demand[kind] / total, 1) if total > demand[kind] * 1.000001 else 1
            due[kind] = min(int(room * share) // _cost(kind), kind.num_places)
            room, total = room - due[kind] * _cost(kind), total - demand[kind]
        return due


def _cost(kind: Kind) -> int:
    return max(kind.row_size, _LEAST_ROW)
