import gc
import threading
import time
from itertools import islice

import numpy as np
import pytest
import ray

from raysample import bess
from raysample.pipeline import stream, tickets
from tests.bess.samplers import dataset, partitioned, plain, sampler

pytestmark = pytest.mark.usefixtures("local_ray")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Blocks and executions then end within epochs, and epochs within blocks."""
    monkeypatch.setattr(tickets, "BLOCK_STEPS", 3)
    monkeypatch.setattr(stream, "_BLOCKS", 2)


def test_workers_make_the_same_epochs_and_resume():
    options = {"hrt_freq_weighting": True, "return_triple_idx": True}
    own, twin, resumed = (sampler(**options) for _ in range(3))
    epochs = [plain(twin.steps(shard=1)) for _ in range(4)]
    held = [list(own.iter_batches(shard=1)) for _ in range(2)]
    assert [plain(epoch) for epoch in held] == epochs[:2]
    assert plain(islice(own.iter_batches(shard=1), 2)) == epochs[2][:2]
    resumed.load_state_dict(own.state_dict())
    assert plain(resumed.iter_batches(shard=1)) == epochs[2][2:]
    assert plain(resumed.iter_batches(shard=1)) == epochs[3]
    assert plain(own.iter_batches(shard=1)) == epochs[3]


def test_each_pass_over_a_dataset_is_a_new_epoch():
    own, twin = sampler(bess.RandomShardedBatchSampler), sampler(bess.RandomShardedBatchSampler)
    epochs = [plain(twin) for _ in range(3)]
    fresh, pinned = own.to_dataset(), own.to_dataset(range(1, 3))
    assert [plain(own.iter_batches(fresh)) for _ in range(2)] == epochs[:2]
    for source in pinned, pinned.iterator():
        assert plain(own.iter_batches(source)) == epochs[1] + epochs[2]


def test_a_new_dataset_goes_on_after_the_rows_that_were_read():
    own, twin = sampler(), sampler()
    assert all(plain(own.iter_batches(own.to_dataset())) == plain(twin) for _ in range(2))


def test_a_shards_rows_hold_only_its_slices():
    own = sampler()
    dataset = own.to_dataset(epochs=1, shuffle=False, shard=2)
    for number, (row, step) in enumerate(zip(dataset.take_all(), own.arrays(False), strict=True)):
        slices = {key: array[:, 2].ravel() for key, array in step.items()}
        np.testing.assert_equal(row, {"epoch": 0, "step": number} | slices)
    with pytest.raises(ValueError, match="'shard' that made it"):
        list(own.iter_batches(dataset))


def test_trainers_and_workers_map_one_copy():
    def mapped_at(array):
        """The file and offset of the shared memory that holds an array."""
        with open("/proc/self/maps") as maps:  # noqa: PTH123
            for span, mode, offset, _, inode, *_ in map(str.split, maps):
                start, stop = (int(end, 16) for end in span.split("-"))
                if start <= array.ctypes.data < stop and mode.endswith("s"):
                    return [int(inode), array.ctypes.data - start + int(offset, 16)]
        raise AssertionError("the array is private")

    class Probe(bess.RigidShardedBatchSampler):
        def sample_triples(self, idx):
            in_worker = not self.triples.flags.writeable
            seen = mapped_at(self.triples) if in_worker else [0, 0]
            return super().sample_triples(idx) | {"seen": np.tile(seen, (1, 3, 1))}

    shared = sampler(Probe, partitioned(dataset(n_triple=20_000)), shard_bs=3000).share()
    expected = [mapped_at(shared.open().triples)] * 2
    for shard in range(2):
        trainer = ray.cloudpickle.loads(ray.cloudpickle.dumps(shared)).open()
        assert [step["seen"][0].tolist() for step in trainer.iter_batches(shard=shard)] == expected


def test_a_dropped_sampler_stops_its_pipeline():
    def streams():
        return {thread for thread in threading.enumerate() if "raysample_stream" in thread.name}

    before, dropped = streams(), sampler()
    list(dropped.iter_batches())
    assert streams() - before
    del dropped
    gc.collect()
    deadline = time.monotonic() + 60
    while streams() - before:
        assert time.monotonic() < deadline
        time.sleep(0.05)
