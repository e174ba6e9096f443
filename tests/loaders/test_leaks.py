"""No batch holds a label, its reverse, or anything later than its seed, under any option."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import HeteroData

from raysample import LinkNeighborLoader, open_graph
from tests.graphs import pairs_of, stored

NODES, TIMES = 7, 8


@st.composite
def graphs(draw):
    """A typed graph with times, its labels' type, and the type that was made as their reverse."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 999)))

    def integers(high, *shape):
        return torch.randint(high, shape, generator=generator)

    data, end = HeteroData(), draw(st.sampled_from(["user", "item"]))
    for key in "user", "item":
        data[key].num_nodes = NODES
    if draw(st.booleans()):
        data["item"].time = integers(TIMES // 2, NODES)
    count = draw(st.integers(10, 30))
    links, time = integers(NODES, 2, count), integers(TIMES, count)
    if end == "user" and draw(st.booleans()):  # mutual links
        links, time = torch.cat([links, links.flip(0)], 1), time.repeat(2)
    key, reverse = ("user", "likes", end), (end, draw(st.sampled_from(["rev_likes", "by"])), "user")
    data[key].update({"edge_index": links, "time": time})
    missing = draw(st.sampled_from([0, 1, count // 2]))
    data[reverse].update({"edge_index": links.flip(0)[:, missing:], "time": time[missing:]})
    if draw(st.booleans()):
        other = {"edge_index": integers(NODES, 2, 12), "time": integers(TIMES, 12)}
        data["item", "shown_to", "user"].update(other)
    return data, key, reverse


@st.composite
def options(draw):
    return {
        "num_neighbors": draw(st.lists(st.integers(-1, 3), min_size=1, max_size=2)),
        "neg_sampling": draw(st.sampled_from([None, ("binary", 1.5), ("triplet", 2)])),
        "subgraph_type": draw(st.sampled_from(["directional", "bidirectional", "induced"])),
        "replace": draw(st.booleans()),
        "disjoint": draw(st.booleans()),
        "batch_size": draw(st.integers(1, 9)),
        "shuffle": draw(st.booleans()),
        "seed": 0,
    }


def trees_of(store):
    return store.batch if "batch" in store else torch.zeros_like(store.n_id)


@settings(max_examples=300)
@given(graphs(), options(), st.sampled_from([None, "uniform", "last"]), st.data())
def test_no_batch_holds_a_label_or_its_reverse_or_the_future(
    tmp_path_factory, graph, options, strategy, more
):
    data, key, reverse = graph
    links, time = data[key].edge_index, data[key].time
    chosen = torch.arange(len(time)) % 3 == 0
    source, is_view = data, False
    if parts := more.draw(st.sampled_from([0, 1, 3])):
        source = open_graph(stored(data, tmp_path_factory.mktemp("s"), parts, time_attr="time"))
        if is_view := more.draw(st.booleans()):
            source = source.view({key: ~chosen})
    as_pairs = more.draw(st.booleans())
    options["edge_label_index"] = key, links[:, chosen] if as_pairs else chosen
    options["time_attr"] = "time" if strategy else False
    if strategy:
        options["temporal_strategy"] = strategy
        options["time_window"] = more.draw(st.none() | st.integers(0, TIMES))
        options["edge_label_time"] = time[chosen] if as_pairs else None
    held_out = set(chosen.nonzero().ravel().tolist())

    for batch in LinkNeighborLoader(source, **options):
        ids = batch[key].input_id
        ids = chosen.nonzero().ravel()[ids] if as_pairs else ids
        if is_view and "e_id" in batch[key]:
            assert not held_out & set(batch[key].e_id.tolist())
        if not strategy:
            labels = set(map(tuple, links[:, ids].T.tolist()))
            turned = {pair[::-1] for pair in labels}
            if key[0] == key[2]:
                labels = turned = labels | turned
            assert not labels & set(pairs_of(batch, key))
            assert not turned & set(pairs_of(batch, reverse))
            continue
        now = time[ids]
        for edge_type in data.edge_types:
            when = now[trees_of(batch[edge_type[2]])[batch[edge_type].edge_index[1]]]
            if "e_id" in batch[edge_type]:
                assert (data[edge_type].time[batch[edge_type].e_id] < when).all()
                if edge_type[0] == "item" and "time" in data["item"]:
                    assert (batch["item"].time[batch[edge_type].edge_index[0]] <= when).all()
            else:  # bidirectional: some edge must have joined these nodes by then
                for pair, limit in zip(pairs_of(batch, edge_type), when):
                    assert first_meeting(data, edge_type, pair) < limit


def first_meeting(data, edge_type, pair):
    ends = {(edge_type[0], pair[0]), (edge_type[2], pair[1])}
    return min(
        time
        for key in data.edge_types
        for (src, dst), time in zip(data[key].edge_index.T.tolist(), data[key].time.tolist())
        if {(key[0], src), (key[2], dst)} == ends
    )
