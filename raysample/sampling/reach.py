"""Estimating which nodes a loader's mini-batches will read, from seeds, fan-outs and degrees.

Hop by hop, each node passes its chance of being in the frontier on to its in-neighbors, as if all
draws were independent. Times and views are left out of the estimate.
"""

import numpy as np

from raysample.kernels import book, reach
from raysample.kernels.jit import Array
from raysample.sampling.around_links import LinkRecipe
from raysample.sampling.partitions import LocalPartitions
from raysample.sampling.recipes import GraphRecipe
from raysample.sampling.views import ViewRecipe
from raysample.store.schema import EdgeType


def _expected_seeds(recipe: GraphRecipe, batch_size: int) -> dict[str, Array]:
    """How often each node is among a batch's seeds."""
    rates = {t.id: np.zeros(t.count, np.float32) for t in recipe.partitions.schema.node_types}
    if isinstance(recipe, LinkRecipe):
        seeds, size = list(zip(recipe.inputs.ends, recipe.inputs.links[:2])), len(recipe.inputs)
        for end in recipe.inputs.ends[1:] if recipe.triplet else recipe.inputs.ends:
            rates[end] += recipe.amount * min(batch_size, size) / max(len(rates[end]), 1)
    else:
        inputs = recipe.inputs if isinstance(recipe, ViewRecipe) else (recipe.inputs,)
        seeds, size = [(typed.node_type.id, typed.nodes) for typed in inputs], sum(map(len, inputs))
    share = min(batch_size / max(size, 1), 1)
    for id_, nodes in seeds:
        rates[id_] += np.bincount(nodes, minlength=len(rates[id_])) * share
    return rates


def chances(recipe: GraphRecipe, batch_size: int) -> dict[str, Array]:
    """For each node type's id, each node's chance to be in a mini-batch."""
    partitions, options = recipe.partitions, recipe.options
    schema, parts = partitions.schema, partitions.parts
    reached = {
        id_: np.minimum(rate, 1) for id_, rate in _expected_seeds(recipe, batch_size).items()
    }
    frontier = reached
    for hop in range(options.hops):
        log_missed = {id_: np.zeros_like(own) for id_, own in reached.items()}
        for edge_type in schema.edge_types:
            (src, dst), fanout = schema.ends(edge_type.key), options.fanouts[edge_type.id][hop]
            for part in range(parts) if fanout and edge_type.count else ():
                own = np.ascontiguousarray(frontier[dst.id][book.owned(part, parts)])
                question = edge_type, own, fanout, options.weighted
                ids, amounts = partitions.ask(_spread, {part: question})[part]
                log_missed[src.id][ids] += amounts
        new = {id_: -np.expm1(own) * (1 - reached[id_]) for id_, own in log_missed.items()}
        reached = {id_: own + new[id_] for id_, own in reached.items()}
        frontier = reached if options.revisit else new
    return reached


def _spread(
    local: LocalPartitions, edge_type: EdgeType, chance: Array, fanout: int, weighted: bool
) -> tuple[Array, Array]:
    partition = local.only
    weight = partition.get(edge_type, "weight") if weighted else None
    log_missed = np.zeros(partition.schema.ends(edge_type.key)[0].count, np.float32)
    colptr, edges = (partition.arrays[f"{edge_type.id}/{name}"] for name in ("colptr", "edges"))
    reach.spread(
        colptr, edges, np.empty(0) if weight is None else weight, chance, fanout, log_missed
    )
    ids = np.flatnonzero(log_missed).astype(edges.dtype)
    return ids, log_missed[ids]
