"""Tickets as a Ray Data dataset."""

import inspect
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray
from ray.actor import ActorHandle
from ray.data import Dataset, Datasource, ExecutionResources, ReadTask, TaskPoolStrategy
from ray.data.block import BlockMetadata

from raysample.kernels import buffers
from raysample.kernels.jit import Array
from raysample.serving import calls, cluster, nodes

_MOST_TASKS = 8  # at once; each also keeps every partition's actor busy
_WARM_SECONDS = 120
_MOST_BLOCK_BYTES = 1 << 29  # Ray would cut up larger ones, which takes time
LEFT_OUT = pa.field("left_out", pa.int64())
# Ray shares a worker only among tasks with the same environment. When Ray Data is left early it
# kills its busy workers, and with them any object that the user's own tasks had made there.
_WORKERS_APART = {"env_vars": {"RAYSAMPLE_WORKER": "1"}}


@dataclass(frozen=True)
class Stage:
    """What the tasks run, and what a block of its output is like."""

    make_rows: Callable[[Array], pa.Table]  # for a ticket's steps, or only for the first ones
    schema: pa.Schema
    row_bytes: int
    on_this_node: bool  # rather than on any


@ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)
class _PassCounter:
    """Numbers the passes over a dataset. A retry names the same pass, and gets the same answer.

    Their names are in a file too, or a restart would repeat epochs. So it must stay on one node.
    """

    def __init__(self) -> None:
        context = ray.get_runtime_context()
        session = Path(context.get_temp_dir()) / context.get_session_name()
        self._file = session / f"raysample-passes-{context.get_actor_id()}"
        self._file.touch()
        self._numbers = {name: n for n, name in enumerate(self._file.read_text().split())}

    def number(self, name: str) -> int:
        if name not in self._numbers:
            with self._file.open("a") as file:
                print(name, file=file)
        return self._numbers.setdefault(name, len(self._numbers))

    def __ray_shutdown__(self) -> None:
        self._file.unlink(missing_ok=True)


@dataclass(frozen=True)
class SharedStage:
    """A stage whose `make_rows` lies in the object store, so that tasks stay small."""

    reference: ray.ObjectRef
    counter: ActorHandle | None = None  # with one, each pass moves the tickets one epoch on

    def rows(self, pass_name: str, ticket: Array) -> pa.Table:
        if self.counter is not None:
            ticket = ticket.copy()
            ticket[:, 0] += ray.get(self.counter.number.remote(pass_name), timeout=calls.PATIENCE)
        return ray.get(self.reference)(ticket)


_warmth: list[threading.Timer] = []


def _read(
    shared: SharedStage, pass_name: str, tickets: Sequence[Array], may_leave: bool
) -> Iterator[pa.Table]:
    # Ray ends a worker after a second's rest unless it owns an object, and a new one takes
    # seconds to start. The timer holds such an object, and this process's buffers.
    held = [ray.put(None), buffers.keep()]
    while _warmth:
        _warmth.pop().cancel()
    _warmth.append(timer := threading.Timer(_WARM_SECONDS, held.clear))
    timer.daemon = True
    timer.start()
    for steps in tickets:
        while len(steps):
            table = shared.rows(pass_name, steps)
            steps = steps[len(table) :]
            if may_leave:
                yield table.append_column(LEFT_OUT, pa.array([0] * (len(table) - 1) + [len(steps)]))
                break
            yield table


class _Samples(Datasource):
    def __init__(
        self, stage: Stage, shared: SharedStage, tasks: Sequence[Sequence[Array]], may_leave: bool
    ) -> None:
        super().__init__()
        self._schema = stage.schema.append(LEFT_OUT) if may_leave else stage.schema
        self._row_bytes, self._shared = stage.row_bytes, shared
        self._tasks, self._may_leave = tasks, may_leave

    def estimate_inmemory_data_size(self) -> None:
        return None  # with a size, Ray would cut large blocks up again

    def get_read_tasks(self, *args: object, **kwargs: object) -> list[ReadTask]:
        # Ray asks several times for each pass, but runs the tasks of one answer only.
        pass_name, reads = uuid.uuid4().hex, []
        for tickets in self._tasks:
            read = partial(_read, self._shared, pass_name, tickets, self._may_leave)
            steps = sum(map(len, tickets))
            read.__name__ = "sample"  # type: ignore[attr-defined]
            size = BlockMetadata(steps, steps * self._row_bytes, None, None)
            reads.append(ReadTask(read, size, self._schema))
        return reads


def concurrency(stage: Stage) -> int:
    """How many tasks of one dataset run at once."""
    resources = cluster.node_resources() if stage.on_this_node else ray.cluster_resources()
    return min(max(int(resources.get("CPU", 1)), 2), _MOST_TASKS)


def read(
    stage: Stage, shared: SharedStage, tasks: Sequence[Sequence[Array]], may_leave: bool = False
) -> Dataset:
    """The rows of each task's tickets, in order. If they `may_leave` out the steps that have no
    room, a last column tells how many are missing after each row."""
    options: dict[str, Any] = {"runtime_env": _WORKERS_APART}
    if stage.on_this_node:
        options["label_selector"] = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    if "runtime_env" not in inspect.signature(ray.data.read_datasource).parameters:
        options = {"ray_remote_args": options}  # Ray 2.58 would pass over them in silence
    rows = ray.data.read_datasource(
        _Samples(stage, shared, tasks, may_leave),
        override_num_blocks=max(len(tasks), 1),
        num_cpus=0,  # trainers may hold every CPU
        compute=TaskPoolStrategy(concurrency(stage)),  # or Ray would start workers without end
        **options,
    )
    rows.context.execution_options.preserve_order = True
    rows.context.target_max_block_size = _MOST_BLOCK_BYTES
    rows.context.memory_usage_poll_interval_s = None
    rows.context.execution_no_progress_timeout_s = -1  # a trainer may pause for any time
    return rows


_made: weakref.WeakKeyDictionary[Dataset, tuple[Stage, SharedStage, Sequence[Array]]]
_made = weakref.WeakKeyDictionary()


def dataset(stage: Stage, tickets: Sequence[Array], fresh_epochs: bool = False) -> Dataset:
    """The tickets' rows, in order. With `fresh_epochs`, each pass moves them one epoch on."""
    cluster.connect()
    counter = None
    if fresh_epochs:  # on this node, since it ends with this process in any case
        here = nodes.on(ray.get_runtime_context().get_node_id())
        counter = _PassCounter.options(scheduling_strategy=here).remote()  # type: ignore[attr-defined]
    shared = SharedStage(ray.put(stage.make_rows), counter)
    rows = read(stage, shared, [[ticket] for ticket in tickets])
    block_bytes = max(map(len, tickets), default=1) * stage.row_bytes
    rows.context.execution_options.resource_limits = ExecutionResources.for_limits(
        object_store_memory=(2 * concurrency(stage) + 2) * block_bytes
    )
    _made[rows] = stage, shared, tickets
    return rows


def next_pass(rows: object) -> tuple[Stage, Sequence[Array]] | None:
    """The work of one more pass over `rows`, if they are just as `dataset` returned them."""
    if not isinstance(rows, Dataset) or rows not in _made:
        return None
    stage, shared, tickets = _made[rows]
    return replace(stage, make_rows=partial(shared.rows, uuid.uuid4().hex)), tickets
