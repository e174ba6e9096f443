"""Heterogeneous link prediction on a `RandomLinkSplit`."""

import torch
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.nn import GraphSAGE, to_hetero
from torch_geometric.transforms import RandomLinkSplit

from jobs.generate import purchases

data, key = purchases(), ("user", "buys", "item")
pairs = data[key].edge_index.unique(dim=1)  # a repeat would leave a held-out link in the graph
data[key].edge_index, data["rev_buys"].edge_index = pairs, pairs.flip(0)
del data[key].time, data["rev_buys"].time
for name in data.node_types:
    data[name].x = torch.eye(400)
split = RandomLinkSplit(
    0.0, 0.2, disjoint_train_ratio=0.3, add_negative_train_samples=False, edge_types=key,
    rev_edge_types=("item", "rev_buys", "user"),
)  # fmt: skip


def loader(part, **more):
    labels = {
        "edge_label_index": (key, part[key].edge_label_index),
        "edge_label": part[key].edge_label,
    }
    return LinkNeighborLoader(data=part, num_neighbors=[15, 10], batch_size=256, **labels, **more)


def scores(model, batch):
    h, (src, dst) = model(batch.x_dict, batch.edge_index_dict), batch[key].edge_label_index
    return (h["user"][src] * h["item"][dst]).sum(1)


def trained_auc():
    train, _, test = split(data)
    model = to_hetero(GraphSAGE(400, 32, 2), data.metadata())
    optimizer, batches = (
        torch.optim.Adam(model.parameters(), 0.01),
        loader(train, neg_sampling_ratio=2.0, shuffle=True),
    )
    for _ in range(12):
        for batch in batches:
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(
                scores(model, batch), batch[key].edge_label
            ).backward()
            optimizer.step()

    found, labels = (
        torch.cat(own)
        for own in zip(*((scores(model, b).detach(), b[key].edge_label) for b in loader(test)))
    )
    return (found[labels == 1, None] > found[labels == 0]).float().mean().item()


print(sum(trained_auc() for _ in range(3)) / 3)  # one run's differs by about 0.02
