"""From blocks of samples to PyG batches."""

import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import torch

from raysample.batch.device import Device
from raysample.batch.padding import Padding
from raysample.batch.payload import Payload, sampled_adjacency
from raysample.batch.tensors import as_tensor
from raysample.batch.widening import as_stored, is_narrow, widened
from raysample.kernels.ragged import num_rows, slice_rows
from raysample.pipeline.threads import Prepared, Unfinished
from raysample.sampling import attributes
from raysample.sampling.around_links import LinkRecipe, LinkTask
from raysample.sampling.attributes import Fetched, id_field
from raysample.sampling.block import SEEDS, Block
from raysample.sampling.recipes import GraphRecipe
from raysample.sampling.views import ViewRecipe
from raysample.store.capacity import MEMORY, TooLargeError
from raysample.store.schema import ARROW, Column, Table

# One batch's fields, by table id.
Fields = dict[str, dict[str, Any]]

COUNTS = ("num_sampled_nodes", "num_sampled_edges")
_PAIRS = ("edge_index", "edge_label_index")
_OURS = frozenset({"batch", "edge_index", *COUNTS})
_SAMPLED = _OURS | {"n_id", "e_id"}


@dataclass(frozen=True)
class SeedLayout:
    """Where PyG keeps the fields that describe the seeds, and their form."""

    home: Any  # the node or edge type of the inputs
    elsewhere: dict[str, tuple[str, ...]] = field(default_factory=dict)  # node types, by field
    columns: dict[str, Column] = field(default_factory=dict)  # for fields that are not plain
    replaced: tuple[str, ...] = ()  # attributes of the home that batches must not carry


def seed_layouts(recipe: GraphRecipe) -> dict[str, SeedLayout]:
    """By the id under which a block holds the fields."""
    if isinstance(recipe, ViewRecipe):
        return {}
    if isinstance(recipe, LinkRecipe):
        return {id_: _link_layout(task, id_ != SEEDS) for id_, task in recipe.tasks.items()}
    return {id_: SeedLayout(inputs.node_type.key) for id_, inputs in recipe.inputs.items()}


def _link_layout(task: LinkTask, by_type: bool) -> SeedLayout:
    """Links that were given by type keep all fields with their own, since two may share an end."""
    key, labels = task.inputs.key, task.inputs.label_column
    replaced = ("edge_label_index", "edge_label", "edge_label_time")
    if not task.triplet:
        return SeedLayout(key, {}, {"edge_label": labels} if labels else {}, replaced)
    is_matrix = task.amount > 1 or task.inputs.given_negatives is not None
    (src, _, dst), shape = key, (int(task.amount),) if is_matrix else ()
    columns = {"dst_neg_index": Column("int64", shape), "neg_mask": Column("bool", shape)}
    elsewhere: dict[str, tuple[str, ...]] = {"src_index": (src,), "seed_time": (src, dst)}
    elsewhere |= dict.fromkeys(("dst_pos_index", "dst_neg_index", "neg_mask"), (dst,))
    return SeedLayout(key, {} if by_type else elsewhere, columns, replaced)


def as_field(name: str, values: Any, column: Column | None = None) -> Any:
    """One batch's row of a block as PyG holds it. A tensor shares the block's memory."""
    if name in COUNTS or (column and column.dtype == ARROW):
        return values.tolist()
    if column:
        return as_tensor(values, column)
    return torch.from_numpy(values.reshape(2, -1) if name in _PAIRS else values)


def split_fields(block: Block, columns: dict[tuple[str, str], Column]) -> list[Fields]:
    ids = dict.fromkeys(id_ for id_, _ in block)
    batches: list[Fields] = [{id_: {} for id_ in ids} for _ in range(num_rows(block))]
    for (id_, name), (values, ptr) in block.items():
        column = columns.get((id_, name))
        for fields, (start, stop) in zip(batches, pairwise(ptr.tolist())):
            fields[id_][name] = as_field(name, values[start:stop], column)
    return batches


