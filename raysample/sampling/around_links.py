"""The recipe for batches around links: their negatives, their ends, and the edges they hide."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from raysample.kernels import random
from raysample.kernels.hashes import digest
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, join, offsets
from raysample.sampling import hops
from raysample.sampling.bans import Bans, Hiding
from raysample.sampling.block import SEEDS, Block, Group
from raysample.sampling.negatives import Links, Negatives
from raysample.sampling.options import Options, Seeds
from raysample.sampling.partitions import Partitions
from raysample.store.capacity import TooLargeError
from raysample.store.schema import Column

_NEGATIVES_STREAM = -2  # the hops count their streams up from 0
_NEGATIVE_BYTES = 128  # that the search takes for each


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

    def __len__(self) -> int:
        return len(self.links.src)

    @cached_property
    def identity(self) -> dict[str, str]:
        src, dst, times = self.links
        return {"edge_label_index": digest(self.key, src, dst), "edge_label_time": digest(times)}


class _Pairs(NamedTuple):
    """Each batch's positives and then its negatives."""

    src: Ragged
    dst: Ragged
    beside: Ragged  # the positive that each is, or stands beside, as a position in the group
    is_real: Array  # false for a slot that found no negative


@dataclass(frozen=True)
class LinkRecipe:
    partitions: Partitions
    options: Options
    inputs: LinkInputs
    negatives: Negatives | None
    amount: float  # negatives for each positive
    triplet: bool
    hiding: tuple[Hiding, ...]
    sampling_digest: str  # of `amount`, `triplet` and the negatives' weights

    def identity(self) -> dict[str, str]:
        return (
            self.options.identity()
            | self.inputs.identity
            | {
                "neg_sampling": self.sampling_digest,
                "exclude_supervision": digest(bool(self.hiding)),
            }
        )

    def sample(self, group: Group, narrow: bool = False) -> Block:
        positions, ptr = group.inputs, group.inputs.ptr
        links = self.inputs.links.take(positions.values)
        src, dst, beside = (Ragged(ids, ptr) for ids in (links.src, links.dst, np.arange(ptr[-1])))
        positives = _Pairs(src, dst, beside, np.ones(ptr[-1], np.bool_))
        pairs = self._with_negatives(positives, links, group)
        sources = positives if self.triplet else pairs
        ends = [(sources.src, sources.beside), (pairs.dst, pairs.beside)]
        seeds, (src_index, dst_index) = self._seeds(group, ends, links.times)
        if self.hiding:  # a negative has the relation of the positive beside it
            relations = self.inputs.relations
            if relations is not None:
                relations = relations[positions.values[pairs.beside.values]]
            bans = Bans.of(self.partitions, self.hiding, pairs.src, pairs.dst, relations)
            seeds = seeds._replace(bans=bans)
        block = hops.sample(self.partitions, self.options, seeds, narrow)
        describe = self._triplet_fields if self.triplet else self._pair_fields
        is_positive = pairs.beside.place_of_each() < np.repeat(positions.sizes, pairs.beside.sizes)
        ids = positions if self.inputs.input_id is None else positions.pick(self.inputs.input_id)
        fields = {"input_id": ids} | describe(positions, pairs, is_positive, src_index, dst_index)
        return block | {(SEEDS, name): rows for name, rows in fields.items()}

    def _with_negatives(self, positives: _Pairs, links: Links, group: Group) -> _Pairs:
        """Slot `j * positives + i` of a batch is the `j`-th negative of its positive `i`."""
        if self.negatives is None:
            return positives
        ptr, sizes = positives.src.ptr, positives.src.sizes
        slots_ptr = offsets(np.ceil(sizes * self.amount).astype(np.int64))
        if (size := int(slots_ptr[-1]) * _NEGATIVE_BYTES) > group.room:
            raise TooLargeError(size, "'batch_size' or the 'amount' of 'neg_sampling'")
        slots = Ragged(np.empty(slots_ptr[-1], np.bool_), slots_ptr)
        batch, place = slots.row_of_each(), slots.place_of_each()
        owners = ptr[batch] + place % sizes[batch]
        batch_keys = random.fold_each(group.keys, np.full(len(sizes), _NEGATIVES_STREAM))
        slot_keys = random.fold_each(batch_keys[batch], place)
        src, dst, is_real = self.negatives.draw(self.partitions, links, owners, slot_keys)

        def joined(first: Ragged, rest: Array) -> Ragged:
            return join([first, Ragged(rest, slots_ptr)], first.values.dtype)

        return _Pairs(
            joined(positives.src, src),
            joined(positives.dst, dst),
            joined(positives.beside, owners),
            joined(Ragged(positives.is_real, ptr), is_real).values,
        )

    def _seeds(
        self, group: Group, ends: list[tuple[Ragged, Ragged]], stamps: Array | None
    ) -> tuple[Seeds, list[Ragged]]:
        """Seeds from each end's (nodes, their positives), and each end's positions among them."""
        types, dtype = self.inputs.ends, self.partitions.schema.index_dtype
        nodes, owners, times, indices = {}, {}, {}, []
        for node_type in dict.fromkeys(types):
            typed = [end for end, end_type in zip(ends, types) if end_type == node_type]
            nodes[node_type] = seeds = join([ids for ids, _ in typed], dtype)
            if self.options.disjoint:
                beside = join([beside for _, beside in typed], np.int64).values
                owners[node_type] = group.inputs.place_of_each()[beside]
                index = seeds.place_of_each()
                if stamps is not None:
                    times[node_type] = stamps[beside]
            else:
                rows = map(seeds.row, range(len(group.keys)))
                distinct = [np.unique(row, return_inverse=True) for row in rows]
                nodes[node_type] = Ragged.of([ids for ids, _ in distinct])
                index = np.concatenate([inverse for _, inverse in distinct])
            in_first = seeds.place_of_each() < np.repeat(typed[0][0].sizes, seeds.sizes)
            for (ids, _), is_its in zip(typed, (in_first, ~in_first)):
                indices.append(Ragged(index[is_its], ids.ptr))
        return Seeds(group.keys, nodes, owners, times or None, room=group.room), indices

    def _triplet_fields(
        self, positions: Ragged, pairs: _Pairs, is_positive: Array, src: Ragged, dst: Ragged
    ) -> dict[str, Ragged]:
        negatives, ptr = np.flatnonzero(~is_positive), pairs.beside.ptr - positions.ptr
        negatives = negatives[np.argsort(pairs.beside.values[negatives], kind="stable")]
        fields = {
            "src_index": src,
            "dst_pos_index": Ragged(dst.values[is_positive], positions.ptr),
            "dst_neg_index": Ragged(dst.values[negatives], ptr),
            "neg_mask": Ragged(pairs.is_real[negatives], ptr),
        }
        if self.inputs.given_times is not None:
            fields["seed_time"] = positions.pick(self.inputs.given_times)
        return fields

    def _pair_fields(
        self, positions: Ragged, pairs: _Pairs, is_positive: Array, src: Ragged, dst: Ragged
    ) -> dict[str, Ragged]:
        of_pairs = pairs.beside.pick(positions.values)
        fields = {"edge_label_index": join([src, dst], np.int64)}
        if self.inputs.given_times is not None:
            fields["edge_label_time"] = of_pairs.pick(self.inputs.given_times)
        if self.inputs.labels is not None:
            fields["edge_label"] = of_pairs.pick(self.inputs.labels)
        if self.negatives:
            ones = Ragged(np.ones(len(is_positive), np.float32), of_pairs.ptr)
            fields.setdefault("edge_label", ones).values[pairs.is_real & ~is_positive] = 0
            fields["neg_mask"] = Ragged(pairs.is_real, of_pairs.ptr)
        return fields
