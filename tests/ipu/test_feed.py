import os
import signal
import socket
import subprocess
import sys
import time
from itertools import islice

import numpy as np
import psutil
import pytest
import ray

from raysample import bess
from raysample.ipu import Receiver, receiver, start_feed
from tests.bess.samplers import partitioned, plain, sampler
from tests.ipu import host

pytestmark = pytest.mark.usefixtures("local_ray")


def large_steps():
    """Each step is more than a socket holds."""
    triples = partitioned()
    negatives = bess.RandomShardedNegativeSampler(4000, triples.sharding, 0, "t", False)
    return sampler(triples=triples, negatives=negatives)


def feed_process(feed):
    return psutil.Process(ray.get(feed._actor.__ray_call__.remote(lambda _: os.getpid())))


@pytest.mark.parametrize("workers", [0, 2])
def test_python_38_gets_the_samplers_steps(path, tmp_path, workers):
    own = sampler(hrt_freq_weighting=True, return_triple_idx=True)
    with start_feed(own, path) as feed:
        received = host.train(path, tmp_path, epochs=3, workers=workers)
        feed.wait(10)
        assert "libtorch" not in " ".join(m.path for m in feed_process(feed).memory_maps())
    assert [plain(epoch) for epoch in received] == [plain(own) for _ in range(3)]


def test_resuming_and_leaving_epochs(path):
    own = large_steps()
    epochs = [plain(own.steps(shard=slice(1, 3))) for _ in range(4)]
    own.set_epoch(0)
    list(islice(own, own.steps_per_epoch))  # a state at the very end of an epoch
    with start_feed(own, path, shard=slice(1, 3)) as feed, Receiver(path) as steps:
        assert len(steps) == own.steps_per_epoch
        left_open = iter(steps)
        assert plain([next(left_open)]) == epochs[1][:1]
        assert plain(steps) == epochs[2]
        with pytest.raises(ConnectionError):
            list(left_open)
        steps.set_epoch(0, step=3)
        assert plain(steps) == epochs[0][3:]
        assert plain(steps) == epochs[1]
        with pytest.raises(ValueError, match="no step"):
            steps.set_epoch(0, len(steps))
        steps.close()
        feed.wait(10)  # none of this was a failure


def test_a_slow_reader_holds_the_feed_back(path, tmp_path):
    log = tmp_path / "made"

    class Logged(bess.RandomShardedBatchSampler):
        def __len__(self):
            return 1000

        def sample_triples(self, idx):
            with log.open("a") as file:
                file.write(".")
            return super().sample_triples(idx)

    own = sampler(Logged, negatives=large_steps().negative_sampler)
    with start_feed(own, path), Receiver(path) as steps:
        epoch = iter(steps)
        next(epoch)
        time.sleep(1)
        assert len(log.read_text()) < 15
        assert sum(1 for _ in epoch) == 999


def test_a_frozen_or_dead_feed_is_an_error_and_can_be_replaced(path):
    own = large_steps()
    with start_feed(own, path) as feed, Receiver(path) as steps:
        process, epoch = feed_process(feed), iter(steps)
        next(epoch)
        process.suspend()
        with pytest.raises(ConnectionError, match="timed out"):
            Receiver(path, timeout=0.2)
        process.kill()
        with pytest.raises(ConnectionError, match=str(path)):
            list(epoch)
        with pytest.raises(ConnectionError, match="has ended"):
            feed.wait(30)
    with start_feed(own, path), Receiver(path) as steps:
        assert plain(steps) == plain(own)


def test_death_between_two_steps_is_not_a_short_epoch(path, tmp_path):
    received = tmp_path / "received"

    class Dying(bess.RandomShardedBatchSampler):
        def sample_triples(self, idx):
            if idx[0] == 3:
                while not received.exists():
                    time.sleep(0.01)
                os.kill(os.getpid(), signal.SIGKILL)
            return super().sample_triples(idx)

    with start_feed(sampler(Dying), path), Receiver(path) as steps:
        epoch = iter(steps)
        assert len(list(islice(epoch, 3))) == 3
        received.touch()
        with pytest.raises(ConnectionError, match="it stopped"):
            next(epoch)


def test_the_feed_learns_how_each_trainer_ends(path):
    script = "import sys, time; from receiver import Receiver; r = Receiver(sys.argv[1]); "
    script += "print(flush=True); time.sleep(300)"
    env = os.environ | {"PYTHONPATH": os.path.dirname(receiver.__file__)}  # noqa: PTH120
    with start_feed(sampler(), path) as feed:
        command = [sys.executable, "-B", "-c", script, path]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as trainer:
            trainer.stdout.readline()
            with pytest.raises(TimeoutError):
                feed.wait(0.1)
            trainer.kill()
        with pytest.raises(ConnectionError, match="without closing"):
            feed.wait(10)
        with pytest.raises(KeyError), Receiver(path):
            raise KeyError("loss")
        with pytest.raises(ConnectionError, match="KeyError.*loss"):
            feed.wait(10)
        Receiver(path).close()
        feed.wait(10)


def test_a_source_that_fails_tells_both_sides(path):
    class Growing(bess.RandomShardedBatchSampler):
        def sample_triples(self, idx):
            return super().sample_triples(idx) | {"extra": np.zeros(idx[0] + 1)}

    with start_feed(sampler(Growing), path) as feed, Receiver(path) as steps:
        for side in (lambda: list(steps), feed.wait):
            with pytest.raises(ConnectionError, match=r"'extra' went from float64\[1\]"):
                side()


def test_the_socket_is_private_and_replaces_nothing(path):
    with start_feed(sampler(), path):
        assert path.stat().st_mode & 0o777 == 0o600
        with pytest.raises(FileExistsError, match="in use"):
            start_feed(sampler(), path)
        with socket.socket(socket.AF_UNIX) as old_receiver:
            old_receiver.connect(str(path))
            old_receiver.sendall(b'{"protocol": 0}\n')
            assert b"another version" in old_receiver.recv(200)
    with pytest.raises(ConnectionError, match="No such file"):
        Receiver(path)
    path.write_text("mine")
    with pytest.raises(FileExistsError):
        start_feed(sampler(), path)
    assert path.read_text() == "mine"


def test_bad_arguments(path):
    with pytest.raises(RuntimeError, match="No node .* 'TPU'"):
        start_feed(sampler(), path, resource="TPU")
    with pytest.raises(ValueError, match="'host'.*'elsewhere'"):
        start_feed(sampler(), path, host="elsewhere")
    with pytest.raises(ValueError, match="'shard'"):
        start_feed(sampler(), path, shard=3)
    with pytest.raises(TypeError, match="'source'.*list"):
        start_feed([], path)
