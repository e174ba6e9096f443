"""`MultiViewLoader`: aligned batches from augmented views of one graph."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from raysample.batch.payload import Payload
from raysample.batch.views import ViewAssemblers
from raysample.graph.graph import Graph
from raysample.graph.memory import as_graph
from raysample.loaders import arguments, inputs
from raysample.loaders.base import Loader
from raysample.sampling import augmentation
from raysample.sampling.options import Options
from raysample.sampling.views import Views, ViewTask
from raysample.store.checks import checked_count

_MOST_VIEWS = 64


class MultiViewLoader(Loader):
    """Each step is a list with one (input_nodes, output_nodes, blocks) for each view.

    As in DGL, `fanouts[i]` is for GNN layer `i`, and every destination of a layer draws afresh.
    `docs/views.md` lists the `aug_types`. With `resample`, each epoch has new views.
    """

    def __init__(
        self,
        graph: Any,
        batch_size: int = 1024,
        n_layers: int = 1,
        fanouts: Any = -1,
        aug_types: Any = None,
        device: Any = None,
        drop_last: bool = False,
        *,
        input_nodes: Any = None,
        resample: bool = False,
        weight_attr: str | None = None,
        **kwargs: Any,
    ) -> None:
        specs = (
            ["none"]
            if aug_types is None
            else [aug_types]
            if isinstance(aug_types, str)
            else aug_types
        )
        if not isinstance(specs, list | tuple) or not 0 < len(specs) <= _MOST_VIEWS:
            raise ValueError(f"'aug_types' must list 1 to {_MOST_VIEWS} views (got {aug_types!r})")
        self._steps = tuple(augmentation.parse(spec) for spec in specs)
        self._epochs_differ = bool(resample)
        base = copy.copy(as_graph(graph, None, weight_attr))
        arguments.check_stored_attrs(base, None, weight_attr)
        arguments.check_added_edges(
            base.augmentation.then(sum(self._steps, ()), 0), bool(weight_attr)
        )
        schema = base.schema
        if base.partitions.kernel == "pyg-lib" and (any(self._steps) or base.is_view):
            raise ValueError("kernel='pyg-lib' cannot honour a view")
        if isinstance(fanouts, Integral):
            fanouts = [fanouts] * checked_count(n_layers, "n_layers", 1)
        by_type, hops = arguments.fanouts(fanouts, schema, False, "fanouts")
        if n_layers not in (1, hops) or not hops:
            raise ValueError(f"'n_layers' is {n_layers!r}, but 'fanouts' is for {hops} layers")
        outward = {key: own[::-1] for key, own in by_type.items()}
        self._options = Options(outward, hops, weighted=weight_attr is not None, revisit=True)
        if input_nodes is None:
            input_nodes = dict.fromkeys(t.key for t in schema.node_types)
        typed = input_nodes.items() if isinstance(input_nodes, Mapping) else [input_nodes]
        seeds = [inputs.split_type(schema, own) for own in typed] or [(schema.node_types[0], [])]
        self._seed_types = tuple(node_type.key for node_type, _ in seeds)
        self._inputs = tuple(inputs.node_inputs(base, *own, None, None, False) for own in seeds)
        super().__init__(
            graph, base, sum(map(len, self._inputs)), batch_size=batch_size, device=device,
            drop_last=drop_last, **kwargs,
        )  # fmt: skip

    def _views(self) -> Views:
        return Views(self._graph.augmentation, self._steps, self.seed, self._epochs_differ)

    def get_aug_graphs(self) -> list[Graph]:
        """The views, as graphs. With `resample`: those of the pass under way, or of the next."""
        return [self._graph.augmented(own) for own in self._views().at(self._progress.epoch)]

    def _task(self) -> ViewTask:
        return ViewTask(self._graph.partitions, self._options, self._inputs, self._views())

    def _attributes(self) -> Payload:
        """Under all views' steps, so that nothing that any view changes is kept on a device."""
        payload = super()._attributes()
        every = self._graph.augmentation.then(sum(self._steps, ()), 0)
        names = {name for t in payload.schema.node_types for name in payload.names(t)}
        if every.has("feat_dropout", "random_mask", "node_shuffle") and not names & {
            *augmentation.FEATURES
        }:
            raise ValueError(
                f"'aug_types' changes features, which are the node attributes "
                f"{augmentation.FEATURES}, but batches carry only {sorted(names)}"
            )
        return replace(payload, attributes=replace(payload.attributes, augmentation=every))

    def _assemblers(self, payload: Payload) -> ViewAssemblers:
        return ViewAssemblers(payload, self._views(), self._device, self._seed_types)

    def _arguments(self) -> dict[str, tuple[Any, ...]]:
        return {
            "input_nodes": (self._seed_types, *(own.nodes for own in self._inputs)),
            "fanouts": (self._options.fanouts,),
            "aug_types": (self._steps,),
            "resample": (self._epochs_differ,),
        } | ({"weight_attr": (True,)} if self._options.weighted else {})
