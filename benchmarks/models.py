"""Forward and backward through three GraphSAGE layers, 256 wide, in three ways."""

from itertools import pairwise
from typing import Any

import torch
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import trim_to_layer

import raysample


def sage() -> torch.nn.ModuleList:
    return torch.nn.ModuleList(SAGEConv(*pair) for pair in pairwise([100, 256, 256, 47]))


def layered_step(convs: torch.nn.ModuleList, batch: Any) -> None:
    h = batch.x
    for conv, layer in zip(convs, raysample.layers(batch)):
        h = conv((h, h[: layer.num_dst]), layer.adj_t).relu()
    h.sum().backward()


def trimmed_step(convs: torch.nn.ModuleList, batch: Any) -> None:
    h, edge_index = batch.x, batch.edge_index
    counts = batch.num_sampled_nodes, batch.num_sampled_edges
    for depth, conv in enumerate(convs):
        h, edge_index, _ = trim_to_layer(depth, *counts, h, edge_index)
        h = conv(h, edge_index).relu()
    h[: batch.batch_size].sum().backward()


def whole_step(convs: torch.nn.ModuleList, batch: Any) -> None:
    h = batch.x
    for conv in convs:
        h = conv(h, batch.edge_index).relu()
    h[: batch.batch_size].sum().backward()
