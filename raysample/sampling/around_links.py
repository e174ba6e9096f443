"""The recipe for batches around links: their negatives, their ends, and the edges they hide."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from raysample.kernels import random
from raysample.kernels.hashes import digest
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, join, offsets
from raysample.sampling import hops, numbering
from raysample.sampling.around_nodes import places_in_steps, split_by_type
from raysample.sampling.bans import Bans, Hiding, Labelled
from raysample.sampling.block import Block, Group, joint_identity
from raysample.sampling.negatives import Negatives
from raysample.sampling.options import Options, Seeds
from raysample.sampling.pairs import Links
from raysample.sampling.partitions import Partitions
from raysample.store.capacity import TooLargeError
from raysample.store.schema import Column

_NEGATIVES_STREAM = -2  # of the first type of links; the hops count their streams up from 0
_NEGATIVE_BYTES = 128  # that the search takes for each


class GivenNegatives(NamedTuple):
    """A user's own destinations for each link."""

    ids: Ragged  # index: a row for each link, with -1 for none
    width: int  # of the longest row


@dataclass(frozen=True, eq=False)
class LinkInputs:
    key: tuple[str, str, str]  # their type, which the graph may lack
    ends: tuple[str, str]  # the node types' ids
    links: Links
    input_id: Array | None  # int64; None: the position
    given_times: Array | None  # as the user gave them
    labels: Array | None
    label_column: Column | None  # the labels' form
    relations: Array | None  # of stored triples
    given_negatives: GivenNegatives | None = None

    def __len__(self) -> int:
        return len(self.links.src)

    @cached_property
    def identity(self) -> dict[str, str]:
        src, dst, times = self.links
        found = {"edge_label_index": digest(self.key, src, dst), "edge_label_time": digest(times)}
        if (given := self.given_negatives) is not None:
            found["neg_candidates"] = digest(*given.ids)
        return found


class _Pairs(NamedTuple):
    """Each batch's positives and then its negatives. The other fields run beside `src`."""

    src: Ragged
    dst: Ragged
    beside: Ragged  # the positive that each is, or stands beside, as a position in the group
    turns: Ragged  # which of that positive's negatives it is, or -1
    is_real: Ragged  # false for a slot that found no negative

    @classmethod
    def of(cls, ptr: Array, *fields: Array) -> "_Pairs":
        return cls(*(Ragged(values, ptr) for values in fields))

    def followed_by(self, other: "_Pairs") -> "_Pairs":
        return _Pairs(*(join([own, more], own.values.dtype) for own, more in zip(self, other)))


class _End(NamedTuple):
    """Seeds at one end of one type's links."""

    node_type: str  # its id
    nodes: Ragged
    beside: Ragged  # as in `_Pairs`
    owners: Array  # for each positive: what PyG's `batch` says of its trees
    times: Array | None  # for each positive


