"""The link job's baselines, its ranks, and what it knows of a pair."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import raysample
from raysample.train import load_state
from tests.graphs import RATED, RATES, plain_graph, stored, typed_graph
from tests.jobs.running import job, run_job


def scored(src, ends, time, queries=None):
    real = torch.ones(len(src), ends.size(1) - 1, dtype=torch.bool)
    return job("ranking.py").Scored(src, ends, time, queries, torch.zeros(ends.shape), real)


@settings(max_examples=20)
@given(st.integers(0, 99), st.integers(1, 60))
def test_the_baselines_know_all_earlier_events_and_no_others(seed, count):
    data = plain_graph(8, count, seed)
    events = list(zip(*data.edge_index.tolist(), data.edge_time.tolist()))
    src, time, ends = torch.arange(24) % 8, torch.arange(24) - 1, torch.arange(8).repeat(24, 1)
    history = job("ranking.py").History(data.edge_index, data.edge_time, (8, 8), True)
    found = history.with_baselines(scored(src, ends, time))
    for row, (source, now) in enumerate(zip(src.tolist(), time.tolist())):
        earlier = [(start, end) for start, end, then in events if then < now]
        received = [end for _, end in earlier]
        assert found["popularity"][row].tolist() == [received.count(end) for end in range(8)]
        assert found["lookup"][row].tolist() == [(source, end) in earlier for end in range(8)]


def test_ranks_count_only_real_negatives():
    scores = torch.tensor([[5.0, 9, 8, 7, 1], [5, 9, 8, 1, 1], [5, 9, 1, 1, 1], [5, 5, 5, 5, 5]])
    real = torch.tensor([[1, 1, 1, 1], [1, 0, 1, 1], [0, 1, 1, 1], [0, 0, 0, 0]]).bool()
    assert job("ranking.py").among_negatives(scores, real) == pytest.approx(
        {"auc": 0.6, "mrr": 1.75 / 3, "hits_at_1": 1 / 3, "hits_at_3": 2 / 3, "recall_at_5": 1}
    )


def test_a_tie_is_worth_what_chance_is():
    scores = torch.tensor([1.0, 2, 1, 1, 1, 0]).repeat(20_000, 1)
    found = job("ranking.py").among_negatives(scores, torch.ones(20_000, 5, dtype=torch.bool))
    assert found["mrr"] == pytest.approx((1 / 2 + 1 / 3 + 1 / 4 + 1 / 5) / 4, abs=0.003)
    assert found["hits_at_1"] == 0 and found["hits_at_3"] == pytest.approx(0.5, abs=0.015)


def test_recall_is_among_the_destinations_that_a_source_has_not_had():
    """The model prefers low ids. Source 1 has had 0 to 4, and destination 40 is new."""
    ranking, later = job("ranking.py"), [24, 25, 3, 40]
    src, dst = torch.tensor([0] * 40 + [1] * 9), torch.tensor([*range(40), *range(5), *later])
    time = (torch.arange(49) >= 45).long()
    events = scored(src[45:], torch.tensor([later, [39] * 4]).T, time[45:], torch.ones(4, 1))
    catalogue = torch.tensor([*range(40, 0, -1), 99.0])[:, None]
    history = ranking.History(torch.stack([src, dst]), time, (2, 41), False)
    found = history.judge("val", ranking.Period(1, events, events, catalogue))
    assert found["val_recall_at_20"] == pytest.approx(1 / 3) and found["val_links"] == 4


@pytest.mark.parametrize("size", [3, 100])
@pytest.mark.parametrize("typed", [False, True])
def test_a_pairs_history_is_its_earlier_events(typed, size, tmp_path):
    data = typed_graph(6, 6, 90) if typed else plain_graph(6, 90)
    graph = raysample.open_graph(stored(data, tmp_path, time_attr="edge_time"))
    link_type, store = (RATES, data[RATED]) if typed else (graph.schema.edge_types[0].key, data)
    src, now, ends = torch.arange(21) % 6, torch.arange(21), torch.arange(7).repeat(21, 1) % 6
    history = job("pair_history.py").PairHistory(graph, link_type, size)
    counts = history.counts(src, ends, now, 20)
    assert history.counts(src[:0], ends[:0], now[:0], 20).shape == (0, 7, 24)  # a rank's last batch

    temporal, expected = job("temporal.py"), torch.zeros(21, 7, 24)
    for link in range(21):
        earlier = ((store.edge_index[1] == src[link]) & (store.edge_time < link)).nonzero()[:, 0]
        latest = earlier[store.edge_time[earlier].argsort(stable=True)].flip(0)[:size]
        by_age = temporal.younger(temporal.age_of(link - store.edge_time[latest], 20))
        by_place = temporal.younger(torch.arange(len(latest)).log1p(), 8)
        for edge, row in zip(latest, torch.cat([by_age, by_place], 1)):
            expected[link, ends[link] == store.edge_index[0, edge]] += row
    torch.testing.assert_close(counts, expected)


def conversations(count=3000):
    """Each of 60 people writes to one partner for a while, and then to another."""
    generator, time = torch.Generator().manual_seed(0), torch.arange(count)
    src = torch.randint(60, (count,), generator=generator)
    dst = torch.randint(60, (count // 300 + 1, 60), generator=generator)[time // 300, src]
    data = typed_graph(60, 60, 0).edge_type_subgraph([RATES, RATED])
    for key, ends in (RATES, [src, dst]), (RATED, [dst, src]):
        data[key].update({"edge_index": torch.stack(ends), "edge_time": time})
        del data[key].edge_weight
    return data


def test_the_model_beats_both_baselines_and_never_trains_on_later_events(in_process, tmp_path):
    def run(data, name, *more):
        graph = stored(data, tmp_path, 1, time_attr="edge_time")
        options = "--save", tmp_path / name, "--epochs", 4, "--checkpoint-seconds", "inf"
        found = run_job("train_link.py", "--graph", graph, *options, *more)
        saved = load_state(tmp_path / name / "model.npz")
        return found, (saved["weights"], saved["pair_score"])

    found, model = run(data := conversations(), "first")
    assert (found["val_links"], found["test_links"]) == (300, 600)
    best = max(found["lookup_mrr_historical"], found["popularity_mrr_historical"])
    assert found["test_mrr_historical"] > best + 0.2
    loaded, _ = run(data, "loaded", "--init", tmp_path / "first", "--epochs", 0)
    assert loaded["test_mrr_historical"] == pytest.approx(found["test_mrr_historical"])

    for key, end in (RATES, 1), (RATED, 0):
        data[key].edge_index[end, 2100:] = torch.arange(900) % 60
    changed, same_model = run(data, "second")
    torch.testing.assert_close(same_model, model)
    assert changed["test_mrr"] != found["test_mrr"]
