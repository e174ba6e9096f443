"""Streams of made-up rows, each of which tells the process that made it."""

import logging
import os
import time
from dataclasses import replace
from itertools import count, islice

import numpy as np
import psutil
import pyarrow as pa
import pytest
import ray

from raysample.pipeline import execution, stream
from tests.serving.processes import soon, stopped

pytestmark = pytest.mark.usefixtures("local_ray")

STEPS = 32  # in a ticket


def stage(seconds_a_step=0.0, failing_epoch=None):
    def make_rows(ticket):
        if ticket[0, 0] == failing_epoch:
            raise ValueError("no such step")
        time.sleep(seconds_a_step * len(ticket))
        return pa.table({"step": ticket[:, 1], "pid": [os.getpid()] * len(ticket)})

    return execution.Stage(make_rows, pa.schema({"step": "int64", "pid": "int64"}), 16, False)


def tickets(epochs):
    for epoch in epochs:
        yield np.stack([np.full(STEPS, epoch), epoch * STEPS + np.arange(STEPS)], axis=1)


def column(tables, name):
    return [value for table in tables for value in table[name].to_pylist()]


def warm_workers(rows):
    """The workers that make a stream's next blocks, once there are two."""
    pids = set()
    while len(pids) < 2:
        pids |= set(column(rows.take(6 * STEPS), "pid")) - {os.getpid()}
    return pids


@pytest.fixture
def start():
    started = []

    def start_stream(*arguments):
        started.append(stream.Stream(*arguments))
        return started[-1]

    yield start_stream
    for rows in started:
        rows.stop()


def test_rows_come_in_order_in_any_portions_and_without_logs(start):
    (console,) = (h for h in logging.getLogger("ray.data").handlers if h.name == "console")
    shown, rows = [], start(stage(), tickets(range(20)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(console, "emit", shown.append)
        tables = [table for size in (1, 0, 70, 20 * STEPS - 71) for table in rows.take(size)]
    assert column(tables, "step") == list(range(20 * STEPS))
    assert [record.getMessage() for record in shown] == []
    with pytest.raises(RuntimeError, match="ran out of tickets"):
        next(rows.take(1))


def test_a_tasks_error_reaches_the_reader(start):
    with pytest.raises(ValueError, match="no such step"):
        list(start(stage(failing_epoch=4), tickets(count())).take(10 * STEPS))


def test_a_slow_reader_costs_no_cpu_bounded_memory_and_no_workers(start):
    epochs = count()
    rows = start(stage(0.002), tickets(epochs))
    before = warm_workers(rows)
    last = column(rows.take(1), "step")[0] // STEPS
    time.sleep(4)
    cpu = time.process_time()
    time.sleep(2)
    assert time.process_time() - cpu < 0.2
    assert next(epochs) - last <= 2 * rows._maker.blocks + 1 <= 49
    assert all(map(psutil.pid_exists, before))


def test_a_closed_stream_kills_no_worker_and_holds_up_no_other(start):
    left = start(stage(0.03), tickets(count()))
    workers = warm_workers(left)
    time.sleep(0.5)  # the next execution is under way, for three seconds
    began = time.monotonic()
    left.close()
    rows = start(stage(), tickets(count()))
    assert set(column(rows.take(3 * STEPS), "pid")) == {os.getpid()}
    assert time.monotonic() - began < 1
    left.stop()
    assert all(map(psutil.pid_exists, workers))
    assert set(column(rows.take(12 * STEPS), "pid")) & workers


def test_steps_that_have_no_room_in_a_block_come_all_the_same(start):
    whole = stage()
    short = replace(whole, make_rows=lambda steps: whole.make_rows(steps[:20]))
    rows = start(short, tickets(count())).take(12 * STEPS)
    assert column(rows, "step") == list(range(12 * STEPS))
    rows = execution.dataset(short, list(tickets(range(3)))).take_all()
    assert [row["step"] for row in rows] == list(range(3 * STEPS))


def test_a_stopped_worker_costs_only_time(start, monkeypatch):
    rows = start(stage(0.002), tickets(count()))
    worker, *_ = warm_workers(rows)
    monkeypatch.setattr(stream, "STALL_SECONDS", 2)
    with stopped(worker):
        steps = column(rows.take(30 * STEPS), "step")
    assert steps == list(range(steps[0], steps[0] + 30 * STEPS))


def test_a_dataset_that_is_left_early_spares_the_users_workers():
    @ray.remote(num_cpus=0)
    def users_task():
        time.sleep(1)  # so that they spread over the workers
        return os.getpid(), ray.put(bytes(200_000))

    pids, objects = zip(*ray.get([users_task.remote() for _ in range(3)]))
    rows = execution.dataset(stage(0.005), list(tickets(range(40))))
    ours = set(column(islice(stream.tables(rows), 8), "pid"))
    time.sleep(1)
    assert all(map(psutil.pid_exists, ours))
    for _ in range(2):  # Ray Data's own iterator does kill its busy workers
        ours |= set(column(islice(stream.tables(rows.iterator()), 3), "pid"))
    assert not ours & set(pids)
    assert not soon(lambda: not all(map(psutil.pid_exists, pids)), seconds=2)
    assert ray.get(list(objects), timeout=20) == [bytes(200_000)] * 3


@pytest.mark.parametrize(("reader_seconds", "grows"), [(0, True), (0.3, False)])
def test_executions_grow_only_while_the_reader_has_to_wait(start, reader_seconds, grows):
    warm_workers(start(stage(), tickets(count())))
    rows, steps, most = start(stage(0.001), tickets(count())), [], 0
    while len(steps) < 16 * STEPS:
        steps += column(rows.take(STEPS), "step")
        most = max(most, rows._maker.blocks)
        time.sleep(reader_seconds)
    assert steps == list(range(16 * STEPS))
    assert (most > stream._BLOCKS) == grows
