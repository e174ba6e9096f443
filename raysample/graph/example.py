"""The graph of the examples."""

import torch
from torch_geometric.data import Data


def ring_graph(num_nodes: int = 6) -> Data:
    """Make a graph to try things on, in which edge `i` goes from node `i - 1` to node `i`.

    Args:
        num_nodes: How many nodes, and so edges, it has.

    Returns:
        A `Data` whose `x` holds each node's id as its one feature.

    Examples:
        >>> raysample.ring_graph(4).edge_index
        tensor([[3, 0, 1, 2],
                [0, 1, 2, 3]])
    """
    nodes = torch.arange(num_nodes)
    return Data(x=nodes[:, None].float(), edge_index=torch.stack([nodes.roll(1), nodes]))
