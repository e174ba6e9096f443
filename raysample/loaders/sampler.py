"""`NeighborSampler`: the sampling options, and single mini-batches in PyG's form."""

from dataclasses import replace as changed
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.sampler import BaseSampler, NumNeighbors
from torch_geometric.sampler.base import SubgraphType

from raysample.batch.tensors import as_numbers
from raysample.graph.memory import as_graph
from raysample.kernels import random
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.loaders import arguments, inputs, link_rules
from raysample.loaders.labels import link_inputs, require_times
from raysample.loaders.outputs import as_output, metadata_of
from raysample.sampling import hops
from raysample.sampling.candidates import Candidates
from raysample.sampling.options import Options, Seeds
from raysample.store.checks import checked_count, one_of
from raysample.store.times import checked_window

_SUBGRAPHS = ("directional", "bidirectional", "induced")
_STRATEGIES = ("uniform", "last")


def checked_seed(seed: Any) -> int | None:
    return None if seed is None else checked_count(seed, "seed", -(2**63))


def draw_key(generator: torch.Generator | None = None) -> Array:
    """One int64 from torch's generator."""
    if generator is not None and generator.device.type != "cpu":
        key = torch.empty(1, dtype=torch.int64, device=generator.device)
        return key.random_(generator=generator).numpy(force=True)
    torch.from_numpy(own := np.empty(1, np.int64)).random_(generator=generator)
    return own


