"""Forward and backward through three GraphSAGE layers, 256 wide, in several ways."""

from itertools import pairwise
from typing import Any

import torch
from torch_geometric.nn import HeteroConv, SAGEConv
from torch_geometric.utils import trim_to_layer

import raysample

_WIDTHS = 100, 256, 256, 47


def sage() -> torch.nn.ModuleList:
    return torch.nn.ModuleList(SAGEConv(*pair) for pair in pairwise(_WIDTHS))


def layered_step(convs: torch.nn.ModuleList, batch: Any) -> None:
    h = batch.x
    for conv, layer in zip(convs, raysample.layers(batch)):
        h = conv(layer.bipartite(h), layer.adj_t).relu()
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


def typed_sage(edge_types: list[tuple[str, str, str]]) -> torch.nn.ModuleList:
    return torch.nn.ModuleList(
        HeteroConv({key: SAGEConv(*pair) for key in edge_types}) for pair in pairwise(_WIDTHS)
    )


def typed_layered_step(convs: torch.nn.ModuleList, batch: Any) -> None:
    h = batch.x_dict
    for conv, layer in zip(convs, raysample.layers(batch)):
        h = {key: rows.relu() for key, rows in conv(layer.bipartite(h), layer.adj_t).items()}
    h["n0"].sum().backward()


def typed_trimmed_step(convs: torch.nn.ModuleList, batch: Any) -> None:
    h, edge_index = batch.x_dict, batch.edge_index_dict
    counts = batch.num_sampled_nodes_dict, batch.num_sampled_edges_dict
    for depth, conv in enumerate(convs):
        h, edge_index, _ = trim_to_layer(depth, *counts, h, edge_index)
        h = {key: rows.relu() for key, rows in conv(h, edge_index).items()}
    h["n0"][: batch["n0"].batch_size].sum().backward()
