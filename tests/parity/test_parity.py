"""Our batches against PyG's own, in an environment with pyg-lib and torch-sparse."""

from collections import Counter
from itertools import accumulate, pairwise

import pytest
import torch
import torch_geometric
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2_contingency
from torch_geometric import loader as pyg
from torch_geometric.data import Data
from torch_geometric.typing import SparseTensor
from torch_geometric.utils import trim_to_layer

import raysample
from tests.graphs import RATES, plain_graph, same, stored, typed_graph
from tests.needs import need

pytestmark = pytest.mark.parity


@pytest.fixture(autouse=True)
def peers():
    kernels = torch_geometric.typing
    need(kernels.WITH_PYG_LIB and kernels.WITH_TORCH_SPARSE, "pyg-lib or torch-sparse is missing")


def described(batch):
    """Each hop's nodes and edges as sets, and the other fields' forms."""
    nodes, found = {}, {}
    for store in batch.node_stores:
        trees = store.batch.tolist() if "batch" in store else [None] * len(store.n_id)
        nodes[store._key] = list(zip(store.n_id.tolist(), trees))
        found["nodes", store._key] = by_hop(nodes[store._key], store.get("num_sampled_nodes"))
    for store in (own for own in batch.edge_stores if "edge_index" in own):
        src, dst = (nodes[key] for key in (store._key[::2] if store._key else (None, None)))
        is_exact = "e_id" in store and "num_sampled_edges" in store
        ids = store.e_id.tolist() if is_exact else [None] * store.num_edges
        own = [
            (src[row], dst[col], id_) for (row, col), id_ in zip(store.edge_index.T.tolist(), ids)
        ]
        found["edges", store._key] = by_hop(own, store.get("num_sampled_edges"))
    for store in batch.stores:
        for name, value in store.items():
            found[name, store._key] = (
                (value.dtype, value.shape) if torch.is_tensor(value) else value
            )
            if name in (
                "input_id",
                "seed_time",
                "edge_label",
                "edge_label_time",
                "edge_label_index",
            ):
                found[name, store._key] = value.dtype, value.tolist()
    return found


def by_hop(items, counts):
    return [Counter(items[a:b]) for a, b in pairwise([0, *accumulate(counts or [len(items)])])]


def graph(typed, seed):
    data = typed_graph(20, 30, 60, seed) if typed else plain_graph(40, 90, seed)
    for store in data.edge_stores:  # pyg-lib wants them on every type
        store.edge_time = torch.randperm(
            store.num_edges, generator=torch.Generator().manual_seed(seed)
        )
        store.edge_weight = store.edge_time + 1.0
    if typed:
        data["user"].born = torch.arange(20)
    return data


OPTIONS = [
    {},
    {"replace": True},
    {"disjoint": True},
    {"weight_attr": "edge_weight"},
    {"subgraph_type": "bidirectional"},
    {"subgraph_type": "induced"},
    {"time_attr": "born"},
    {"time_attr": "born", "input_time": torch.tensor([3, 12, 19, 7])},
    {"time_attr": "edge_time", "input_time": torch.tensor([30, 12, 59, 7])},
    {
        "time_attr": "edge_time",
        "input_time": torch.tensor([30, 12, 59, 7]),
        "temporal_strategy": "last",
    },
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options))
@pytest.mark.parametrize("typed", [False, True])
@settings(max_examples=15)
@given(seed=st.integers(0, 999), hops=st.integers(1, 3))
def test_full_fan_outs_give_pygs_batches(typed, options, seed, hops):
    data, seeds = graph(typed, seed), torch.tensor([9, 2, 17, 5])
    fanouts = [2 if "temporal_strategy" in options else -1] * hops
    ours, theirs = (
        next(
            iter(
                module.NeighborLoader(
                    data, fanouts, ("user", seeds) if typed else seeds, batch_size=4, **options
                )
            )
        )
        for module in (raysample, pyg)
    )
    assert described(ours) == described(theirs)


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"disjoint": True}, {"time_attr": "edge_time", "edge_label_time": torch.arange(6) * 9}],
)
def test_links_without_our_rules_give_pygs_batches(typed, options):
    data = graph(typed, 0)
    index = (data[RATES] if typed else data).edge_index[:, :6]
    arguments = data, [-1, -1], (RATES, index) if typed else index, torch.arange(6.0)
    ours = raysample.LinkNeighborLoader(
        *arguments, batch_size=6, exclude_supervision=False, **options
    )
    theirs = pyg.LinkNeighborLoader(*arguments, batch_size=6, **options)
    assert described(next(iter(ours))) == described(next(iter(theirs)))


@pytest.mark.parametrize(
    "options", [{}, {"replace": True}, {"weight_attr": "edge_weight"}, {"time_attr": "born"}]
)
def test_finite_fan_outs_agree_in_distribution(options, tmp_path):
    torch.manual_seed(0)
    data = plain_graph(20, 200).update({"born": torch.arange(20).flip(0)})
    data.edge_weight += 1
    attrs = {name: options[name] for name in options if name.endswith("_attr")}
    adapted = raysample.open_graph(stored(data, tmp_path, **attrs), kernel="pyg-lib")
    counts = [
        torch.stack(
            [
                batch.e_id.bincount(minlength=200)
                for batch in kind(own, [2, 2], torch.full((1500,), 3), **options)
            ]
        ).sum(0)
        for kind, own in (
            (pyg.NeighborLoader, data),
            (raysample.NeighborLoader, data),
            (raysample.NeighborLoader, adapted),
        )
    ]
    for ours in counts[1:]:
        both = torch.stack([counts[0], ours])
        assert chi2_contingency(both[:, both.sum(0) > 20]).pvalue > 1e-4


def test_the_pyg_lib_kernel_matches_ours_or_refuses(tmp_path):
    path = stored(graph(True, 0), tmp_path, time_attr="edge_time")
    graphs = [raysample.open_graph(path, kernel=kernel) for kernel in ("numba", "pyg-lib")]
    assert same(
        *(raysample.NeighborLoader(own, [-1, -1], "user", 40, batch_size=7) for own in graphs)
    )
    with pytest.raises(ValueError, match="cannot honour 'time_window'"):
        raysample.NeighborLoader(graphs[1], [2], "user", 40, time_window=3)


def test_a_sparse_tensor_is_sampled_and_trimmed_as_in_pyg():
    data = plain_graph()
    pairs = data.edge_index.unique(dim=1)
    adj_t = SparseTensor.from_edge_index(pairs, torch.rand(pairs.size(1)), (200, 200))
    data = Data(x=data.x, adj_t=adj_t)
    batch, expected = (
        next(iter(m.NeighborLoader(data, [-1, -1], batch_size=3))) for m in (raysample, pyg)
    )
    assert (
        batch.adj_t == expected.adj_t
        and raysample.layers(batch)[0].adj_t._nnz() == batch.adj_t.nnz()
    )
    arguments = 1, batch.num_sampled_nodes, batch.num_sampled_edges, batch.x, batch.adj_t
    assert raysample.trim_to_layer(*arguments)[1] == trim_to_layer(*arguments)[1]
