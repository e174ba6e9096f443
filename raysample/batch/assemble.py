"""From blocks of samples to PyG batches."""

import copy
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from raysample.batch.device import Device
from raysample.batch.padding import Padding
from raysample.batch.payload import Payload, sampled_adjacency
from raysample.batch.tensors import as_tensor
from raysample.kernels import buffers
from raysample.kernels.ragged import Ragged
from raysample.sampling import attributes
from raysample.sampling.attributes import Fetched, id_field
from raysample.sampling.block import SEEDS, Block, num_batches, slice_block
from raysample.store.schema import ARROW, Column, Table

# One batch's fields, by table id.
Fields = dict[str, dict[str, Any]]

COUNTS = ("num_sampled_nodes", "num_sampled_edges")
_PAIRS = ("edge_index", "edge_label_index")


@dataclass(frozen=True)
class SeedLayout:
    """Where PyG keeps the fields that describe the seeds, and their form."""

    home: Any  # the node or edge type of the inputs
    elsewhere: dict[str, tuple[str, ...]] = field(default_factory=dict)  # node types, by field
    columns: dict[str, Column] = field(default_factory=dict)  # for fields that are not plain
    replaced: tuple[str, ...] = ()  # attributes of the home that batches must not carry


class Prepared(NamedTuple):
    """A block whose attribute rows are within reach."""

    block: Block
    fetched: list[Fetched]
    parts: tuple[Any, ...] = ()  # one for each augmented view


class Assembler(Protocol):
    """Three stages. The first two run on a loader's threads, the last on the trainer's."""

    @property
    def payloads(self) -> list[Payload]: ...

    def size(self, block: Block) -> int:
        """About how many bytes the block's batches will take."""

    def prepare(self, block: Block) -> Prepared: ...

    def assemble(self, prepared: Prepared, start: int, stop: int) -> list[Any]: ...

    def finish(self, assembled: Any) -> Any: ...


def as_field(name: str, values: Any, column: Column | None = None) -> Any:
    """One batch's row of a block as PyG holds it. A tensor shares the block's memory."""
    if name in COUNTS or (column and column.dtype == ARROW):
        return values.tolist()
    if column:
        return as_tensor(values, column)
    return torch.from_numpy(values.reshape(2, -1) if name in _PAIRS else values)


def split_fields(block: Block, columns: dict[tuple[str, str], Column]) -> list[Fields]:
    ids = dict.fromkeys(id_ for id_, _ in block)
    batches: list[Fields] = [{id_: {} for id_ in ids} for _ in range(num_batches(block))]
    for (id_, name), (values, ptr) in block.items():
        column = columns.get((id_, name))
        for fields, (start, stop) in zip(batches, pairwise(ptr.tolist())):
            fields[id_][name] = as_field(name, values[start:stop], column)
    return batches


