"""Running the tasks of a build, on threads or across a Ray cluster, with a progress bar."""

import os
import queue
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from raysample.store import waiting
from raysample.store.location import Location
from raysample.store.progress import Progress

Result = TypeVar("Result")
LARGE = 1 << 28  # bytes of input from which a running cluster is worth its overhead
TASK_MEMORY = 1 << 29  # for a task that holds a chunk
STALL_SECONDS = 60.0  # for a task on Ray, besides what its size and the others' times suggest
_ATTEMPTS = 3
_PROCESS_MEMORY = 5 << 29  # for the tasks that one process runs at once


@dataclass(frozen=True)
class Runner:
    nodes: dict[str, dict[str, float]]  # the resources of each Ray node to use; none for threads
    progress: Progress

    def map(
        self,
        title: str,
        function: Callable[..., Result],
        items: Sequence[Any],
        shared: Any,
        memory: int = TASK_MEMORY,
        here: bool = False,
    ) -> list[Result]:
        """`function(shared, item)` for each item. The error of the first item that fails is raised
        once no task is running any more."""
        if self.nodes and not here:
            slots, run = self._on_ray(function, shared, memory)
        else:
            slots = min(os.cpu_count() or 1, max(_PROCESS_MEMORY // max(memory, TASK_MEMORY), 1))

            def run(item: Any) -> Result:
                return function(shared, item)

        with waiting.threads("raysample_build", slots) as (pool,):
            return list(self.progress.track(pool.map(run, items), title, len(items)))

    def _on_ray(
        self, function: Callable[..., Result], shared: Any, memory: int
    ) -> tuple[int, Callable[[Any], Result]]:
        """Trainers may hold every CPU, so tasks ask for none and take turns in counted slots."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        counts = {
            node: max(int(min(has.get("CPU", 1), has.get("memory", 0) // max(memory, 1))), 1)
            for node, has in self.nodes.items()
        }
        free: queue.SimpleQueue[str] = queue.SimpleQueue()
        for _, node in sorted((turn, own) for own in counts for turn in range(counts[own])):
            free.put(node)
        task, reference = ray.remote(num_cpus=0)(_call), ray.put((function, shared))

        durations = [0.0]

        def run(item: Any) -> Result:
            node = free.get()
            try:
                for attempt in range(_ATTEMPTS):
                    began, there = time.monotonic(), NodeAffinitySchedulingStrategy(node, soft=True)
                    placed = task.options(scheduling_strategy="SPREAD" if attempt else there)
                    seconds = (
                        STALL_SECONDS + 10 * max(durations) + waiting.seconds_for(memory // 10)
                    )
                    if found := _result_within(
                        placed.remote(reference, item), seconds * 2**attempt
                    ):
                        durations.append(time.monotonic() - began)
                        return found[0]
                raise TimeoutError(
                    f"A task of the build has stalled {_ATTEMPTS} times, first on node {node}"
                )
            finally:
                free.put(node)

        return sum(counts.values()), run


def _result_within(reference: Any, seconds: float) -> list[Any]:
    """The task's result in a list. If it stalls, the list is empty; then, and if the build is
    called off, the task is ended, so that it writes nothing more."""
    import ray

    from raysample.serving import calls

    is_done = False
    try:
        is_done = calls.wait(reference, seconds)
        return [ray.get(reference)] if is_done else []
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, ValueError | OSError):
            raise error.cause from None
        raise
    finally:
        if not is_done:
            ray.cancel(reference, force=True)
            ray.wait([reference], timeout=2)


def _call[Result](work: tuple[Callable[..., Result], Any], item: Any) -> Result:
    function, shared = work
    return function(shared, item)


def start(use_ray: bool | None, size: int, files: Sequence[Location], progress: Progress) -> Runner:
    """On Ray, tasks go to the nodes that see all of `files`."""
    if use_ray is False or (use_ray is None and size < LARGE):
        return Runner({}, progress)
    import ray

    from raysample.serving import cluster, placement

    if not use_ray and not cluster.is_running():
        return Runner({}, progress)
    cluster.connect()
    able = set.intersection(*(set(placement.nodes_that_see(file)) for file in files))
    return Runner(
        {n["NodeID"]: n["Resources"] for n in ray.nodes() if n["NodeID"] in able}, progress
    )
