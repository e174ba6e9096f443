"""Predicting from each customer's latest orders, with hierarchical trimming."""

import torch
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import HeteroConv, SAGEConv
from torch_geometric.utils import trim_to_layer

from jobs.generate import shop

data, table = shop()
data["customer"].time = torch.zeros(data["customer"].num_nodes, dtype=torch.long)
nodes, times, labels = (torch.tensor(table[name]) for name in ("key", "time", "label"))
loader = NeighborLoader(
    data,
    num_neighbors={key: [10, 1] for key in data.edge_types},
    input_nodes=("customer", nodes),
    input_time=times,
    time_attr="time",
    temporal_strategy="last",
    batch_size=256,
    shuffle=True,
)
convs = torch.nn.ModuleList(
    HeteroConv({key: SAGEConv((-1, -1), n) for key in data.edge_types}) for n in (16, 1)
)


def scores(batch):
    h, edges = batch.x_dict, batch.edge_index_dict
    assert (batch["order"].time <= batch["customer"].seed_time[batch["order"].batch]).all()
    for depth, conv in enumerate(convs):
        h, edges, _ = trim_to_layer(
            depth, batch.num_sampled_nodes_dict, batch.num_sampled_edges_dict, h, edges
        )
        h = conv({key: rows.relu() if depth else rows for key, rows in h.items()}, edges)
    return h["customer"][: batch["customer"].batch_size, 0], labels[
        batch["customer"].input_id
    ].float()


scores(next(iter(loader)))
optimizer = torch.optim.Adam(convs.parameters(), 0.02)
for _ in range(4):
    for batch in loader:
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(*scores(batch)).backward()
        optimizer.step()
found, truth = (torch.cat(own).detach() for own in zip(*map(scores, loader)))
print((found[truth == 1, None] > found[truth == 0]).float().mean().item())
