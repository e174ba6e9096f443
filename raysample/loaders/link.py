"""`LinkNeighborLoader`: batches around labelled links and their negatives."""

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import torch
import torch_geometric.loader
from torch import Tensor
from torch_geometric.sampler import NegativeSampling
from torch_geometric.sampler.base import SubgraphType

from raysample.kernels.jit import Array
from raysample.loaders import negative_rules
from raysample.loaders.given_sampler import graph_for, sampler_for
from raysample.loaders.labels import labels_by_type
from raysample.loaders.loader import Loader
from raysample.loaders.order import Order
from raysample.loaders.sampler import NeighborSampler
from raysample.loaders.types import (
    Attrs,
    Candidates,
    DeviceLike,
    Fanouts,
    GraphLike,
    Ids,
    InputLinks,
    OrByType,
    Pad,
    TimeAttr,
    Times,
    Transform,
    Window,
    WorkerOptions,
)
from raysample.sampling.around_links import LinkRecipe
from raysample.sampling.negatives import Negatives
from raysample.store.schema import EdgeTypeKey


class LinkNeighborLoader(Loader, torch_geometric.loader.LinkNeighborLoader):
    """PyG's `LinkNeighborLoader`, with the answer out of the graph and true negatives.

    Args:
        data: A `Graph`, a `Data`, a `HeteroData`, or a (`FeatureStore`, `GraphStore`) pair.
        num_neighbors: A fan-out for each hop, or a dict of them by edge type. -1 takes all edges.
        edge_label_index: Pairs, or a mask, its name or a time range among the graph's edges; with
            types, an edge type, (type, one of those), a list of edge types, or a dict by type. Then
            the other arguments for each link may be dicts too. By default, all edges.
        edge_label: A label for each link, or the name of an edge attribute.
        edge_label_time: A time for each link, or one for all. By default, a stored edge's own.
        replace: Whether to draw with replacement.
        subgraph_type: `directional`, `bidirectional` or `induced`.
        disjoint: Whether each seed gets a subgraph of its own. Times imply it.
        temporal_strategy: `uniform`, or `last` for the latest edges.
        neg_sampling: PyG's `NegativeSampling`, or whatever casts to it. A dict may add
            `historical`: the share that are earlier destinations of the link's source.
        neg_sampling_ratio: So many binary negatives for each link.
        time_attr: The attribute with the times. False ignores a store's.
        weight_attr: An edge attribute, to draw in proportion to it.
        transform: Runs on each batch, on your thread.
        transform_sampler_output: Runs on each sample, before its attributes are gathered.
        is_sorted: Without effect, since sorting the edges is quick.
        filter_per_worker: Without effect, since there are no worker processes.
        neighbor_sampler: A `raysample.NeighborSampler`, in place of the options that it has.
        directed: False means `subgraph_type="induced"`, as in PyG.
        neg_candidates: Your own negative destinations: `[links, k]` ids with -1 for none, a list of
            ids for each link, or the name of an edge attribute.
        sample_direction: `forward` draws in-edges, `backward` out-edges, and `both` each kind.
        time_window: Only what is at most this much older than the seed is visible.
        time_strict: Whether to hide what is at the seed's very time.
        exclude_supervision: Whether to hide a batch's labelled links, and their reverses.
        reverse_edge_type: A type to treat as the labels' reverse, whatever its edges.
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
        >>> loader = raysample.LinkNeighborLoader(ring, [2], neg_sampling="binary", batch_size=2)
        >>> next(iter(loader)).edge_label
        tensor([1., 1., 0., 0.])
    """

    def __init__(
        self,
        data: GraphLike,
        num_neighbors: Fanouts | None,
        edge_label_index: OrByType[InputLinks] | Sequence[EdgeTypeKey] = None,
        edge_label: OrByType[Tensor | Array | str] | None = None,
        edge_label_time: OrByType[Times] | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: NegativeSampling | str | tuple[Any, ...] | dict[str, Any] | None = None,
        neg_sampling_ratio: float | None = None,
        time_attr: TimeAttr = None,
        weight_attr: str | None = None,
        transform: Transform = None,
        transform_sampler_output: Transform = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: NeighborSampler | None = None,
        directed: bool = True,
        *,
        neg_candidates: OrByType[Candidates] | None = None,
        sample_direction: str = "forward",
        time_window: Window | None = None,
        time_strict: bool = False,
        exclude_supervision: bool = True,
        reverse_edge_type: EdgeTypeKey | None = None,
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
        self.link_sampler = made = sampler_for(
            data, neighbor_sampler, num_neighbors=num_neighbors, replace=replace,
            subgraph_type=subgraph_type, disjoint=disjoint, directed=directed,
            temporal_strategy=temporal_strategy, time_attr=time_attr, time_window=time_window,
            time_strict=time_strict, weight_attr=weight_attr, sample_direction=sample_direction,
            exclude_supervision=exclude_supervision, reverse_edge_type=reverse_edge_type,
        )  # fmt: skip
        self.pad, self.custom_cls = pad, custom_cls
        self.transform_sampler_output = transform_sampler_output
        if neg_sampling_ratio and neg_sampling is not None:
            raise ValueError(
                f"Pass only one of 'neg_sampling' and 'neg_sampling_ratio' (got {neg_sampling!r} "
                f"and {neg_sampling_ratio!r})"
            )
        given = ("binary", neg_sampling_ratio) if neg_sampling_ratio else neg_sampling
        self.neg_sampling = sampling = negative_rules.negative_sampling(given)
        if neg_candidates is not None and sampling is not None:
            raise ValueError(
                f"Pass only one of 'neg_candidates' and 'neg_sampling' (got {given!r})"
            )
        self.edge_label_index, graph = edge_label_index, graph_for(data, made)
        self._labels = labels_by_type(
            graph, edge_label_index, edge_label, edge_label_time, input_id, neg_candidates,
            time_attr=made.time_attr, is_binary=sampling is not None and sampling.is_binary(),
        )  # fmt: skip
        # By the sampler's `reverse_edge_type`, and then as the labels are.
        self._negatives: dict[str, dict[str, Negatives]] = {}
        self._first_sampling = copy.copy(sampling)
        self._partitions = graph.partitions_for(made.sample_direction)
        order = Order(batch_size, shuffle, sampler, batch_sampler, drop_last, generator, resample)
        super().__init__(
            data, graph, sum(len(labels.inputs) for labels in self._labels.values()), order,
            seed=made.seed if seed is None else seed, device=device, attrs=attrs,
            transform=transform, num_workers=num_workers, pin_memory=pin_memory, unused=unused,
        )  # fmt: skip

    def _recipe(self) -> LinkRecipe:
        if negative_rules.differ_beyond_amount(self.neg_sampling, self._first_sampling):
            raise ValueError("Of 'neg_sampling', only the amount can change: make a new loader")
        sampler, labels, sampling = self.link_sampler, self._labels, self.neg_sampling
        if (reverse := repr(sampler.reverse_edge_type)) not in self._negatives:
            self._negatives = {reverse: sampler.negatives(labels, sampling, self._graph)}
        recipe = sampler.link_recipe(labels, sampling, self._negatives[reverse])
        return dataclasses.replace(recipe, partitions=self._partitions)
