"""What all loaders share: epochs, state, ranks, and the two ways in which batches are made."""

import copy
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch.distributed as dist
from torch.utils.data import DataLoader, get_worker_info
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from raysample.batch.assemble import Assembler
from raysample.batch.device import Device, keep_on_device
from raysample.batch.payload import Payload
from raysample.graph.graph import Graph
from raysample.graph.memory import MemoryGraph
from raysample.kernels import random
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.loaders import batching
from raysample.loaders.decoder import Decoder
from raysample.loaders.delivery import Delivery
from raysample.loaders.rows import RowSource
from raysample.loaders.sampler import checked_seed, draw_key
from raysample.loaders.stats import Stats
from raysample.pipeline.relay import Relay, Route
from raysample.sampling.prefetch import default_threads
from raysample.sampling.progress import Progress, digest
from raysample.sampling.schedule import END
from raysample.sampling.tasks import Plan, Task
from raysample.store.checks import checked_count

# A short epoch's start-up is worth the memory for making its first batches during the last one.
_SHORT_EPOCH_BYTES = 256 << 20

_FIXED = frozenset({
    "aug_types", "directed", "disjoint", "edge_label", "edge_label_index", "edge_label_time",
    "exclude_supervision", "fanouts", "generator", "input_id", "input_nodes", "input_time",
    "link_sampler", "n_layers", "neg_sampling", "neg_sampling_ratio", "neighbor_sampler",
    "node_sampler", "num_neighbors", "pin_memory", "replace", "resample", "reverse_edge_type",
    "shuffle", "subgraph_type", "temporal_strategy", "time_attr", "time_strict", "time_window",
    "weight_attr",
})  # fmt: skip


