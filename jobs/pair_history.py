"""What a pair's own earlier events add to its score.

Two embeddings cannot tell whether their nodes have met, or when. So a second sampler fetches the
latest events of each link's source, strictly before the link's time.
"""

from typing import Any

import temporal
import torch
from torch import Tensor, nn
from torch_geometric.sampler import NodeSamplerInput

import raysample

_PLACE_STEPS = 8  # of how many events ago, on a log scale


class PairHistory:
    """Describes pairs by those of a source's last `size` events that came from the destination."""

    def __init__(self, graph: Any, link_type: tuple[str, str, str], size: int) -> None:
        schema, (self.src, _, dst) = graph.schema, link_type
        self.graph = graph
        self.time_names = {
            table.key: temporal.time_of(schema, table)
            for table in schema.edge_types
            if size and table.own_time and table.key[::2] == (dst, self.src)
        }
        fanouts = {
            table.key: [size * (table.key in self.time_names)] for table in schema.edge_types
        }
        self.sampler = raysample.NeighborSampler(
            graph,
            fanouts if schema.heterogeneous else [size],
            temporal_strategy="last",
            time_strict=True,
            seed=0,
        )
        self.width = len(self.time_names) * (temporal.AGE_STEPS + _PLACE_STEPS)

    def counts(self, src: Tensor, ends: Tensor, now: Tensor, span: float) -> Tensor:
        """[links, destinations, width], for each link's source, time and row of `ends`: how many of
        the pair's events are younger than each step, in time and in the source's events."""
        sample = self.sampler.sample_from_nodes(NodeSamplerInput(None, src, now, self.src))
        counts = []
        for key, time_name in self.time_names.items():
            if self.graph.schema.heterogeneous:
                link, edge = sample.col[key], sample.edge[key]
                partner = sample.node[key[0]][sample.row[key]]
            else:
                link, edge, partner = sample.col, sample.edge, sample.node[sample.row]
            event, slot = (ends[link] == partner[:, None]).nonzero().T
            # A source's events come oldest first.
            later = torch.searchsorted(link, link[event], right=True) - event - 1
            elapsed = now[link[event]] - self.graph.column((key, time_name), edge[event])
            steps = [
                temporal.younger(temporal.age_of(elapsed, span)),
                temporal.younger(later.log1p(), _PLACE_STEPS),
            ]
            rows = torch.cat(steps, 1)
            summed = rows.new_zeros(ends.numel(), rows.size(1))
            counts.append(summed.index_add_(0, link[event] * ends.size(1) + slot, rows))
        return torch.cat(counts, 1).unflatten(0, ends.shape)


class PairScore(nn.Module):
    """Zero for a pair that has never met, so the embeddings alone rank those."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, 1))

    def forward(self, counts: Tensor) -> Tensor:
        scores: Tensor = self.layers(counts.log1p())[..., 0] * counts.any(-1)
        return scores
