"""`NeighborSampler`: the sampling options, and single mini-batches in PyG's form."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch_geometric.sampler import (
    BaseSampler,
    EdgeSamplerInput,
    HeteroSamplerOutput,
    NegativeSampling,
    NodeSamplerInput,
    NumNeighbors,
    SamplerOutput,
)
from torch_geometric.sampler.base import SubgraphType

from raysample.batch.assemble import seed_layouts
from raysample.batch.tensors import as_numbers
from raysample.graph.graph import Graph
from raysample.graph.memory import as_graph
from raysample.kernels import random
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.loaders import arguments, inputs, link_rules, negative_rules
from raysample.loaders.labels import Labels, link_inputs, require_times
from raysample.loaders.outputs import as_output, metadata_of, single_output
from raysample.loaders.rankings import Rankings
from raysample.loaders.types import Fanouts, GraphLike, Ids, TimeAttr, Times, Window
from raysample.sampling import hops
from raysample.sampling.around_links import LinkRecipe
from raysample.sampling.around_nodes import as_seeds
from raysample.sampling.block import SEEDS, Group
from raysample.sampling.negatives import Negatives
from raysample.sampling.options import Options
from raysample.sampling.single import SingleWalk
from raysample.store.checks import checked_count, one_of
from raysample.store.schema import EdgeTypeKey
from raysample.store.times import checked_window

_SUBGRAPHS = ("directional", "bidirectional", "induced")
_DIRECTIONS = ("forward", "backward", "both")
_STRATEGIES = ("uniform", "last")


def draw_key(generator: torch.Generator | None = None) -> Array:
    """One int64 from torch's generator."""
    if generator is not None and generator.device.type != "cpu":
        key = torch.empty(1, dtype=torch.int64, device=generator.device)
        return key.random_(generator=generator).numpy(force=True)
    torch.from_numpy(drawn := np.empty(1, np.int64)).random_(generator=generator)
    return drawn


