"""A loader's sampler: a new one from its arguments, or the user's if that agrees with them."""

import inspect
from typing import Any

from torch_geometric.sampler.base import SubgraphType

from raysample.graph.graph import Graph
from raysample.graph.memory import MemoryGraph
from raysample.loaders import arguments
from raysample.loaders.sampler import NeighborSampler
from raysample.loaders.types import GraphLike


def sampler_for(data: GraphLike, given: NeighborSampler | None, **options: Any) -> NeighborSampler:
    """`options` are `NeighborSampler`'s."""
    if given is None:
        return NeighborSampler(data, **options)
    methods = ("sample_from_nodes", "sample_from_edges")
    if any(getattr(type(given), m, None) is not getattr(NeighborSampler, m) for m in methods):
        raise TypeError(
            "'neighbor_sampler' must be a raysample.NeighborSampler that keeps its own sampling "
            f"methods, since the loader samples many batches at once (got {type(given)}). PyG's "
            "NodeLoader and LinkLoader take any sampler, and raysample.RecipeLoader any recipe."
        )
    _check_agrees(given, data, options)
    return given


def graph_for(data: GraphLike, sampler: NeighborSampler) -> Graph:
    """A given sampler's graph has the same edges as `data`, but maybe other attributes."""
    return data if isinstance(data, Graph) else sampler.graph


def _check_agrees(sampler: NeighborSampler, data: GraphLike, options: dict[str, Any]) -> None:
    """A given sampler decides how to sample, so the loader's arguments must not say otherwise."""
    graph, schema = sampler.graph, sampler.graph.schema
    defaults = inspect.signature(NeighborSampler).parameters
    for name, value in options.items():
        if name == "num_neighbors":  # which has no default, so None and [] stand for one
            both = (value, sampler.num_neighbors) if value is not None and len(value) else ()
            fanouts = [arguments.fanouts(one, schema, False, name) for one in both]
            agrees = fanouts[:1] == fanouts[1:]
        elif value == defaults[name].default:
            agrees = True
        elif name == "directed":
            agrees = sampler.subgraph_type in ("induced", SubgraphType.induced)
        else:
            theirs = getattr(sampler, name, None)
            agrees = getattr(value, "value", value) == getattr(theirs, "value", theirs)
        if not agrees:
            raise ValueError(
                f"'{name}' is {value!r}, but 'neighbor_sampler' was made with another. Set it "
                f"on the sampler, and {'pass None' if name == 'num_neighbors' else 'leave it out'} "
                "here."
            )
    if isinstance(data, Graph):
        is_same = data.fingerprint == graph.fingerprint
    else:
        is_same = isinstance(graph, MemoryGraph) and graph.fits(data)
    if not is_same:
        raise ValueError("'data' has other edges than the graph of 'neighbor_sampler'")
