import pickle
from itertools import islice

import pyarrow as pa
import pytest
import ray
import torch

from raysample import NeighborLoader, open_graph, serve_graph
from tests.graphs import edges, plain_graph, same, stored, typed_graph
from tests.loaders.kinds import KINDS, STORED, links, nodes


@pytest.fixture(scope="module")
def graphs(local_ray, tmp_path_factory):
    data = typed_graph()
    data["item"].update({"title": list(map(str, range(90))), "small": data["item"].x.bfloat16()})
    path = stored(data, tmp_path_factory.mktemp("store"), 2, **STORED)
    with serve_graph(path) as graph:
        yield graph, open_graph(path)


@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("features", [False, True])
def test_rows_decode_to_the_loaders_batches(graphs, make, features):
    loader, local = map(make, graphs)
    rows = loader.to_dataset(epochs=2, features=features).materialize()
    assert rows.count() == 2 * len(loader)
    assert any(name.endswith("user/x") for name in rows.schema().names) == features
    expected = [*local, *local]
    assert same(loader.iter_batches(rows), expected)
    decode = pickle.loads(pickle.dumps(loader.decoder()))
    for form in ("numpy", "pandas", "pyarrow"):
        chunks = rows.iter_batches(batch_size=3, batch_format=form)
        assert same((batch for chunk in chunks for batch in decode(chunk)), expected)


def test_each_pass_is_a_new_epoch(graphs):
    loader, local = map(nodes, graphs)
    rows = loader.to_dataset()
    assert all(same(loader.iter_batches(rows), local) for _ in range(3))
    assert same(loader.iter_batches(loader.to_dataset(range(3, 4)).iterator()), local)


def test_a_decoder_runs_inside_map_batches(graphs):
    loader, local = map(nodes, graphs)
    decode = loader.decoder()
    sums = loader.to_dataset(1).map_batches(
        lambda rows: {"x": [b["user"].x.sum().item() for b in decode(rows)]}
    )
    assert [row["x"] for row in sums.take_all()] == [
        batch["user"].x.sum().item() for batch in local
    ]


def test_every_block_has_one_schema(local_ray):
    full = NeighborLoader(plain_graph(), [2], batch_size=50)
    bare = NeighborLoader(edges(num_nodes=3), [2], batch_size=3)
    tables = [ray.get(loader.to_dataset(1).to_arrow_refs())[0] for loader in (full, bare)]
    assert [len(table) for table in tables] == [4, 1] and tables[0].schema == tables[1].schema
    assert all(
        pa.types.is_large_list(kind) or kind == pa.int64() for kind in tables[0].schema.types
    )
    assert next(bare.decoder()(tables[1])).num_edges == 0
    with pytest.raises(ValueError, match="out of range"):
        next(bare.decoder()(tables[0]))
    with pytest.raises(ValueError, match="lacks the columns"):
        next(full.decoder()(tables[0].drop_columns("e_id")))


def test_rows_move_the_loader_on_in_whole_epochs(graphs):
    loader, local = map(nodes, graphs)
    assert all(same(loader.iter_batches(loader.to_dataset()), local) for _ in range(2))
    assert loader.state_dict() == local.state_dict()
    list(loader.iter_batches(loader.to_dataset(epochs=1)))  # which lies behind
    before, batches = loader.state_dict(), loader.iter_batches(loader.to_dataset(range(2, 4)))
    list(islice(batches, 3))
    assert loader.state_dict() == before == local.state_dict()
    batches.close()


def test_rows_can_be_shuffled(graphs):
    loader, local = map(nodes, graphs)
    found = loader.iter_batches(loader.to_dataset(epochs=1).random_shuffle(seed=0))
    assert same(*(sorted(own, key=lambda b: b["user"].input_id[0]) for own in (found, local)))


def test_labels_with_columns_are_padded(graphs):
    options = {"edge_label": torch.rand(500, 2), "neg_sampling": None, "pad": True}
    assert same(*(links(graph, **options) for graph in graphs))
