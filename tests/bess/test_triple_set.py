import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysample import bess
from tests.bess.samplers import TYPES, dataset, partitioned

from_queries = bess.PartitionedTripleSet.create_from_queries


@given(
    n_shard=st.sampled_from([1, 2, 5, 16, 17]),
    mode=st.sampled_from(["h_shard", "t_shard", "ht_shardpair"]),
    inverse=st.booleans(),
    rows=st.sampled_from([1, 80]),
)
def test_partitions_hold_their_triples_in_order(n_shard, mode, inverse, rows):
    heads, tails = np.random.default_rng(0).integers(61, size=(2, rows, 3))
    data = dataset(
        n_triple=80, type_offsets=TYPES, neg_heads={"train": heads}, neg_tails={"train": tails}
    )
    own = partitioned(data, n_shard, mode, add_inverse_triples=inverse)
    shard_of, local_id = own.sharding.entity_to_shard, own.sharding.entity_to_idx
    records = [(*t, heads[i % rows], tails[i % rows]) for i, t in enumerate(data.triples["train"])]
    records += [(t, r + 5, h, for_t, for_h) for h, r, t, for_h, for_t in records if inverse]
    ends = {"h_shard": [0], "t_shard": [2], "ht_shardpair": [0, 2]}[mode]
    places = [tuple(shard_of[record[end]] for end in ends) for record in records]
    order = sorted(range(len(records)), key=places.__getitem__)
    assert own.triple_sort_idx.tolist() == order
    for row, source in enumerate(order):
        record, place = records[source], places[source]
        assert 0 <= row - own.triple_offsets[place] < own.triple_counts[place]
        stored = [local_id[record[i]] if i in ends else record[i] for i in range(3)]
        assert own.triples[row].tolist() == stored
        assert own.types[row].tolist() == [sum(e >= n for n in (20, 45)) for e in record[:3:2]]
        assert np.array_equal(own.neg_heads[row % len(own.neg_heads)], record[3])
        assert np.array_equal(own.neg_tails[row % len(own.neg_tails)], record[4])
    assert own.triple_counts.sum() == len(records)


@pytest.mark.parametrize(
    ("entity_type", "expected"),
    [("gene", range(20, 45)), ("disease", range(45, 61)), (None, range(61))],
)
def test_every_entity_of_a_type_is_a_candidate(entity_type, expected):
    data, sharding = dataset(type_offsets=TYPES), partitioned().sharding
    own = from_queries(data, sharding, np.array([[1, 2]]), "hr", negative_type=entity_type)
    assert (own.neg_tails.tolist(), own.neg_heads, own.dummy) == ([list(expected)], None, "tail")


def test_queries_keep_their_answers_and_candidates():
    data, sharding = dataset(type_offsets=TYPES), partitioned().sharding
    triples = data.triples["train"]
    own = from_queries(data, sharding, triples[:, 1:], "rt", triples[:, 0], triples[:, ::2])
    assert own.dummy == "none"
    assert np.array_equal(own.triples, partitioned(mode="t_shard").triples)
    assert np.array_equal(own.neg_heads[:, 0], own.triples[:, 0])
    with pytest.warns(UserWarning, match="not a 'gene'"):
        from_queries(data, sharding, triples[:, 1:], "rt", triples[:, 0], negative_type="gene")


@pytest.mark.parametrize("types", [None, TYPES])
def test_a_sharding_survives_a_file(tmp_path, types):
    sharding = bess.Sharding.create(61, 4, 3, types)
    sharding.save(tmp_path / "sharding")
    np.testing.assert_equal(vars(bess.Sharding.load(tmp_path / "sharding")), vars(sharding))
    np.savez(tmp_path / "other.npz", n_shard=4)
    with pytest.raises(ValueError, match="not a saved Sharding"):
        bess.Sharding.load(tmp_path / "other.npz")


def test_bad_arguments():
    data, sharding, pair = dataset(), partitioned().sharding, np.array([[1, 2]])
    create = bess.PartitionedTripleSet.create_from_dataset
    one_sided = dataset(neg_heads={"train": pair})
    for message, attempt in {
        "'n_shard'": lambda: bess.Sharding.create(3, 4, 0),
        "'type_offsets' must start at 0": lambda: bess.Sharding.create(9, 2, 0, [0, 5, 3]),
        "'part'.*'test'": lambda: create(data, "test", sharding),
        "'partition_mode'": lambda: create(data, "train", sharding, "pair"),
        "61 entities.* 50": lambda: create(dataset(50), "train", sharding),
        "'neg_tails'": lambda: create(one_sided, "train", sharding, add_inverse_triples=True),
        "'queries' holds the id 61": lambda: from_queries(data, sharding, [[61, 0]], "hr"),
        "'queries' holds the id 10": lambda: from_queries(data, sharding, [[10, 0]], "rt"),
        "'ground_truth'.*shape": lambda: from_queries(data, sharding, pair, "hr", [1, 2]),
        "'negative_type'": lambda: from_queries(data, sharding, pair, "hr", negative_type="gene"),
    }.items():
        with pytest.raises(ValueError, match=message):
            attempt()
