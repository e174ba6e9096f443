import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare
from torch_geometric.data import Data, HeteroData

import raysample
from raysample import LinkNeighborLoader, NeighborSampler
from raysample.sampling import candidates
from tests.graphs import RATED, RATES, edges, plain_graph, same, stored


def bipartite(users, items, index):
    data = HeteroData()
    data["user"].num_nodes, data["item"].num_nodes, data[RATES].edge_index = users, items, index
    return data


@pytest.fixture(params=[1 << 22, 7], ids=["one ranking", "many rankings"])
def rankings(request, monkeypatch):
    monkeypatch.setattr(candidates, "CHUNK", request.param)


def test_negatives_are_uniform_over_the_nodes_that_exist(rankings):
    born = torch.randperm(200, generator=torch.Generator().manual_seed(0))
    source = int(born.argmax())
    sampler = NeighborSampler(edges(num_nodes=200, born=born), [], time_attr="born", seed=0)
    counts = born[sampler.sample_negatives([source], [19], 20_000)[0]].bincount()
    assert len(counts) == 20 and chisquare(counts).pvalue > 1e-3


def test_negatives_follow_their_weights(rankings):
    weight = torch.arange(20.0)
    sampler = NeighborSampler(bipartite(1, 20, torch.tensor([[0], [19]])), [], seed=0)
    counts = sampler.sample_negatives([0], amount=19 * 9 * 100, dst_weight=weight)[0].bincount()
    assert (
        counts[0] == 0
        and len(counts) == 19
        and chisquare(counts[1:], weight[1:19] * 100).pvalue > 1e-3
    )


