"""Fixed shapes: each hop of each batch is padded to one size.

Every hop ends in a spare node that is never real. Padding edges lead from the next hop's spare
node to this one's, so they touch no real node, edges stay sorted by destination, and trimming
works as before.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, num_rows, offsets
from raysample.sampling.around_links import LinkRecipe
from raysample.sampling.around_nodes import NodeRecipe
from raysample.sampling.block import Block
from raysample.sampling.recipes import GraphRecipe
from raysample.store.checks import checked_count
from raysample.store.schema import Schema

_MOST_SLOTS = 1 << 28  # nodes and edges of one batch


class _LinkSlots(NamedTuple):
    """For one type's inputs. Those of a node loader have none."""

    negatives: int = 0
    ends: tuple[str, ...] = ()  # the ids of the links' node types


@dataclass(frozen=True)
class Padding:
    schema: Schema
    nodes: dict[str, Array]  # by type id: the slots of each hop, with its spare
    edges: dict[str, Array]
    inputs: int  # slots for the inputs, with a spare
    links: dict[str, _LinkSlots]  # by the id under which a block describes the inputs

    @classmethod
    def of(cls, pad: Any, recipe: GraphRecipe, batch_size: int | None) -> "Padding":
        """From a loader's `pad`."""
        if not isinstance(recipe, NodeRecipe | LinkRecipe):
            raise ValueError("'pad' needs fan-outs, which only node and link loaders have")
        schema, options = recipe.partitions.schema, recipe.options
        if batch_size is None:
            raise ValueError("'pad' needs a 'batch_size', not a 'batch_sampler'")
        seeds, links = _seed_slots(recipe, batch_size)
        if options.subgraph != "directional":
            raise ValueError(f"'pad' needs hops, which subgraph_type={options.subgraph!r} lacks")
        sizes = {} if pad is True else pad
        if not isinstance(sizes, Mapping) or not set(sizes) <= {"nodes", "edges"}:
            raise TypeError(f"'pad' must be True or a dict of 'nodes' and 'edges' (got {pad!r})")
        given_nodes = _by_type(sizes.get("nodes"), schema, schema.node_types, options.hops + 1)
        given_edges = _by_type(sizes.get("edges"), schema, schema.edge_types, options.hops)
        nodes = {t.id: [seeds.get(t.id, 0)] for t in schema.node_types}
        nodes |= {id_: own[:1] for id_, own in given_nodes.items()}
        edges: dict[str, list[int]] = {t.id: [] for t in schema.edge_types}
        for hop in range(options.hops):
            reach = dict.fromkeys(nodes, 0)
            for own in edges.values():
                own.append(0)
            for shown, edge_type in schema.followed(options.direction):
                (src, dst), fanout = schema.ends(shown.key), options.fanouts[edge_type.id][hop]
                if fanout < 0 and edge_type.id not in given_edges:
                    raise ValueError("'pad' needs the sizes of 'edges' when a fan-out is -1")
                given = given_edges.get(edge_type.id)
                most = given[hop] if given else fanout * nodes[dst.id][hop]
                edges[edge_type.id][-1] = most if given else edges[edge_type.id][-1] + most
                reach[src.id] += most
            for id_, own in nodes.items():
                own.append(given_nodes[id_][hop + 1] if id_ in given_nodes else reach[id_])
        if (total := sum(sum(own) for own in (nodes | edges).values())) > _MOST_SLOTS:
            raise ValueError(
                f"'pad' would give each batch {total:,} nodes and edges, and the limit is "
                f"{_MOST_SLOTS:,}. Pass tighter sizes."
            )
        return cls(
            schema,
            {id_: np.array(own) + 1 for id_, own in nodes.items()},
            {id_: np.array(own, np.int64) for id_, own in edges.items()},
            inputs=batch_size + 1,
            links=links,
        )

    def apply(self, block: Block) -> Block:
        batches = [
            self._pad({k: v.row(b) for k, v in block.items()}) for b in range(num_rows(block))
        ]
        return {key: Ragged.of([batch[key] for batch in batches]) for key in batches[0]}

    def _pad(self, batch: dict[tuple[str, str], Array]) -> dict[tuple[str, str], Array]:
        out, moved, spares = {}, {}, {}
        for node_type in self.schema.node_types:
            id_, slots = node_type.id, self.nodes[node_type.id]
            places = _places(batch[id_, "num_sampled_nodes"], slots, 1, node_type.key, "nodes")
            moved[id_], spares[id_] = places, np.cumsum(slots) - 1
            out[id_, "num_sampled_nodes"] = slots
            out[id_, "node_mask"] = _spread(np.True_, places, slots.sum(), False)
            for name, filler in (("n_id", -1), ("batch", self.inputs - 1)):
                if (id_, name) in batch:
                    out[id_, name] = _spread(batch[id_, name], places, slots.sum(), filler)
        for edge_type in self.schema.edge_types:
            id_, slots = edge_type.id, self.edges[edge_type.id]
            places = _places(batch[id_, "num_sampled_edges"], slots, 0, edge_type.key, "edges")
            src, dst = (t.id for t in self.schema.ends(edge_type.key))
            edge_index = np.repeat([spares[src][1:], spares[dst][:-1]], slots, axis=1)
            row, col = batch[id_, "edge_index"].reshape(2, -1)
            edge_index[0, places], edge_index[1, places] = moved[src][row], moved[dst][col]
            out[id_, "edge_index"], out[id_, "num_sampled_edges"] = edge_index.ravel(), slots
            out[id_, "e_id"] = _spread(batch[id_, "e_id"], places, slots.sum(), -1)
            out[id_, "edge_mask"] = _spread(np.True_, places, slots.sum(), False)
        for seeds_id, (negatives, ends) in self.links.items():
            seeds = {name: values for (id_, name), values in batch.items() if id_ == seeds_id}
            padded = self._pad_seeds(seeds, negatives, [spares[end][0] for end in ends])
            out |= {(seeds_id, name): values for name, values in padded.items()}
        return out

    def _pad_seeds(
        self, seeds: dict[str, Array], negatives: int, spares: list[int]
    ) -> dict[str, Array]:
        """Seeds keep their places, and padded links join the spare seeds."""
        pairs = self.inputs + negatives
        out = {"input_mask": np.arange(self.inputs) < len(seeds["input_id"])}
        if (index := seeds.get("edge_label_index")) is not None:
            ends = index.reshape(2, -1)
            out["edge_label_index"] = np.concatenate(
                [_fill(e, pairs, s) for e, s in zip(ends, spares)]
            )
            out["edge_label_mask"] = np.arange(pairs) < ends.shape[1]
        for name, values in seeds.items():
            filler = {"input_id": -1}.get(name, 0)
            size = self.inputs if index is None or name == "input_id" else pairs
            if name in ("src_index", "dst_pos_index", "dst_neg_index"):
                filler = spares[name != "src_index"]
            if index is None and name in ("dst_neg_index", "neg_mask"):
                size = negatives
            if name not in out:
                out[name] = _fill(values, size, filler)
        return out


