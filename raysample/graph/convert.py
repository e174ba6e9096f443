"""A PyG object's edges, times and weights as partitions in CSC form."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from raysample.batch.tensors import as_numbers, dtype_name
from raysample.graph import contents
from raysample.kernels import book
from raysample.kernels.jit import Array, default_threads
from raysample.store import times
from raysample.store.checks import checked_weights
from raysample.store.edges import EdgeList, build_columns
from raysample.store.schema import Schema, Times, narrowest_float
from raysample.store.tally import Tally, tally_node_times


def time_attrs(time_attr: Any) -> tuple[str, ...]:
    """The names in a `time_attr`: one, or one for the nodes and one for the edges."""
    names = () if time_attr is None or time_attr is False else time_attr
    names = (names,) if isinstance(names, str) else names
    if not isinstance(names, tuple | list) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"'time_attr' must be an attribute's name, or two (got {time_attr!r})")
    return tuple(names)


@dataclass(frozen=True)
class Topology:
    """All that sampling needs, checked, and by table id."""

    schema: Schema  # without columns, and without what `edges.complete` adds
    ends: dict[str, tuple[Array, Array]]
    keys: dict[str, Array]  # of the times
    weights: dict[str, Array]

    @classmethod
    def of(cls, data: Any, time_attr: Any, weight_attr: str | None) -> "Topology":
        schema, ends = contents.structure(data)
        if not isinstance(weight_attr, str | None):
            raise TypeError(f"'weight_attr' must be an attribute's name (got {weight_attr!r})")
        schema = replace(schema, weight_attr=weight_attr)
        found, keys, weights = contents.attributes(data, schema), {}, {}
        if names := time_attrs(time_attr):
            stamps = {t.id: own for name in names for t, own in _times(schema, found, name)}
            kind = times.common_kind(stamps.values(), names[0])
            keys = {id_: times.to_keys(own, kind, names[0]) for id_, own in stamps.items()}
            schema = replace(
                schema, times=Times(names, kind, float_dtype=_float_type(found, names))
            )
        for edge_type in schema.edge_types if weight_attr else ():
            rows, constants = found[edge_type.id]
            if weight_attr in rows or weight_attr in constants:
                values = (
                    contents.whole(rows[weight_attr])
                    if weight_attr in rows
                    else constants[weight_attr]
                )
                weights[edge_type.id] = checked_weights(
                    as_numbers(values), edge_type.count, weight_attr
                )
        if weight_attr and not weights:
            raise ValueError(f"'weight_attr' is {weight_attr!r}, which is no edge-level attribute")
        edge_types = (
            replace(
                t,
                own_time=t.id in keys,
                timed=t.id in keys or schema.ends(t.key)[0].id in keys,
                weighted=t.id in weights,
            )
            for t in schema.edge_types
        )
        node_types = tuple(replace(t, timed=t.id in keys) for t in schema.node_types)
        return cls(
            replace(schema, node_types=node_types, edge_types=tuple(edge_types)),
            ends,
            keys,
            weights,
        )

    def partitions(self, parts: int) -> Iterator[tuple[dict[str, Array], list[Tally]]]:
        """Each partition's arrays, one partition at a time."""
        schema, nothing = self.schema, np.empty(0, np.int64)
        shares = {id_: book.split(dst, parts) for id_, (_, dst) in self.ends.items() if parts > 1}
        for part in range(parts):
            arrays, tallies = {}, []
            for node_type in (t for t in schema.node_types if t.timed):
                keys = np.ascontiguousarray(self.keys[node_type.id][book.owned(part, parts)])
                arrays[f"{node_type.id}/time"] = keys
                nodes = book.ids_at(part, np.arange(len(keys)), parts)
                tallies.append(tally_node_times(node_type.id, nodes, keys))
            for edge_type in schema.edge_types:
                id_ = edge_type.id
                ids = shares[id_].get(part, nothing) if shares else None
                src, dst, own_time, weight = (
                    _share(whole, ids)
                    for whole in (*self.ends[id_], self.keys.get(id_), self.weights.get(id_))
                )
                node_time = self.keys.get(schema.ends(edge_type.key)[0].id)
                src_time = None if node_time is None else node_time.take(src)
                edges = EdgeList(src, dst, ids, own_time, src_time, weight)
                columns, tally = build_columns(
                    schema, edge_type, edges, part, parts, default_threads()
                )
                arrays |= columns
                tallies.append(tally)
            yield arrays, tallies


def _float_type(found: dict[str, contents.Attributes], names: tuple[str, ...]) -> str:
    given = (rows[name] for rows, _ in found.values() for name in names if name in rows)
    return narrowest_float(dtype_name(getattr(contents.whole(t), "dtype", None)) for t in given)


def _share(whole: Array | None, ids: Array | None) -> Any:
    return whole if whole is None or ids is None else whole.take(ids)


def _times(
    schema: Schema, found: dict[str, contents.Attributes], name: str
) -> list[tuple[Any, Array]]:
    timed = []
    for table in schema.tables:
        rows, constants = found[table.id]
        if name in rows or name in constants:  # times of the wrong length must not pass as none
            values = contents.whole(rows[name]) if name in rows else constants[name]
            stamps = times.checked(as_numbers(values), name)
            if stamps.size != table.count:
                raise ValueError(
                    f"'{name}' of {table.key!r} must hold {table.count} times (got {stamps.shape})"
                )
            timed.append((table, np.ascontiguousarray(stamps.reshape(-1))))
    if not timed:
        raise ValueError(
            f"The time attribute '{name}' is neither a node-level or edge-level attribute"
        )
    return timed
