"""Steps match bess-kge's recorded outputs."""

import json

import numpy as np
import pytest

from raysample import bess
from tests.needs import need


def decoded(value):
    if set(value) == {"dtype", "shape", "values"}:
        return np.array(value["values"], value["dtype"]).reshape(value["shape"])
    return value


@pytest.fixture(scope="module")
def vectors(data_dir):
    path = data_dir.parent / "bess" / "vectors.json"
    need(path.is_file(), f"bess-kge's reference outputs are not at {path}")
    return json.loads(path.read_text(), object_hook=decoded)


@pytest.fixture(scope="module")
def sharding(vectors):
    return bess.Sharding.create(23, 3, seed=1, type_offsets=[0, 9])


def test_sharding(vectors, sharding):
    for name, expected in vectors["sharding"].items():
        np.testing.assert_array_equal(getattr(sharding, name), expected, name, strict=True)


@pytest.mark.parametrize("number", range(13))
def test_case(vectors, sharding, number):
    case, triples = vectors["cases"][number], vectors["triples"]
    given = vectors["negatives"].get(case["negatives"])
    data = bess.KGDataset(
        23,
        4,
        {"all": triples},
        {"all": np.arange(70)},
        type_offsets=vectors["type_offsets"],
        neg_heads=given and {"all": given["heads"]},
        neg_tails=given and {"all": given["tails"]},
    )
    if mode := case["query_mode"]:
        queries = triples[:, :2] if mode == "hr" else triples[:, 1:]
        own = bess.PartitionedTripleSet.create_from_queries(data, sharding, queries, mode)
    else:
        own = bess.PartitionedTripleSet.create_from_dataset(
            data, "all", sharding, case["partition_mode"], case["add_inverse_triples"]
        )
    for name, expected in case["partitioned"].items():
        np.testing.assert_array_equal(getattr(own, name), expected, name, strict=True)

    scheme, options = case["corruption_scheme"], case["negative_sampler_args"]
    negatives = bess.PlaceholderNegativeSampler(scheme)
    if given:
        negatives = bess.TripleBasedShardedNegativeSampler(
            own.neg_heads, own.neg_tails, sharding, scheme, 0, **options
        )
    sampler = bess.RigidShardedBatchSampler(own, negatives, seed=0, **case["batch_sampler_args"])
    *_, idx = sampler.get_dataloader_sampler(shuffle=False)
    assert (len(sampler), idx) == (case["len"], case["last_idx"])
    step = sampler[idx]
    assert list(step) == list(case["last_batch"])
    for name, expected in case["last_batch"].items():
        np.testing.assert_array_equal(step[name].numpy(), expected, name, strict=True)