def _seed_slots(
    recipe: NodeRecipe | LinkRecipe, batch_size: int
) -> tuple[Mapping[str, int], dict[str, _LinkSlots]]:
    """A batch's most seeds of each node type, and the slots for each type of its inputs."""
    if isinstance(recipe, NodeRecipe):
        types = (inputs.node_type.id for inputs in recipe.inputs.values())
        return dict.fromkeys(types, batch_size), dict.fromkeys(recipe.inputs, _LinkSlots())
    most, links = Counter[str](), {}
    for id_, task in recipe.tasks.items():
        negatives, (src, dst) = math.ceil(batch_size * task.amount), task.inputs.ends
        seeds = Counter({src: batch_size if task.triplet else batch_size + negatives})
        seeds[dst] += batch_size + negatives
        most |= seeds
        if task.triplet:
            negatives += int(task.amount)  # those of the spare input
        links[id_] = _LinkSlots(negatives, (src, dst))
    rounded_up = 2 * (len(recipe.tasks) - 1)  # each further type's last negative, with two ends
    return {id_: count + rounded_up for id_, count in most.items()}, links


def _by_type(sizes: Any, schema: Schema, tables: Sequence[Any], hops: int) -> dict[str, list[int]]:
    if sizes is None:
        return {}
    named = sizes if isinstance(sizes, Mapping) else {table.key: sizes for table in tables}
    for own in named.values():
        if not isinstance(own, Sequence) or len(own) != hops:
            raise ValueError(f"'pad' needs a list of {hops} sizes here (got {own!r})")
    return {schema.table(k).id: [checked_count(n, "pad") for n in own] for k, own in named.items()}


def _places(counts: Array, slots: Array, spare: int, key: Any, what: str) -> Array:
    """Where each real node or edge goes."""
    if (over := np.flatnonzero(counts > slots - spare)).size:
        hop = over[0]
        raise ValueError(
            f"A batch has {counts[hop]} {what} of type {key!r} at index {hop} of "
            f"num_sampled_{what}, but 'pad' allows {slots[hop] - spare}"
        )
    return np.arange(counts.sum()) + np.repeat(offsets(slots)[:-1] - offsets(counts)[:-1], counts)


def _spread(values: Any, places: Array, size: int, filler: int) -> Array:
    out = np.full(size, filler, values.dtype)
    out[places] = values
    return out


def _fill(values: Array, size: int, filler: int) -> Array:
    out = np.full((size, *values.shape[1:]), filler, values.dtype)
    out[: len(values)] = values
    return out
