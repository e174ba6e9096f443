"""A typed graph whose nodes and edges arrive in pieces."""

import torch
from torch_geometric.data import HeteroData

from raysample import LinkNeighborLoader, NeighborLoader
from tests.graphs import FOLLOWS, RATED, RATES, frozen

STORED = {"time_attr": ("born", "edge_time"), "weight_attr": "edge_weight"}


def pieces(sizes, seed=0):
    """Each has so many new users, items, ratings and follows. Events may come late."""
    generator, totals = torch.Generator().manual_seed(seed), {"user": 0, "item": 0}

    def integers(high, count):
        return torch.randint(high, (count,), generator=generator)

    for users, items, ratings, follows in sizes:
        data = HeteroData()
        data["user"].x = torch.randn(users, 3, generator=generator)
        data["user"].name = [f"u{totals['user'] + n}" for n in range(users)]
        data["user"].few = integers(30, users) == 0
        data["item"].x = torch.randn(items, 2, generator=generator).bfloat16()
        data["item"].born = integers(9, items)
        totals = {"user": totals["user"] + users, "item": totals["item"] + items}
        rates = torch.stack([integers(totals[end], ratings) for end in ("user", "item")])
        shared = {"edge_time": integers(20, ratings), "edge_weight": integers(4, ratings).float()}
        wide = {"edge_attr": torch.randn(ratings, 5, generator=generator)}
        data[RATES].update({"edge_index": rates} | shared | wide)
        data[RATED].update({"edge_index": rates.flip(0)} | shared)
        data[FOLLOWS].edge_index = integers(totals["user"], 2 * follows).view(2, -1)
        yield data


def joined(parts):
    whole = HeteroData()
    for key in (*parts[0].node_types, *parts[0].edge_types):
        for name, first in parts[0][key].items():
            values = [part[key][name] for part in parts]
            if isinstance(first, list):
                whole[key][name] = [value for some in values for value in some]
            else:
                whole[key][name] = torch.cat(values, int(name == "edge_index"))
    return whole


def batches(graph):
    common = {"batch_size": 16, "shuffle": True, "seed": 0}
    loaders = [
        NeighborLoader(graph, [3, 2], "user", time_attr=False, weight_attr="edge_weight", **common),
        NeighborLoader(graph, [2, 2], ("user", "few"), 12, time_window=9, **common),
        LinkNeighborLoader(graph, [2], (RATES, (15, None)), neg_sampling="binary", **common),
    ]
    return frozen([graph.fingerprint, graph.to_pyg(), *map(list, loaders)])
