"""GraphSAGE on raysample's trimmed layers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor
from torch_geometric.nn import SAGEConv


class Sage(torch.nn.Module):
    """`sizes` runs from the features' width to the output's. Without `root`, a node counts as
    one of its own neighbors and has no weights of its own."""

    def __init__(self, sizes: Sequence[int], dropout: float = 0.0, root: bool = True) -> None:
        super().__init__()
        self.sizes, self.dropout, self.root = list(sizes), dropout, root
        self.convs = torch.nn.ModuleList(
            SAGEConv(*pair, root_weight=root) for pair in pairwise(sizes)
        )

    def step(self, depth: int, h: Tensor, layer: Any) -> Tensor:
        """One layer, from its sources' rows to its destinations'."""
        conv, own = cast(SAGEConv, self.convs[depth]), h[: layer.num_dst]
        adj_t = layer.adj_t.to(h.dtype)  # it has that of the stored features
        if self.root:
            h = conv((h, own), adj_t)
        else:
            degree = adj_t.crow_indices().diff()[:, None]
            h = conv.lin_l((adj_t @ h + own) / (degree + 1))
        if depth + 1 == len(self.convs):
            return h
        return torch.dropout(h.relu(), self.dropout, self.training)

    def forward(self, x: Tensor, layers: Sequence[Any]) -> Tensor:
        for depth, layer in enumerate(layers):
            x = self.step(depth, x, layer)
        return x

    def saved(self, fanouts: Sequence[int]) -> dict[str, Any]:
        weights = {name: weight.cpu() for name, weight in self.state_dict().items()}
        return {
            "sizes": self.sizes,
            "root": self.root,
            "fanouts": list(fanouts),
            "weights": weights,
        }


def features(x: Tensor) -> Tensor:
    """As the model takes them. A table's empty cells are NaN."""
    return x.float().flatten(1).nan_to_num(0.0) if x.dim() > 1 else features(x[:, None])
