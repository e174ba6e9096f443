"""PyG's and our sampling arguments, checked and turned into the hop loop's options."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from torch_geometric.sampler import NumNeighbors

from raysample.graph.convert import time_attrs
from raysample.graph.graph import Graph
from raysample.graph.reverses import Place
from raysample.sampling.augmentation import Augmentation
from raysample.sampling.options import Options
from raysample.store.checks import checked_count
from raysample.store.schema import EdgeType, Schema

_MOST_HOPS = 1000
_MOST_WITH_REPLACEMENT = 1 << 24


def checked_seed(seed: int | None) -> int | None:
    return None if seed is None else checked_count(seed, "seed", -(2**63))


def fanouts(
    given: Any, schema: Schema, replace: bool, name: str
) -> tuple[dict[str, tuple[int, ...]], int]:
    """Each edge type's fan-outs by its id, and the number of hops."""
    values, default = (
        (given.values, given.default) if isinstance(given, NumNeighbors) else (given, None)
    )
    named = {}
    if not isinstance(values, Mapping):
        values, default = {}, values
    elif not schema.heterogeneous:
        raise ValueError(f"'{name}' is by edge type, but the graph has no types (got {values!r})")
    for key, own in values.items():
        key = key.to_tuple() if hasattr(key, "to_tuple") else key
        try:
            edge_type = schema.edge_type(key)
        except ValueError as error:
            raise ValueError(
                f"Not all edge types specified in '{name}' exist in the graph: {error}"
            ) from None
        named[edge_type.id] = _listed(own, replace, name)
    listed = None if default is None and values else _listed(default, replace, name)
    for edge_type in (t for t in schema.edge_types if t.id not in named):
        if listed is None:
            raise ValueError(f"Missing number of neighbors for edge type '{edge_type.key}'")
        named[edge_type.id] = listed
    hops = {len(own) for own in named.values()} or {len(listed or ())}
    if len(hops) > 1:
        raise ValueError(
            f"Number of hops must be the same across all edge types in '{name}' (got {hops})"
        )
    return {t.id: named[t.id] for t in schema.edge_types}, hops.pop()


def _listed(values: Any, replace: bool, name: str) -> tuple[int, ...]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple):
        raise TypeError(f"'{name}' must be a list with a fan-out for each hop (got {values!r})")
    listed = tuple(min(checked_count(n, name, -1), int(np.iinfo(np.int32).max)) for n in values)
    if len(listed) > _MOST_HOPS or (replace and max(listed, default=0) > _MOST_WITH_REPLACEMENT):
        raise ValueError(
            f"'{name}' may have {_MOST_HOPS} hops and, with replacement, fan-outs up to "
            f"{_MOST_WITH_REPLACEMENT} (got {values!r:.200})"
        )
    return listed


def check_stored_attrs(graph: Graph, time_attr: Any, weight_attr: str | None) -> None:
    """A graph's edges are ordered by one time and summed by one weight."""
    schema, names = graph.schema, time_attrs(time_attr)
    stored = schema.times.attrs if schema.times else ()
    if not set(names) <= set(stored):
        raise ValueError(
            f"'time_attr' is {time_attr!r}, but the graph was stored with "
            f"{f'the times {list(stored)}' if stored else 'no times'}"
        )
    if weight_attr not in (None, schema.weight_attr):
        raise ValueError(
            f"'weight_attr' is {weight_attr!r}, but the graph was stored with "
            f"weight_attr={schema.weight_attr!r}"
        )


def check_reverses_have_times(options: Options, timed: EdgeType, places: Iterable[Place]) -> None:
    """What has no time is always visible, so such a reverse would show every future event."""
    for other, _ in places:
        if not other.own_time and options.reads(other.id):
            raise ValueError(
                f"The edges of {timed.key} have times, but their reverses in {other.key} have "
                "none, and would show the future. Give them the same times or, if they hold at "
                "all times, the earliest one."
            )


def check_all_reverses_have_times(graph: Graph, options: Options) -> None:
    types, reverses = graph.schema.edge_types, graph.reverses()
    untimed_ends = [{*t.key[::2]} for t in types if not t.own_time and options.reads(t.id)]
    for timed in (t for t in types if t.own_time and {*t.key[::2]} in untimed_ends):
        check_reverses_have_times(options, timed, reverses.places(timed, reverses.direct(timed)))


def check_added_edges(augmentation: Augmentation, by_time_or_weight: bool) -> None:
    if by_time_or_weight and augmentation.has("add_edge"):
        raise ValueError(
            "The edges that 'add_edge' adds have no times or weights, so they cannot be sampled by "
            "them: pass no 'weight_attr' and, where it applies, time_attr=False"
        )


def conflict(times_name: str, has_times: bool) -> ValueError:
    states = ("set", "not set") if has_times else ("not set", "set")
    return ValueError(
        f"Received conflicting '{times_name}' and 'time_attr' arguments: '{times_name}' is "
        f"{states[0]} while 'time_attr' is {states[1]}. Sampling by time needs both the graph's "
        "times and the seeds'."
    )
