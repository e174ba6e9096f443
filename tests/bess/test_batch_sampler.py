import pickle
import subprocess
import sys
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from raysample import bess
from tests.bess import oracle
from tests.bess.samplers import dataset, partitioned, plain, sampler
from tests.ipu.host import STANDIN

Rigid, Random = bess.RigidShardedBatchSampler, bess.RandomShardedBatchSampler
MODES = ["h_shard", "t_shard", "ht_shardpair"]
both_kinds = pytest.mark.parametrize("kind", [Rigid, Random])


@given(
    n_triple=st.integers(1, 300),
    n_shard=st.integers(1, 5),
    mode=st.sampled_from(MODES),
    shard_bs=st.integers(1, 90),
    batches=st.integers(1, 4),
)
def test_rigid_epochs_match_the_oracle(n_triple, n_shard, mode, shard_bs, batches):
    triples = partitioned(dataset(n_triple=n_triple), n_shard, mode)
    none = bess.PlaceholderNegativeSampler("t")
    own = Rigid(triples, none, shard_bs, batches, 0, return_triple_idx=True)
    expected = oracle.Rigid(triples, own.positive_per_partition, batches)
    indices = list(own.get_dataloader_sampler(shuffle=True))
    steps = [own[idx] for idx in indices]
    assert plain(steps) == plain(expected(list(idx)) for idx in indices)
    real = torch.cat([step["triple_idx"][step["triple_mask"]] for step in steps])
    assert sorted(real.tolist()) == list(range(n_triple))
    assert steps[0]["head"][0, 0].numel() == own.effective_shard_bs
    assert len(steps) == own.steps_per_epoch


@pytest.mark.parametrize("mode", MODES)
def test_random_triples_are_uniform_in_their_partition(mode):
    triples = partitioned(mode=mode)
    own = sampler(Random, triples, batches_per_step=2000, return_triple_idx=True)
    step = own[[0]]
    assert "triple_mask" not in step
    rows = step["triple_idx"].numpy().reshape(2000, triples.triple_counts.size, -1)
    for number, first in enumerate(triples.triple_offsets.ravel()):
        seen = np.bincount(rows[:, number].ravel() - first)
        assert len(seen) == triples.triple_counts.ravel()[number]
        assert chisquare(seen).pvalue > 1e-4


@both_kinds
@pytest.mark.filterwarnings("error")
def test_empty_pairs_are_masked_and_weigh_nothing(kind):
    sharding = bess.Sharding.create(61, 3, 1)
    a, b, _ = sharding.shard_and_idx_to_entity[:, 0]
    data = bess.KGDataset(61, 2, {"train": np.array([[a, 0, b], [b, 1, b], [b, 0, a]])}, {})
    triples = partitioned(data)
    (step,) = sampler(kind, triples, hrt_freq_weighting=True)
    filled = triples.triple_counts > 0
    assert np.array_equal(step["triple_mask"].any(-1).any(0), filled)
    weights = step["triple_weight"].numpy().reshape(2, 3, 3, -1)
    assert (weights[:, ~filled] == 0).all()
    np.testing.assert_allclose(weights.sum((2, 3)), [[12, 12, 0]] * 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("mode", "scheme", "duplicate", "smallest"),
    [
        ("ht_shardpair", "ht", False, 4),
        ("ht_shardpair", "ht", True, 10),
        ("ht_shardpair", "t", True, 4),
        ("h_shard", "ht", False, 2),
    ],
)
def test_too_small_a_batch_names_the_smallest(mode, scheme, duplicate, smallest):
    arguments = (Rigid, partitioned(mode=mode), bess.PlaceholderNegativeSampler(scheme))
    with pytest.raises(ValueError, match=f"smallest valid size is {smallest} "):
        sampler(*arguments, shard_bs=smallest - 1, duplicate_batch=duplicate)
    assert list(sampler(*arguments, shard_bs=smallest, duplicate_batch=duplicate))


def test_frequency_keys_do_not_overflow():
    # In 32 bits, entity + 2.5M * relation is negative from relation 859 on, and wraps at 1,718.
    n = 2_500_000
    wrapped = 2**32 - 1717 * n
    rows = [[wrapped, 1717, 5], [0, 0, 6], [7, 999, 8], [7, 999, 9], [3, 999, 9]]
    data = bess.KGDataset(n, 2000, {"train": np.array(rows)}, {})
    own = sampler(triples=partitioned(data, n_shard=1), hrt_freq_weighting=True)
    np.testing.assert_allclose(own.hrt_weights**-2, [2, 2, 3, 4, 3])


def test_one_seed_gives_independent_positives_and_negatives():
    data = dataset(n_entity=8, n_triple=8)
    triples = partitioned(data, n_shard=1)
    negatives = bess.RandomShardedNegativeSampler(1, triples.sharding, 7, "t", False)
    step = Random(triples, negatives, 1, 6400, 7, return_triple_idx=True)[[0]]
    pairs = step["triple_idx"].ravel() * 8 + step["negative"].ravel()
    assert chisquare(np.bincount(pairs, minlength=64)).pvalue > 1e-4