@dataclass(frozen=True)
class DataAssembler:
    """Makes `Data` and `HeteroData`."""

    payload: Payload
    layout: SeedLayout
    device: Device = field(default_factory=Device)
    padding: Padding | None = None

    @property
    def payloads(self) -> list[Payload]:
        return [self.payload]

    def size(self, block: Block) -> int:
        stored = self.payload.attributes
        if self.padding:
            slots = {
                id_: int(own.sum())
                for id_, own in (self.padding.nodes | self.padding.edges).items()
            }
            return (24 * sum(slots.values()) + stored.size(slots)) * num_batches(block)
        counts = {
            id_: len(own.values) for (id_, name), own in block.items() if name in ("n_id", "e_id")
        }
        return 8 * sum(len(own.values) for own in block.values()) + stored.size(counts)

    def prepare(self, block: Block) -> Prepared:
        stored = {(t.id, name) for t in self.payload.attributes.tables for name in t.columns}
        carried = {key for key in block if key in stored and key[1] not in _SAMPLED}
        if self.padding:  # which reads anew what the rows carry, with zeros for the padding
            block = {key: own for key, own in block.items() if key not in carried}
            if form := self.layout.columns.get("edge_label"):
                block[SEEDS, "edge_label"] = block[SEEDS, "edge_label"].with_shape(form.shape)
            block = self.padding.apply(block)
            carried = set()
        return Prepared(block, self.payload.attributes.fetch(block, carried))

    def assemble(self, prepared: Prepared, start: int, stop: int) -> list[Any]:
        block = prepared.block
        if stop - start < num_batches(block):
            block = slice_block(block, start, stop)
        tables = self.payload.attributes.tables
        columns = {(t.id, name): column for t in tables for name, column in t.columns.items()}
        rows = attributes.take(prepared.fetched, start, stop, self.device.allocate)
        # As in PyG, a graph's own `n_id` or `e_id` stands, and its `batch` does not.
        rows = {key: own for key, own in rows.items() if key[1] not in _OURS}
        forms = {key: own for key, own in columns.items() if key in rows or key[1] not in _SAMPLED}
        forms |= {(SEEDS, name): column for name, column in self.layout.columns.items()}
        batches = split_fields(block | rows, forms)
        for fields in batches:
            seeds = fields.setdefault(SEEDS, {})
            if isinstance(self.layout.home, str) and "input_id" in seeds:
                real = seeds.get("input_mask")
                seeds["batch_size"] = len(seeds["input_id"]) if real is None else int(real.sum())
        self.device.send(store for fields in batches for store in fields.values())
        return list(zip(batches, self._for_trainer(block)))

    def _for_trainer(self, block: Block) -> list[Fields]:
        """The ids with which `finish` indexes, which stay on the host."""
        ids = {id_ for id_, _ in (*self.payload.foreign, *self.payload.watch)}
        ids |= {t.id for t in self.payload.schema.tables if self.payload.adjacency}
        if not ids:
            return [{}] * num_batches(block)
        own = {key: v for key, v in block.items() if key[0] in ids and key[1] in ("n_id", "e_id")}
        return split_fields(own, {}) if own else [{}] * num_batches(block)

    def fields(self, assembled: tuple[Fields, Fields]) -> Fields:
        """Add what only the trainer's thread may index, under its autograd mode and stream."""
        (fields, ids), payload, target = assembled, self.payload.as_of_now(), self.device.target
        self.device.receive(fields.values())
        if payload.foreign:
            tables: dict[str, Table] = {table.id: table for table in payload.schema.tables}
            sent = {id_: fields[id_].get(id_field(table)) for id_, table in tables.items()}
            for id_, name in payload.foreign:
                own = ids.get(id_, {}).get(field_name := id_field(tables[id_]))
                if own is not None and name not in _OURS:
                    is_ours = field_name not in payload.names(tables[id_])
                    rows = payload.index(tables[id_], name, own, sent[id_] if is_ours else None)
                    fields[id_][name] = rows.to(target) if target and hasattr(rows, "to") else rows
        for id_, device in payload.edge_devices.items():
            fields[id_]["edge_index"] = fields[id_]["edge_index"].to(target or device)
        for edge_type in payload.schema.edge_types if payload.adjacency else ():
            if (whole := payload.adjacency.get(edge_type.id)) is not None:
                src, dst = (len(ids[t.id]["n_id"]) for t in payload.schema.ends(edge_type.key))
                store, e_id = fields[edge_type.id], ids.get(edge_type.id, {}).get("e_id")
                adj_t = sampled_adjacency(whole, store["edge_index"], e_id, (dst, src))
                if edge_type.id not in payload.edge_devices:
                    del store["edge_index"]
                store["adj_t"] = adj_t.to(target) if target else adj_t
        return fields

    def finish(self, assembled: tuple[Fields, Fields]) -> Any:
        fields, schema, layout = self.fields(assembled), self.payload.schema, self.layout
        data = copy.copy(self.payload.template)

        def store_of(key: Any) -> dict[str, Any]:
            mapping: dict[str, Any] = (data[key] if schema.heterogeneous else data._store)._mapping
            return mapping

        for table in schema.tables:
            store, own = store_of(table.key), fields[table.id]
            store.update(own)
            if "num_nodes" in store and "n_id" in own:
                store["num_nodes"] = len(own["n_id"])
        for name in layout.replaced:
            store_of(layout.home).pop(name, None)
        for name, value in fields[SEEDS].items():
            for key in layout.elsewhere.get(name, (layout.home,)):
                store_of(key)[name] = value
        return data


_OURS = frozenset({"batch", "edge_index", *COUNTS})
_SAMPLED = _OURS | {"n_id", "e_id"}


def widened(block: Block) -> Block:
    """A block that came as Arrow rows, in memory that batches may own: int64 ids, all writable."""
    out = {}
    for key, (values, ptr) in block.items():
        if isinstance(values, np.ndarray):
            is_ids = key[1] in _SAMPLED or key[1] in _PAIRS
            own = buffers.empty(values.shape, np.int64 if is_ids else values.dtype)
            np.copyto(own, values, casting="unsafe")
            values = own
        out[key] = Ragged(values, ptr)
    return out
