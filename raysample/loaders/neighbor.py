"""What the node and link loaders share: a `NeighborSampler`, and batches in PyG's form."""

import contextlib
import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch_geometric.sampler.base import SubgraphType

from raysample.batch.assemble import Assembler, DataAssembler, Prepared, SeedLayout
from raysample.batch.padding import Padding
from raysample.batch.payload import Payload
from raysample.graph.graph import Graph
from raysample.graph.memory import MemoryGraph
from raysample.loaders import arguments, outputs
from raysample.loaders.base import Loader
from raysample.loaders.sampler import NeighborSampler
from raysample.sampling.block import Block, slice_block
from raysample.store.schema import Schema

_OPTIONS = [n for n in inspect.signature(NeighborSampler).parameters if n not in ("data", "seed")]
_HOOKS = ("transform", "transform_sampler_output")


def take_sampler(local_names: dict[str, Any]) -> tuple[NeighborSampler, dict[str, Any]]:
    """From a loader's `locals()`: the user's sampler or a new one, and the other keywords."""
    data, given = local_names["data"], local_names["neighbor_sampler"]
    named = {name: local_names[name] for name in (*_OPTIONS, *_HOOKS) if name in local_names}
    rest = local_names["kwargs"] | named
    options = {name: rest.pop(name) for name in _OPTIONS if name in rest}
    if given is None:
        return NeighborSampler(data, **options), rest
    methods = ("sample_from_nodes", "sample_from_edges")
    if any(getattr(type(given), m, None) is not getattr(NeighborSampler, m) for m in methods):
        raise TypeError(
            "'neighbor_sampler' must be a raysample.NeighborSampler that keeps its own sampling "
            f"methods, since the loader samples many batches at once (got {type(given)}). PyG's "
            "NodeLoader and LinkLoader take any sampler."
        )
    sampler: NeighborSampler = given
    _check_agrees(sampler, data, options)
    if sampler.seed is not None and rest.get("seed") is None:
        rest["seed"] = sampler.seed
    return sampler, rest


def _check_agrees(sampler: NeighborSampler, data: Any, options: dict[str, Any]) -> None:
    """A given sampler decides how to sample, so the loader's arguments must not say otherwise."""
    graph, schema = sampler.graph, sampler.graph.schema
    defaults = inspect.signature(NeighborSampler).parameters
    for name, value in options.items():
        if name == "num_neighbors":  # which has no default, so None and [] stand for one
            agrees = (
                value is None
                or not len(value)
                or _fanouts(value, schema) == _fanouts(sampler.num_neighbors, schema)
            )
        elif name in ("is_sorted", "share_memory") or value == defaults[name].default:
            agrees = True
        elif name == "directed":
            agrees = sampler.subgraph_type in ("induced", SubgraphType.induced)
        else:
            theirs = getattr(sampler, name, None)
            agrees = getattr(value, "value", value) == getattr(theirs, "value", theirs)
        if not agrees:
            raise ValueError(
                f"'{name}' is {value!r}, but 'neighbor_sampler' was made with another. Set it "
                f"on the sampler, and {'pass None' if name == 'num_neighbors' else 'leave it out'} "
                "here."
            )
    if isinstance(data, Graph):
        is_same = data.fingerprint == graph.fingerprint
    else:
        is_same = isinstance(graph, MemoryGraph) and graph.fits(data)
    if not is_same:
        raise ValueError("'data' has other edges than the graph of 'neighbor_sampler'")


def _fanouts(given: Any, schema: Schema) -> object:
    return arguments.fanouts(given, schema, False, "num_neighbors")


class SamplerLoader(Loader):
    def __init__(
        self,
        data: Any,
        sampler: NeighborSampler,
        size: int,
        /,
        *,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        custom_cls: type | None = None,
        pad: Any = False,
        **kwargs: Any,
    ) -> None:
        self.pad = pad
        self.transform_sampler_output, self.custom_cls = transform_sampler_output, custom_cls
        super().__init__(data, copy.copy(sampler.graph), size, **kwargs)

    def _layout(self) -> SeedLayout:
        raise NotImplementedError

    def _padding(self, batch_size: int) -> Padding:
        raise NotImplementedError

    def _assemblers(self, payload: Payload) -> Callable[[int], Assembler]:
        is_padded = self.pad is not None and self.pad is not False
        if is_padded and self.transform_sampler_output:
            raise ValueError("'pad' cannot bound what 'transform_sampler_output' returns")
        if is_padded and self.batch_size is None:
            raise ValueError("'pad' needs a 'batch_size', not a 'batch_sampler'")
        if self.custom_cls is not None:
            payload = replace(payload, template=self.custom_cls().update(payload.template))
        padding = self._padding(self.batch_size or 0) if is_padded else None
        names = (name for table in payload.schema.tables for name in payload.names(table))
        if padding and (taken := sorted({"node_mask", "edge_mask"}.intersection(names))):
            raise ValueError(
                f"'pad' sets {taken[0]!r}, which is also an attribute of the graph. Leave that "
                "out with 'attrs'."
            )
        assembler = DataAssembler(payload, self._layout(), self._device, padding)
        hook = self.transform_sampler_output
        return _Always(_Hooked(assembler, hook) if hook else assembler)

    def _settings(self) -> tuple[Any, ...]:
        return *super()._settings(), repr(self.pad), self.custom_cls, self.transform_sampler_output

    def _sampling_arguments(self) -> dict[str, tuple[Any, ...]]:
        options = self._task().options
        return {
            "num_neighbors": (options.fanouts,),
            "replace/disjoint/subgraph_type": (options.replace, options.disjoint, options.subgraph),
            "time/weight options": (
                options.last,
                sorted(options.strict),
                options.window,
                options.weighted,
            ),
        }

    def enable_cpu_affinity(self, *args: Any, **kwargs: Any) -> contextlib.nullcontext[None]:
        """No effect: it tunes PyG's worker processes."""
        return contextlib.nullcontext()

    enable_multithreading = enable_memory_log = enable_cpu_affinity


@dataclass(frozen=True)
class _Always:
    assembler: Assembler

    def __call__(self, epoch: int) -> Assembler:
        return self.assembler


@dataclass(frozen=True)
class _Hooked:
    """Puts off all work to the trainer's thread, after the user's `transform_sampler_output`."""

    inner: DataAssembler
    hook: Callable[[Any], Any]

    @property
    def payloads(self) -> list[Payload]:
        return self.inner.payloads

    def size(self, block: Block) -> int:
        return self.inner.size(block)

    def prepare(self, block: Block) -> Prepared:
        return Prepared(block, [])

    def assemble(self, prepared: Prepared, start: int, stop: int) -> list[Any]:
        return [slice_block(prepared.block, b, b + 1) for b in range(start, stop)]

    def finish(self, assembled: Block) -> Any:
        inner, schema = self.inner, self.inner.payload.schema
        metadata = outputs.metadata_of(assembled, inner.layout)
        output = self.hook(outputs.as_output(assembled, schema, metadata))
        block = outputs.as_block(output, schema, outputs.metadata_names(assembled))
        return inner.finish(inner.assemble(inner.prepare(block), 0, 1)[0])
