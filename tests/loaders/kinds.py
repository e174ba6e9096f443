"""One loader of each kind, for the tests that all must pass."""

from raysample import LaborLoader, LinkNeighborLoader, MultiViewLoader, NeighborLoader, RecipeLoader
from tests.graphs import RATES
from tests.loaders.recipes import Neighbors

STORED = {"time_attr": "edge_time", "weight_attr": "edge_weight"}  # for `typed_graph`


def nodes(graph, **more):
    options = {"batch_size": 8, "shuffle": True, "seed": 0} | more
    return NeighborLoader(graph, [3, 2], "user", 12, weight_attr="edge_weight", **options)


def links(graph, **more):
    options = {"batch_size": 64, "shuffle": True, "seed": 0, "neg_sampling": ("triplet", 2)} | more
    return LinkNeighborLoader(graph, [2, 2], RATES, **options)


def padded_links(graph, **more):
    view = graph.view({RATES: (None, 15)})
    return links(view, time_attr=False, neg_sampling=("binary", 1.5), pad=True, **more)


def views(graph, **more):
    specs = ["drop_node:p=0.2", ["add_edge", "drop_edge", "node_shuffle", "feat_dropout"]]
    options = {"batch_size": 20, "shuffle": True, "seed": 0} | more
    return MultiViewLoader(graph, fanouts=[2, 3], aug_types=specs, resample=True, **options)


def custom(graph, **more):
    options = {"batch_size": 8, "shuffle": True, "seed": 0} | more
    return RecipeLoader(graph, Neighbors((2, 2)), "user", 12, **options)


def labor(graph, **more):
    options = {"batch_size": 8, "shuffle": True, "seed": 0} | more
    return LaborLoader(graph, [3, 2], "user", time_attr=False, weight_attr="edge_weight", **options)


KINDS = [nodes, links, padded_links, views, custom, labor]
