"""What all loaders are: a schedule, a recipe, a runner and an assembler, held together."""

import contextlib
import copy
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, get_worker_info
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from raysample.batch.assemble import DataAssembler, seed_layouts
from raysample.batch.device import Device, keep_on_device
from raysample.batch.padding import Padding
from raysample.batch.payload import Payload
from raysample.graph.graph import Graph
from raysample.graph.memory import MemoryGraph
from raysample.kernels import random
from raysample.kernels.hashes import digest
from raysample.kernels.jit import Array, default_threads
from raysample.kernels.ragged import Ragged
from raysample.loaders.arguments import checked_seed
from raysample.loaders.near import near_inputs, nearest_stretches
from raysample.loaders.order import Order, Told, UserOrder, positions
from raysample.loaders.outputs import HookedAssembler
from raysample.loaders.sampler import draw_key
from raysample.loaders.types import Attrs, DeviceLike, GraphLike, Ids, Pad, Transform, WorkerOptions
from raysample.pipeline import state as states
from raysample.pipeline.deals import NearInputs
from raysample.pipeline.epoch import BEGINNING, Bookmark, Epoch, Start, finished
from raysample.pipeline.ray_data import Decoder, RayDataRunner
from raysample.pipeline.schedule import Schedule
from raysample.pipeline.threads import Assembler, ThreadRunner
from raysample.sampling.block import Group
from raysample.sampling.recipes import GraphRecipe, WithAttributes, direction_of
from raysample.store.checks import checked_count

if TYPE_CHECKING:
    from ray.data import DataIterator, Dataset

    from raysample.serving.client import ServedPartitions

_UNUSED = {"filter_per_worker", *WorkerOptions.__annotations__}
_FIXED = frozenset({
    "aug_types", "directed", "disjoint", "edge_label", "edge_label_index", "edge_label_time",
    "exclude_supervision", "fanouts", "generator", "input_id", "input_nodes", "input_time",
    "link_sampler", "n_layers", "neg_candidates", "neg_sampling", "neg_sampling_ratio",
    "neighbor_sampler", "node_sampler", "num_neighbors", "pin_memory", "recipe", "replace",
    "resample", "reverse_edge_type", "sample_direction", "shuffle", "subgraph_type",
    "temporal_strategy", "time_attr", "time_strict", "time_window", "weight_attr",
})  # fmt: skip