@dataclass(frozen=True)
class LinkTask:
    """One type's links, with what stands beside them and what they hide."""

    inputs: LinkInputs
    negatives: Negatives | None  # to draw
    amount: float  # negatives for each positive
    triplet: bool
    hiding: tuple[Hiding, ...]
    sampling_digest: str  # of `amount`, `triplet` and how negatives are drawn

    def identity(self) -> dict[str, str]:
        return self.inputs.identity | {
            "neg_sampling": self.sampling_digest,
            "exclude_supervision": digest(bool(self.hiding)),
        }

    def pairs(
        self, partitions: Partitions, links: Links, positions: Ragged, keys: Array, room: int
    ) -> tuple[_Pairs, _Pairs]:
        """The positives alone, and with their negatives. `keys` has one for each batch."""
        count = len(links.src)
        numbers, turns = np.arange(count), np.full(count, -1)
        positives = _Pairs.of(positions.ptr, links.src, links.dst, numbers, turns, turns < 0)
        if (size := int(count * self.amount) * _NEGATIVE_BYTES) > room:
            raise TooLargeError(size, "'batch_size' or the 'amount' of negatives")
        if self.negatives is not None:
            negatives = self._drawn(partitions, links, positions.ptr, keys)
        elif self.inputs.given_negatives is not None:
            negatives = _given(self.inputs.given_negatives.ids, links, positions)
        else:
            return positives, positives
        return positives, positives.followed_by(negatives)

    def _drawn(self, partitions: Partitions, links: Links, ptr: Array, keys: Array) -> _Pairs:
        """Slot `j * positives + i` of a batch is the `j`-th negative of its positive `i`."""
        assert self.negatives is not None
        sizes = ptr[1:] - ptr[:-1]
        slots_ptr = offsets(np.ceil(sizes * self.amount).astype(np.int64))
        slots = Ragged(np.empty(slots_ptr[-1], np.bool_), slots_ptr)
        batch, place = slots.row_of_each(), slots.place_of_each()
        turns, within = np.divmod(place, sizes[batch])
        owners, slot_keys = ptr[batch] + within, random.fold_each(keys[batch], place)
        src, dst, is_real = self.negatives.draw(partitions, links, owners, turns, slot_keys)
        return _Pairs.of(slots_ptr, src, dst, owners, turns, is_real)

    def labelled(self, positions: Ragged, pairs: _Pairs) -> Labelled:
        """A negative has the relation of the positive beside it."""
        relations = self.inputs.relations
        if relations is not None:
            relations = relations[positions.values[pairs.beside.values]]
        return Labelled(self.hiding, pairs.src, pairs.dst, relations)

    def fields(
        self, positions: Ragged, pairs: _Pairs, src: Ragged, dst: Ragged
    ) -> dict[str, Ragged]:
        """What a batch says about its links, given their ends' positions among its nodes."""
        ids = positions if self.inputs.input_id is None else positions.pick(self.inputs.input_id)
        describe = self._triplet_fields if self.triplet else self._pair_fields
        return {"input_id": ids} | describe(positions, pairs, src, dst)

    def _triplet_fields(
        self, positions: Ragged, pairs: _Pairs, src: Ragged, dst: Ragged
    ) -> dict[str, Ragged]:
        """A slot without a negative points to its positive."""
        width, is_negative = int(self.amount), pairs.turns.values >= 0
        slots = (pairs.beside.values * width + pairs.turns.values)[is_negative]
        pos_index = dst.values[~is_negative]
        neg_index, mask = pos_index.repeat(width), np.zeros(len(pos_index) * width, np.bool_)
        neg_index[slots], mask[slots] = dst.values[is_negative], pairs.is_real.values[is_negative]
        fields = {
            "src_index": src,
            "dst_pos_index": Ragged(pos_index, positions.ptr),
            "dst_neg_index": Ragged(neg_index, positions.ptr * width),
            "neg_mask": Ragged(mask, positions.ptr * width),
        }
        if self.inputs.given_times is not None:
            fields["seed_time"] = positions.pick(self.inputs.given_times)
        return fields

    def _pair_fields(
        self, positions: Ragged, pairs: _Pairs, src: Ragged, dst: Ragged
    ) -> dict[str, Ragged]:
        of_pairs = pairs.beside.pick(positions.values)
        fields = {"edge_label_index": join([src, dst], np.int64)}
        if self.inputs.given_times is not None:
            fields["edge_label_time"] = of_pairs.pick(self.inputs.given_times)
        if self.inputs.labels is not None:
            fields["edge_label"] = of_pairs.pick(self.inputs.labels)
        if self.negatives:
            ones = Ragged(np.ones(len(of_pairs.values), np.float32), of_pairs.ptr)
            is_negative = pairs.is_real.values & (pairs.turns.values >= 0)
            fields.setdefault("edge_label", ones).values[is_negative] = 0
            fields["neg_mask"] = pairs.is_real
        return fields


