"""`NeighborLoader`: batches around seed nodes."""

from collections.abc import Iterable
from typing import Any, Unpack

import torch
import torch_geometric.loader
from torch_geometric.sampler.base import SubgraphType

from raysample.loaders import inputs
from raysample.loaders.given_sampler import graph_for, sampler_for
from raysample.loaders.loader import Loader
from raysample.loaders.order import Order
from raysample.loaders.sampler import NeighborSampler
from raysample.loaders.types import (
    Attrs,
    DeviceLike,
    Fanouts,
    GraphLike,
    Ids,
    InputNodes,
    OrByType,
    Pad,
    TimeAttr,
    Times,
    Transform,
    Window,
    WorkerOptions,
)
from raysample.sampling.around_nodes import NodeRecipe


class NeighborLoader(Loader, torch_geometric.loader.NeighborLoader):
    """PyG's `NeighborLoader`: each batch is a sampled subgraph around some seed nodes.

    Args:
        data: A `Graph`, a `Data`, a `HeteroData`, or a (`FeatureStore`, `GraphStore`) pair.
        num_neighbors: A fan-out for each hop, or a dict of them by edge type. -1 takes all edges.
        input_nodes: Ids, a mask or its name; with types, a type, (type, one of those), or a dict
            of those by type. Then `input_time` and `input_id` may be dicts too.
        input_time: A time for each seed, or one for all. By default, the seed node's own.
        replace: Whether to draw with replacement.
        subgraph_type: `directional`, `bidirectional` or `induced`.
        disjoint: Whether each seed gets a subgraph of its own. Times imply it.
        temporal_strategy: `uniform`, or `last` for the latest edges.
        time_attr: The attribute with the times. False ignores a store's.
        weight_attr: An edge attribute, to draw in proportion to it.
        transform: Runs on each batch, on your thread.
        transform_sampler_output: Runs on each sample, before its attributes are gathered.
        is_sorted: Without effect, since sorting the edges is quick.
        filter_per_worker: Without effect, since there are no worker processes.
        neighbor_sampler: A `raysample.NeighborSampler`, in place of the options that it has.
        directed: False means `subgraph_type="induced"`, as in PyG.
        sample_direction: `forward` draws in-edges, `backward` out-edges, and `both` each kind.
        time_window: Only what is at most this much older than the seed is visible.
        time_strict: Whether to hide what is at the seed's very time.
        input_id: What batches call each input. By default, its position.
        resample: Whether epochs differ. False gives each the same batches, for evaluation.
        pad: True, or sizes for `nodes` and `edges`, for batches of one shape.
        custom_cls: A subclass of `Data` or `HeteroData` for the batches.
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
        >>> ring = raysample.ring_graph()
        >>> loader = raysample.NeighborLoader(ring, [1, 1], input_nodes=[3, 0])
        >>> [batch.n_id.tolist() for batch in loader]
        [[3, 2, 1], [0, 5, 4]]
    """

    def __init__(
        self,
        data: GraphLike,
        num_neighbors: Fanouts | None,
        input_nodes: OrByType[InputNodes] = None,
        input_time: OrByType[Times] | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: TimeAttr = None,
        weight_attr: str | None = None,
        transform: Transform = None,
        transform_sampler_output: Transform = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: NeighborSampler | None = None,
        directed: bool = True,
        *,
        sample_direction: str = "forward",
        time_window: Window | None = None,
        time_strict: bool = False,
        input_id: OrByType[Ids] | None = None,
        resample: bool = True,
        pad: Pad = False,
        custom_cls: type | None = None,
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
        self.node_sampler = made = sampler_for(
            data, neighbor_sampler, num_neighbors=num_neighbors, replace=replace,
            subgraph_type=subgraph_type, disjoint=disjoint, directed=directed,
            temporal_strategy=temporal_strategy, time_attr=time_attr, time_window=time_window,
            time_strict=time_strict, weight_attr=weight_attr, sample_direction=sample_direction,
        )  # fmt: skip
        self.pad, self.custom_cls = pad, custom_cls
        self.transform_sampler_output = transform_sampler_output
        self.input_nodes, self.input_time = input_nodes, input_time
        graph = graph_for(data, made)
        self._inputs = inputs.nodes_by_type(
            graph, input_nodes, input_time, input_id, made.time_attr
        )
        self._partitions = graph.partitions_for(made.sample_direction)
        order = Order(batch_size, shuffle, sampler, batch_sampler, drop_last, generator, resample)
        super().__init__(
            data, graph, sum(map(len, self._inputs.values())), order,
            seed=made.seed if seed is None else seed, device=device, attrs=attrs,
            transform=transform, num_workers=num_workers, pin_memory=pin_memory, unused=unused,
        )  # fmt: skip

    def _recipe(self) -> NodeRecipe:
        temporal = any(typed.times is not None for typed in self._inputs.values())
        return NodeRecipe(self._partitions, self.node_sampler.options(temporal), self._inputs)
