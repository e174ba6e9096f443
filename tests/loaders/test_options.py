"""All combinations of the sampling options, against the oracle."""

import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import raysample
from tests import oracle
from tests.graphs import FOLLOWS, RATED, RATES, same, stored, typed_graph


@st.composite
def cases(draw):
    data = typed_graph(
        *(draw(st.integers(1, n)) for n in (7, 9)),
        draw(st.integers(0, 90)),
        draw(st.integers(0, 99)),
    )
    hops = draw(st.integers(0, 3))
    fanouts = {
        key: draw(st.lists(st.integers(-1, 4), min_size=hops, max_size=hops))
        for key in data.edge_types
    }
    options = {
        "replace": draw(st.booleans()),
        "disjoint": draw(st.booleans()),
        "weight_attr": draw(st.sampled_from([None, "edge_weight"])),
        "time_attr": draw(
            st.sampled_from([None, ("born",), ("edge_time",), ("born", "edge_time")])
        ),
    }
    seeds = draw(st.lists(st.integers(0, data["user"].num_nodes - 1), min_size=1, max_size=5))
    assume(len(seeds) != data["user"].num_nodes or max(seeds) > 1)  # which could be a mask
    if options["time_attr"]:
        options |= {
            "input_time": [draw(st.integers(-1, 21)) for _ in seeds],
            "temporal_strategy": draw(st.sampled_from(["uniform", "last"])),
            "time_strict": draw(st.booleans()),
            "time_window": draw(st.none() | st.integers(0, 15)),
        }
    return (
        data,
        fanouts,
        options | {"input_nodes": ("user", seeds), "batch_size": len(seeds), "seed": 3},
    )


@settings(max_examples=200)
@given(cases())
def test_each_subgraph_type_obeys_every_option(case):
    data, fanouts, options = case
    directional, induced, both_ways = (
        next(iter(raysample.NeighborLoader(data, fanouts, subgraph_type=kind, **options)))
        for kind in ("directional", "induced", "bidirectional")
    )
    seeds, times = options["input_nodes"][1], options.get("input_time")
    assert directional["user"].n_id[: len(seeds)].tolist() == seeds
    oracle.check_directional(data, directional, fanouts, times, options)
    for batch in (directional, induced, both_ways):
        assert same(batch.n_id_dict.values(), directional.n_id_dict.values())
        oracle.check_attributes(data, batch)
    for key, reverse in ((RATES, RATED), (RATED, RATES), (FOLLOWS, FOLLOWS)):
        store = induced[key]
        found = sorted(zip(store.e_id.tolist(), store.edge_index[1].tolist()))
        assert found == oracle.induced_edges(data, induced, key, times, options)
        assert induced[key[0]].n_id[store.edge_index[0]].equal(data[key].edge_index[0, store.e_id])
        expected = torch.cat(
            [directional[key].edge_index, directional[reverse].edge_index.flip(0)], 1
        )
        pairs = sorted(map(tuple, both_ways[key].edge_index.T.tolist()))
        assert pairs == sorted(set(map(tuple, expected.T.tolist())))


@settings(max_examples=60)
@given(cases(), st.integers(2, 12), st.sampled_from(["directional", "induced", "bidirectional"]))
def test_partitions_threads_and_groups_leave_no_trace(tmp_path_factory, case, parts, kind):
    data, fanouts, options = case
    attrs = {name: options[name] for name in ("time_attr", "weight_attr")}
    graph = raysample.open_graph(stored(data, tmp_path_factory.mktemp("store"), parts, **attrs))
    options |= {"batch_size": 1, "shuffle": True, "subgraph_type": kind}
    whole = raysample.NeighborLoader(data, fanouts, num_workers=5, **options)
    split = raysample.NeighborLoader(graph, fanouts, num_workers=1, **options)
    assert same([*whole, *whole], [*split, *split])
