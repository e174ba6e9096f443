"""Small generated graphs with a learnable signal, on which the jobs run without `--graph`."""

import torch
from torch_geometric.data import Data, HeteroData


def _same_class(classes: torch.Tensor, among: int, count: int, purity: float) -> torch.Tensor:
    """For each class, a node below `among`: mostly one of that class. Node `i` has `i % count`."""
    alike = torch.randint(among // count, classes.shape) * count + classes
    return torch.where(torch.rand(classes.shape) < purity, alike, torch.randint(among, alike.shape))


def communities(nodes: int = 4000, classes: int = 8) -> Data:
    """Node classification: features are noisy, and neighbors mostly share a class."""
    torch.manual_seed(0)
    y, src = torch.arange(nodes) % classes, torch.arange(nodes).repeat(5)
    dst, split = _same_class(y[src], nodes, classes, 0.8), torch.rand(nodes)
    return Data(
        x=0.25 * torch.randn(classes, 32)[y] + torch.randn(nodes, 32),
        y=y,
        edge_index=torch.stack([torch.cat([src, dst]), torch.cat([dst, src])]),
        train_mask=split < 0.5,
        val_mask=(split >= 0.5) & (split < 0.7),
        test_mask=split >= 0.7,
    )


def purchases(
    users: int = 400, items: int = 400, events: int = 12000, kinds: int = 10
) -> HeteroData:
    """Link prediction: over time, users mostly buy items of their own kind."""
    torch.manual_seed(0)
    user, time = torch.randint(users, (events,)), torch.arange(events)
    item = _same_class(user % kinds, items, kinds, 0.9)
    data = HeteroData()
    data["user"].num_nodes, data["item"].num_nodes = users, items
    data["user", "buys", "item"].update({"edge_index": torch.stack([user, item]), "time": time})
    data["item", "rev_buys", "user"].update({"edge_index": torch.stack([item, user]), "time": time})
    return data


def shop(customers: int = 400, days: int = 600) -> tuple[HeteroData, dict[str, list[int]]]:
    """Prediction on tables: customers' orders, and whether one is large in the next 30 days."""
    torch.manual_seed(0)
    owner, day = (torch.randint(n, (40 * customers,)) for n in (customers, days))
    amount = torch.randn(customers)[owner] + 0.5 * torch.randn(len(owner))
    data, order = HeteroData(), torch.arange(len(owner))
    data["customer"].x = torch.randn(customers, 2)
    data["order"].update({"x": amount[:, None], "time": day})
    data["order", "by", "customer"].edge_index = torch.stack([order, owner])
    data["customer", "rev_by", "order"].edge_index = torch.stack([owner, order])
    labels: dict[str, list[int]] = {"key": [], "time": [], "label": []}
    for now in range(60, days - 30, 60):
        large = owner[(day > now) & (day <= now + 30) & (amount > 0.5)]
        labels["key"] += range(customers)
        labels["time"] += [now] * customers
        labels["label"] += torch.isin(torch.arange(customers), large).int().tolist()
    return data, labels
