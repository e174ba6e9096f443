"""What all loaders share: epochs, state, ranks, and the two ways in which batches are made."""

import contextlib
import copy
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, Self

import numpy as np
from torch.utils.data import DataLoader

from raysample.batch.assemble import Assembler
from raysample.batch.device import Device, keep_on_device
from raysample.batch.payload import Payload
from raysample.graph.graph import Graph
from raysample.graph.memory import MemoryGraph
from raysample.kernels import random
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.loaders import batching, rows
from raysample.loaders.delivery import Delivery
from raysample.loaders.sampler import checked_seed, draw_seed
from raysample.loaders.stats import Stats
from raysample.pipeline import tickets
from raysample.sampling.arrow import RowMaker
from raysample.sampling.block import Block
from raysample.sampling.prefetch import default_threads
from raysample.sampling.progress import Progress, checked_count, digest
from raysample.sampling.schedule import END, Schedule
from raysample.sampling.tasks import Plan, Task


class Loader(DataLoader[Any]):
    """A subclass says what to sample (`_task`) and what to make of it (`_assemblers`)."""

    _epochs_differ = False  # in more than their seeds' keys, so that a block holds only one

    def __init__(
        self,
        data: Any,
        graph: Graph,
        size: int,
        /,
        *,
        seed: int | None = None,
        device: Any = None,
        attrs: Any = None,
        transform: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        **kwargs: Any,
    ) -> None:
        ordering = batching.ordering(kwargs, type(self).__name__)
        self._shuffle = bool(ordering.get("shuffle"))
        given = [ordering.get(name) for name in ("batch_sampler", "sampler")]
        self._users_sampler = next((sampler for sampler in given if sampler is not None), None)
        if self._users_sampler is None:
            ordering["shuffle"] = self._shuffle and size > 0  # torch refuses to shuffle nothing
        super().__init__(range(size), **ordering)  # type: ignore[arg-type]
        del self.collate_fn  # the method stands, and needs no cycle that would delay clean-up
        self.num_workers = checked_count(num_workers, "num_workers")
        if transform is not None and not callable(transform):
            raise TypeError(f"'transform' must be callable (got {transform!r})")
        self.data, self.transform, self.attrs = data, transform, attrs
        self._graph, self._size, self._device = graph, size, Device.of(device, pin_memory)
        self._fixed_seed = checked_seed(seed)
        self.seed = draw_seed(self.generator) if self._fixed_seed is None else self._fixed_seed
        self._rank, self._ranks, self._calls = 0, 1, 0
        self._progress = Progress()
        self._delivery = Delivery(self.num_workers or default_threads(), Stats())
        self._idle: tuple[Any, rows.Pipeline] | None = None  # with the pass that it goes on to
        self._example: tuple[Any, Block] | None = None
        self._cache: Any = None
        self._task()
        self._assemblers(self._attributes())

    def _task(self) -> Task:
        raise NotImplementedError

    def _assemblers(self, payload: Payload) -> Callable[[int], Assembler]:
        """A picklable function from an epoch to its assembler."""
        raise NotImplementedError

    def _arguments(self) -> dict[str, tuple[Any, ...]]:
        """The values of the arguments that decide what is sampled."""
        raise NotImplementedError

    def _attributes(self) -> Payload:
        graph = self._graph
        if isinstance(graph, MemoryGraph) and not isinstance(self.data, Graph):
            graph.source = self.data  # scripts replace it
        return graph.payload().only(self.attrs)

    def _payload(self) -> Payload:
        """With stored attributes on the device or in the machine's cache, as far as they fit."""
        payload, graph = self._attributes(), self._graph
        if self.device is not None:
            payload = replace(payload, template=copy.copy(payload.template).to(self.device))
        if self._device.is_cuda and not isinstance(graph, MemoryGraph):
            payload = keep_on_device(
                payload, self._device.target, self._device.room(), graph.resident
            )
        if graph.partitions.is_served:
            from raysample.serving import cache

            self._cache = self._cache or cache.for_task(
                self._task(), payload.attributes, self._typical_size
            )
            if self._cache.rows:
                cached = graph.partitions.with_cache(self._cache)  # type: ignore[attr-defined]
                payload = replace(
                    payload, attributes=replace(payload.attributes, partitions=cached)
                )
        return payload

    @property
    def _typical_size(self) -> int:
        return self.batch_size or -(-self._size // max(len(self), 1))

    def _schedule(self, epochs: range) -> Schedule:
        sampler, orders = self._users_sampler, {}
        size = self.batch_size if self.batch_size or sampler is not None else 1
        for epoch in epochs if sampler is not None else ():
            orders[epoch] = batching.listed_order(
                sampler, size is None, self._size, self.seed, epoch
            )
        seed, rank, ranks = self.seed, self._rank, self._ranks
        if batching.is_distributed(sampler):
            seed, rank, ranks = (
                random.make_key(seed, getattr(sampler, "sampler", sampler).rank),
                0,
                1,
            )
        return Schedule(self._size, size, self._shuffle, self.drop_last, seed, rank, ranks, orders)

    def __len__(self) -> int:
        ranks = 1 if batching.is_distributed(self._users_sampler) else self._ranks
        if self.batch_size is None:
            return -(-super().__len__() // ranks)
        inputs, stride = len(self.sampler), self.batch_size * ranks  # type: ignore[arg-type]
        return inputs // stride if self.drop_last else -(-inputs // stride)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        epoch, position = self._progress.begin()
        plan = Plan(self._task(), self._schedule(range(epoch, epoch + 1)))
        steps = plan.schedule.steps(epoch, position)
        return _Pass(self._epoch(plan, epoch, position, steps), len(steps))

    def _epoch(
        self, plan: Plan, epoch: int, position: int, steps: Array
    ) -> Generator[Any, None, None]:
        with closing(self._delivered(self._made(plan, (epoch, position), steps))) as batches:
            for end in steps[:, END].tolist():
                batch = [next(batches)]
                self._progress.advance(epoch, end)
                yield batch.pop()
            next(batches, None)
        self._progress.finish(epoch)

    def _made(self, plan: Plan, start: tuple[int, int], steps: Array) -> Generator[Any, None, None]:
        if not len(steps):
            return
        assemblers = self._assemblers(self._payload())
        if not plan.task.partitions.is_served:
            yield from self._delivery.sampled(plan, steps, assemblers(start[0]))
            return
        # The pipeline of a pass that ran to its end goes on into the next one.
        example, settings = (
            self._pilot(plan),
            (plan.task.options, replace(plan.schedule, orders={})),
        )
        (expected, pipeline), self._idle = self._idle or (None, None), None
        if pipeline is None or expected != (settings, start):
            stage = rows.stage(RowMaker(plan), example)
            pipeline = rows.Pipeline(stage, plan, start, not self._epochs_differ)
        decoder = replace(rows.Decoder.of(assemblers, example, None), limits={})  # our own rows
        with contextlib.ExitStack() as unfinished:
            unfinished.callback(pipeline.close)
            yield from self._delivery.decoded(
                decoder.blocks(pipeline.stream.take(len(steps))), assemblers
            )
            if not plan.schedule.orders:
                unfinished.pop_all()
                self._idle = (settings, (start[0] + 1, 0)), pipeline

    def _delivered(self, made: Generator[Any, None, None]) -> Generator[Any, None, None]:
        stats, asked = self._delivery.stats, time.perf_counter()
        with closing(made):
            for assembler, own in made:
                batch = [assembler.finish(own)]
                del own  # no buffer is held here while the next one is awaited
                given = time.perf_counter()
                stats.add(batches=1, wait=given - asked)
                yield self.transform(batch.pop()) if self.transform else batch.pop()
                asked = time.perf_counter()
                stats.add(trainer=asked - given)

    def _pilot(self, plan: Plan) -> Block:
        if self._example is None or self._example[0] != plan.task.options:
            self._example = plan.task.options, rows.pilot(plan, self._typical_size)
        return self._example[1]

    def __call__(self, index: Any) -> Any:
        """The batch of these positions among the inputs. Each call draws anew."""
        chosen, epoch = batching.positions(index, self._size, "index"), self._progress.epoch
        self._calls += 1
        keys = np.array([random.make_key(self.seed, self._calls, self._rank, "call")])
        block = self._task().sample(
            keys, Ragged(chosen, np.array([0, len(chosen)])), epoch, np.int64
        )
        assembler = self._assemblers(self._payload())(epoch)
        batch = assembler.finish(assembler.assemble(assembler.prepare(block), 0, 1)[0])
        return self.transform(batch) if self.transform else batch

    def collate_fn(self, index: Any) -> Any:  # type: ignore[override]
        return self(index)

    def to_dataset(self, epochs: int | range | None = None, features: bool = False) -> Any:
        """A `ray.data.Dataset` with one Arrow row for each mini-batch.

        Each pass over it is a new epoch, from the loader's next one on, unless `epochs` pins a
        count from 0 or a range. Rows hold attributes only with `features`.
        """
        from raysample.pipeline import execution

        if epochs is None and self._users_sampler is not None:
            raise ValueError("With a 'sampler' or 'batch_sampler', to_dataset needs 'epochs'")
        first = self._progress.upcoming()[0]
        pinned = range(first, first + 1) if epochs is None else epochs
        pinned = pinned if isinstance(pinned, range) else range(checked_count(pinned, "epochs"))
        checked_count(min(pinned, default=0), "epochs")
        plan = Plan(self._task(), self._schedule(pinned))
        maker = RowMaker(plan, self._attributes().attributes if features else None)
        stage = rows.stage(maker, self._pilot(plan))
        steps = (plan.schedule.steps(epoch) for epoch in pinned)
        blocks = list(tickets.cut(steps, stage.row_bytes, not self._epochs_differ))
        return execution.dataset(stage, blocks, fresh_epochs=epochs is None)

    def decoder(self) -> rows.Decoder:
        """A picklable function from rows of `to_dataset` to their batches, for `map_batches`."""
        example = self._pilot(Plan(self._task(), self._schedule(range(0))))
        return rows.Decoder.of(self._assemblers(self._attributes()), example, self.transform)

    def iter_batches(self, rows: Any = None) -> Iterator[Any]:
        """The batches in a `Dataset` from `to_dataset`, or in a `DataIterator` over one."""
        from raysample.pipeline import execution

        if rows is None:
            return iter(self)
        if not hasattr(rows, "iter_batches"):
            raise TypeError(
                f"'rows' must be a Ray Dataset or DataIterator (got {type(rows).__name__})"
            )
        blocks = self.decoder().blocks(execution.tables(rows))
        return self._delivered(self._delivery.decoded(blocks, self._assemblers(self._payload())))

    def set_epoch(self, epoch: int) -> None:
        """Say which epoch the next pass is."""
        self._progress.set_epoch(epoch)

    def _identity(self) -> dict[str, str]:
        ordering = {
            "batch_size": self.batch_size,
            "shuffle": self._shuffle,
            "drop_last": self.drop_last,
        }
        ordering["sampler"] = type(self._users_sampler).__name__  # type: ignore[assignment]
        named = {name: (value,) for name, value in ordering.items()} | self._arguments()
        return {"graph": self._graph.fingerprint} | {k: digest(*v) for k, v in named.items()}

    def state_dict(self) -> dict[str, Any]:
        """Where the loader is: plain values, the same on every rank."""
        return self._progress.state(self.seed, self._identity())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on after the last batch that was delivered before `state_dict`."""
        self.seed = self._progress.load(state, self._fixed_seed, self._identity())

    def stats(self) -> dict[str, Any]:
        """Totals so far: the trainer's wait, each stage's time, and attribute bytes by source."""
        return self._delivery.stats.report()

    def shard(self, rank: int, ranks: int, seed: int, device: Any) -> Self:
        """A copy that delivers one rank's share. `train.prepare_loader` calls this."""
        share = copy.copy(self)
        share._rank, share._ranks, share.seed = rank, ranks, seed
        share._device = Device.of(device, self._device.pin_memory) if device else self._device
        return share

    @property
    def position(self) -> int:
        """How many of this epoch's inputs have been delivered, over all ranks."""
        return self._progress.position

    @property
    def device(self) -> Any:
        return self._device.target

    def __getstate__(self) -> dict[str, Any]:
        """A copy has its own place, threads and pipeline."""
        own = {"_progress": copy.copy(self._progress), "_idle": None, "_cache": None}
        own["_delivery"] = replace(self._delivery, stats=Stats())
        return self.__dict__ | own

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Pass(Iterator[Any]):
    """One pass. It has a length, as a `DataLoader`'s iterator does."""

    def __init__(self, batches: Generator[Any, None, None], length: int) -> None:
        self._batches, self._length, self.close = batches, length, batches.close

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return self._length
