"""BESS steps as Arrow rows, made by Ray Data workers that share the sampler's arrays."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import ray
from ray.data import Dataset

from raysample.bess.steps import Shard, Step, copied
from raysample.kernels import buffers
from raysample.kernels.jit import Array
from raysample.pipeline import execution, stream, tickets
from raysample.pipeline.relay import Route
from raysample.sampling import arrow
from raysample.sampling.block import Block, num_batches
from raysample.sampling.schedule import EPOCH, INDEX, Schedule
from raysample.serving import cluster

if TYPE_CHECKING:
    from raysample.bess.batch_sampler import ShardedBatchSampler


def stored(sampler: "ShardedBatchSampler") -> Any:
    """The sampler's one copy in the object store, whose arrays every process maps."""
    cluster.connect()
    if sampler._stored is None:
        sampler._stored = ray.put(sampler)
    return sampler._stored


@dataclass(frozen=True)
class SharedSampler:
    """A batch sampler that lies in Ray's object store, for as long as its maker lives."""

    reference: Any
    state: dict[str, Any]

    def open(self) -> "ShardedBatchSampler":
        sampler: ShardedBatchSampler = ray.get(self.reference)
        sampler._stored = self.reference
        sampler.load_state_dict(self.state)
        return sampler


@dataclass(frozen=True)
class _RowMaker:
    reference: Any
    schedule: Schedule
    shard: Shard

    def __call__(self, ticket: Array) -> pa.Table:
        sampler = ray.get(self.reference)
        return _table(ticket, (sampler.scheduled(self.schedule, own, self.shard) for own in ticket))


def _table(ticket: Array, steps: Iterable[Step]) -> pa.Table:
    stacks: Step = {}
    for row, step in enumerate(steps):
        for key, array in step.items():
            if not row:
                stacks[key] = buffers.empty((len(ticket), array.size), array.dtype)
            stacks[key][row].reshape(array.shape)[...] = array
    columns = {"epoch": pa.array(ticket[:, EPOCH]), "step": pa.array(ticket[:, INDEX])}
    for key, stack in stacks.items():
        ptr = np.arange(len(ticket) + 1) * stack.shape[1]
        columns[key] = pa.LargeListArray.from_arrays(ptr, pa.array(stack.ravel()))
    return pa.table(columns)


def _example(sampler: "ShardedBatchSampler", shard: Shard) -> tuple[Array, Step]:
    """A ticket of one step, and that step. All others have its keys, shapes and dtypes."""
    schedule = sampler._schedule(False)
    ticket = schedule.steps(0)[:1]
    return ticket, sampler.scheduled(schedule, ticket[0], shard)


def _stage(sampler: "ShardedBatchSampler", schedule: Schedule, shard: Shard) -> execution.Stage:
    ticket, step = _example(sampler, shard)
    row = _table(ticket, [step])
    maker = _RowMaker(stored(sampler), schedule, shard)
    return execution.Stage(maker, row.schema, row.nbytes, on_this_node=False)


def dataset(
    sampler: "ShardedBatchSampler", epochs: range, shuffle: bool, shard: Shard, fresh_epochs: bool
) -> Dataset:
    schedule = sampler._schedule(shuffle)
    stage = _stage(sampler, schedule, shard)
    blocks = list(tickets.cut(map(schedule.steps, epochs), stage.row_bytes))
    return execution.dataset(stage, blocks, fresh_epochs)


def decode(sampler: "ShardedBatchSampler", rows: Any, shard: Shard) -> Iterator[Step]:
    """The steps in a `Dataset` or `DataIterator`."""
    like = _example(sampler, shard)[1]
    return sampler._progress.following(_blocks(stream.tables(rows), like), partial(_steps, like))


def _blocks(tables: Iterable[pa.Table], like: Step) -> Iterator[tuple[int, Block]]:
    keys = {key: ("", key) for key in like}
    for epoch, block in (own for table in tables for own in arrow.blocks(table, keys)):
        for key, array in like.items():
            if keys[key] not in block or (block[keys[key]].sizes != array.size).any():
                raise ValueError(
                    f"'rows' lacks a column '{key}' with {array.size} values in each row: "
                    "use the sampler and the 'shard' that made it"
                )
        yield epoch, block


def _steps(like: Step, blocks: Iterable[tuple[int, Block]]) -> Generator[Step, None, None]:
    for _, block in blocks:
        for row in range(num_batches(block)):
            yield {key: copied(block["", key].row(row).reshape(a.shape)) for key, a in like.items()}


def route(sampler: "ShardedBatchSampler", schedule: Schedule, shard: Shard) -> Route:
    like = _example(sampler, shard)[1]
    return Route(
        _stage(sampler, schedule, shard), lambda tables: _steps(like, _blocks(tables, like))
    )