class Loader(DataLoader[Any]):
    """A subclass says what to sample (`_task`) and what to make of it (`_assemblers`)."""

    _epochs_differ = False  # in more than their seeds' keys, so that a block holds only one
    _is_made = False
    is_share_of_one = False  # `prepare_loader` found no other ranks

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
        sampler = ordering.get("batch_sampler", ordering.get("sampler"))
        shuffle = bool(ordering.pop("shuffle", False))
        ordering["shuffle"] = shuffle and (size > 0 or sampler is not None)  # torch refuses 0
        DataLoader.__init__(self, range(size), **ordering)  # type: ignore[arg-type]
        del self.collate_fn  # the method stands, and needs no cycle that would delay clean-up
        self.num_workers = checked_count(num_workers, "num_workers")
        if transform is not None and not callable(transform):
            raise TypeError(f"'transform' must be callable (got {transform!r})")
        self.data, self.transform, self.attrs = data, transform, attrs
        self._graph, self._device = graph, Device.of(device, pin_memory)
        self._batching = batching.Batching(size, self.batch_size, shuffle, self.drop_last, sampler)
        self._fixed_seed = fixed = checked_seed(seed)
        generator = self.generator or next(iter(self._batching.generators), None)
        self.seed: int = draw_key(generator).item() if fixed is None else fixed
        self._progress, self._calls = Progress(), 0
        self._delivery = Delivery(self.num_workers or default_threads(), Stats())
        self._rows = RowSource(self._batching.typical_size, not self._epochs_differ)
        self._relay = Relay()
        self._cache: Any = None
        self._hear_epochs()
        self._task()
        self._assemblers(self._attributes())
        self.filter_per_worker, self._is_made = True, True

    def __setattr__(self, name: str, value: Any) -> None:
        """An option that a script sets later has its effect, or is refused."""
        if self._is_made and name == "num_workers":
            self._delivery.threads = checked_count(value, name) or default_threads()
        elif self._is_made and name == "seed":
            self._fixed_seed = checked_count(value, name, -(2**63))
        elif self._is_made and name == "data":
            self._check_new_data(value)
        elif self._is_made and name in _FIXED:
            raise AttributeError(
                f"A loader's '{name}' cannot be changed: make a new loader or, for how to sample, "
                "set it on the loader's `node_sampler` or `link_sampler`"
            )
        super().__setattr__(name, value)

    def _check_new_data(self, data: Any) -> None:
        """As in PyG, another object may give the attributes, but the edges stay."""
        graph = self._graph
        if isinstance(data, Graph) or not (isinstance(graph, MemoryGraph) and graph.fits(data)):
            raise AttributeError("A loader's 'data' cannot get other edges: make a new loader")

    def _hear_epochs(self) -> None:
        """Lightning names each epoch to the samplers, after a restart only once it has a pass."""
        parts = vars(self)  # torch forbids setting them; they are only for others to look at
        if self._batching.sampler is parts["sampler"]:
            parts["batch_sampler"] = copy.copy(self.batch_sampler)
            parts["batch_sampler"].sampler = batching.Told(self.sampler, self._progress.aim)
        else:
            parts["sampler"] = copy.copy(self.sampler)
            parts["sampler"].set_epoch = self._progress.aim

    def _task(self) -> Task:
        raise NotImplementedError

    def _assemblers(self, payload: Payload) -> Callable[[int], Assembler]:
        """A picklable function from an epoch to its assembler."""
        raise NotImplementedError

    def _arguments(self) -> dict[str, tuple[Any, ...]]:
        """The values of the arguments that decide what is sampled."""
        raise NotImplementedError

    def _settings(self) -> tuple[Any, ...]:
        """What a script may change between epochs, so that a running pipeline must start anew."""
        return self._task().options, repr(self.attrs)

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

            size = self._batching.typical_size
            self._cache = self._cache or cache.for_task(self._task(), payload.attributes, size)
            payload = replace(payload, attributes=self._cache.serving(payload.attributes))
        return payload

    def _plan(self, epochs: range) -> Plan:
        return Plan(self._task(), self._batching.schedule(self.seed, epochs))

    def _decoder(self, assemblers: Callable[[int], Assembler]) -> Decoder:
        example = self._rows.example(self._task(), self._batching.size)
        return Decoder.of(assemblers, example, self.transform)

    def __len__(self) -> int:
        return len(self._batching)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        plan, start, steps = self._begin()
        return _Pass(self._epoch(plan, start, steps), len(steps))

    def _begin(self) -> tuple[Plan, tuple[int, int], Array]:
        if self.is_share_of_one and dist.is_initialized() and dist.get_world_size() > 1:
            raise ValueError(
                "This share was made before the ranks met, so each would get every input. Call "
                "torch.distributed.init_process_group before prepare_loader."
            )
        start = self._progress.begin()
        plan = self._plan(range(start[0], start[0] + 1))
        return plan, start, plan.schedule.steps(*start)

    def _epoch(
        self, plan: Plan, start: tuple[int, int], steps: Array
    ) -> Generator[Any, None, None]:
        if self._progress.recalled:
            plan, start, steps = self._begin()
        epoch = start[0]
        with closing(self._delivered(self._made(plan, start, steps))) as batches:
            for end in steps[:, END].tolist():
                batch = [next(batches)]
                self._progress.advance(epoch, end)
                yield batch.pop()
            next(batches, None)
        self._progress.finish(epoch)

    def _made(self, plan: Plan, start: tuple[int, int], steps: Array) -> Generator[Any, None, None]:
        if not len(steps):
            return
        if plan.task.partitions.is_served:
            route, settings = partial(self._route, plan), self._settings()
            yield from self._relay.epoch(route, settings, plan.schedule, start, len(steps))
        else:
            assembler = self._assemblers(self._payload())(start[0])
            yield from self._delivery.sampled(plan, steps, assembler)

    def _route(self, plan: Plan) -> Route:
        assemblers, delivery = self._assemblers(self._payload()), self._delivery
        decoder = replace(self._decoder(assemblers), limits={})  # our own rows need no check
        epoch_bytes = len(self) * assemblers(0).size(
            self._rows.example(plan.task, plan.schedule.size)
        )
        return Route(
            self._rows.stage(plan),
            lambda tables: delivery.decoded(decoder.blocks(tables), assemblers),
            self._rows.may_span,
            decodes_on=epoch_bytes <= _SHORT_EPOCH_BYTES,
        )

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

    def __call__(self, index: Any) -> Any:
        """The batch of these positions among the inputs. Each call draws anew."""
        return self._transformed(self._batch_of(index))

    def _transformed(self, batch: Any) -> Any:
        return self.transform(batch) if self.transform else batch

    def _batch_of(self, index: Any) -> Any:
        chosen = batching.positions(index, self._batching.size, "index")
        self._calls, epoch = self._calls + 1, self._progress.epoch
        key = random.make_key(self.seed, self._calls, self._batching.rank, "call")
        if worker := get_worker_info():  # of a `ZipLoader`, whose copies of this loader start alike
            key = random.make_key(key, worker.seed)
        keys = np.array([key])
        block = self._task().sample(keys, Ragged.of_row(chosen), epoch, np.int64)
        assembler = self._assemblers(self._payload())(epoch)
        return assembler.finish(assembler.assemble(assembler.prepare(block), 0, 1)[0])

    def collate_fn(self, index: Any) -> Any:
        """`loader(index)`, as PyG's `ZipLoader` asks for it. That may leave `transform` for
        `filter_fn`, which it calls in the main process."""
        return self(index) if self.filter_per_worker else self._batch_of(index)

    def filter_fn(self, batch: Any) -> Any:
        if isinstance(batch, SamplerOutput | HeteroSamplerOutput):
            raise TypeError("'filter_fn' takes only what this loader's 'collate_fn' returned")
        return self._transformed(batch)

    def to_dataset(self, epochs: int | range | None = None, features: bool = False) -> Any:
        """A `ray.data.Dataset` with one Arrow row for each mini-batch.

        Each pass over it is a new epoch, from the loader's next one on, unless `epochs` pins a
        count from 0 or a range. Rows hold attributes only with `features`.
        """
        if epochs is None and self._batching.sampler is not None:
            raise ValueError("With a 'sampler' or 'batch_sampler', to_dataset needs 'epochs'")
        pinned = self._progress.pinned(epochs)
        attributes = self._attributes().attributes if features else None
        return self._rows.dataset(self._plan(pinned), pinned, attributes, epochs is None)

    def decoder(self) -> Decoder:
        """A picklable function from rows of `to_dataset` to their batches, for `map_batches`."""
        return self._decoder(self._assemblers(self._attributes()))

    def iter_batches(self, rows: Any = None) -> Iterator[Any]:
        """The batches in a `Dataset` from `to_dataset`, or in a `DataIterator` over one."""
        from raysample.pipeline import stream

        if rows is None:
            return iter(self)
        if not hasattr(rows, "iter_batches"):
            raise TypeError(
                f"'rows' must be a Ray Dataset or DataIterator (got {type(rows).__name__})"
            )
        blocks = self.decoder().blocks(stream.tables(rows))
        decode = partial(self._delivery.decoded, assemblers=self._assemblers(self._payload()))
        return self._delivered(self._progress.following(blocks, decode))

    def set_epoch(self, epoch: int) -> None:
        """Say which epoch the next pass is."""
        self._progress.set_epoch(epoch)

    def _identity(self, in_mid_epoch: bool) -> dict[str, str]:
        named = self._batching.arguments(in_mid_epoch) | self._arguments()
        return {"graph": self._graph.fingerprint} | {k: digest(*v) for k, v in named.items()}

    def state_dict(self) -> dict[str, Any]:
        """Where the loader is: plain values, the same on every rank."""
        return self._progress.state(self.seed, self._identity(self.position > 0))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on after the last batch that was delivered before `state_dict`."""
        is_dealt = isinstance(state, Mapping) and batching.DEALT in state.get("identity", ())
        vars(self)["seed"] = self._progress.load(state, self._fixed_seed, self._identity(is_dealt))

    def stats(self) -> dict[str, Any]:
        """Totals so far: the trainer's wait, each stage's time, and attribute bytes by source."""
        return self._delivery.stats.report()

    def share_start(self) -> Progress:
        """Where a new share starts: after the last one, unless this loader has moved since."""
        return copy.copy(self._progress.successor or self._progress)

    def shard(self, rank: int, ranks: int, seed: int, device: Any, start: Progress) -> Self:
        """A copy that delivers one rank's share. `train.prepare_loader` calls this."""
        share = copy.copy(self)
        vars(share._progress).update(vars(start))  # in place, since the samplers point to it
        self._progress.successor = share._progress
        share._batching, share.seed = replace(self._batching, rank=rank, ranks=ranks), seed
        share.is_share_of_one = ranks == 1
        share._fixed_seed = None if self._fixed_seed is None else seed
        share._device = (
            self._device if device is None else Device.of(device, self._device.pin_memory)
        )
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
        own = {name: copy.copy(getattr(self, name)) for name in ("_progress", "_rows", "_relay")}
        own |= {"_delivery": replace(self._delivery, stats=Stats()), "_cache": None}
        return self.__dict__ | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._hear_epochs()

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
