"""GraphSAGE, with layer-wise inference through a loader whose features are removed."""

import copy

import torch
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv

from jobs.generate import communities

data = communities()
common = {"batch_size": 256, "num_workers": 2, "persistent_workers": True}
train_loader = NeighborLoader(data, [10, 5], input_nodes=data.train_mask, shuffle=True, **common)
whole_loader = NeighborLoader(copy.copy(data), [-1], input_nodes=None, **common)
del whole_loader.data.x, whole_loader.data.y
whole_loader.data.num_nodes, whole_loader.data.n_id = data.num_nodes, torch.arange(data.num_nodes)

convs = torch.nn.ModuleList([SAGEConv(32, 32), SAGEConv(32, 8)])
optimizer = torch.optim.Adam(convs.parameters(), 0.01)
for _ in range(5):
    for batch in train_loader:
        out = convs[1](convs[0](batch.x, batch.edge_index).relu(), batch.edge_index)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            out[: batch.batch_size], batch.y[: batch.batch_size]
        ).backward()
        optimizer.step()

h = data.x
with torch.no_grad():
    for conv, activation in zip(convs, (torch.relu, torch.clone)):
        h = torch.cat(
            [activation(conv(h[b.n_id], b.edge_index)[: b.batch_size]) for b in whole_loader]
        )
assert len(h) == len(whole_loader.dataset)
print((h.argmax(1) == data.y)[data.test_mask].float().mean().item())