class NeighborSampler(BaseSampler):
    """PyG's `NeighborSampler`, on a `Graph` or on anything that `write_graph` takes.

    Its options may be changed between calls, but for `time_attr` and `weight_attr`.
    `is_sorted` and `share_memory` have no effect. `docs/sampling.md` describes the options.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        subgraph_type: Any = "directional",
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: Any = None,
        weight_attr: str | None = None,
        is_sorted: bool = False,
        share_memory: bool = False,
        directed: bool = True,
        sample_direction: str = "forward",
        *,
        time_window: Any = None,
        time_strict: bool = False,
        exclude_supervision: bool = True,
        reverse_edge_type: Any = None,
        seed: int | None = None,
    ) -> None:
        if one_of("sample_direction", sample_direction, ("forward", "backward")) != "forward":
            raise ValueError(
                "'sample_direction' cannot be 'backward': edges are stored by destination. Flip "
                "'edge_index', or add a reverse edge type."
            )
        if not directed and one_of("subgraph_type", subgraph_type, _SUBGRAPHS) == "bidirectional":
            raise ValueError("directed=False means 'induced', but 'subgraph_type' says otherwise")
        self.graph = as_graph(data, time_attr, weight_attr)
        arguments.check_stored_attrs(self.graph, time_attr, weight_attr)
        self._time_attr, self._weight_attr = time_attr, weight_attr
        self.num_neighbors, self.replace, self._disjoint = num_neighbors, replace, disjoint
        self.subgraph_type = SubgraphType(
            one_of("subgraph_type", subgraph_type if directed else "induced", _SUBGRAPHS)
        )
        self.temporal_strategy = temporal_strategy
        self.time_window, self.time_strict = time_window, time_strict
        self.exclude_supervision, self.reverse_edge_type = exclude_supervision, reverse_edge_type
        self.seed, self._calls = checked_seed(seed), 0
        self.rankings: dict[Any, Candidates] = {}
        self._last: tuple[Any, Options] | None = None
        self._checked(self.is_temporal and not self.graph.augmentation.has("add_edge"))

    @property
    def time_attr(self) -> Any:
        return self._time_attr

    @property
    def weight_attr(self) -> str | None:
        return self._weight_attr

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("time_attr", "weight_attr", "directed", "sample_direction", "data"):
            raise AttributeError(f"A sampler's '{name}' cannot be changed: make a new sampler")
        super().__setattr__(name, value)

    @property
    def num_neighbors(self) -> Any:
        return self._num_neighbors

    @num_neighbors.setter
    def num_neighbors(self, given: Any) -> None:
        arguments.fanouts(given, self.graph.schema, False, "num_neighbors")
        given = given.tolist() if hasattr(given, "tolist") else given
        if isinstance(given, dict):
            given = {self.graph.schema.edge_type(key).key: own for key, own in given.items()}
        self._num_neighbors = given if isinstance(given, NumNeighbors) else NumNeighbors(given)

    @property
    def is_temporal(self) -> bool:
        """Whether seeds that have times are sampled by them."""
        return self.graph.schema.times is not None and self.time_attr is not False

    @property
    def disjoint(self) -> bool:
        return self._disjoint or bool(self.time_attr)

    @disjoint.setter
    def disjoint(self, disjoint: bool) -> None:
        self._disjoint = disjoint

    def options(self, temporal: bool, alone: bool = False) -> Options:
        """The options as they stand, checked, for seeds with or without times."""
        fanouts = self._num_neighbors
        state = (
            temporal, alone, repr(fanouts.values), fanouts.default, self.replace, self._disjoint,
            self.subgraph_type, self.temporal_strategy, self.time_window, self.time_strict,
            self.reverse_edge_type is None,
        )  # fmt: skip
        if self._last is None or self._last[0] != state:
            options = changed(self._checked(temporal), alone=alone)
            if temporal:
                arguments.check_all_reverses_have_times(self.graph, options)
            self._last = state, options
        return self._last[1]

    def _checked(self, temporal: bool) -> Options:
        graph, schema, window = self.graph, self.graph.schema, self.time_window
        for name in ("time_window", "time_strict"):
            if (
                not temporal
                and getattr(self, name) is not None
                and getattr(self, name) is not False
            ):
                raise ValueError(
                    f"'{name}' is {getattr(self, name)!r}, but sampling is not by time"
                )
        is_last = one_of("temporal_strategy", self.temporal_strategy, _STRATEGIES) == "last"
        if is_last and not self.is_temporal:
            raise ValueError(
                "'temporal_strategy' is 'last', but sampling is not by time: name the times with "
                "'time_attr'"
            )
        arguments.check_added_edges(
            graph.augmentation, temporal or is_last or bool(self.weight_attr)
        )
        if graph.partitions.kernel == "pyg-lib":
            lacking = {"a view": graph.is_view, "'time_window'": window is not None}
            lacking["weights together with times"] = bool(temporal and self.weight_attr)
            lacking["'last' without seed times"] = is_last and not temporal
            for what in (what for what, is_asked in lacking.items() if is_asked):
                raise ValueError(f"kernel='pyg-lib' cannot honour {what}")
        subgraph = one_of("subgraph_type", self.subgraph_type, _SUBGRAPHS)
        return Options(
            *arguments.fanouts(self.num_neighbors, schema, self.replace, "num_neighbors"),
            replace=bool(self.replace),
            disjoint=bool(self._disjoint or temporal),
            subgraph=subgraph,
            partners=self._partners() if subgraph == "bidirectional" else {},
            last=is_last,
            weighted=self.weight_attr is not None,
            strict=frozenset(t.id for t in schema.edge_types if self.time_strict),
            window=checked_window(window, schema.times.kind)
            if schema.times and window is not None
            else None,
        )

    def _partners(self) -> dict[str, str]:
        reverses = self.graph.reverses()
        found = ((t, reverses.partner(t)) for t in self.graph.schema.edge_types)
        partners = {edge_type.id: partner.id for edge_type, partner in found if partner}
        if self.graph.schema.edge_types and not partners and self.reverse_edge_type is None:
            raise ValueError(
                "'subgraph_type' is 'bidirectional', but no edge type has a reverse type to hold "
                "its edges turned round. Add them, as `ToUndirected()` does."
            )
        return partners

    def _next_key(self) -> Array:
        """Copies in a `DataLoader`'s workers start alike, so their own seeds tell them apart."""
        if self.seed is None:
            return draw_key()
        self._calls += 1
        worker = torch.utils.data.get_worker_info()
        return np.array([random.make_key(self.seed, self._calls, worker.seed if worker else 0)])

    def sample_from_nodes(self, index: Any) -> Any:
        """The subgraph around a `NodeSamplerInput`."""
        graph, schema = self.graph, self.graph.schema
        node_type = schema.node_type(index.input_type)
        own = inputs.seed_inputs(graph, node_type, index.node, index.time, None, self.time_attr)
        options, nodes = self.options(own.times is not None, alone=True), Ragged.of_row(own.nodes)
        seeds = Seeds.of_type(self._next_key(), node_type.id, nodes, own.times, options.disjoint)
        input_id = torch.arange(len(own)) if index.input_id is None else index.input_id
        block = hops.sample(graph.partitions, options, seeds, np.int64)
        return as_output(block, schema, (input_id, index.time))

    def sample_from_edges(self, index: Any, neg_sampling: Any = None) -> Any:
        """The subgraph around an `EdgeSamplerInput` and its negatives."""
        labels = link_inputs(
            self.graph, index.input_type, (index.row, index.col), index.label, index.time,
            index.input_id, self.time_attr,
        )  # fmt: skip
        require_times(self.graph, labels, (index.row, index.col), self.time_attr)
        sampling = link_rules.negative_sampling(neg_sampling)
        drawn = None if sampling is None else link_rules.negatives(self, labels, sampling)
        task = link_rules.link_task(self, labels, sampling, drawn)
        block = task.sample(
            self._next_key(), Ragged.of_row(np.arange(len(labels.inputs))), 0, np.int64
        )
        metadata = metadata_of(block, link_rules.link_layout(labels, task))
        return as_output(block, self.graph.schema, metadata)

    def sample_negatives(
        self,
        src: Any,
        time: Any = None,
        amount: int = 1,
        *,
        dst: Any = None,
        edge_type: Any = None,
        dst_weight: Any = None,
    ) -> Tensor:
        """For each source, `amount` destinations that it is not linked to at its `time`.

        `dst` gives the positives that the negatives stand in for. A slot for which no negative
        exists holds that positive or, without one, -1. Returns int64 [sources, amount].
        """
        sampling = link_rules.negative_sampling(
            ("triplet", checked_count(amount, "amount", 1), None, dst_weight)
        )
        src = as_numbers(src)
        pairs = [src, np.zeros_like(src) if dst is None else dst]
        labels = link_inputs(self.graph, edge_type, pairs, None, time, None, self.time_attr)
        if dst is None:
            labels.inputs.links.dst[:] = -1
        slots = np.arange(len(src) * amount)
        keys = random.fold_each(self._next_key().repeat(len(slots)), slots)
        rules = link_rules.negatives(self, labels, sampling)
        _, found, _ = rules.draw(self.graph.partitions, labels.inputs.links, slots // amount, keys)
        return torch.from_numpy(found.astype(np.int64).reshape(len(src), amount))
