import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from raysample import bess
from raysample.kernels import random, triples
from tests.bess import oracle
from tests.bess.samplers import TYPES, dataset, partitioned, sampler

SCHEMES = ["h", "t", "ht"]


def replaces_tail(scheme, slot, slots):
    return scheme == "t" or (scheme == "ht" and slot % slots >= slots // 2)


@given(key=st.integers(0, 2**63 - 1), count=st.integers(1, 2**32 - 1))
def test_draws_use_all_64_bits(key, count):
    out = np.empty((1, 40), np.int64)
    triples.draw_runs(key, np.array([5]), np.array([count]), out)
    row_key = random.fold_each(np.array([key]), np.array([0]))
    bits = random.fold_each(row_key.repeat(40), np.arange(40)).view(np.uint64).tolist()
    assert out[0].tolist() == [5 + (own * count >> 64) for own in bits]


@pytest.mark.parametrize(
    ("scheme", "flat", "rows"), [("t", False, 12), ("h", True, 1), ("ht", True, 2)]
)
def test_random_negatives_are_uniform_over_real_entities(scheme, flat, rows):
    own = partitioned()
    assert own.sharding.shard_counts.sum() < own.sharding.shard_and_idx_to_entity.size
    negatives = bess.RandomShardedNegativeSampler(500, own.sharding, 0, scheme, False, flat)
    drawn = sampler(triples=own, negatives=negatives)[range(8)]["negative"].numpy()
    assert (drawn.shape, drawn.dtype) == ((2, 3, 3, rows, 500), np.int32)
    assert len(np.unique(drawn.reshape(-1, 500), axis=0)) == 18 * rows
    for shard, count in enumerate(own.sharding.shard_counts):
        seen = np.bincount(drawn[:, shard].ravel())
        assert len(seen) == count
        assert chisquare(seen).pvalue > 1e-4


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("mode", ["h_shard", "ht_shardpair"])
def test_typed_negatives_are_all_those_of_the_replaced_type(scheme, local, mode):
    data = dataset(type_offsets=TYPES)
    own = partitioned(data, mode=mode)
    entities = own.sharding.shard_and_idx_to_entity
    negatives = bess.TypeBasedShardedNegativeSampler(own.types, 300, own.sharding, scheme, local, 0)
    step = next(sampler(triples=own, negatives=negatives, return_triple_idx=True).arrays())
    original = data.triples["train"][own.triple_sort_idx[step["triple_idx"].reshape(2, 3, 12)]]
    types = [set(range(0, 20)), set(range(20, 45)), set(range(45, 61))]
    for batch, source, destination, slot in np.ndindex(2, 3, 3, 12):
        end = 2 * replaces_tail(scheme, slot, step["head"].shape[-1])
        replaced = original[batch, source if local else destination, slot, end]
        (alike,) = (own_type for own_type in types if replaced in own_type)
        drawn = entities[source, step["negative"][batch, source, destination, slot]]
        assert set(drawn) == alike & set(entities[source])


@given(
    scheme=st.sampled_from(SCHEMES),
    flat=st.booleans(),
    on_gather=st.booleans(),
    n_shard=st.integers(1, 3),
    k=st.integers(1, 9),
)
def test_given_candidates_are_grouped_by_shard(scheme, flat, on_gather, n_shard, k):
    ends = np.random.default_rng(k).integers(61, size=(2, 1 if flat else 400, k))
    own = partitioned(dataset(neg_heads={"train": ends[0]}, neg_tails={"train": ends[1]}), n_shard)
    negatives = bess.TripleBasedShardedNegativeSampler(
        own.neg_heads, own.neg_tails, own.sharding, scheme, 0, on_gather, return_sort_idx=True
    )
    step = next(sampler(triples=own, negatives=negatives, return_triple_idx=True).arrays())
    rows = own.triple_sort_idx[step["triple_idx"].reshape(2, n_shard, 12)]
    ids = step["negative"].transpose(0, 2, 3, 1, 4)
    real = step["negative_mask"].transpose(0, 2, 3, 1, 4) if on_gather else step["negative_mask"]
    for batch, shard, slot in np.ndindex(rows.shape):
        end = int(replaces_tail(scheme, slot, 12 // n_shard))
        candidates = ends[end, 0 if flat else rows[batch, shard, slot]]
        place = (batch, shard, (end if scheme == "ht" else 0) if flat else slot)
        for source, group in enumerate(oracle.groups(candidates, own.sharding)):
            assert real[place][source].tolist() == [i < len(group) for i in range(ids.shape[-1])]
            assert (
                ids[place][source].tolist() == np.resize(group, ids.shape[-1]).tolist() or not group
            )
        order = np.argsort(own.sharding.entity_to_shard[candidates], kind="stable")
        assert step["negative_sort_idx"][batch, shard, slot].tolist() == order.tolist()


def test_bad_arguments():
    own, rare = partitioned(), partitioned(dataset(type_offsets={"many": 0, "one": 60}))
    sharding, row = own.sharding, np.array([[1, 2]])
    typed, listed = bess.TypeBasedShardedNegativeSampler, bess.TripleBasedShardedNegativeSampler
    for message, attempt in {
        "'corruption_scheme'.*'th'": lambda: bess.PlaceholderNegativeSampler("th"),
        "'n_negative'": lambda: bess.RandomShardedNegativeSampler(0, sharding, 0, "t", False),
        "no entity of type 1": lambda: typed(rare.types, 1, rare.sharding, "t", False, 0),
        "'type_offsets'": lambda: typed(None, 1, sharding, "t", False, 0),
        "9 rows": lambda: sampler(negatives=typed(own.types[:9], 1, sharding, "t", False, 0)),
        "needs 'negative_heads'": lambda: listed(None, row, sharding, "ht", 0),
        "'negative_tails' holds the id 61": lambda: listed(None, row + 60, sharding, "t", 0),
        "differ in shape": lambda: listed(row, row[:, :1], sharding, "ht", 0),
        "2 candidate rows": lambda: sampler(negatives=listed(row.T, None, sharding, "h", 0)),
    }.items():
        with pytest.raises(ValueError, match=message):
            attempt()
