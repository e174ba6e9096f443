"""`MultiViewLoader`: aligned batches from augmented views of one graph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Unpack

import torch

from raysample.batch.payload import Payload
from raysample.batch.views import ViewAssembler
from raysample.graph.graph import Graph
from raysample.graph.memory import as_graph
from raysample.loaders import arguments, inputs
from raysample.loaders.loader import Loader
from raysample.loaders.order import Order
from raysample.loaders.types import (
    Attrs,
    DeviceLike,
    Fanouts,
    GraphLike,
    InputNodes,
    Nodes,
    Transform,
    WorkerOptions,
)
from raysample.sampling import augmentation
from raysample.sampling.options import Options
from raysample.sampling.recipes import GraphRecipe
from raysample.sampling.views import TypedInputs, ViewRecipe, Views
from raysample.store.checks import checked_count

_MOST_VIEWS = 64


class MultiViewLoader(Loader):
    """The same seeds in several augmented views. As in DGL, each layer's destinations draw afresh.

    A batch is a list with one (input_nodes, output_nodes, blocks) for each view.

    Args:
        graph: A `Graph`, a `Data`, a `HeteroData`, or a (`FeatureStore`, `GraphStore`) pair.
        batch_size: The inputs in a batch, on each rank.
        n_layers: The number of layers, if `fanouts` is one number.
        fanouts: A fan-out for each GNN layer, the input layer first, or one for all.
        aug_types: A spec for each view, such as `"drop_edge:p=0.2"`, or a list to apply in turn.
        device: Where batches arrive.
        drop_last: Whether to leave out a last batch that is not full.
        input_nodes: Ids, a mask or its name; with types, a dict of those. By default, all nodes.
        resample: Whether each epoch has new views.
        weight_attr: An edge attribute, to draw in proportion to it.
        transform: Runs on each batch, on your thread.
        shuffle: Whether each epoch has a new order.
        sampler: A torch sampler of positions among the inputs.
        batch_sampler: A torch sampler of whole batches of positions.
        generator: Gives the seed, if `seed` is None.
        seed: Makes all epochs reproducible. By default it comes from torch's generator.
        attrs: The attributes that batches carry, as names or by type. By default, all.
        num_workers: The number of threads. 0 means one for each core, up to 8.
        pin_memory: Whether batches on the CPU are pinned.
        **unused: `DataLoader`'s options for worker processes, which have no effect.

    Examples:
        >>> ring = raysample.ring_graph()
        >>> loader = raysample.MultiViewLoader(ring, 2, aug_types=["none", "drop_edge:p=1"])
        >>> [input_nodes.tolist() for input_nodes, _, _ in next(iter(loader))]
        [[0, 1, 5], [0, 1]]
    """

    def __init__(
        self,
        graph: GraphLike,
        batch_size: int | None = 1024,
        n_layers: int = 1,
        fanouts: Fanouts | int = -1,
        aug_types: Sequence[str | Sequence[str]] | None = None,
        device: DeviceLike = None,
        drop_last: bool = False,
        *,
        input_nodes: InputNodes | Mapping[str, Nodes] = None,
        resample: bool = False,
        weight_attr: str | None = None,
        transform: Transform = None,
        shuffle: bool | None = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        generator: torch.Generator | None = None,
        seed: int | None = None,
        attrs: Attrs = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        **unused: Unpack[WorkerOptions],
    ) -> None:
        self._steps, self._epochs_differ = _parsed(aug_types), bool(resample)
        base = as_graph(graph, None, weight_attr)
        arguments.check_stored_attrs(base, None, weight_attr)
        self._all_steps = base.augmentation.then(sum(self._steps, ()), 0)
        arguments.check_added_edges(self._all_steps, bool(weight_attr))
        if base.partitions.kernel == "pyg-lib" and (any(self._steps) or base.is_view):
            raise ValueError("kernel='pyg-lib' cannot honour a view")
        if isinstance(fanouts, Integral):
            fanouts = [int(fanouts)] * checked_count(n_layers, "n_layers", 1)
        by_type, hops = arguments.fanouts(fanouts, base.schema, False, "fanouts")
        if n_layers not in (1, hops) or not hops:
            raise ValueError(f"'n_layers' is {n_layers!r}, but 'fanouts' is for {hops} layers")
        outward = {key: by_layer[::-1] for key, by_layer in by_type.items()}
        self._options = Options(outward, hops, weighted=weight_attr is not None, revisit=True)
        if input_nodes is None:
            input_nodes = dict.fromkeys(t.key for t in base.schema.node_types)
        typed = input_nodes.items() if isinstance(input_nodes, Mapping) else [input_nodes]
        seeds = [inputs.split_type(base.schema, one) for one in typed]
        seeds = seeds or [(base.schema.node_types[0], [])]
        self._inputs = TypedInputs(
            inputs.node_inputs(base, *one, None, None, False) for one in seeds
        )
        order = Order(batch_size, shuffle, sampler, batch_sampler, drop_last, generator)
        super().__init__(
            graph, base, sum(map(len, self._inputs)), order,
            seed=seed, device=device, attrs=attrs, transform=transform,
            num_workers=num_workers, pin_memory=pin_memory, unused=unused,
        )  # fmt: skip

    def get_aug_graphs(self) -> list[Graph]:
        """Give the views as graphs. With `resample`, those of the pass under way, or of the next.

        Returns:
            A `Graph` for each view, which any loader takes.

        Examples:
            >>> ring = raysample.ring_graph()
            >>> loader = raysample.MultiViewLoader(ring, aug_types=["none", "drop_edge:p=1"])
            >>> [view.num_edges for view in loader.get_aug_graphs()]
            [6, 0]
        """
        views = self._recipe().views.at(self._bookmark.delivered.epoch)
        return [self._graph.augmented(view) for view in views]

    def _recipe(self) -> ViewRecipe:
        views = Views(self._graph.augmentation, self._steps, self.seed, self._epochs_differ)
        return ViewRecipe(self._graph.partitions, self._options, self._inputs, views)

    def _assembler(self, recipe: GraphRecipe, payload: Payload) -> ViewAssembler:
        if self.pad is not None or self.transform_sampler_output or self.custom_cls:
            raise ValueError("Views take no 'pad', 'transform_sampler_output' or 'custom_cls'")
        seed_types = tuple(typed.node_type.key for typed in self._inputs)
        return ViewAssembler(payload, self._recipe().views, self._device, seed_types)

    def _attributes(self) -> Payload:
        """Under all views' steps, so that nothing that any view changes is kept on a device."""
        payload = super()._attributes()
        names = {name for t in payload.schema.node_types for name in payload.names(t)}
        needs_features = self._all_steps.has("feat_dropout", "random_mask", "node_shuffle")
        if needs_features and names.isdisjoint(augmentation.FEATURES):
            raise ValueError(
                f"'aug_types' changes features, which are the node attributes "
                f"{augmentation.FEATURES}, but batches carry only {sorted(names)}"
            )
        return replace(
            payload, attributes=replace(payload.attributes, augmentation=self._all_steps)
        )


def _parsed(aug_types: Any) -> tuple[tuple[augmentation.Step, ...], ...]:
    specs = ["none"] if aug_types is None else aug_types
    specs = [specs] if isinstance(specs, str) else specs
    if not isinstance(specs, list | tuple) or not 0 < len(specs) <= _MOST_VIEWS:
        raise ValueError(f"'aug_types' must list 1 to {_MOST_VIEWS} views (got {aug_types!r})")
    return tuple(augmentation.parse(spec) for spec in specs)
