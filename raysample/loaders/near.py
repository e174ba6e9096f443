"""Where a loader's inputs lie in a store with a locality order, and which rank is nearest."""

from collections.abc import Collection, Sequence

import numpy as np

from raysample.kernels import book
from raysample.kernels.jit import Array
from raysample.pipeline.deals import NearInputs, stretch_bounds
from raysample.sampling.around_links import LinkRecipe
from raysample.sampling.partitions import read_rows
from raysample.sampling.recipes import GraphRecipe
from raysample.sampling.views import ViewRecipe
from raysample.store.schema import integers_up_to

_LOOKS = 256  # inputs of each stretch, by which its partitions are judged


def _anchors(recipe: GraphRecipe) -> list[tuple[str, Array]]:
    """The node by which each input goes, in runs of one type. A link goes by its source."""
    if isinstance(recipe, LinkRecipe):
        return [(recipe.inputs.ends[0], recipe.inputs.links.src)]
    runs = recipe.inputs if isinstance(recipe, ViewRecipe) else (recipe.inputs,)
    return [(inputs.node_type.id, inputs.nodes) for inputs in runs]


def near_inputs(recipe: GraphRecipe) -> NearInputs:
    positions = [read_rows(recipe.partitions, f"{id_}/order", ids) for id_, ids in _anchors(recipe)]
    order = np.argsort(np.concatenate(positions), kind="stable")
    return NearInputs(order.astype(integers_up_to(len(order))))


def nearest_stretches(
    recipe: GraphRecipe, near: NearInputs, mapped: Sequence[Collection[int]]
) -> list[int]:
    """A stretch for each rank, given the partitions on each one's machine."""
    from scipy.optimize import linear_sum_assignment

    ranks, partitions = len(mapped), recipe.partitions
    if len(near.sorted) < ranks or all(set(some) == set(mapped[0]) for some in mapped):
        return list(range(ranks))
    bounds = stretch_bounds(len(near.sorted), ranks)
    looks = near.sorted[np.linspace(bounds[:-1], bounds[1:] - 1, _LOOKS, dtype=np.int64, axis=1)]
    owners, first = np.empty(looks.shape, np.int64), 0
    for id_, ids in _anchors(recipe):
        is_its = (looks >= first) & (looks < first + len(ids))
        (places,) = partitions.places([(id_, ids[looks[is_its] - first])])
        owners[is_its], first = book.owners_of(places, partitions.parts), first + len(ids)
    local = [np.isin(owners, list(some)).sum(1) for some in mapped]
    return list(linear_sum_assignment(np.array(local), maximize=True)[1].tolist())
