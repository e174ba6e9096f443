"""Finding and killing the processes of a test's own Ray."""

import contextlib
import os
import signal
import time

import psutil
import ray


def kill_actor(graph, part):
    ray.kill(graph.partitions._actors[part][0], no_restart=False)


def workers():
    """This process's Ray workers that run tasks."""
    found = []
    for child in psutil.Process().children(recursive=True):
        try:
            if "".join(child.cmdline()).startswith(("ray::IDLE", "ray::Read")):
                found.append(child)
        except psutil.Error:
            continue
    return found


def kill_workers():
    for worker in workers():
        if worker.is_running():
            os.kill(worker.pid, signal.SIGKILL)


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def living_actors(name):
    actors = ray._private.state.actors().values()
    return sum(name in actor["ActorClassName"] and actor["State"] != "DEAD" for actor in actors)


def soon(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()
