"""`LinkNeighborLoader`: batches around labelled links and their negatives."""

import copy
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch_geometric.loader

from raysample.batch.assemble import SeedLayout
from raysample.batch.padding import Padding
from raysample.batch.tensors import as_numbers
from raysample.loaders import link_rules
from raysample.loaders.labels import link_inputs, require_times, spare_zero, split_edge_type
from raysample.loaders.neighbor import SamplerLoader, take_sampler
from raysample.loaders.sampler import NeighborSampler
from raysample.sampling.links import LinkTask


class LinkNeighborLoader(SamplerLoader, torch_geometric.loader.LinkNeighborLoader):
    """PyG's `LinkNeighborLoader`, with the answer out of the graph and exact negatives.

    Beyond `NeighborLoader`'s additions it takes `exclude_supervision` and `reverse_edge_type`.
    `edge_label_index` may be a mask, its name or a time range, and `edge_label` an attribute's
    name. `docs/links.md` describes them.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Any = None,
        edge_label_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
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
        sampler, kwargs = take_sampler(locals())
        if neg_sampling_ratio and neg_sampling is not None:
            raise ValueError(
                f"Pass only one of 'neg_sampling' and 'neg_sampling_ratio' (got {neg_sampling!r} "
                f"and {neg_sampling_ratio!r})"
            )
        given = ("binary", neg_sampling_ratio) if neg_sampling_ratio else neg_sampling
        self.neg_sampling = sampling = link_rules.negative_sampling(given)
        self.link_sampler = sampler
        self.edge_label_index = edge_label_index
        named, index = split_edge_type(sampler.graph.schema, edge_label_index)
        labels = link_inputs(
            sampler.graph, named, index, edge_label, edge_label_time, input_id, sampler.time_attr
        )
        require_times(sampler.graph, labels, index, sampler.time_attr)
        is_binary = sampling is not None and sampling.is_binary()
        self._labels = spare_zero(sampler.graph, labels, edge_label) if is_binary else labels
        self._negatives = link_rules.negatives(sampler, labels, sampling) if sampling else None
        self._sampling = copy.copy(sampling)
        super().__init__(data, sampler, len(labels.inputs), **kwargs)

    def _task(self) -> LinkTask:
        sampling, first = self.neg_sampling, self._sampling
        if sampling and any(
            getattr(sampling, name) is not getattr(first, name)
            for name in ("mode", "src_weight", "dst_weight")
        ):
            raise ValueError(
                "Of a loader's 'neg_sampling', only the amount can change: make a new loader"
            )
        return link_rules.link_task(self.link_sampler, self._labels, sampling, self._negatives)

    def _layout(self) -> SeedLayout:
        return link_rules.link_layout(self._labels, self._task())

    def _padding(self, batch_size: int) -> Padding:
        task = self._task()
        negatives, (src, dst) = math.ceil(batch_size * task.amount), task.inputs.ends
        seeds = Counter({src: batch_size + negatives * (not task.triplet)})
        seeds[dst] += batch_size + negatives
        negatives += int(task.amount) * task.triplet  # those of the spare input
        layout = batch_size + 1, negatives, (src, dst)
        return Padding.of(self.pad, self._graph.schema, task.options, seeds, *layout)

    def _settings(self) -> tuple[Any, ...]:
        return *super()._settings(), self._task().hiding, self._task().amount

    def _arguments(self) -> dict[str, tuple[Any, ...]]:
        task, sampling = self._task(), self.neg_sampling
        weights = (sampling.src_weight, sampling.dst_weight) if sampling else ()
        return {
            "edge_label_index": (self._labels.key, *task.inputs.links[:2]),
            "edge_label_time": (task.inputs.links.times,),
            "neg_sampling": (
                task.amount,
                task.triplet,
                *(w if w is None else as_numbers(w) for w in weights),
            ),
            "exclude_supervision": (bool(task.hiding),),
        } | self._sampling_arguments()