class NeighborSampler(BaseSampler):
    """PyG's `NeighborSampler`: single batches without attributes, also for PyG's own loaders.

    Its options may be set between calls, but for `time_attr`, `weight_attr` and `sample_direction`.

    Args:
        data: A `Graph`, a `Data`, a `HeteroData`, or a (`FeatureStore`, `GraphStore`) pair.
        num_neighbors: A fan-out for each hop, or a dict of them by edge type. -1 takes all edges.
        subgraph_type: `directional`, `bidirectional` or `induced`.
        replace: Whether to draw with replacement.
        disjoint: Whether each seed gets a subgraph of its own. Times imply it.
        temporal_strategy: `uniform`, or `last` for the latest edges.
        time_attr: The attribute with the times. False ignores a store's.
        weight_attr: An edge attribute, to draw in proportion to it.
        is_sorted: Without effect, since sorting the edges is quick.
        share_memory: Without effect, since there are no worker processes.
        directed: False means `subgraph_type="induced"`, as in PyG.
        sample_direction: `forward` draws in-edges, `backward` out-edges, and `both` each kind.
        time_window: Only what is at most this much older than the seed is visible.
        time_strict: Whether to hide what is at the seed's very time.
        exclude_supervision: Whether to hide a batch's labelled links, and their reverses.
        reverse_edge_type: A type to treat as the labels' reverse, whatever its edges.
        seed: Makes the series of calls reproducible. By default each follows torch's generator.

    Examples:
        >>> ring = raysample.ring_graph()
        >>> from torch_geometric.sampler import NodeSamplerInput
        >>> sampler = raysample.NeighborSampler(ring, [1, 1])
        >>> sampler.sample_from_nodes(NodeSamplerInput(None, torch.tensor([3]))).node
        tensor([3, 2, 1])
    """

    def __init__(
        self,
        data: GraphLike,
        num_neighbors: Fanouts,
        subgraph_type: SubgraphType | str = "directional",
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: TimeAttr = None,
        weight_attr: str | None = None,
        is_sorted: bool = False,
        share_memory: bool = False,
        directed: bool = True,
        sample_direction: str = "forward",
        *,
        time_window: Window | None = None,
        time_strict: bool = False,
        exclude_supervision: bool = True,
        reverse_edge_type: EdgeTypeKey | None = None,
        seed: int | None = None,
    ) -> None:
        self.sample_direction = one_of("sample_direction", sample_direction, _DIRECTIONS)
        if not directed and one_of("subgraph_type", subgraph_type, _SUBGRAPHS) == "bidirectional":
            raise ValueError("directed=False means 'induced', but 'subgraph_type' says otherwise")
        self.graph = as_graph(data, time_attr, weight_attr)
        arguments.check_stored_attrs(self.graph, time_attr, weight_attr)
        self.time_attr, self.weight_attr = time_attr, weight_attr
        self.num_neighbors, self.replace, self._disjoint = num_neighbors, replace, disjoint
        self.subgraph_type = SubgraphType(
            one_of("subgraph_type", subgraph_type if directed else "induced", _SUBGRAPHS)
        )
        self.temporal_strategy = temporal_strategy
        self.time_window, self.time_strict = time_window, time_strict
        self.exclude_supervision, self.reverse_edge_type = exclude_supervision, reverse_edge_type
        self.seed, self._calls = arguments.checked_seed(seed), 0
        self._rankings = Rankings()
        self._last: tuple[Any, Options] | None = None
        self._walk: SingleWalk | None = None
        self._checked(self.is_temporal and not self.graph.augmentation.has("add_edge"))
        self.graph.partitions_for(self.sample_direction)  # so that a store without them fails now

    def __setattr__(self, name: str, value: Any) -> None:
        is_fixed = name in ("time_attr", "weight_attr", "directed", "sample_direction", "data")
        if is_fixed and "seed" in vars(self):
            raise AttributeError(f"A sampler's '{name}' cannot be changed: make a new sampler")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_walk": None}  # which holds addresses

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

    def options(self, temporal: bool) -> Options:
        """The options as they stand, checked, for seeds with or without times."""
        fanouts = self._num_neighbors
        state = (
            temporal, repr(fanouts.values), fanouts.default, self.replace, self._disjoint,
            self.subgraph_type, self.temporal_strategy, self.time_window, self.time_strict,
            self.reverse_edge_type is None,
        )  # fmt: skip
        if self._last is None or self._last[0] != state:
            options = self._checked(temporal)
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
            direction=self.sample_direction,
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

    def negatives(
        self, labels: dict[str, Labels], sampling: NegativeSampling | None, graph: Graph
    ) -> dict[str, Negatives]:
        """What counts as a negative beside each type's labels. They will be drawn from `graph`,
        which has the edges of the sampler's own, but maybe in other partitions."""
        if sampling is None:
            return {}
        rules = negative_rules.Rules(
            self.graph, list(labels.values()), sampling, self.reverse_edge_type, self._rankings
        )
        return {id_: rules.beside(one, graph) for id_, one in labels.items()}

    def link_recipe(
        self,
        labels: dict[str, Labels],
        sampling: NegativeSampling | None,
        negatives: dict[str, Negatives],
    ) -> LinkRecipe:
        """For the options as they stand."""
        options = self.options(any(one.inputs.links.times is not None for one in labels.values()))
        return link_rules.link_recipe(
            self.graph, options, labels, sampling, negatives,
            exclude_supervision=self.exclude_supervision, reverse=self.reverse_edge_type,
            described=self._rankings.described(sampling),
        )  # fmt: skip

    def sample_from_nodes(self, index: NodeSamplerInput) -> SamplerOutput | HeteroSamplerOutput:
        """Sample around some nodes. Each call draws anew.

        Args:
            index: The seeds, with their type and times if they have any.

        Returns:
            The subgraph, in the user's own node and edge ids.

        Examples:
            >>> ring = raysample.ring_graph()
            >>> from torch_geometric.sampler import NodeSamplerInput
            >>> seeds = NodeSamplerInput(None, torch.tensor([3]))
            >>> raysample.NeighborSampler(ring, [1]).sample_from_nodes(seeds).edge
            tensor([3])
        """
        graph, schema = self.graph, self.graph.schema
        node_type = schema.node_type(index.input_type)
        given = inputs.seed_inputs(graph, node_type, index.node, index.time, None, self.time_attr)
        options, key = self.options(given.times is not None), self._next_key()
        nodes, stamps = cast("Array", given.nodes), cast("Array | None", given.times)
        input_id = torch.arange(len(nodes)) if index.input_id is None else index.input_id
        metadata, partitions = (input_id, index.time), graph.partitions_for(options.direction)

        if self._walk is None or not self._walk.is_for(partitions, options):
            self._walk = SingleWalk.of(partitions, options)
        single = self._walk and self._walk.sample(key, node_type, nodes)
        if not single:
            seeds = as_seeds(key, node_type.id, Ragged.of_row(nodes), stamps, options.disjoint)
            return as_output(hops.sample(partitions, options, seeds), schema, metadata)
        if options.direction == "forward" and options.subgraph == "directional":
            return single_output(single, schema, metadata)
        return as_output(hops.completed(single.block(), schema, options), schema, metadata)

    def sample_from_edges(
        self, index: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None
    ) -> SamplerOutput | HeteroSamplerOutput:
        """Sample around some links and their negatives. Each call draws anew.

        Args:
            index: The links, with their type, labels and times if they have any.
            neg_sampling: PyG's `NegativeSampling`, or whatever casts to it. A dict may add
                `historical`, as for `LinkNeighborLoader`.

        Returns:
            The subgraph. Its `metadata` is PyG's, followed by `neg_mask` if there are negatives.

        Examples:
            >>> ring = raysample.ring_graph()
            >>> from torch_geometric.sampler import EdgeSamplerInput
            >>> link = EdgeSamplerInput(None, torch.tensor([2]), torch.tensor([3]))
            >>> raysample.NeighborSampler(ring, [1]).sample_from_edges(link).node
            tensor([2, 3, 1])
        """
        pairs = index.row, index.col
        labels = link_inputs(
            self.graph, index.input_type, pairs, index.label, index.time, index.input_id,
            self.time_attr,
        )  # fmt: skip
        require_times(self.graph, labels, pairs, self.time_attr)
        sampling = negative_rules.negative_sampling(neg_sampling)
        negatives = self.negatives({SEEDS: labels}, sampling, self.graph)
        recipe = self.link_recipe({SEEDS: labels}, sampling, negatives)
        positions = Ragged.of_row(np.arange(len(labels.inputs)))
        block = recipe.sample(Group(positions, self._next_key(), np.zeros(1, np.int64)))
        return as_output(block, self.graph.schema, metadata_of(block, seed_layouts(recipe)))

    def sample_negatives(
        self,
        src: Ids,
        time: Times | None = None,
        amount: int = 1,
        *,
        dst: Ids | None = None,
        edge_type: EdgeTypeKey | None = None,
        dst_weight: Tensor | None = None,
        historical: float = 0,
    ) -> Tensor:
        """Draw destinations that some sources are not linked to. Each call draws anew.

        Args:
            src: The sources.
            time: For each source, or for all, the time up to which links count.
            amount: How many to draw for each source.
            dst: The positives that the negatives stand in for.
            edge_type: Needed if the graph has several.
            dst_weight: A weight for each node, to draw in proportion to it.
            historical: The share that are earlier destinations of the source, if it has any.

        Returns:
            int64 [sources, amount]. Where no negative exists it holds the positive, or else -1.

        Examples:
            >>> ring = raysample.ring_graph()
            >>> raysample.NeighborSampler(ring, []).sample_negatives([0, 1], amount=3).shape
            torch.Size([2, 3])
        """
        amount, sources = checked_count(amount, "amount", 1), as_numbers(src)
        sampling = negative_rules.negative_sampling(
            {
                "mode": "triplet",
                "amount": amount,
                "dst_weight": dst_weight,
                "historical": historical,
            }
        )
        pairs = [sources, np.zeros_like(sources) if dst is None else dst]
        labels = link_inputs(self.graph, edge_type, pairs, None, time, None, self.time_attr)
        if dst is None:
            labels.inputs.links.dst[:] = -1
        slots = np.arange(len(sources) * amount)
        keys = random.fold_each(self._next_key().repeat(len(slots)), slots)
        rules = self.negatives({SEEDS: labels}, sampling, self.graph)[SEEDS]
        owners, turns = np.divmod(slots, amount)
        _, found, _ = rules.draw(self.graph.partitions, labels.inputs.links, owners, turns, keys)
        return torch.from_numpy(found.astype(np.int64).reshape(len(sources), amount))
