import copy
from itertools import islice

import pytest
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DistributedSampler, RandomSampler

from raysample import NeighborLoader
from raysample.train import prepare_loader
from tests.graphs import edges, plain_graph, same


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
    start = loader.share_start()
    return [loader.shard(rank, ranks, 0, None, start) for rank in range(ranks)]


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


class Recorder(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen.append(batch)
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


@pytest.mark.parametrize(
    ("when", "step"),
    [({"every_n_train_steps": 1}, 6), ({"every_n_train_steps": 1}, 8), ({"every_n_epochs": 1}, 8)],
    ids=["in mid-epoch", "at an epoch's last step", "after an epoch"],
)
@pytest.mark.parametrize(
    "order",
    [
        lambda: {"shuffle": True},
        lambda: {"sampler": RandomSampler(range(200))},
        lambda: {"sampler": DistributedSampler(range(200), 1, 0)},  # as it does for several devices
    ],
)
def test_lightning_resumes_exactly(order, when, step, tmp_path):
    def fit(**resumed):
        saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
        quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
        loader = NeighborLoader(plain_graph(), [2], batch_size=50, seed=0, **order())
        trainer = Trainer(accelerator="cpu", max_epochs=4, callbacks=[saver], **quiet)
        trainer.fit(model := Recorder(), copy.copy(loader), **resumed)
        return model.seen

    whole = fit()
    assert len(whole) == 16 and same(fit(ckpt_path=tmp_path / f"step={step}.ckpt"), whole[step:])


def test_a_sampler_with_its_own_generator_resumes():
    def make():
        sampler = RandomSampler(range(200), generator=torch.Generator().manual_seed(7))
        return NeighborLoader(plain_graph(), [2], batch_size=50, sampler=sampler, seed=0)

    loader, resumed = make(), make()
    first, batches = list(loader), iter(loader)
    assert not next(batches).input_id.equal(first[0].input_id)
    resumed.load_state_dict(loader.state_dict())
    assert same(resumed, batches)


def test_a_distributed_sampler_changes_its_ranks_only_between_epochs():
    def make(ranks):
        return NeighborLoader(
            plain_graph(), [2], sampler=DistributedSampler(range(8), ranks, 0), seed=0
        )

    next(batches := iter(loader := make(2)))
    with pytest.raises(ValueError, match="different 'num_replicas"):
        make(1).load_state_dict(state := loader.state_dict())
    (resumed := make(2)).load_state_dict(state)
    assert same(resumed, batches)
    (alone := make(1)).load_state_dict(loader.state_dict())
    assert len(list(alone)) == 8


def test_an_epoch_named_through_the_batch_sampler_reaches_the_users():
    sampler = DistributedSampler(range(8), 1, 0)
    loader = NeighborLoader(plain_graph(), [2], sampler=sampler)
    loader.batch_sampler.sampler.set_epoch(3)
    assert sampler.epoch == loader.state_dict()["epoch"] == 3


def test_each_share_goes_on_after_the_last():
    loader, twin = (
        NeighborLoader(plain_graph(), [2], batch_size=50, shuffle=True, seed=0) for _ in "ab"
    )
    assert all(same(prepare_loader(loader), twin) for _ in range(3))
    for own in loader, twin:
        own.set_epoch(0)
    assert same(prepare_loader(loader), twin)