@dataclass(frozen=True)
class DataAssembler:
    """Makes `Data` and `HeteroData`."""

    payload: Payload
    layouts: dict[str, SeedLayout]  # as `seed_layouts` gives them
    device: Device = field(default_factory=Device)
    padding: Padding | None = None

    def __post_init__(self) -> None:
        tables = self.payload.attributes.tables if self.padding else ()
        names = {name for table in tables for name in self.payload.names(table)}
        if taken := sorted(names & {"node_mask", "edge_mask"}):
            raise ValueError(
                f"'pad' sets {taken[0]!r}, which is also an attribute of the graph. Leave that "
                "out with 'attrs'."
            )

    def size(self, block: Block) -> int:
        stored = self.payload.attributes
        if self.padding:
            hops = self.padding.nodes | self.padding.edges
            slots = {id_: int(sizes.sum()) for id_, sizes in hops.items()}
            return (24 * sum(slots.values()) + stored.size(slots)) * num_rows(block)
        sizes = {key: len(rows.values) for key, rows in block.items()}
        counts = {id_: size for (id_, name), size in sizes.items() if name in ("n_id", "e_id")}
        return 8 * sum(sizes.values()) + stored.size(counts)

    def prepare(self, block: Block, epoch: int) -> Prepared:
        block, fetched = self.fetch(block)

        def assemble(start: int, stop: int) -> list[Unfinished]:
            return [partial(self._finish, *one) for one in self.gather(block, fetched, start, stop)]

        return Prepared(assemble, fetched)

    def fetch(self, block: Block) -> tuple[Block, list[Fetched]]:
        """Pad the block, and bring within reach the attributes that it does not carry."""
        if (size := self.size(block) // num_rows(block)) > MEMORY:
            raise TooLargeError(size, "'batch_size', 'num_neighbors' or 'pad', or give 'attrs'")
        stored = {(t.id, name) for t in self.payload.attributes.tables for name in t.columns}
        carried = {key for key in block if key in stored and key[1] not in _SAMPLED}
        if self.padding:  # which reads anew what the rows carry, with zeros for the padding
            block = self.padding.apply({k: rows for k, rows in block.items() if k not in carried})
            carried = set()
        return block, self.payload.attributes.fetch(block, carried)

    def gather(
        self, block: Block, fetched: list[Fetched], start: int, stop: int
    ) -> list[tuple[Fields, Fields]]:
        """Some batches' fields on their device, each with the ids that `complete` needs."""
        if stop - start < num_rows(block):
            block = slice_rows(block, start, stop)
        tables = self.payload.attributes.tables
        columns = {(t.id, name): column for t in tables for name, column in t.columns.items()}
        rows = attributes.take(fetched, start, stop, self.device.allocate, self.device.is_cuda)
        # As in PyG, a graph's own `n_id` or `e_id` stands, and its `batch` does not.
        rows = {key: values for key, values in rows.items() if key[1] not in _OURS}
        forms = {
            key: form for key, form in columns.items() if key in rows or key[1] not in _SAMPLED
        }
        narrow = {
            key
            for key, found in rows.items()
            if forms[key].narrow and is_narrow(found.values, forms[key])
        }
        forms |= {key: as_stored(forms[key]) for key in narrow}
        for id_, layout in self.layouts.items():
            forms |= {(id_, name): column for name, column in layout.columns.items()}
        batches = split_fields(block | rows, forms)
        of_nodes = [id_ for id_, layout in self.layouts.items() if isinstance(layout.home, str)]
        for seeds in (fields.get(id_, {}) for fields in batches for id_ in of_nodes):
            if "input_id" in seeds:
                real = seeds.get("input_mask")
                seeds["batch_size"] = len(seeds["input_id"]) if real is None else int(real.sum())

        def widen() -> None:
            for fields in batches:
                for id_, name in narrow:
                    fields[id_][name] = widened(fields[id_][name], columns[id_, name])

        self.device.send((store for fields in batches for store in fields.values()), widen)
        return list(zip(batches, self._for_trainer(block)))

    def _for_trainer(self, block: Block) -> list[Fields]:
        """The ids with which `complete` indexes, which stay on the host."""
        ids = {id_ for id_, _ in (*self.payload.foreign, *self.payload.watch)}
        ids |= {t.id for t in self.payload.schema.tables if self.payload.adjacency}
        kept = {key: v for key, v in block.items() if key[0] in ids and key[1] in ("n_id", "e_id")}
        return split_fields(kept, {}) if kept else [{}] * num_rows(block)

    def complete(self, fields: Fields, ids: Fields) -> Fields:
        """Add what only the trainer's thread may index, under its autograd mode and stream."""
        payload, target = self.payload.as_of_now(), self.device.target
        self.device.receive(fields.values())
        if payload.foreign:
            tables: dict[str, Table] = {table.id: table for table in payload.schema.tables}
            sent = {id_: fields[id_].get(id_field(table)) for id_, table in tables.items()}
            for id_, name in payload.foreign:
                wanted = ids.get(id_, {}).get(field_name := id_field(tables[id_]))
                if wanted is not None and name not in _OURS:
                    is_ours = field_name not in payload.names(tables[id_])
                    rows = payload.index(tables[id_], name, wanted, sent[id_] if is_ours else None)
                    fields[id_][name] = rows.to(target) if target and hasattr(rows, "to") else rows
        for id_, device in payload.edge_devices.items():
            fields[id_]["edge_index"] = fields[id_]["edge_index"].to(target or device)
        for edge_type in payload.schema.edge_types if payload.adjacency else ():
            if (whole := payload.adjacency.get(edge_type.id)) is not None:
                src, dst = (len(ids[t.id]["n_id"]) for t in payload.schema.ends(edge_type.key))
                store, e_id = fields[edge_type.id], ids.get(edge_type.id, {}).get("e_id")
                adj_t = sampled_adjacency(whole, store["edge_index"], e_id, (dst, src))
                if edge_type.id not in payload.with_edge_index:
                    del store["edge_index"]
                store["adj_t"] = adj_t.to(target) if target else adj_t
        return fields

    def _finish(self, fields: Fields, ids: Fields) -> Any:
        fields, schema = self.complete(fields, ids), self.payload.schema
        data = copy.copy(self.payload.template)

        def store_of(key: Any) -> dict[str, Any]:
            mapping: dict[str, Any] = (data[key] if schema.heterogeneous else data._store)._mapping
            return mapping

        for table in schema.tables:
            store = store_of(table.key)
            store.update(fields[table.id])
            if "num_nodes" in store and "n_id" in fields[table.id]:
                store["num_nodes"] = len(store["n_id"])
        for id_, layout in self.layouts.items():
            for name in layout.replaced:
                store_of(layout.home).pop(name, None)
            for name, value in fields.get(id_, {}).items():
                for key in layout.elsewhere.get(name, (layout.home,)):
                    store_of(key)[name] = value
        return data
