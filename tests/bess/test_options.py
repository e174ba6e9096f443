"""Each option has its effect or is refused."""

import pickle
import sys
from unittest import mock

import numpy as np
import pytest

from raysample import bess
from tests.bess.samplers import dataset, partitioned, plain, sampler


@pytest.mark.parametrize("name", ["shard_bs", "batches_per_step", "seed", "duplicate_batch"])
def test_a_batch_samplers_options_cannot_be_set_later(name):
    for batches in sampler(), pickle.loads(pickle.dumps(sampler())):
        with pytest.raises(AttributeError, match=name):
            setattr(batches, name, 1)


def test_a_negative_sampler_can_change_until_it_is_in_use():
    triples = partitioned()
    negatives = bess.RandomShardedNegativeSampler(4, triples.sharding, 0, "t", False)
    negatives.n_negative = 2
    assert next(iter(sampler(triples=triples, negatives=negatives)))["negative"].shape[-1] == 2
    with pytest.raises(AttributeError, match="n_negative"):
        negatives.n_negative = 3
    given = bess.TripleBasedShardedNegativeSampler(None, [[1, 2]], triples.sharding, "t", 0)
    with pytest.raises(AttributeError, match="negative_tails"):
        given.negative_tails = [[3, 4]]


def test_options_without_an_effect_are_refused(tmp_path):
    (tmp_path / "train.txt").write_text("a\tr\tb\t1\n")
    queries = dataset(), partitioned().sharding, np.array([[1, 2]]), "hr"
    calls = {
        "weight_smoothing": lambda: sampler(weight_smoothing=1),
        "shuffle": lambda: sampler().iter_batches([], shuffle=False),
        "edge_attr": lambda: bess.KGDataset.from_folder(tmp_path, edge_attr=4),
        "negative_type": lambda: bess.PartitionedTripleSet.create_from_queries(
            *queries, negative=np.array([3]), negative_type="gene"
        ),
    }
    for name, call in calls.items():
        with pytest.raises(ValueError, match=f"'{name}'"):
            call()


def test_a_poptorch_loader_for_each_epoch_repeats_none(monkeypatch):
    def first_pass(options, source, **_):
        """A loader's worker reads a copy."""
        return plain(pickle.loads(pickle.dumps(source)))

    monkeypatch.setitem(sys.modules, "poptorch", mock.Mock(DataLoader=first_pass))
    batches, twin = sampler(), sampler()
    epochs = [plain(twin) for _ in range(3)]
    assert [batches.get_dataloader(None) for _ in range(3)] == epochs
    batches.set_epoch(2)
    assert batches.get_dataloader(None) == epochs[2]
