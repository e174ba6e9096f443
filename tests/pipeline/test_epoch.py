"""Where passes start, and what a look at one batch leaves behind."""

import gc
import json
import threading
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

import raysample
from raysample import NeighborLoader, open_graph
from tests.bess.samplers import sampler
from tests.graphs import frozen, plain_graph, same, stored, typed_graph
from tests.loaders.kinds import KINDS, STORED


def bess(graph, seed):
    return sampler(shard_bs=6)


@pytest.mark.parametrize("make", [*KINDS, bess])
@pytest.mark.parametrize("taken", [0, 1, 3, None])
def test_a_state_resumes_exactly_on_other_partitions(make, taken, tmp_path):
    first, second = (open_graph(stored(typed_graph(), tmp_path, n, **STORED)) for n in (1, 4))
    source, resumed = make(first, seed=None), make(second, seed=None)
    count = len(list(source))
    batches = iter(source)
    list(islice(batches, count if taken is None else taken))
    text = json.dumps(source.state_dict())
    resumed.load_state_dict(json.loads(text))
    resumed.set_epoch(1)
    assert len(text) < 600 and count > 3
    assert same([*resumed, *resumed], [*batches, *source])


def loader(size=40, **options):
    options = {"batch_size": 4, "shuffle": True, "seed": 0} | options
    return NeighborLoader(plain_graph(), [3], range(size), **options)


def ids(batches):
    return [batch.input_id.tolist() for batch in batches]


def test_a_look_costs_a_plain_loader_a_whole_epoch_and_an_unused_iterator_nothing():
    looked, twin = loader(), loader()
    iter(looked)
    assert same([next(iter(looked)), *looked], [next(iter(list(twin))), *twin])


def test_looks_after_resuming_go_through_the_rest_of_the_epoch():
    first, resumed = loader(), loader()
    list(islice(batches := iter(first), 3))
    resumed.load_state_dict(state := first.state_dict())
    rest = list(batches)
    assert same([next(iter(resumed)), next(iter(resumed)), *resumed], rest)
    resumed.load_state_dict(state)
    next(iter(resumed))
    resumed.set_epoch(0)  # as a loop over epochs does
    assert same(resumed, rest) and same(resumed, first)


@given(st.integers(1, 40), st.integers(2, 3), st.integers(1, 7), st.integers(0, 2))
def test_looks_on_one_rank_are_fresh_and_keep_the_ranks_in_step(size, ranks, looks, taken):
    whole = loader(size, replace=True, batch_size=3)
    shares = [whole.shard(rank, ranks, 0, None, whole._bookmark.upcoming) for rank in range(ranks)]
    taken, done = min(taken, len(shares[0]) - 1), []
    for share in shares:
        done += ids(islice(share, taken))
        share.load_state_dict(share.state_dict())
    seen = [next(iter(shares[0])) for _ in range(looks)]
    assert len({str(frozen(batch)) for batch in seen}) == looks
    for before in done, []:
        passes = [ids(share) for share in shares]
        assert len({len(one) for one in passes}) == 1
        assert sorted(i for one in (before, *passes) for batch in one for i in batch) == [
            *range(size)
        ]


def test_a_state_saved_after_looks_loses_no_input():
    whole = loader()
    share, resumed = (whole.shard(0, 2, 0, None, whole._bookmark.upcoming) for _ in "ab")
    every = ids(resumed)
    next(iter(share)), next(iter(share))
    delivered = []
    for batch in share:
        delivered.append(batch.input_id.tolist())
        resumed.load_state_dict(share.state_dict())
        assert set(map(tuple, delivered + ids(resumed))) == set(map(tuple, every))


def test_an_older_pass_does_not_move_the_loader():
    one = loader()
    next(older := iter(one))
    list(islice(newer := iter(one), 2))
    list(older)
    assert (one.state_dict()["epoch"], one.position) == (1, 8) and len(list(newer)) == 8


def test_a_dropped_pass_ends_its_threads_at_once():
    def ours():
        return [thread for thread in threading.enumerate() if thread.name.startswith("raysample")]

    gc.collect()
    before, one = ours(), raysample.NeighborLoader(raysample.ring_graph(999), [1])
    gc.disable()
    try:
        next(batches := iter(one))
        assert len(ours()) > len(before)
        del batches
        assert set(ours()) <= set(before)
    finally:
        gc.enable()


def test_a_batch_runs_code_in_few_modules():
    one, files = loader(), set()
    list(one)  # which compiles, and fills the caches

    def note(frame, event, _):
        if event == "call" and frame.f_globals["__name__"].startswith("raysample."):
            files.add(frame.f_globals["__name__"])

    threading.setprofile_all_threads(note)
    try:
        next(iter(one))
    finally:
        threading.setprofile_all_threads(None)
    assert 10 < len(files) <= 26, sorted(files)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_look_in_the_middle_of_a_pass_leaves_its_state_alone(ranks):
    whole = loader()
    looked, twin = (whole.shard(0, ranks, 0, None, whole._bookmark.upcoming) for _ in "ab")
    for step, _ in enumerate(zip(looked, twin, strict=True)):
        if step == 2:
            next(iter(looked))
        assert looked.state_dict() == twin.state_dict()
    if ranks > 1:  # the other rank has not looked
        assert sorted(ids(looked)) == sorted(ids(twin))