def test_an_empty_history_does_not_give_the_label_away(rankings):
    torch.manual_seed(0)
    time = torch.arange(3000)
    data = Data(
        edge_index=(torch.rand(2, 3000) * (30 + time // 3)).long(), time=time, num_nodes=1030
    )
    first = torch.full((1030,), 3000).scatter_reduce(
        0, data.edge_index.view(-1), time.repeat(2), "amin"
    )
    (batch,) = LinkNeighborLoader(
        data, [], time_attr="time", neg_sampling="binary", batch_size=3000, seed=0
    )
    is_new = first[batch.n_id[batch.edge_label_index]] >= batch.edge_label_time
    assert 0.05 < is_new.float().mean() < 0.5 and is_new[:, :3000].equal(is_new[:, 3000:])
    assert batch.neg_mask.float().mean() > 0.99


def test_each_end_comes_from_its_own_type():
    data = bipartite(5, 100, torch.tensor([[0, 1, 2, 3, 4], [0, 0, 0, 0, 1]]))
    (batch,) = LinkNeighborLoader(data, [], RATES, neg_sampling_ratio=400, batch_size=5, seed=0)
    assert batch["user"].n_id.tolist() == list(range(5)) and batch["item"].n_id.tolist() == list(
        range(100)
    )


@pytest.mark.parametrize("mode", ["triplet", "binary"])
@pytest.mark.parametrize("linked", [99, 100])
def test_a_user_linked_to_nearly_everything(mode, linked):
    data = bipartite(1, 100, torch.stack([torch.zeros(linked).long(), torch.arange(linked)]))
    (batch,) = LinkNeighborLoader(data, [], RATES, neg_sampling=mode, batch_size=100)
    if mode == "triplet":
        negatives, real = batch["item"].dst_neg_index, batch["item"].neg_mask
    else:
        negatives, real = batch[RATES].edge_label_index[1, linked:], batch[RATES].neg_mask[linked:]
        assert batch[RATES].edge_label[linked:].equal((~real).float())
    assert real.tolist() == [linked == 99] * linked
    assert batch["item"].n_id[negatives].tolist() == (
        [99] * 99 if linked == 99 else list(range(100))
    )


@settings(max_examples=100)
@given(
    st.integers(0, 999),
    st.integers(2, 9),
    st.sampled_from([None, "born", "edge_time"]),
    st.booleans(),
)
def test_a_slot_has_a_true_negative_whenever_one_exists(seed, nodes, time_attr, binary):
    data, extra = plain_graph(nodes, 3 * nodes, seed), plain_graph(nodes, 6, seed + 1)
    times = extra.edge_time if time_attr else None
    (batch,) = LinkNeighborLoader(
        data, [], extra.edge_index, None, times, time_attr=time_attr, batch_size=6, seed=seed,
        neg_sampling="binary" if binary else "triplet",
    )  # fmt: skip
    drawn = (
        batch.edge_label_index[:, 6:]
        if binary
        else torch.stack([batch.src_index, batch.dst_neg_index])
    )
    positives = list(map(tuple, extra.edge_index.T.tolist()))
    when = {"born": data.born[data.edge_index[0]], "edge_time": data.edge_time}.get(time_attr)
    for i, (pair, real) in enumerate(zip(batch.n_id[drawn].T.tolist(), batch.neg_mask[-6:])):
        known = data.edge_index if times is None else data.edge_index[:, when <= times[i]]
        happened = [p for j, p in enumerate(positives) if times is None or times[j] <= times[i]]
        banned = {*map(tuple, known.T.tolist()), *happened}
        if sorted(data.edge_index.T.tolist()) == sorted(data.edge_index.flip(0).T.tolist()):
            banned |= {pair[::-1] for pair in happened}  # the graph is undirected

        def like(node, now=None if times is None else times[i]):
            if time_attr == "edge_time":
                old = data.edge_index[:, data.edge_time < now]
                return [other for other in range(nodes) if (other in old) == (node in old)]
            return [other for other in range(nodes) if not time_attr or data.born[other] <= now]

        sources = like(positives[i][0]) if binary else [positives[i][0]]
        valid = {(s, d) for s in sources for d in like(positives[i][1]) if s != d} - banned
        assert real == bool(valid) and tuple(pair) in (valid or {positives[i]})


def test_rankings_in_pieces_do_not_depend_on_partitions(rankings, tmp_path):
    data = plain_graph()
    graphs = (
        raysample.open_graph(stored(data, tmp_path, parts, time_attr="edge_time"))
        for parts in (1, 4)
    )
    assert same(
        *(LinkNeighborLoader(g, [], neg_sampling="binary", batch_size=500, seed=0) for g in graphs)
    )


def check_epoch(graph, key, reverse, raw, both_ways):
    """Against the raw (source, destination, time) rows."""
    ids = [graph.node_ids(raw[:, end], key[2 * end]).numpy() for end in (0, 1)]
    (src, dst), time = ids, raw[:, 2]
    if both_ways:
        src, dst, time = np.r_[src, dst], np.r_[dst, src], np.r_[time, time]
    first_link = pd.Series(time).groupby(src * 10**6 + dst).min()
    first_edge = pd.Series(time).groupby(dst).min()
    typed, seen = graph.schema.heterogeneous, 0
    for batch in LinkNeighborLoader(
        graph, [5, 3], key if typed else None, neg_sampling=("triplet", 2), batch_size=4096, seed=0
    ):
        sources, targets, own = (batch[k] if typed else batch for k in (key[0], key[2], key))
        now = time[own.input_id]
        for edges_key in {key, reverse}:
            store, ends = (batch[k] if typed else batch for k in (edges_key, edges_key[2]))
            assert (
                len(store.e_id) and (time[store.e_id] < now[ends.batch[store.edge_index[1]]]).all()
            )
            assert np.array_equal(
                ends.n_id[store.edge_index[1]], (dst if edges_key == key else src)[store.e_id]
            )
        u, v = sources.n_id[sources.src_index].numpy(), targets.n_id[targets.dst_pos_index].numpy()
        assert np.array_equal(u, src[own.input_id]) and np.array_equal(v, dst[own.input_id])
        for negative, real in zip(
            targets.n_id[targets.dst_neg_index].T.numpy(), targets.neg_mask.T.numpy()
        ):
            is_linked = first_link.reindex(u * 10**6 + negative).to_numpy() <= now
            is_old = [first_edge.reindex(nodes).to_numpy() < now for nodes in (v, negative)]
            is_wrong = (
                is_linked
                | (negative == v)
                | (is_old[0] != is_old[1])
                | (both_ways & (negative == u))
            )
            assert real.mean() > 0.95 and not is_wrong[real].any()
        seen += len(now)
    assert seen == len(time)


def test_an_epoch_of_messages(data_dir, tmp_path):
    file = data_dir / "konect-ucsocial" / "out.opsahl-ucsocial"
    raysample.build_graph(tmp_path / "g", edges=file, time=4, undirected=True, num_partitions=3)
    raw, key = np.loadtxt(file, np.int64, comments="%")[:, [0, 1, 3]], ("node", "to", "node")
    check_epoch(raysample.open_graph(tmp_path / "g"), key, key, raw, both_ways=True)


def test_an_epoch_of_ratings(data_dir, tmp_path):
    file, types = (
        data_dir / "ml-latest-small" / "ratings.csv",
        {"src_type": "user", "dst_type": "item"},
    )
    raysample.build_graph(
        tmp_path / "g",
        edges=file,
        time="timestamp",
        edge_name="rates",
        undirected=True,
        num_partitions=3,
        **types,
    )
    raw = pd.read_csv(file)[["userId", "movieId", "timestamp"]].to_numpy()
    check_epoch(raysample.open_graph(tmp_path / "g"), RATES, RATED, raw, both_ways=False)
