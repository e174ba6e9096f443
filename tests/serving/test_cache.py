import numpy as np
import pytest
import ray
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from raysample import NeighborLoader, serve_graph
from raysample.serving.shelves import Kind, Offer, Request, Shelves
from tests.graphs import plain_graph, same, stored

WIDE, NARROW = Kind(("x",), 64, 20_000), Kind(("y",), 16, 300)


def read(shelves, kind, places):
    """The share of hits. A row holds its place."""
    places, reads = np.unique(places, return_counts=True)
    (held,) = shelves.look_up([Request(kind, places, reads.astype(np.uint16))])
    if held is None:
        return 0
    rows, (name,) = np.repeat(places[:, None], kind.row_size // 8, 1), kind.arrays
    assert not len(held.positions) or (held.arrays[name] == rows[held.positions]).all()
    shelves.admit([Offer(kind, places[held.welcome], held.totals, {name: rows[held.welcome]})])
    return reads[held.positions].sum() / reads.sum()


@settings(max_examples=40)
@given(
    st.integers(1, 50_000), st.lists(st.tuples(st.booleans(), st.integers(1, 3000)), max_size=25)
)
def test_a_hit_is_the_right_row_and_the_budget_holds(budget, requests):
    shelves, rng = Shelves(budget), np.random.default_rng(budget)
    for is_wide, count in requests:
        kind = WIDE if is_wide else NARROW
        read(shelves, kind, rng.zipf(1.3, count) % kind.num_places)
        arrays = [rows for shelf in shelves._shelves.values() for rows in shelf._arrays.values()]
        assert sum(rows.nbytes for rows in arrays) <= budget + 16 * NARROW.row_size


def test_it_comes_close_to_the_best_choice_of_rows():
    shelves, rng = Shelves(2000 * WIDE.row_size), np.random.default_rng(0)
    chances = np.arange(1, 20_001) ** -0.8
    chances, places = chances / chances.sum(), rng.permutation(20_000)
    hits = [read(shelves, WIDE, rng.choice(places, 5000, p=chances)) for _ in range(40)]
    assert np.mean(hits[-10:]) > 0.93 * chances[:2000].sum()


def test_it_follows_a_change_of_reads():
    shelves = Shelves(1000 * WIDE.row_size)
    for kind, places in [(WIDE, range(800)), (WIDE, range(5000, 5800)), (NARROW, range(300))]:
        hits = [read(shelves, kind, places) for _ in range(60)]
        assert hits[0] == 0 and min(hits[5:]) > 0.9


def test_a_cache_that_has_room_for_all_misses_nothing():
    shelves = Shelves(10**12)
    assert [read(shelves, WIDE, range(20_000)) for _ in "ab"] == [0, 1]


@pytest.mark.parametrize("options", [{}, {"locality": True, "compress": {"x": "int8"}}])
def test_loaders_share_a_cache_that_follows_each(local_ray, tmp_path, options):
    data, size = plain_graph(2000, 4000), 16 if options else 64
    data.x = torch.arange(2000.0)[:, None].expand(-1, 16).contiguous()
    path = stored(data, tmp_path, 2, **options)
    with serve_graph(path, local_reads=False, cache_bytes=400 * size) as graph:
        expected, loaders = graph.to_pyg(), []

        def epochs(seeds, count):
            """A new loader's bytes in its last epoch."""
            both = [
                NeighborLoader(g, [-1], seeds, batch_size=20, attrs=["x"])
                for g in (graph, expected)
            ]
            loaders.append(loader := both[0])
            for _ in range(count):
                before = loader.stats()["bytes"]
                assert same(*both)
            return {name: total - before[name] for name, total in loader.stats()["bytes"].items()}

        first = epochs(range(100), 1)
        assert first["local"] == 0 and first["remote"] > 200 * size and first["remote"] % size == 0
        for seeds, count in ((range(100), 1), (range(1000, 1100), 6)):
            moved = epochs(seeds, count)
            assert moved["cache"] > 9 * moved["remote"]
        ray.kill(loaders[0]._cached._cache.keeper())
        assert epochs(range(100), 6)["cache"] > 0
