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

from raysample.kernels import buffers
from raysample.kernels.jit import Array
from raysample.kernels.padding import move_positions, pad_runs
from raysample.kernels.ragged import Ragged, num_rows, offsets
from raysample.sampling.around_links import LinkRecipe
from raysample.sampling.around_nodes import NodeRecipe
from raysample.sampling.block import Block
from raysample.sampling.recipes import GraphRecipe
from raysample.store.checks import checked_count
from raysample.store.schema import EdgeType, NodeType, Schema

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
        padded = Block()
        for node_type in self.schema.node_types:
            padded |= self._pad_nodes(block, node_type)
        for edge_type in self.schema.edge_types:
            padded |= self._pad_edges(block, edge_type)
        for seeds_id, (negatives, ends) in self.links.items():
            fields = {name: rows for (id_, name), rows in block.items() if id_ == seeds_id}
            spares = [self._spares(end)[0] for end in ends]
            batches = [
                self._pad_seeds(
                    {name: rows.row(b) for name, rows in fields.items()}, negatives, spares
                )
                for b in range(num_rows(block))
            ]
            for name in batches[0]:
                padded[seeds_id, name] = Ragged.of([batch[name] for batch in batches])
        return padded

    def _spares(self, node_type_id: str) -> Array:
        """The position of each hop's spare node."""
        spares: Array = self.nodes[node_type_id].cumsum() - 1
        return spares

    def _pad_nodes(self, block: Block, node_type: NodeType) -> Block:
        id_, slots = node_type.id, self.nodes[node_type.id]
        counts = _counts(block, node_type)
        _check_fits(counts, slots - 1, node_type, "nodes")
        n_id = _padded(block[id_, "n_id"].values, counts, slots, -1)
        fields = {
            "num_sampled_nodes": np.tile(slots, (len(counts), 1)),
            "node_mask": n_id >= 0,
            "n_id": n_id,
        }
        if (id_, "batch") in block:
            fields["batch"] = _padded(block[id_, "batch"].values, counts, slots, self.inputs - 1)
        return {(id_, name): Ragged.of_matrix(matrix) for name, matrix in fields.items()}

    def _pad_edges(self, block: Block, edge_type: EdgeType) -> Block:
        id_, slots = edge_type.id, self.edges[edge_type.id]
        counts = _counts(block, edge_type)
        _check_fits(counts, slots, edge_type, "edges")
        src, dst = self.schema.ends(edge_type.key)
        spares = np.concatenate([self._spares(src.id)[1:], self._spares(dst.id)[:-1]])
        ends = self._moved_ends(block, edge_type)
        e_id = _padded(block[id_, "e_id"].values, counts, slots, -1)
        fields = {
            # A row has the runs of its sources, and then those of its destinations.
            "edge_index": _padded(ends, np.tile(counts, 2), np.tile(slots, 2), spares),
            "num_sampled_edges": np.tile(slots, (len(counts), 1)),
            "e_id": e_id,
            "edge_mask": e_id >= 0,
        }
        return {(id_, name): Ragged.of_matrix(matrix) for name, matrix in fields.items()}

    def _moved_ends(self, block: Block, edge_type: EdgeType) -> Array:
        """The values of `edge_index`, as positions among the padded nodes."""
        ends = self.schema.ends(edge_type.key)
        counts = np.stack([_counts(block, end) for end in ends], 1)  # [batches, 2, hops + 1]
        gaps = np.stack([self.nodes[end.id] for end in ends]) - counts
        positions = block[edge_type.id, "edge_index"].values
        ptr = offsets(block[edge_type.id, "e_id"].sizes.repeat(2))
        moved, shape = buffers.empty(len(positions), np.int64), (len(ptr) - 1, -1)
        move_positions(positions, ptr, counts.reshape(shape), gaps.reshape(shape), moved)
        return moved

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


def _counts(block: Block, table: NodeType | EdgeType) -> Array:
    """int64 [batches, runs]: the real nodes or edges of each hop."""
    name = "num_sampled_nodes" if isinstance(table, NodeType) else "num_sampled_edges"
    values, ptr = block[table.id, name]
    return values.astype(np.int64).reshape(len(ptr) - 1, ptr[1])


def _check_fits(counts: Array, room: Array, table: NodeType | EdgeType, what: str) -> None:
    if (is_over := counts > room).any():
        batch, hop = np.argwhere(is_over)[0]
        raise ValueError(
            f"A batch has {counts[batch, hop]} {what} of type {table.key!r} at index {hop} of "
            f"num_sampled_{what}, but 'pad' allows {room[hop]}"
        )


def _padded(values: Array, counts: Array, slots: Array, filler: int | Array) -> Array:
    """[batches, all slots]. The filler may differ from run to run."""
    out = buffers.empty((len(counts), int(slots.sum())), values.dtype)
    pad_runs(values, counts, slots, np.full(len(slots), filler), out.reshape(-1))
    return out


def _fill(values: Array, size: int, filler: int) -> Array:
    out = np.full((size, *values.shape[1:]), filler, values.dtype)
    out[: len(values)] = values
    return out
