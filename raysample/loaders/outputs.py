"""One mini-batch as PyG's `SamplerOutput` or `HeteroSamplerOutput`, and back."""

from typing import Any

import numpy as np
import torch
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from raysample.batch.assemble import SeedLayout, as_field
from raysample.batch.tensors import as_bits, as_numbers
from raysample.kernels.ragged import Ragged
from raysample.sampling.block import SEEDS, Block
from raysample.store.checks import checked_ids
from raysample.store.schema import Schema

_NODE_FIELDS = {"node": "n_id", "batch": "batch", "num_sampled_nodes": "num_sampled_nodes"}
_EDGE_FIELDS = {"edge": "e_id", "num_sampled_edges": "num_sampled_edges"}
_PARTS = {name: part for part, name in (_NODE_FIELDS | _EDGE_FIELDS).items()}


def metadata_names(block: Block) -> tuple[str, ...]:
    """The fields of PyG's `metadata`, in its order. `neg_mask` follows them."""
    names: tuple[str, ...] = ("input_id", "seed_time")
    if (SEEDS, "src_index") in block:
        names = "input_id", "src_index", "dst_pos_index", "dst_neg_index", "seed_time"
    elif (SEEDS, "edge_label_index") in block:
        names = "input_id", "edge_label_index", "edge_label", "edge_label_time"
    return names + ("neg_mask",) * ((SEEDS, "neg_mask") in block)


def as_output(block: Block, schema: Schema, layout: SeedLayout) -> Any:
    parts: dict[str, dict[Any, Any]] = {"node": {}, "row": {}, "col": {}, "edge": {}}
    keys, seeds = {table.id: table.key for table in schema.tables}, {}
    for (id_, name), (values, _) in block.items():
        if id_ == SEEDS:
            seeds[name] = as_field(name, values, layout.columns.get(name))
        elif name == "edge_index":
            key, half = keys[id_], len(values) // 2
            parts["row"][key] = torch.from_numpy(values[:half])
            parts["col"][key] = torch.from_numpy(values[half:])
            parts["edge"].setdefault(key)
        elif name in _PARTS:  # and not an attribute that rows carried
            parts.setdefault(_PARTS[name], {})[keys[id_]] = as_field(name, values)
    metadata = tuple(map(seeds.get, metadata_names(block)))
    if schema.heterogeneous:
        return HeteroSamplerOutput(**parts, metadata=metadata)
    return SamplerOutput(
        **{part: own.popitem()[1] for part, own in parts.items()}, metadata=metadata
    )


def as_block(output: Any, schema: Schema, names: tuple[str, ...]) -> Block:
    """What a user's transform returned. `names` are those of the metadata."""
    if not isinstance(output, HeteroSamplerOutput if schema.heterogeneous else SamplerOutput):
        raise TypeError(f"'transform_sampler_output' returned an invalid type: '{type(output)}'")
    found = {(SEEDS, n): as_bits(v) for n, v in zip(names, output.metadata) if v is not None}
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
    return {key: Ragged(values, np.array([0, len(values)])) for key, values in flat.items()}
