"""One mini-batch as PyG's `SamplerOutput` or `HeteroSamplerOutput`, and back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from raysample.batch.assemble import COUNTS, DataAssembler, SeedLayout, as_field
from raysample.batch.tensors import as_bits, as_numbers
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, slice_rows
from raysample.pipeline.threads import Prepared, Unfinished
from raysample.sampling.block import SEEDS, Block
from raysample.sampling.single import Single
from raysample.store.checks import checked_ids
from raysample.store.schema import Schema, Table

_Parts: TypeAlias = tuple[Any, ...]  # one type's fields of an output, in PyG's order

_NODE_FIELDS = {"node": "n_id", "batch": "batch", "num_sampled_nodes": "num_sampled_nodes"}
_EDGE_FIELDS = {"edge": "e_id", "num_sampled_edges": "num_sampled_edges"}


@dataclass(frozen=True)
class HookedAssembler:
    """Puts off all work to the trainer's thread, after the user's `transform_sampler_output`."""

    inner: DataAssembler
    hook: Callable[[Any], Any]

    def size(self, block: Block) -> int:
        return self.inner.size(block)

    def prepare(self, block: Block, epoch: int) -> Prepared:
        def assemble(start: int, stop: int) -> list[Unfinished]:
            return [partial(self._finish, slice_rows(block, b, b + 1)) for b in range(start, stop)]

        return Prepared(assemble)

    def _finish(self, sample: Block) -> Any:
        schema, layouts = self.inner.payload.schema, self.inner.layouts
        output = self.hook(as_output(sample, schema, metadata_of(sample, layouts)))
        block = as_block(output, schema, sample, layouts)
        (finish,) = self.inner.prepare(block, 0).assemble(0, 1)
        return finish()


def _metadata_names(block: Block, id_: str) -> tuple[str, ...]:
    """The fields of PyG's `metadata`, in its order. `neg_mask` follows them."""
    names: tuple[str, ...] = ("input_id", "seed_time")
    if (id_, "src_index") in block:
        names = "input_id", "src_index", "dst_pos_index", "dst_neg_index", "seed_time"
    elif (id_, "edge_label_index") in block:
        names = "input_id", "edge_label_index", "edge_label", "edge_label_time"
    return names + ("neg_mask",) * ((id_, "neg_mask") in block)


def metadata_of(block: Block, layouts: dict[str, SeedLayout]) -> Any:
    """PyG's tuple or, for inputs that were given by type, a dict with one for each."""

    def of_type(id_: str) -> tuple[Any, ...]:
        found = ((name, block.get((id_, name))) for name in _metadata_names(block, id_))
        columns = layouts[id_].columns
        return tuple(own and as_field(name, own.values, columns.get(name)) for name, own in found)

    if SEEDS in layouts:
        return of_type(SEEDS)
    return {layout.home: of_type(id_) for id_, layout in layouts.items()}


def as_output(block: Block, schema: Schema, metadata: Any) -> Any:
    """Its tensors share the block's memory."""

    def row(table: Table, name: str) -> Any:
        rows = block.get((table.id, name))
        return None if rows is None else rows.values.tolist() if name in COUNTS else rows.values

    nodes = [
        _node_parts(row(t, "n_id"), row(t, "num_sampled_nodes"), row(t, "batch"))
        for t in schema.node_types
    ]
    edges = [
        _edge_parts(row(t, "edge_index"), row(t, "e_id"), row(t, "num_sampled_edges"))
        for t in schema.edge_types
    ]
    return _output(schema, nodes, edges, metadata)


def single_output(single: Single, schema: Schema, metadata: Any) -> Any:
    nodes = [_node_parts(*arrays) for arrays in single.nodes]
    return _output(schema, nodes, [_edge_parts(*arrays) for arrays in single.edges], metadata)


def _node_parts(n_id: Array, counts: list[int] | None, batch: Array | None = None) -> _Parts:
    return torch.from_numpy(n_id), None if batch is None else torch.from_numpy(batch), counts


def _edge_parts(ends: Array, e_id: Array | None, counts: list[int] | None) -> _Parts:
    half = len(ends) // 2
    row, col = torch.from_numpy(ends[:half]), torch.from_numpy(ends[half:])
    return row, col, None if e_id is None else torch.from_numpy(e_id), counts


def _output(schema: Schema, nodes: list[_Parts], edges: list[_Parts], metadata: Any) -> Any:
    if not schema.heterogeneous:
        (node, batch, node_counts), (row, col, edge, edge_counts) = nodes[0], edges[0]
        return SamplerOutput(
            node, row, col, edge, batch, node_counts, edge_counts, metadata=metadata
        )
    node, batch, node_counts = _by_type(schema.node_types, nodes, 3)
    row, col, edge, edge_counts = _by_type(schema.edge_types, edges, 4)
    optional = (
        by_key if any(part is not None for part in by_key.values()) else None
        for by_key in (batch, node_counts, edge_counts)
    )
    return HeteroSamplerOutput(node, row, col, edge, *optional, metadata=metadata)


def _by_type(tables: Any, parts: list[_Parts], count: int) -> list[dict[Any, Any]]:
    return [{table.key: some[i] for table, some in zip(tables, parts)} for i in range(count)]


def as_block(output: Any, schema: Schema, sample: Block, layouts: dict[str, SeedLayout]) -> Block:
    """What a user's transform returned for `sample`."""
    if not isinstance(output, HeteroSamplerOutput if schema.heterogeneous else SamplerOutput):
        raise TypeError(f"'transform_sampler_output' returned an invalid type: '{type(output)}'")
    found: dict[tuple[str, str], Array] = {}
    for id_, layout in layouts.items():
        metadata = output.metadata if id_ == SEEDS else output.metadata[layout.home]
        named = zip(_metadata_names(sample, id_), metadata)
        found |= {(id_, name): as_bits(value) for name, value in named if value is not None}
    for table in schema.tables:

        def part(name: str, key: Any = table.key) -> Any:
            value = getattr(output, name)
            return value.get(key) if isinstance(value, dict) else value

        is_node = isinstance(table.key, str)
        for own, name in (_NODE_FIELDS if is_node else _EDGE_FIELDS).items():
            if (value := part(own)) is not None or own == "node":
                values = as_numbers(() if value is None else value).astype(np.int64)
                if own in ("node", "edge"):
                    checked_ids(values, table.count, f"{own} of transform_sampler_output")
                found[table.id, name] = values
        if not is_node:
            ends = [part("row"), part("col")]
            edges = torch.empty(0) if ends[0] is None else torch.stack(ends)
            found[table.id, "edge_index"] = as_numbers(edges).astype(np.int64)
    flat = {
        key: v.ravel() if key[1].endswith("_index") or v.dtype == np.bool_ else v
        for key, v in found.items()
    }
    return {key: Ragged.of_row(values) for key, values in flat.items()}
