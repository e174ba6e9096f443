"""Tickets through Ray Data."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.data import Dataset, Datasource, ExecutionResources, ReadTask, TaskPoolStrategy
from ray.data.block import BlockMetadata

from raysample.kernels.jit import Array
from raysample.pipeline.pacing import Pacing, keep_worker
from raysample.serving import cluster

_MOST_TASKS = 8  # at once; each also keeps every partition's actor busy


@dataclass(frozen=True)
class Stage:
    """What the tasks run, and what a block of its output is like."""

    make_rows: Callable[[Array], pa.Table]
    schema: pa.Schema
    row_bytes: int
    on_this_node: bool  # it reads files that other nodes may not have


@ray.remote(num_cpus=0)
class _PassCounter:
    """Numbers the passes over a dataset. A retry names the same pass, and gets the same answer."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def number(self, name: str) -> int:
        return self._numbers.setdefault(name, len(self._numbers))


def _read(shared: list[Any], ticket: Array, counter: Any, pass_name: str) -> Iterator[pa.Table]:
    keep_worker()
    if counter is not None:
        ticket = ticket.copy()
        ticket[:, 0] += ray.get(counter.number.remote(pass_name))
    yield ray.get(shared[0])(ticket)


class _Samples(Datasource):
    def __init__(self, stage: Stage, shared: Any, tickets: Sequence[Array], counter: Any) -> None:
        super().__init__()
        self._schema, self._row_bytes = stage.schema, stage.row_bytes
        self._shared, self._tickets, self._counter = shared, tickets, counter

    def estimate_inmemory_data_size(self) -> None:
        return None  # with a size, Ray would cut large blocks up again

    def get_read_tasks(self, parallelism: int, *args: Any, **kwargs: Any) -> list[ReadTask]:
        # Ray asks several times for each pass, but runs the tasks of one answer only.
        name, tasks = uuid.uuid4().hex, []
        for ticket in self._tickets:
            read = partial(_read, [self._shared], ticket, self._counter, name)
            read.__name__ = "sample"  # type: ignore[attr-defined]
            size = BlockMetadata(len(ticket), len(ticket) * self._row_bytes, None, None)
            tasks.append(ReadTask(read, size, self._schema))
        return tasks


def _concurrency() -> int:
    return int(np.clip(ray.cluster_resources().get("CPU", 1), 2, _MOST_TASKS))


def dataset(stage: Stage, tickets: Sequence[Array], fresh_epochs: bool = False) -> Dataset:
    """The tickets' rows, in order. With `fresh_epochs`, each pass moves them one epoch on."""
    cluster.connect()
    counter = _PassCounter.remote() if fresh_epochs else None  # type: ignore[attr-defined]
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    tasks = max(min(_concurrency(), len(tickets)), 1)
    rows = ray.data.read_datasource(
        _Samples(stage, ray.put(stage.make_rows), tickets, counter),
        override_num_blocks=max(len(tickets), 1),
        num_cpus=0,  # trainers may hold every CPU
        compute=TaskPoolStrategy(tasks),  # uncapped, Ray would start workers without end
        label_selector=here if stage.on_this_node else None,
    )
    block_bytes = max(map(len, tickets), default=1) * stage.row_bytes
    context = rows.context
    context.execution_options.preserve_order = True
    context.execution_options.resource_limits = ExecutionResources.for_limits(
        object_store_memory=(2 * tasks + 2) * block_bytes
    )
    context.target_max_block_size = 1 << 40  # no limit; with None, Ray cannot shuffle the rows
    context.memory_usage_poll_interval_s = None
    context.custom_execution_callback_classes = [*context.custom_execution_callback_classes, Pacing]
    context.execution_no_progress_timeout_s = -1  # a trainer may pause for any time
    return rows
