"""Ctrl-C ends a loader, a build or a job soon, and leaves no process or scratch file."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.graphs import plain_graph, stored
from tests.serving.processes import soon

ROOT = Path(__file__).parents[1]
SECONDS = 15  # five on a machine that does nothing else
LOADER = """
import sys, psutil, raysample
graph = raysample.serve_graph(sys.argv[1], local_reads=False)
for step, _ in enumerate(raysample.NeighborLoader(graph, [5, 5])):
    if step == 300:
        next(p for p in psutil.Process().children(True) if "Partition" in p.name()).suspend()
        print("ready", flush=True)
"""
KERNELS = """
import contextlib, signal, numpy, torch, raysample
from raysample.kernels import book
from torch_geometric.sampler import NodeSamplerInput
ids, seeds = numpy.arange(3_000_000), NodeSamplerInput(None, torch.arange(20_000))
sampler = raysample.NeighborSampler(raysample.ring_graph(50_000), [1, 1])
signal.signal(signal.SIGALRM, signal.default_int_handler)
for call in (lambda: book.split(ids, 4), lambda: sampler.sample_from_nodes(seeds)):
    call()
    for _ in range(10):
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            while True:
                call()
"""


@pytest.fixture
def interrupt(tmp_path, tmp_path_factory):
    def run(*arguments, when):
        """Starts Python, and interrupts its process group as a terminal does."""
        scratch, log = tmp_path_factory.mktemp("s"), tmp_path / "log"
        environment = os.environ | {"TMPDIR": str(scratch), "RAY_TMPDIR": "/tmp"}
        with log.open("w") as output:
            process = psutil.Popen(
                [sys.executable, *map(str, arguments)], env=environment, process_group=0,
                stdout=output, stderr=subprocess.STDOUT,
            )  # fmt: skip
        family = [process]
        try:
            assert soon(lambda: when(log.read_text()) or process.poll() is not None, 300)
            family += process.children(recursive=True)
            os.killpg(process.pid, signal.SIGINT)
            began = time.monotonic()
            assert process.wait(SECONDS) in (130, -signal.SIGINT), log.read_text()
            print(f"ended in {time.monotonic() - began:.1f} s")
            assert soon(lambda: not any(map(is_alive, family)), SECONDS)
            assert not list(scratch.glob("raysample-*")) and not list(scratch.glob("tmp*"))
        finally:
            for member in filter(is_alive, family):
                member.kill()

    return run


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_loader_that_waits_for_a_stopped_actor(interrupt, tmp_path):
    path = stored(plain_graph(100_000, 500_000), tmp_path, 2)
    interrupt("-c", LOADER, path, when=lambda log: "ready" in log and not time.sleep(3))


def test_a_build(interrupt, tmp_path):
    src, dst = np.random.default_rng(0).integers(10**6, size=(2, 10**7))
    pq.write_table(pa.table({"src": src, "dst": dst}), edges := tmp_path / "edges.parquet")
    store = tmp_path / "g"
    command = "-m", "raysample", "build", store, "--edges", edges, "--locality"
    interrupt(*command, when=lambda _: any(store.glob("data-*/raysample-*/graphs")))
    assert not store.exists()


@pytest.mark.slow
def test_a_job(interrupt):
    interrupt(ROOT / "jobs/train_node.py", "--epochs", 10**6, when=lambda log: "epoch " in log)


def test_a_kernel_that_is_interrupted_does_not_crash():
    subprocess.run([sys.executable, "-c", KERNELS], check=True)