@both_kinds
def test_a_step_depends_on_seeds_and_epoch_only(kind):
    own = sampler(kind)
    first, second = list(own), plain(own)  # held steps stay as they were
    assert plain(first) == plain(sampler(kind))
    assert len({step["negative"] for step in plain(first) + second}) == 2 * own.steps_per_epoch
    assert [step["head"] for step in plain(first)] != [step["head"] for step in second]
    own.set_epoch(1)
    assert plain(pickle.loads(pickle.dumps(own))) == second
    assert plain(sampler(kind, seed=1)) != plain(first)
    own.set_epoch(0)
    assert plain(own.steps(shard=2)) == plain({k: v[:, 2] for k, v in s.items()} for s in first)


@pytest.mark.parametrize("persistent", [False, True])
def test_the_epoch_travels_to_workers_with_the_index(persistent):
    own, twin = sampler(Random), sampler(Random)
    loader = torch.utils.data.DataLoader(
        own,
        batch_size=None,
        sampler=own.get_dataloader_sampler(),
        num_workers=2,
        persistent_workers=persistent,
        worker_init_fn=own.worker_init_fn,
    )
    assert [plain(loader) for _ in range(3)] == [plain(twin) for _ in range(3)]


def test_poptorch_loader_draws_anew_in_its_spawned_worker(monkeypatch):
    monkeypatch.syspath_prepend(STANDIN)
    import poptorch

    loader, twin = sampler().get_dataloader(poptorch.Options(), buffer_size=2), sampler()
    try:
        assert len(loader) == twin.steps_per_epoch
        assert [plain(loader) for _ in range(3)] == [plain(twin) for _ in range(3)]
    finally:
        loader.terminate()


@both_kinds
def test_resume(kind):
    own = sampler(kind)
    epochs = [plain(own) for _ in range(3)]
    for taken in range(1, own.steps_per_epoch + 1):
        own.set_epoch(1)
        list(islice(own, taken))
        resumed = sampler(kind)
        resumed.load_state_dict(own.state_dict())
        assert [plain(resumed), plain(resumed)] == [epochs[1][taken:], epochs[2]]


def test_a_state_is_refused_with_the_reason():
    own = sampler()
    next(iter(own))
    negatives = bess.RandomShardedNegativeSampler(5, partitioned().sharding, 0, "t", False)
    for name, other in {
        "seed": sampler(seed=1),
        "shard_bs": sampler(shard_bs=15),
        "class": sampler(Random),
        "negative_sampler": sampler(negatives=negatives),
        "partitioned_triple_set": sampler(triples=partitioned(dataset(seed=1))),
    }.items():
        with pytest.raises(ValueError, match=f"different '{name}'"):
            other.load_state_dict(own.state_dict())
    own.load_state_dict(own.state_dict())
    with pytest.raises(ValueError, match="'shuffle' was True"):
        own.steps(shuffle=False)


def test_users_own_samplers_draw_by_step():
    class FirstTwo(bess.ShardedBatchSampler):
        def sample_triples(self, idx):
            rows = self.triple_offsets[..., None] + self.rng.integers(2, size=(2, 3, 3, 4))
            return {"sample_idx": rows, "noise": self.rng.random(rows.shape)}

    class Negatives:
        corruption_scheme = "t"

        def __call__(self, sample_idx):
            return {"negative_entities": self.rng.integers(20, size=(2, 3, 3, 1, 5))}

    own = sampler(FirstTwo, negatives=Negatives())
    steps = plain(own) + plain(own)
    assert len({step["noise"] for step in steps}) == len(steps)
    assert len({step["negative"] for step in steps}) == len(steps)
    assert steps[0]["negative"][0] == "int32"
    own.set_epoch(0)
    assert plain(own) + plain(own) == steps


def test_foreign_objects_are_taken_by_their_fields():
    triples = partitioned()
    sharding = SimpleNamespace(**vars(triples.sharding))
    foreign = SimpleNamespace(**vars(triples) | {"sharding": sharding, "dummy": None})
    assert plain(sampler(triples=foreign)) == plain(sampler())


def test_bad_arguments():
    class Outside(bess.ShardedBatchSampler):
        def sample_triples(self, idx):
            return {"sample_idx": np.full((2, 3, 3, 4), idx[0] - 1)}

    other = bess.RandomShardedNegativeSampler(1, bess.Sharding.create(61, 2, 0), 0, "t", False)
    for message, attempt in {
        "'sample_idx' holds the id -1": lambda: sampler(Outside)[[0]],
        "'sample_idx' holds the id 400": lambda: sampler(Outside)[[401]],
        "'idx' holds the id 9999": lambda: sampler()[[0, 9999]],
        "not a multiple": lambda: sampler()[[0, 1, 2]],
        "'batches_per_step'": lambda: sampler(batches_per_step=0),
        "'weight_smoothing'": lambda: sampler(weight_smoothing=-1),
        "another sharding": lambda: sampler(negatives=other),
        "no triples": lambda: sampler(triples=partitioned(dataset(n_triple=0))),
        "'shard'.* 3 shards": lambda: sampler().steps(shard=slice(2, 4)),
    }.items():
        with pytest.raises(ValueError, match=message):
            attempt()


def test_arrays_need_neither_torch_nor_ray():
    script = "import sys; from tests.bess.samplers import sampler; list(sampler().arrays()); "
    script += "assert not {'torch', 'ray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=STANDIN.parents[2])
