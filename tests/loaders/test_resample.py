"""`resample=False`: every epoch has the same batches."""

import pytest
from torch.utils.data import DistributedSampler, RandomSampler
from torch_geometric.loader import ZipLoader

from raysample import LinkNeighborLoader, NeighborLoader
from tests.graphs import plain_graph, same

ORDERS = {
    "in order": dict,
    "shuffled": lambda: {"shuffle": True},
    "by a sampler": lambda: {"sampler": RandomSampler(range(200))},
    "dealt": lambda: {"sampler": DistributedSampler(range(200), 2, 1)},
}


def nodes(**options):
    return NeighborLoader(plain_graph(), [2, 2], batch_size=30, seed=0, **options)


def links(**options):
    data = plain_graph()
    pairs, negatives = data.edge_index[:, :200], ("triplet", 3)
    return LinkNeighborLoader(
        data, [2], pairs, neg_sampling=negatives, batch_size=30, seed=0, **options
    )


@pytest.mark.parametrize("make", [nodes, links])
@pytest.mark.parametrize("order", ORDERS)
def test_every_epoch_is_the_first(make, order):
    fixed, usual = (make(resample=resample, **ORDERS[order]()) for resample in (False, True))
    first = list(usual)
    assert not same(usual, first)
    assert same(fixed, first) and same([next(iter(fixed))], first[:1]) and same(fixed, first)
    fixed.batch_sampler.sampler.set_epoch(9) if "sampler" in ORDERS[order]() else fixed.set_epoch(9)
    assert same(fixed, first) and fixed.state_dict()["epoch"] == 10


def test_looks_change_nothing_on_one_of_several_ranks():
    whole = links(resample=False, shuffle=True)
    looked, twin = (whole.shard(1, 2, 0, None, whole.share_start()) for _ in "ab")
    expected = list(twin)
    for _ in range(len(expected) + 1):
        assert same([next(iter(looked))], expected[:1])
    assert same(looked, expected) and same(looked, expected)


def test_calls_repeat_too():
    loader = ZipLoader([nodes(resample=False), links(resample=False)], batch_size=50)
    assert same(loader, loader)


def test_a_state_knows_the_option():
    with pytest.raises(ValueError, match="different 'resample'"):
        nodes().load_state_dict(nodes(resample=False).state_dict())


@pytest.mark.parametrize("value", [None, "no", 0])
def test_only_a_boolean_is_taken(value):
    with pytest.raises(TypeError, match=f"'resample'.*{value!r}"):
        nodes(resample=value)
