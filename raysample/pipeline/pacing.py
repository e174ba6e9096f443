"""Resting Ray Data's scheduler while finished blocks wait for a slower trainer.

Under back-pressure its thread loops without a pause, which takes a core and the trainer's GIL.
"""

import time
from typing import Any

from ray.data._internal.execution.execution_callback import ExecutionCallback

_POLL = 0.01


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
