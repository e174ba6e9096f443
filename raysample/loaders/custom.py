"""`RecipeLoader`: batches from a user's own sampling method."""

from collections.abc import Iterable
from dataclasses import is_dataclass
from typing import Any, Unpack

import torch

from raysample.loaders import inputs
from raysample.loaders.loader import Loader
from raysample.loaders.order import Order
from raysample.loaders.sampler import NeighborSampler
from raysample.loaders.types import (
    Attrs,
    DeviceLike,
    GraphLike,
    InputNodes,
    TimeAttr,
    Times,
    Transform,
    WorkerOptions,
)
from raysample.sampling.block import SEEDS
from raysample.sampling.custom import CustomRecipe, Recipe


class RecipeLoader(Loader):
    """Each batch is what your recipe samples around some seed nodes, in PyG's form.

    Args:
        data: A `Graph`, a `Data`, a `HeteroData`, or a (`FeatureStore`, `GraphStore`) pair.
        recipe: A frozen dataclass with a method `sample(hops)`; see `raysample.Recipe`.
        input_nodes: Ids, a mask or its name; with types, a type or (type, one of those).
        input_time: A time for each seed, or one for all. By default, the seed node's own.
        time_attr: The attribute with the times. False ignores a store's.
        weight_attr: An edge attribute, to draw in proportion to it.
        transform: Runs on each batch, on your thread.
        resample: Whether epochs differ. False gives each the same batches, for evaluation.
        batch_size: The inputs in a batch, on each rank.
        shuffle: Whether each epoch has a new order.
        sampler: A torch sampler of positions among the inputs.
        batch_sampler: A torch sampler of whole batches of positions.
        drop_last: Whether to leave out a last batch that is not full.
        generator: Gives the seed, if `seed` is None.
        seed: Makes all epochs reproducible. By default it comes from torch's generator.
        device: Where batches arrive.
        attrs: The attributes that batches carry, as names or by type. By default, all.
        num_workers: The number of threads. 0 means one for each core, up to 8.
        pin_memory: Whether batches on the CPU are pinned.
        **unused: `DataLoader`'s options for worker processes, which have no effect.

    Examples:
        >>> from dataclasses import dataclass
        >>> ring = raysample.ring_graph()
        >>> @dataclass(frozen=True)
        ... class AllNeighbors:
        ...     def sample(self, hops):
        ...         return [hops.ask(hops.seeds, fanout=-1)]
        >>> [batch.n_id.tolist() for batch in raysample.RecipeLoader(ring, AllNeighbors(), [3, 0])]
        [[3, 2], [0, 5]]
    """

    def __init__(
        self,
        data: GraphLike,
        recipe: Recipe,
        input_nodes: InputNodes = None,
        input_time: Times | None = None,
        *,
        time_attr: TimeAttr = None,
        weight_attr: str | None = None,
        transform: Transform = None,
        resample: bool = True,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        drop_last: bool = False,
        generator: torch.Generator | None = None,
        seed: int | None = None,
        device: DeviceLike = None,
        attrs: Attrs = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        **unused: Unpack[WorkerOptions],
    ) -> None:
        is_frozen = is_dataclass(recipe) and recipe.__dataclass_params__.frozen
        if not is_frozen or isinstance(recipe, type) or not hasattr(recipe, "sample"):
            raise TypeError(
                "'recipe' must be a frozen dataclass with a method `sample(hops)`, so that its "
                f"fields tell what it samples (got {recipe!r:.200})"
            )
        usual = NeighborSampler(data, [1], time_attr=time_attr, weight_attr=weight_attr)
        graph, self.recipe = usual.graph, recipe
        seeds = inputs.split_type(graph.schema, input_nodes)
        checked = inputs.node_inputs(graph, *seeds, input_time, None, time_attr)
        options = usual.options(checked.times is not None)
        self._custom = CustomRecipe(graph.partitions, options, {SEEDS: checked}, recipe)
        order = Order(batch_size, shuffle, sampler, batch_sampler, drop_last, generator, resample)
        super().__init__(
            data, graph, len(checked), order,
            seed=seed, device=device, attrs=attrs, transform=transform,
            num_workers=num_workers, pin_memory=pin_memory, unused=unused,
        )  # fmt: skip

    def _recipe(self) -> CustomRecipe:
        if self.pad is not None:
            raise ValueError("'pad' needs fan-outs, which only node and link loaders have")
        return self._custom
