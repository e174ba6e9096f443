"""`NeighborLoader`: batches around seed nodes."""

from collections.abc import Callable
from typing import Any

import torch_geometric.loader

from raysample.batch.assemble import SeedLayout
from raysample.batch.padding import Padding
from raysample.loaders import inputs
from raysample.loaders.neighbor import SamplerLoader, take_sampler
from raysample.loaders.sampler import NeighborSampler
from raysample.sampling.tasks import NodeTask


class NeighborLoader(SamplerLoader, torch_geometric.loader.NeighborLoader):
    """PyG's `NeighborLoader`, on a `Graph` or on anything that `write_graph` takes.

    Beyond PyG's and `DataLoader`'s arguments it takes `seed`, `device`, `attrs`, `pad`,
    `time_window` and `time_strict`. `input_nodes` may be a mask's name, and `input_time` one
    value. `docs/sampling.md` describes them.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: Any = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: NeighborSampler | None = None,
        directed: bool = True,
        *,
        input_id: Any = None,
        **kwargs: Any,
    ) -> None:
        for name in {"exclude_supervision", "reverse_edge_type"}.intersection(kwargs):
            raise TypeError(f"'{name}' is for links: NeighborLoader has no labelled ones")
        sampler, kwargs = take_sampler(locals())
        self.node_sampler = sampler
        self.input_nodes, self.input_time = input_nodes, input_time
        self._node_type, nodes = inputs.split_type(sampler.graph.schema, input_nodes)
        self._inputs = inputs.node_inputs(
            sampler.graph, self._node_type, nodes, input_time, input_id, sampler.time_attr
        )
        super().__init__(data, sampler, len(self._inputs), **kwargs)

    def _task(self) -> NodeTask:
        options = self.node_sampler.options(self._inputs.times is not None)
        return NodeTask(self._graph.partitions, options, self._inputs)

    def _layout(self) -> SeedLayout:
        return SeedLayout(self._node_type.key)

    def _padding(self, batch_size: int) -> Padding:
        seeds, options = {self._node_type.id: batch_size}, self._task().options
        return Padding.of(self.pad, self._graph.schema, options, seeds, batch_size + 1, 0, ())

    def _arguments(self) -> dict[str, tuple[Any, ...]]:
        own = self._inputs
        named = {"input_nodes": (own.node_type, own.nodes), "input_time": (own.times,)}
        return named | self._sampling_arguments()
