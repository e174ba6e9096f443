"""What batches carry besides the sample: rows to gather, rows to index, and constants."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from raysample.batch.sparse import csr
from raysample.batch.tensors import queued_copy, zeroed
from raysample.kernels.jit import Array
from raysample.sampling.attributes import Attributes, Lookup
from raysample.store.schema import Schema, Table

_LOOKS = 61  # a prime, so that the places looked at spread over a matrix's columns


class Foreign(NamedTuple):
    """Rows that only their owner can index: on a GPU, with gradients, in a `TensorFrame`, ..."""

    values: Any
    axis: int = 0

    def take(self, ids: Tensor) -> Any:
        values = self.values
        if isinstance(values, Tensor):
            return values.index_select(self.axis, queued_copy(ids, values.device))
        if isinstance(values, list | tuple):
            return [values[i] for i in ids.tolist()]
        if isinstance(values, np.ndarray):
            rows = values.take(ids.numpy(), self.axis)
            return torch.from_numpy(rows) if rows.dtype.kind in "biufc" else rows.tolist()
        return values[ids]


class Watched:
    """An attribute that a user may change in place, after its rows were gathered ahead.

    torch counts a tensor's changes, but not those through NumPy or `.data`, so some values are
    compared too.
    """

    def __init__(self, values: Tensor | Array, memory: Array) -> None:
        flat = memory.reshape(-1)
        self.values, self._some = values, flat[:: len(flat) // _LOOKS + 1]
        self._is_counted = isinstance(values, Tensor) and not values.is_inference()
        self._seen: tuple[int, bytes] | None = self._look()

    def _look(self) -> tuple[int, bytes]:
        # torch has no public name for the count.
        return self.values._version if self._is_counted else 0, self._some.tobytes()  # type: ignore[union-attr]

    def has_changed(self) -> bool:
        """Once true, it stays so, even if the old values come back."""
        if self._seen is not None and self._seen != self._look():
            self._seen = None
        return self._seen is None


@dataclass(frozen=True)
class Payload:
    schema: Schema
    attributes: Attributes
    template: Any  # a `Data` or `HeteroData` with the attributes that have no rows
    foreign: dict[tuple[str, str], Foreign] = field(default_factory=dict)  # by table id and name
    adjacency: dict[str, Any] = field(default_factory=dict)  # the `adj_t` of types that have one
    with_edge_index: frozenset[str] = frozenset()  # the types that have that beside their `adj_t`
    edge_devices: dict[str, torch.device] = field(default_factory=dict)  # if not the CPU
    watch: dict[tuple[str, str], Watched] = field(default_factory=dict)  # the user's own memory

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"watch": {}}  # nobody changes a copy

    def as_of_now(self) -> "Payload":
        """What has changed since the payload was made becomes foreign, to be read afresh."""
        changed = {key: Foreign(one.values) for key, one in self.watch.items() if one.has_changed()}
        return replace(self, foreign=self.foreign | changed) if changed else self

    def select(self, keep: Callable[[Table, str], bool]) -> "Payload":
        """With only some of the attributes that have rows."""
        tables = {table.id: table for table in self.attributes.tables}
        kept = tuple(
            msgspec.structs.replace(t, columns={n: c for n, c in t.columns.items() if keep(t, n)})
            for t in tables.values()
        )
        foreign = {key: own for key, own in self.foreign.items() if keep(tables[key[0]], key[1])}
        watch = {key: one for key, one in self.watch.items() if keep(tables[key[0]], key[1])}
        attributes = replace(self.attributes, tables=kept)
        return replace(self, attributes=attributes, foreign=foreign, watch=watch)

    def names(self, table: Table) -> list[str]:
        own = next(t for t in self.attributes.tables if t.id == table.id)
        return [*own.columns, *(name for id_, name in self.foreign if id_ == table.id)]

    def only(self, attrs: Any) -> "Payload":
        """Apply a loader's `attrs`: names, or names by type, where other types keep none."""
        if attrs is None:
            return self
        schema, chosen = self.schema, dict[str, set[str]]()
        for key, names in attrs.items() if isinstance(attrs, Mapping) else [(None, attrs)]:
            names = [names] if isinstance(names, str) else names
            if not isinstance(names, Collection):
                raise TypeError(f"'attrs' must hold names of attributes (got {attrs!r})")
            tables = schema.tables if key is None else [schema.table(key)]
            known = {name for table in tables for name in self.names(table)}
            if unknown := [name for name in names if name not in known]:
                raise ValueError(f"'attrs' names {unknown}, but the attributes are {sorted(known)}")
            chosen |= {table.id: set(names) for table in tables}
        return self.select(lambda table, name: name in chosen.get(table.id, ()))

    def index(self, table: Table, name: str, ids: Tensor, sent: Tensor | None = None) -> Any:
        """Rows of a foreign attribute, as the view shows them. `sent` holds the ids on the batch's
        device; to copy them there now would make the trainer wait for its last step."""
        foreign = self.foreign[table.id, name]
        lookup = Lookup.of(table, ids.numpy(), self.attributes.view_of(table, name))
        if lookup.view is None and lookup.blank is None:
            place = getattr(foreign.values, "device", None)
            return foreign.take(sent if sent is not None and sent.device == place else ids)
        if isinstance(values := foreign.values, Tensor) and not table.count:  # all are padding
            shape = list(values.shape)
            shape[foreign.axis] = len(ids)
            return values.new_zeros(shape)
        rows = foreign.take(torch.from_numpy(lookup.origins[-1]))
        if not isinstance(rows, Tensor):
            if lookup.view:
                raise TypeError(f"A view cannot change '{name}', which is not a tensor")
            if isinstance(rows, list):  # padding, or an edge that a recipe made up
                return [row if id_ >= 0 else None for row, id_ in zip(rows, ids.tolist())]
            return rows
        for kept in _masks(table, lookup, rows.movedim(foreign.axis, 0).shape):
            erased = torch.from_numpy(~kept).movedim(0, foreign.axis)
            rows = zeroed(rows, queued_copy(erased, rows.device))
        return rows


def _masks(table: Table, lookup: Lookup, shape: tuple[int, ...]) -> Iterator[Array]:
    """What padding and a view keep of some rows. Each mask is as small as broadcasting allows."""
    drops_values = lookup.view is not None and lookup.view.has("feat_dropout")
    kept = np.ones(shape if drops_values else (shape[0], *[1] * len(shape[1:])), np.bool_)
    lookup.erase(table, slice(None), kept)
    yield kept
    if (columns := lookup.kept(table, shape[1:])) is not None:
        yield columns.reshape(1, *shape[1:])


def sampled_adjacency(whole: Any, edge_index: Tensor, e_id: Any, size: tuple[int, int]) -> Any:
    """A batch's `adj_t`, of the same kind as the graph's."""
    is_torch = isinstance(whole, Tensor)
    values = whole.values() if is_torch else whole.storage.value()
    device = whole.device if is_torch else whole.device()
    col, row = queued_copy(edge_index, device)
    values = None if values is None or e_id is None else values[queued_copy(e_id, device)]
    if not is_torch:
        return SparseTensor(row=row, col=col, value=values, sparse_sizes=size, trust_data=True)
    values = torch.ones(len(row), device=device) if values is None else values
    return csr(row, col, values, size)
