"""Where a loader's inputs lie in a store with a locality order, and which rank is nearest."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from raysample.kernels import book
from raysample.kernels.computed import Computed
from raysample.kernels.hashes import digest
from raysample.kernels.jit import Array
from raysample.pipeline.deals import NearInputs, stretch_bounds
from raysample.sampling.around_links import LinkRecipe
from raysample.sampling.partitions import nodes_in_order, read_rows
from raysample.sampling.recipes import GraphRecipe
from raysample.sampling.views import ViewRecipe
from raysample.store.schema import integers_up_to

_LOOKS = 256  # inputs of each stretch, by which its partitions are judged


def _anchors(recipe: GraphRecipe) -> list[tuple[str, Array | Computed]]:
    """The node by which each input goes, in runs of one type. A link goes by its source."""
    if isinstance(recipe, LinkRecipe):
        return [(task.inputs.ends[0], task.inputs.links.src) for task in recipe.tasks.values()]
    runs = recipe.inputs if isinstance(recipe, ViewRecipe) else recipe.inputs.values()
    return [(inputs.node_type.id, inputs.nodes) for inputs in runs]


def near_inputs(recipe: GraphRecipe) -> NearInputs:
    partitions, anchors = recipe.partitions, _anchors(recipe)
    if len(anchors) == 1 and isinstance(anchors[0][1], Computed):  # all nodes of one type
        table = partitions.schema.by_id[anchors[0][0]]
        in_order = Computed(table.count, partial(nodes_in_order, partitions, table.id))
        return NearInputs(in_order, digest(partitions.schema.regions, table.id))
    positions = [
        read_rows(
            partitions, f"{id_}/order", np.arange(len(ids)) if isinstance(ids, Computed) else ids
        )
        for id_, ids in anchors
    ]
    order = np.argsort(np.concatenate(positions), kind="stable")
    order = order.astype(integers_up_to(len(order)))
    return NearInputs(order, digest(order))


def nearest_stretches(
    recipe: GraphRecipe, near: NearInputs, mapped: Sequence[Collection[int]]
) -> list[int]:
    """A stretch for each rank, given the partitions on each one's machine."""
    from scipy.optimize import linear_sum_assignment

    ranks, partitions = len(mapped), recipe.partitions
    if len(near.sorted) < ranks or all(set(some) == set(mapped[0]) for some in mapped):
        return list(range(ranks))
    bounds = stretch_bounds(len(near.sorted), ranks)
    spread = np.linspace(bounds[:-1], bounds[1:] - 1, _LOOKS, dtype=np.int64, axis=1)
    looks = near.sorted[spread.ravel()].reshape(spread.shape)
    owners, first = np.empty(looks.shape, np.int64), 0
    for id_, ids in _anchors(recipe):
        is_its = (looks >= first) & (looks < first + len(ids))
        (places,) = partitions.places([(id_, ids[looks[is_its] - first])])
        owners[is_its], first = book.owners_of(places, partitions.parts), first + len(ids)
    local = [np.isin(owners, list(some)).sum(1) for some in mapped]
    return list(linear_sum_assignment(np.array(local), maximize=True)[1].tolist())
