"""A job that compares served batches with in-process ones through a series of random faults."""

import contextlib
import json
import os
import random
import sys
import time
from collections import Counter

import psutil
import ray

import raysample
from raysample.pipeline import tickets
from tests.cluster.faults import in_background, kill_other_workers, loader, on, stop_actor, stop_for
from tests.graphs import frozen


def stop_worker():
    """For longer than a loader waits for it."""
    for process in psutil.Process().parent().children():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and process.name().startswith(("ray::IDLE", "ray::Read")):
                stop_for(30, process)
                return


def cut_link():
    """For less time than it takes Ray to give the node up."""
    in_background("sleep 0.5; ip link set eth0 down; sleep 8; ip link set eth0 up")


def main(store, count):
    rng, faults, longest, last = random.Random(0), Counter(), 0, time.monotonic()
    graph = raysample.serve_graph(store, local_reads=False, replicas=2)
    head, *others = nodes = sorted(ray.nodes(), key=lambda node: node["NodeManagerAddress"])
    tickets.BLOCK_STEPS = 3
    actors = [actor for replicas in graph.partitions._actors for actor in replicas]
    kinds = {
        "killed actor": lambda: ray.kill(rng.choice(actors), no_restart=False),
        "killed workers": lambda: on(head, kill_other_workers),
        "stopped actor": lambda: on(rng.choice(nodes), lambda: stop_actor(8)),
        "stopped worker": lambda: on(head, stop_worker),
        "cut link": lambda: on(rng.choice(others), cut_link),
    }
    served, local = loader(graph), loader(raysample.open_graph(store))
    while faults.total() < count:
        for batch, expected in zip(served, local, strict=True):
            assert frozen(batch) == frozen(expected)
            longest, last = max(longest, time.monotonic() - last), time.monotonic()
            if faults.total() < count and rng.random() < 0.04:
                (kind,) = rng.choices(list(kinds), [8, 4, 4, 1, 3])
                kinds[kind]()
                faults[kind] += 1
    print(json.dumps({"faults": faults, "longest_gap": longest}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