def _given(ids: Ragged, links: Links, positions: Ragged) -> _Pairs:
    """The user's negatives of these links. An empty slot takes no pair, and so no subgraph."""
    starts = ids.ptr[positions.values]
    ptr = offsets(ids.ptr[positions.values + 1] - starts)
    slots = Ragged(np.empty(ptr[-1], np.bool_), ptr)
    owners, turns = slots.row_of_each(), slots.place_of_each()
    dst = ids.values[starts[owners] + turns]
    is_real = dst >= 0
    fields = (values[is_real] for values in (links.src[owners], dst, owners, turns, is_real))
    return _Pairs.of(offsets(is_real)[ptr[positions.ptr]], *fields)


def _sorted_and_distinct(ids: Ragged, count: int) -> Ragged:
    """`np.unique` of each row, which is PyG's order for the ends of links."""
    distinct, _ = numbering.distinct_in_rows(ids, count)
    for start, stop in pairwise(distinct.ptr.tolist()):
        distinct.values[start:stop].sort()
    return distinct


@dataclass(frozen=True)
class LinkRecipe:
    partitions: Partitions
    options: Options
    tasks: dict[str, LinkTask]  # by `seeds_id`, or one under `SEEDS`. All or none have times.

    def identity(self) -> dict[str, str]:
        tasks = joint_identity({id_: task.identity() for id_, task in self.tasks.items()})
        return self.options.identity() | tasks

    def sample(self, group: Group, narrow: bool = False) -> Block:
        tasks = list(self.tasks.values())
        shares = split_by_type(group.inputs, [len(task.inputs) for task in tasks])
        owners, all_pairs, ends, labelled = places_in_steps(shares), [], [], []
        for number, (task, positions) in enumerate(zip(tasks, shares)):
            links = task.inputs.links.take(positions.values)
            stream = np.full(len(group.keys), _NEGATIVES_STREAM - number)
            keys = random.fold_each(group.keys, stream)
            positives, pairs = task.pairs(self.partitions, links, positions, keys, group.room)
            sources, (src_type, dst_type) = positives if task.triplet else pairs, task.inputs.ends
            ends.append(_End(src_type, sources.src, sources.beside, owners[number], links.times))
            ends.append(_End(dst_type, pairs.dst, pairs.beside, owners[number], links.times))
            all_pairs.append(pairs)
            if task.hiding:
                labelled.append(task.labelled(positions, pairs))
        seeds, indices = self._seeds(group, ends)
        if labelled:
            seeds = seeds._replace(bans=Bans.of(self.partitions, labelled, self.options.direction))
        block = hops.sample(self.partitions, self.options, seeds, narrow)
        described = zip(shares, all_pairs, indices[::2], indices[1::2])
        for (id_, task), parts in zip(self.tasks.items(), described):
            block |= {(id_, name): rows for name, rows in task.fields(*parts).items()}
        return block

    def _seeds(self, group: Group, ends: list[_End]) -> tuple[Seeds, list[Ragged]]:
        """The seeds, and the positions of each end's nodes among those of their type."""
        nodes, owners, times, indices = {}, {}, {}, dict[int, Ragged]()
        for node_type in dict.fromkeys(end.node_type for end in ends):
            typed = {n: end for n, end in enumerate(ends) if end.node_type == node_type}
            pieces = [end.nodes for end in typed.values()]
            nodes[node_type] = joined = join(pieces, self.partitions.schema.index_dtype)
            if self.options.disjoint:
                places = places_in_steps(pieces)
                trees = [end.beside.pick(end.owners) for end in typed.values()]
                owners[node_type] = join(trees, np.int64).values
                stamps = [e.beside.pick(e.times) for e in typed.values() if e.times is not None]
                if stamps:
                    times[node_type] = join(stamps, stamps[0].values.dtype).values
            else:
                count = self.partitions.schema.by_id[node_type].count
                nodes[node_type] = distinct = _sorted_and_distinct(joined, count)
                places = [
                    numbering.positions_in_rows(piece, distinct, count).astype(np.int64)
                    for piece in pieces
                ]
            indices |= {n: Ragged(at, end.nodes.ptr) for (n, end), at in zip(typed.items(), places)}
        seeds = Seeds(group.keys, nodes, owners, times or None, room=group.room)
        return seeds, [indices[n] for n in range(len(ends))]
