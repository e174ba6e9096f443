"""From labelled links to seeds: their negatives, their ends, and the edges that they hide."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from raysample.kernels import random
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, join, offsets
from raysample.sampling import hops
from raysample.sampling.bans import Bans, Hiding
from raysample.sampling.block import SEEDS, Block
from raysample.sampling.negatives import Links, Negatives
from raysample.sampling.options import Options, Seeds
from raysample.sampling.partitions import Partitions

_NEGATIVES_STREAM = -2  # the hops count their streams up from 0


@dataclass(frozen=True)
class LinkInputs:
    ends: tuple[str, str]  # the node types' ids
    links: Links
    input_id: Array | None  # None: the position
    given_times: Array | None
    labels: Array | None
    relations: Array | None = None  # of stored triples

    def __len__(self) -> int:
        return len(self.links.src)


@dataclass(frozen=True)
class LinkTask:
    partitions: Partitions
    options: Options
    inputs: LinkInputs
    negatives: Negatives | None = None
    amount: float = 0  # negatives for each positive
    triplet: bool = False
    hiding: tuple[Hiding, ...] = ()

    def sample(self, keys: Array, inputs: Ragged, epoch: int, dtype: Any) -> Block:
        links, ptr = self.inputs.links.take(inputs.values), inputs.ptr
        # A batch's pairs are its positives and then its negatives, each beside a positive.
        src, dst, beside = (
            Ragged(links.src, ptr),
            Ragged(links.dst, ptr),
            Ragged(np.arange(ptr[-1]), ptr),
        )
        positive_src, positives, real = src, beside, np.ones(ptr[-1], np.bool_)
        if self.negatives:
            slots_ptr = offsets(np.ceil(inputs.sizes * self.amount).astype(np.int64))
            slots = Ragged(np.empty(slots_ptr[-1], np.bool_), slots_ptr)
            batch, place = slots.row_of_each(), slots.place_of_each()
            owners = ptr[batch] + place % inputs.sizes[batch]
            batch_keys = random.fold_each(keys, np.full(len(keys), _NEGATIVES_STREAM))
            slot_keys = random.fold_each(batch_keys[batch], place)
            drawn = self.negatives.draw(self.partitions, links, owners, slot_keys)
            src, dst, (real, _), beside = (
                join([first, Ragged(rest, slots_ptr)], first.values.dtype)
                for first, rest in zip((src, dst, Ragged(real, ptr), beside), (*drawn, owners))
            )

        ends = [(positive_src, positives) if self.triplet else (src, beside), (dst, beside)]
        seeds, (src_index, dst_index) = self._seeds(keys, ends, links, inputs.place_of_each())
        pair_inputs = beside.pick(inputs.values)
        if self.hiding:  # a negative has the relation of the positive beside it
            relations = self.inputs.relations
            relations = None if relations is None else relations[pair_inputs.values]
            seeds = seeds._replace(bans=Bans.of(self.partitions, self.hiding, src, dst, relations))
        block = hops.sample(self.partitions, self.options, seeds, dtype)

        fields = {
            "input_id": inputs
            if self.inputs.input_id is None
            else inputs.pick(self.inputs.input_id)
        }
        is_positive = beside.place_of_each() < np.repeat(inputs.sizes, beside.sizes)
        if self.triplet:
            # Slot `j * positives + i` is the `j`-th negative of positive `i`.
            by_positive = np.flatnonzero(~is_positive)
            by_positive = by_positive[np.argsort(beside.values[by_positive], kind="stable")]
            fields |= {
                "src_index": src_index,
                "dst_pos_index": Ragged(dst_index.values[is_positive], ptr),
                "dst_neg_index": Ragged(dst_index.values[by_positive], beside.ptr - ptr),
                "neg_mask": Ragged(real[by_positive], beside.ptr - ptr),
            }
            if self.inputs.given_times is not None:
                fields["seed_time"] = inputs.pick(self.inputs.given_times)
        else:
            fields["edge_label_index"] = join([src_index, dst_index], np.int64)
            if self.inputs.given_times is not None:
                fields["edge_label_time"] = pair_inputs.pick(self.inputs.given_times)
            if self.inputs.labels is not None:
                fields["edge_label"] = pair_inputs.pick(self.inputs.labels)
            if self.negatives:
                ones = Ragged(np.ones(len(real), np.float32), beside.ptr)
                fields.setdefault("edge_label", ones).values[real & ~is_positive] = 0
                fields["neg_mask"] = Ragged(real, beside.ptr)
        return block | {(SEEDS, name): column for name, column in fields.items()}

    def _seeds(
        self,
        keys: Array,
        ends: list[tuple[Ragged, Ragged]],
        links: Links,
        places: Array,
    ) -> tuple[Seeds, list[Ragged]]:
        """Seeds from each end's (nodes, their positives), and each end's positions among them."""
        types, dtype = self.inputs.ends, self.partitions.schema.index_dtype
        nodes, owners, times, indices = {}, {}, {}, []
        for node_type in dict.fromkeys(types):
            own = [end for end, end_type in zip(ends, types) if end_type == node_type]
            seeds = join([end for end, _ in own], dtype)
            if self.options.disjoint:
                beside = join([beside for _, beside in own], np.int64).values
                owners[node_type], index = places[beside], seeds.place_of_each()
                if links.times is not None:
                    times[node_type] = links.times[beside]
            else:
                distinct = [np.unique(seeds.row(b), return_inverse=True) for b in range(len(keys))]
                index = np.concatenate([inverse for _, inverse in distinct])
            in_first = seeds.place_of_each() < np.repeat(own[0][0].sizes, seeds.sizes)
            indices += [
                Ragged(index[mine], end.ptr) for (end, _), mine in zip(own, (in_first, ~in_first))
            ]
            nodes[node_type] = (
                seeds if self.options.disjoint else Ragged.of([u for u, _ in distinct])
            )
        return Seeds(keys, nodes, owners, times or None), indices