class Loader(DataLoader[Any]):
    """A subclass turns its arguments into a `_recipe`, anew for each pass, since scripts change
    some of them between epochs."""

    pad: Pad = None
    custom_cls: type | None = None
    transform_sampler_output: Transform = None
    filter_per_worker = True  # `ZipLoader` sets it
    _epochs_differ = False  # in more than their steps' keys, so that a group holds only one
    _is_made = False

    def __init__(
        self,
        data: GraphLike,
        graph: Graph,
        size: int,
        order: Order,
        *,
        seed: int | None,
        device: DeviceLike,
        attrs: Attrs,
        transform: Transform,
        num_workers: int,
        pin_memory: bool,
        unused: Mapping[str, Any],
    ) -> None:
        if unknown := [name for name in unused if name not in _UNUSED]:
            raise TypeError(
                f"{type(self).__name__} got an unexpected keyword argument {unknown[0]!r}"
            )
        if transform is not None and not callable(transform):
            raise TypeError(f"'transform' must be callable (got {transform!r})")
        for hook in ("collate_fn", "filter_fn"):
            if getattr(type(self), hook) is not getattr(Loader, hook):
                raise TypeError(
                    f"{type(self).__name__} overrides '{hook}', which is never called, since many "
                    "batches are made at once. Pass 'transform' or 'transform_sampler_output'."
                )
        arguments = order.for_torch(size)
        if not order.resample and graph.partitions.kernel == "pyg-lib":
            raise ValueError("kernel='pyg-lib' follows torch's generator, so not resample=False")
        DataLoader.__init__(self, range(size), **arguments)  # type: ignore[arg-type]
        del self.collate_fn  # the method stands, and needs no cycle that would delay clean-up
        self.data, self.transform, self.attrs = data, transform, attrs
        self.num_workers = checked_count(num_workers, "num_workers")
        self._graph, self._device = copy.copy(graph), Device.of(device, pin_memory)
        listing = arguments.get("batch_sampler", arguments.get("sampler"))
        self._user_order = None if listing is None else UserOrder(listing)
        self._schedule = Schedule(
            size, self.batch_size, bool(order.shuffle), self.drop_last, 0, resample=order.resample
        )
        self._fixed_seed = fixed = checked_seed(seed)
        generators = [self.generator, *(self._user_order.generators if self._user_order else ())]
        generator = next(filter(None, generators), None)
        self.seed: int = draw_key(generator).item() if fixed is None else fixed
        self._bookmark, self._calls, self._is_share_of_one = Bookmark(), 0, False
        self._start_afresh()
        self._assembler(self._recipe(), self._attributes())  # so that bad arguments fail now
        self._is_made = True

    def _start_afresh(self) -> None:
        """What a copy does not share with its original."""
        size, batch_size = self._schedule.size, self.batch_size
        self._threads = ThreadRunner(self.num_workers or default_threads())
        self._ray_data = RayDataRunner(
            self._threads,
            size,
            batch_size or (self._user_order.typical_size(size) if self._user_order else 1),
            self._graph.schema,
            on_this_node=not self._graph.partitions.is_served,
            may_span=not self._epochs_differ,
        )
        self._cached: Any = None  # the partitions, read through this machine's cache
        self._assembled_with = ""  # the options that shaped the last pass's batches
        self._last_share: tuple[int, Bookmark] | None = None  # with our own bookmark's moves then
        # Lightning and Ray Train name each epoch to the samplers, which torch forbids setting.
        parts = vars(self)
        if self._user_order and self._user_order.sampler is self.sampler:
            parts["batch_sampler"] = copy.copy(self.batch_sampler)
            parts["batch_sampler"].sampler = Told(self.sampler, self._bookmark.set_epoch)
        else:
            parts["sampler"] = copy.copy(self.sampler)
            parts["sampler"].set_epoch = self._bookmark.set_epoch

    # The stations

    def _schedule_of(self, *epochs: int) -> Schedule:
        """A user's sampler is read for these epochs."""
        schedule = replace(self._schedule, seed=self.seed)
        if schedule.stretch is not None or self._bookmark.upcoming.deals:
            schedule = replace(schedule, near=self._near)
        return self._user_order.applied(schedule, epochs) if self._user_order else schedule

    @cached_property
    def _near(self) -> NearInputs | None:
        """The inputs by the store's locality order, if it has one and they are ours to shuffle."""
        if not self._graph.schema.is_ordered or not self._schedule.shuffle or self._user_order:
            return None
        return near_inputs(self._recipe())

    def _recipe(self) -> GraphRecipe:
        raise NotImplementedError

    def _assembler(self, recipe: GraphRecipe, payload: Payload) -> Assembler:
        if self.pad is not None and self.transform_sampler_output:
            raise ValueError("'pad' cannot bound what 'transform_sampler_output' returns")
        if self.custom_cls is not None:
            payload = replace(payload, template=self.custom_cls().update(payload.template))
        padding = None if self.pad is None else Padding.of(self.pad, recipe, self.batch_size)
        if payload.adjacency and direction_of(recipe) != "forward":
            raise ValueError(
                f"'sample_direction' is {direction_of(recipe)!r}, but an 'adj_t' cannot hold "
                "out-edges in the order of their hops. Give the graph an 'edge_index' in its place."
            )
        assembler = DataAssembler(payload, seed_layouts(recipe), self._device, padding)
        hook = self.transform_sampler_output
        return HookedAssembler(assembler, hook) if hook else assembler

    def _attributes(self) -> Payload:
        if isinstance(self._graph, MemoryGraph) and not isinstance(self.data, Graph):
            self._graph.source = self.data  # scripts replace it
        return self._graph.payload().only(self.attrs)

    def _payload(self) -> Payload:
        """With stored attributes on the device or in the machine's cache, as far as they fit."""
        payload, graph = self._attributes(), self._graph
        self._device = self._device.chosen()  # only now, in the process and thread that train
        if self.device is not None:
            payload = replace(payload, template=copy.copy(payload.template).to(self.device))
        if self._device.is_cuda and not isinstance(graph, MemoryGraph):
            payload = keep_on_device(payload, self.device, self._device.room(), graph.resident)
        if graph.partitions.is_served:
            self._cached = self._cached or cast("ServedPartitions", graph.partitions).cached()
            payload = replace(payload, attributes=replace(payload.attributes, source=self._cached))
        return payload

    def _run(self, schedule: Schedule, steps: Array) -> Generator[Any, None, None]:
        if self._is_share_of_one and dist.is_initialized() and dist.get_world_size() > 1:
            raise ValueError(
                "This share was made before the ranks met, so each would get every input. Call "
                "torch.distributed.init_process_group before prepare_loader."
            )
        options = repr((self.attrs, self.pad, self.custom_cls, self.transform_sampler_output))
        if options != self._assembled_with:  # a waiting pipeline may have worked ahead
            self._ray_data.close()
        self._assembled_with, recipe = options, self._recipe()
        runner = self._ray_data if self._graph.partitions.is_served else self._threads
        made = runner.run(recipe, schedule, self._assembler(recipe, self._payload()), steps)
        return finished(made, self._threads.stats, self._transformed)

    def _transformed(self, batch: Any) -> Any:
        return self.transform(batch) if self.transform else batch

    # What users call

    def __len__(self) -> int:
        count, ranks = self._schedule.size, self._schedule.ranks
        if self._user_order:
            count = len(self._user_order.sampler)
            ranks = ranks if self._user_order.distributed is None else 1
        stride = (self.batch_size or 1) * ranks
        return count // stride if self.drop_last else -(-count // stride)

    def __iter__(self) -> Epoch[Any]:  # type: ignore[override]
        return Epoch(self._bookmark, self._schedule_of, self._run)

    def __call__(self, index: Ids) -> Any:
        """Make one batch. Each call draws anew, unless `resample=False`. None moves the loader.

        Args:
            index: Positions among the loader's inputs.

        Returns:
            Their batch.

        Examples:
            >>> ring = raysample.ring_graph()
            >>> raysample.NeighborLoader(ring, [1], input_nodes=[4, 2])([1]).n_id
            tensor([2, 1])
        """
        return self._transformed(self._batch_of(index))

    def _batch_of(self, index: Ids) -> Any:
        inputs = Ragged.of_row(positions(index, self._schedule.size, "index"))
        self._calls, epoch = self._calls + 1, self._bookmark.delivered.epoch
        key = random.make_key(self.seed, self._calls, self._schedule.rank, "call")
        if not self._schedule.resample:
            key = random.make_key(self.seed, digest(inputs.values), "call")
        elif worker := get_worker_info():  # of a `ZipLoader`, whose copies of a loader start alike
            key = random.make_key(key, worker.seed)
        recipe = self._recipe()
        block = recipe.sample(Group(inputs, np.array([key]), np.array([epoch])))
        (finish,) = self._assembler(recipe, self._payload()).prepare(block, epoch).assemble(0, 1)
        return finish()

    def to_dataset(self, epochs: int | range | None = None, features: bool = False) -> "Dataset":
        """Expose the samples to Ray Data, with one Arrow row for each batch.

        Args:
            epochs: A count from 0, or a range. By default each pass over the dataset is a new
                epoch, from the loader's next one on.
            features: Whether rows hold attributes. If not, `iter_batches` gathers them.

        Returns:
            A `ray.data.Dataset` with the columns `epoch`, `step`, and a list for each field.

        Examples:
            >>> ring = raysample.ring_graph()
            >>> raysample.NeighborLoader(ring, [1], batch_size=3).to_dataset(2).count()
            4
        """
        if epochs is None and self._user_order:
            raise ValueError("With a 'sampler' or 'batch_sampler', to_dataset needs 'epochs'")
        pinned, plain = self._bookmark.pinned(epochs), self._recipe()
        recipe = WithAttributes(plain, self._attributes().attributes) if features else plain
        return self._ray_data.dataset(recipe, self._schedule_of(*pinned), pinned, epochs is None)

    def decoder(self) -> Decoder:
        """Make a picklable function for `map_batches`.

        Returns:
            A function from some rows of `to_dataset`, in any batch format, to their batches.

        Examples:
            >>> ring = raysample.ring_graph()
            >>> loader = raysample.NeighborLoader(ring, [1], batch_size=3)
            >>> rows = loader.to_dataset(epochs=1).take_batch(batch_format="pyarrow")
            >>> [batch.num_nodes for batch in loader.decoder()(rows)]
            [4, 4]
        """
        return self._decoder(self._recipe(), self._attributes())

    def _decoder(self, recipe: GraphRecipe, payload: Payload) -> Decoder:
        reader = self._ray_data.reader(recipe).for_users(self._attributes().attributes)
        return Decoder(reader, self._assembler(recipe, payload), self.transform)

    def iter_batches(self, rows: "Dataset | DataIterator | None" = None) -> Iterator[Any]:
        """Turn rows of `to_dataset` into batches. They move the loader on in whole epochs.

        Args:
            rows: The dataset, or an iterator over it such as Ray Train's shard. Without any, this
                is `iter(loader)`.

        Returns:
            Their batches, in the rows' order.

        Examples:
            >>> ring = raysample.ring_graph()
            >>> loader = raysample.NeighborLoader(ring, [1], batch_size=4)
            >>> [batch.batch_size for batch in loader.iter_batches(loader.to_dataset())]
            [4, 2]
        """
        if rows is None:
            return iter(self)
        decoder = self._decoder(self._recipe(), self._payload())
        return decoder.follow(rows, self._threads, self._bookmark)

    def set_epoch(self, epoch: int) -> None:
        """Say which epoch the next pass is. A loaded state in that epoch keeps its position.

        Args:
            epoch: Its number, from 0.

        Examples:
            >>> ring = raysample.ring_graph()
            >>> loader = raysample.NeighborLoader(ring, [1])
            >>> loader.set_epoch(7)
            >>> loader.state_dict()["epoch"]
            7
        """
        self._bookmark.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Say where the loader is, after the last batch that it delivered.

        Returns:
            A few hundred bytes of plain values, the same on every rank.

        Examples:
            >>> ring = raysample.ring_graph()
            >>> loader = raysample.NeighborLoader(ring, [1], batch_size=2)
            >>> batch = next(iter(loader))
            >>> loader.state_dict()["position"]
            2
        """
        start = self._bookmark.delivered
        return states.saved(start, self.seed, self.identity(start), self._graph.version)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved state. A loader without a `seed` adopts its seed.

        Args:
            state: From `state_dict` of a loader with the same graph and arguments.

        Examples:
            >>> ring = raysample.ring_graph()
            >>> first, second = (raysample.NeighborLoader(ring, [1], batch_size=2) for _ in "ab")
            >>> batch = next(iter(first))
            >>> second.load_state_dict(first.state_dict())
            >>> [batch.input_id.tolist() for batch in second]
            [[2, 3], [4, 5]]
        """
        start = states.start_of(state)
        states.check_fits(state, self._fixed_seed, self.identity(start), self._graph.version)
        vars(self)["seed"] = int(state["seed"])  # which does not fix it
        self._bookmark.move_to(start)

    def stats(self) -> dict[str, Any]:
        """Tell where the time and the bytes have gone.

        Returns:
            Totals so far: the trainer's wait, each stage's time, and attribute bytes by source.

        Examples:
            >>> ring = raysample.ring_graph()
            >>> loader = raysample.NeighborLoader(ring, [1], batch_size=2)
            >>> batches = list(loader)
            >>> loader.stats()["batches"]
            3
        """
        return self._threads.stats.report()

    @property
    def position(self) -> int:
        """How many of this epoch's inputs have been delivered, over all ranks."""
        return self._bookmark.delivered.position

    @property
    def device(self) -> torch.device | None:
        """Where batches arrive. None leaves them where the attributes are."""
        return self._device.target

    # What `train.prepare_loader` calls

    def identity(self, start: Start = BEGINNING) -> dict[str, str]:
        """A digest of the graph, and of each argument that shapes the batches from there on."""
        sampler = self._user_order.sampler if self._user_order else None
        found = {"graph": self._graph.fingerprint, "sampler": digest(type(sampler).__name__)}
        for name in ("batch_size", "shuffle", "drop_last"):
            found[name] = digest(getattr(self._schedule, name))
        if not self._schedule.resample:  # states from before the option have no such entry
            found["resample"] = digest(False)
        found |= self.near_identity(bool(start.deals))
        if (
            start.position
            and self._user_order
            and (dealer := self._user_order.distributed) is not None
        ):
            found["num_replicas of the DistributedSampler"] = digest(dealer.num_replicas)
        return found | self._recipe().identity()

    def near_identity(self, is_near: bool) -> dict[str, str]:
        """What shapes the batches besides, where each rank's inputs lie together."""
        return {"locality order": self._near.digest} if is_near and self._near else {}

    def share_start(self) -> Start:
        """Where a new share starts: after the last one, unless this loader has moved since."""
        if self._last_share and self._last_share[0] == self._bookmark.moves:
            return self._last_share[1].upcoming
        return self._bookmark.upcoming

    def mapped_partitions(self) -> list[int]:
        """Those whose rows this process reads without the network."""
        partitions = self._graph.partitions
        if partitions.is_served:
            return list(cast("ServedPartitions", partitions).mapped)
        return list(range(partitions.parts))

    def near_stretches(self, mapped: Sequence[Sequence[int]]) -> list[int] | None:
        """A stretch of the inputs for each rank, given its `mapped_partitions`. None if the inputs
        have no locality order."""
        return nearest_stretches(self._recipe(), self._near, mapped) if self._near else None

    def shard(
        self,
        rank: int,
        ranks: int,
        seed: int,
        device: DeviceLike,
        start: Start,
        stretch: int | None = None,
    ) -> Self:
        """A copy that delivers one rank's share: its `stretch`, or a part of one shuffle."""
        share = copy.copy(self)
        share._bookmark.move_to(start)
        share._schedule = replace(self._schedule, rank=rank, ranks=ranks, stretch=stretch)
        share.seed, share._is_share_of_one = seed, ranks == 1
        share._fixed_seed = None if self._fixed_seed is None else seed
        if device is not None:
            share._device = Device.of(device, self._device.pin_memory)
        self._last_share = self._bookmark.moves, share._bookmark
        return share

    # What torch and PyG call

    def collate_fn(self, index: Ids) -> Any:
        """`loader(index)`. `ZipLoader` may leave the `transform` for `filter_fn`."""
        return self(index) if self.filter_per_worker else self._batch_of(index)

    def filter_fn(self, batch: Any) -> Any:
        if isinstance(batch, SamplerOutput | HeteroSamplerOutput):
            raise TypeError("'filter_fn' takes only what this loader's 'collate_fn' returned")
        return self._transformed(batch)

    def enable_cpu_affinity(self, *args: Any, **kwargs: Any) -> contextlib.nullcontext[None]:
        """No effect: it tunes PyG's worker processes."""
        return contextlib.nullcontext()

    enable_multithreading = enable_memory_log = enable_cpu_affinity

    def __setattr__(self, name: str, value: Any) -> None:
        """An option that a script sets later has its effect, or is refused."""
        if name == "pad" and value is False:
            value = None
        elif self._is_made and name == "num_workers":
            self._threads.threads = checked_count(value, name) or default_threads()
        elif self._is_made and name == "seed":
            self._fixed_seed = checked_seed(value)
        elif self._is_made and name == "data" and value is not self.data:
            graph = self._graph  # as in PyG, another `Data` may give the attributes
            if isinstance(value, Graph) or not (
                isinstance(graph, MemoryGraph) and graph.fits(value)
            ):
                raise AttributeError("A loader's 'data' cannot get other edges: make a new loader")
        elif self._is_made and name in _FIXED and not self._is_subclass_attribute(name):
            raise AttributeError(
                f"A loader's '{name}' cannot be changed: make a new loader or, for how to sample, "
                "set it on the loader's `node_sampler` or `link_sampler`"
            )
        super().__setattr__(name, value)

    def _is_subclass_attribute(self, name: str) -> bool:
        """A user's subclass may keep a value of its own under an option's name."""
        return name not in vars(self) and not type(self).__module__.startswith("raysample.")

    def __getstate__(self) -> dict[str, Any]:
        running = dict.fromkeys(("_threads", "_ray_data", "_cached", "_last_share"))
        return vars(self) | running | {"_bookmark": replace(self._bookmark, holder=None)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_afresh()

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
