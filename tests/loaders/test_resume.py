import json
from itertools import islice

import pytest
import torch

from raysample import NeighborLoader, open_graph
from tests.graphs import edges, plain_graph, same, stored, typed_graph
from tests.loaders.kinds import KINDS, STORED


@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("taken", [0, 3, None])
def test_a_state_resumes_exactly_on_other_partitions(make, taken, tmp_path):
    first, second = (
        open_graph(stored(typed_graph(), tmp_path, parts, **STORED)) for parts in (1, 4)
    )
    loader = make(first, seed=None)
    list(loader)
    batches = iter(loader)
    list(islice(batches, len(loader) if taken is None else taken))
    text = json.dumps(loader.state_dict())
    resumed = make(second, seed=None)
    resumed.load_state_dict(json.loads(text))
    resumed.set_epoch(1)
    assert len(text) < 600
    assert same([*resumed, *resumed], [*batches, *loader])


def test_a_state_after_a_whole_pass_starts_the_next():
    loader, resumed = (
        NeighborLoader(plain_graph(), [2], batch_size=50, shuffle=True) for _ in "ab"
    )
    list(loader)
    resumed.load_state_dict(loader.state_dict())
    assert same(resumed, loader)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("data", plain_graph(seed=1)),
        ("num_neighbors", [3]),
        ("input_nodes", [1]),
        ("batch_size", 2),
        ("seed", 1),
    ],
)
def test_a_state_from_other_arguments_is_refused(name, value):
    arguments = {"data": plain_graph(), "num_neighbors": [2], "seed": 0}
    state = NeighborLoader(**arguments).state_dict()
    with pytest.raises(ValueError, match=f"different '{name.replace('data', 'graph')}'$"):
        NeighborLoader(**arguments | {name: value}).load_state_dict(state)


def shares(size, ranks, state=None, **options):
    loader = NeighborLoader(edges(num_nodes=size), [1], shuffle=True, seed=0, **options)
    if state:
        loader.load_state_dict(state)
    return [loader.shard(rank, ranks, 0, None) for rank in range(ranks)]


@pytest.mark.parametrize(
    ("size", "batch_size", "ranks"), [(4097, 1024, 4), (3, 1024, 4), (10, 1, 3), (50, 4, 3)]
)
def test_ranks_take_equal_steps_and_see_each_seed_once(size, batch_size, ranks):
    loaders = shares(size, ranks, batch_size=batch_size)
    passes = [list(loader) for loader in loaders]
    assert {len(own) for own in passes} == {len(loaders[0])}
    assert sorted(i for own in passes for batch in own for i in batch.input_id.tolist()) == list(
        range(size)
    )
    assert all(
        batch.batch_size <= batch_size and batch.validate() for own in passes for batch in own
    )


def test_a_state_is_the_same_on_every_rank_and_fits_another_number_of_them():
    loaders = shares(100, 3, batch_size=7)
    seen = [batch.input_id for loader in loaders for batch in islice(loader, 2)]
    states = [loader.state_dict() for loader in loaders]
    seen += [
        batch.input_id for loader in shares(100, 2, states[0], batch_size=7) for batch in loader
    ]
    assert states == [states[0]] * 3 and torch.cat(seen).sort().values.equal(torch.arange(100))
