"""Which edges are the reverse of which. Labels, negatives, views and times all ask here.

The answer goes by the edges. A sample of one type's edges is looked up, turned round, in another
type. The sample is chosen by edge id, so the answer is the same for any number of partitions.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from raysample.kernels.jit import Array
from raysample.sampling import pairs, splits
from raysample.sampling.partitions import Partitions
from raysample.sampling.relations import Inverses
from raysample.store.schema import EdgeType

EdgeKey = tuple[str, str, str]
ReadRows = Callable[[EdgeType, str, Array], Array]  # an attribute of some edges, by its name

NEARLY_ALL = 0.8
_FEWEST_TRIPLES = 8  # of a relation, for it to have an inverse
_FEWEST = 16  # pairs, for a type that is not exactly undirected to count as such


class Place(NamedTuple):
    """An edge type in which a link may stand, and whether it stands there turned round."""

    edge_type: EdgeType
    flipped: bool

    def ends(self, src: Any, dst: Any) -> tuple[Any, Any]:
        """A link's ends as the source and the destination of an edge in this place."""
        return (dst, src) if self.flipped else (src, dst)


class Reverses:
    """Answers for the whole graph, whatever a view hides. `memo` keeps what takes a pass."""

    def __init__(self, partitions: Partitions, read: ReadRows, memo: dict[Any, Any]) -> None:
        self._viewed, self._schema = partitions, partitions.schema
        self._read, self._memo = read, memo

    def direct(self, edge_type: EdgeType) -> list[EdgeType]:
        """The other types that are this one's reverse.

        Such a type is its twin; or it holds hardly any pairs but these, and so gives them away; or
        it holds nearly all of these among others, as when only one of two twins was split. In the
        last case a type that has a twin of its own is that one's reverse, and not this one's,
        unless the twin was derived from it.
        """
        return [
            other
            for other in self._opposite(edge_type.key)
            if self._are_twins(edge_type, other)
            or self._holds(edge_type, other)
            or (self._holds(other, edge_type) and not self._has_an_origin(other))
        ]

    def of_absent_type(self, key: EdgeKey, src: Array, dst: Array) -> list[EdgeType]:
        """`direct` for labels of a type that has no edges, in whose place the labels speak."""
        sample = slice(None, None, max(len(src) // splits.SAMPLE_SIZE, 1))

        def is_reverse(other: EdgeType) -> bool:
            if _is_nearly_all(pairs.are_linked(self._whole(), other, dst[sample], src[sample])):
                return True
            if len(src) < NEARLY_ALL * other.count:  # too few to hold nearly all of its edges
                return False
            _, their_src, their_dst = self._sample(other)
            width = self._schema.ends(key)[1].count
            codes = src.astype(np.int64) * width + dst
            return _is_nearly_all(np.isin(their_dst * width + their_src, codes))

        return [t for t in self._opposite(key) if _are_named_alike(key, t.key) or is_reverse(t)]

    def places(self, edge_type: EdgeType | None, direct: list[EdgeType]) -> list[Place]:
        """Wherever a link of this type may stand, given its direct reverses.

        The twin of a reverse holds the link again, and within one node type so does an edge either
        way round. Each type comes first in the direction in which it holds the links as a rule.
        """
        found = [Place(edge_type, False)] if edge_type else []
        found += [Place(other, True) for other in direct if other != edge_type]
        for place in found:  # which grows
            for twin in self._twins(place.edge_type):
                if all(twin != known.edge_type for known in found):
                    found.append(Place(twin, not place.flipped))
        return found + [
            Place(place.edge_type, not place.flipped)
            for place in found
            if place.edge_type.key[0] == place.edge_type.key[2]
        ]

    def is_undirected(self, edge_type: EdgeType) -> bool:
        """Whether nearly every edge has its reverse in the same type."""
        return edge_type.key[0] == edge_type.key[2] and self._holds(edge_type, edge_type)

    def partner(self, edge_type: EdgeType) -> EdgeType | None:
        """The one type whose edges, turned round, join this type's in a bidirectional batch.

        As in PyG, the only type that runs the other way is the partner even if it is no reverse.
        """
        src, _, dst = edge_type.key
        opposite = self._opposite(edge_type.key)
        if named := [other for other in opposite if _are_named_alike(edge_type.key, other.key)]:
            return named[0]
        if src == dst:
            return edge_type
        candidates = opposite if len(opposite) < 2 else self._twins(edge_type)
        return candidates[0] if candidates else None

    def keeps_relation(self, edge_type: EdgeType, place: Place) -> bool:
        """Whether a link stands in that place under its own relation, so that an edge with another
        relation is another link. It does not where each relation was given an inverse one."""
        if not (edge_type.has_relations and place.edge_type.has_relations):
            return False
        if place.edge_type == edge_type and not (place.flipped and self.is_undirected(edge_type)):
            return True
        return self._share_kept(edge_type, place, *[edge_type.RELATIONS] * 2) >= NEARLY_ALL

    def inverses(self, edge_type: EdgeType, place: Place) -> Inverses:
        """Where `keeps_relation` holds for the type as a whole, some relations may still have an
        inverse: another under which nearly all of their links stand turned round."""
        if not place.flipped:
            return ()
        if (key := ("inverses", edge_type.id, place.edge_type.id)) not in self._memo:
            relations, found, there = self._compared(edge_type, place, *[edge_type.RELATIONS] * 2)
            totals = Counter(relations.tolist())
            matches = set(zip(found.tolist(), there.tolist()))  # each edge counts once
            counts = Counter((int(relations[edge]), relation) for edge, relation in matches)
            self._memo[key] = tuple(
                (first, second)
                for (first, second), count in sorted(counts.items())
                if first != second and count >= max(NEARLY_ALL * totals[first], _FEWEST_TRIPLES)
            )
        inverses: Inverses = self._memo[key]
        return inverses

    def keeps_time(self, edge_type: EdgeType, place: Place, names: tuple[str, str]) -> bool:
        """Whether a link stands in that place at its own time, so that an edge at another time is
        another event. One of the two may lack events. `names` are those of their times."""
        other = place.edge_type
        if other == edge_type or self._share_kept(edge_type, place, *names) == 1:
            return True
        return self._share_kept(other, Place(edge_type, place.flipped), *names[::-1]) == 1

    def _opposite(self, key: EdgeKey) -> list[EdgeType]:
        types = self._schema.edge_types
        return [other for other in types if other.key[::-2] == key[::2] and other.key != key]

    def _twins(self, edge_type: EdgeType) -> list[EdgeType]:
        return [one for one in self._opposite(edge_type.key) if self._are_twins(edge_type, one)]

    def _has_an_origin(self, edge_type: EdgeType) -> bool:
        """Whether it has a twin other than the one that `ToUndirected` makes from it."""
        return any(twin.key[1] != f"rev_{edge_type.key[1]}" for twin in self._twins(edge_type))

    def _are_twins(self, first: EdgeType, second: EdgeType) -> bool:
        """Whether each type is the other turned round, or nearly, or is named so."""
        if _are_named_alike(first.key, second.key):
            return True
        return self._holds(first, second) and self._holds(second, first)

    def _holds(self, holder: EdgeType, held: EdgeType) -> bool:
        """Whether `holder` has the reverses of nearly all edges of `held`."""
        if holder.id in held.mirrors:
            return True
        if (key := ("holds", holder.id, held.id)) not in self._memo:
            src, dst = self._sample(held)[1:]
            if holder == held:  # loops say nothing, and a few pairs may be mutual by chance
                src, dst = np.unique([src[src != dst], dst[src != dst]], axis=1)
            found = pairs.are_linked(self._whole(), holder, dst, src)
            self._memo[key] = _is_nearly_all(found) and (holder != held or len(found) >= _FEWEST)
        return bool(self._memo[key])

    def _share_kept(self, edge_type: EdgeType, place: Place, name: str, name_there: str) -> float:
        """Of the edges whose pair also stands in that place, those with the same value there."""
        if (
            key := ("kept", edge_type.id, place.edge_type.id, place.flipped, name)
        ) not in self._memo:
            values, found, there = self._compared(edge_type, place, name, name_there)
            kept = np.unique(found[values[found] == there])
            self._memo[key] = len(kept) / len(np.unique(found)) if len(found) else 1.0
        return float(self._memo[key])

    def _compared(
        self, edge_type: EdgeType, place: Place, name: str, name_there: str
    ) -> tuple[Array, Array, Array]:
        """The sampled edges' values. Then, for each edge that one of their pairs has in that
        place: the sampled edge's position, and the value there."""
        ids, src, dst = self._sample(edge_type)
        found, ids_there = pairs.edges_between(self._viewed, place.edge_type, *place.ends(src, dst))
        there = self._read(place.edge_type, name_there, ids_there)
        return self._read(edge_type, name, ids).ravel(), found, there.ravel()

    def _sample(self, edge_type: EdgeType) -> Array:
        """int64 [3, sample]: the ids, sources and destinations of some edges."""
        if (key := ("sample", edge_type.id)) not in self._memo:
            self._memo[key] = splits.sample_edges(self._viewed, edge_type).T.copy()
        sample: Array = self._memo[key]
        return sample

    def _whole(self) -> Partitions:
        return self._viewed.extended([{}] * self._viewed.parts).with_rules({})


def _are_named_alike(first: EdgeKey, second: EdgeKey) -> bool:
    return first[1] == f"rev_{second[1]}" or second[1] == f"rev_{first[1]}"


def _is_nearly_all(found: Array) -> bool:
    return len(found) > 0 and bool(found.mean() >= NEARLY_ALL)
