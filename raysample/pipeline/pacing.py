"""Keeping a pipeline cheap while it waits for a slower trainer.

Left alone, Ray Data's scheduler loops without a pause, which takes a core and the trainer's GIL,
and Ray ends each worker after a second's rest, only to spend seconds on starting the next.
"""

import threading
import time
from typing import Any

import ray
from ray.data._internal.execution.execution_callback import ExecutionCallback

from raysample.kernels import buffers

_POLL = 0.01
_WORKER_SECONDS = 120


class _Lease(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.held, self.renewed = [buffers.keep(), ray.put(None)], time.monotonic()
        self.start()

    def run(self) -> None:
        while (left := self.renewed + _WORKER_SECONDS - time.monotonic()) > 0:
            time.sleep(left)
        self.held.clear()


_leases: list[_Lease] = []


def keep_worker() -> None:
    """Keep this process and its buffers for a while: Ray spares a worker that owns an object."""
    if not (_leases and _leases[0].held):
        _leases[:] = [_Lease()]
    _leases[0].renewed = time.monotonic()


class Pacing(ExecutionCallback):
    """For a dataset that several consumers may share: one may starve while blocks wait."""

    polls = 1

    def on_execution_step(self, executor: Any) -> None:
        queue = executor._output_node[1].output_queue
        waiting = len(queue)
        for _ in range(self.polls if waiting > 1 else waiting):
            if len(queue) < waiting or executor._shutdown:
                return
            time.sleep(_POLL)


class SoleConsumerPacing(Pacing):
    polls = 50
