"""The feed carries GNN batches of fixed shapes."""

import pytest
import torch
from torch_geometric.data import Data, HeteroData

import raysample
from raysample.ipu import Receiver, start_feed
from tests.bess.samplers import plain
from tests.ipu import host

pytestmark = pytest.mark.usefixtures("local_ray")


def graph():
    torch.manual_seed(0)
    return Data(x=torch.rand(50, 3), y=torch.arange(50), edge_index=torch.randint(50, (2, 200)))


def test_python_38_gets_a_served_graphs_batches(path, tmp_path):
    raysample.write_graph(graph(), tmp_path / "graph", num_partitions=2)
    options = {"batch_size": 16, "shuffle": True, "seed": 0, "pad": True}
    with raysample.serve_graph(tmp_path / "graph") as served:
        loader = raysample.NeighborLoader(served, [3, 2], **options)
        with start_feed(loader, path):
            received = host.train(path, tmp_path, epochs=2)
    twin = raysample.NeighborLoader(raysample.open_graph(tmp_path / "graph"), [3, 2], **options)
    for epoch in received:
        assert {"x", "edge_index", "node_mask", "num_sampled_edges"} <= set(epoch[0])
        assert plain(epoch) == plain(batch.to_dict() for batch in twin)


def test_typed_links_are_flattened(path):
    data, rates = HeteroData(), ("user", "rates", "item")
    data["user"].x, data["item"].x = graph().x, graph().x.half()
    data[rates].edge_index = graph().edge_index
    data.title = "text"
    loader = raysample.LinkNeighborLoader(
        data, [2], edge_label_index=rates, neg_sampling="binary", batch_size=64, seed=0, pad=True
    )
    with start_feed(loader, path), Receiver(path) as steps:
        for item, batch in zip(steps, loader, strict=True):
            assert "title" not in item
            torch.testing.assert_close(item["item/x"], batch["item"].x)
            assert item["user/num_sampled_nodes"].tolist() == batch["user"].num_sampled_nodes
            for name in ("edge_index", "edge_label_index", "edge_label", "edge_mask"):
                assert torch.equal(item[f"user__rates__item/{name}"], batch[rates][name])


def test_a_loader_without_padding_is_refused(path):
    with pytest.raises(ValueError, match="pad=True"):
        start_feed(raysample.NeighborLoader(graph(), [2]), path)
