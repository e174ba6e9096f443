"""From blocks of augmented views to DGL's (input_nodes, output_nodes, blocks)."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from raysample.batch.assemble import (
    COUNTS,
    Assembler,
    DataAssembler,
    Fields,
    Prepared,
    SeedLayout,
)
from raysample.batch.device import Device
from raysample.batch.layers import Layer, feature_dtype
from raysample.batch.payload import Payload
from raysample.sampling.block import Block
from raysample.sampling.views import Views, of_view
from raysample.store.schema import Schema


@dataclass(frozen=True)
class ViewAssemblers:
    """The assembler for each epoch's views."""

    payload: Payload
    views: Views
    device: Device
    seed_types: tuple[str, ...]

    def __call__(self, epoch: int) -> Assembler:
        payload, own = replace(self.payload, adjacency={}), []
        for augmentation in self.views.at(epoch):
            attributes = replace(payload.attributes, augmentation=augmentation)
            own.append(
                DataAssembler(
                    replace(payload, attributes=attributes), SeedLayout(None), self.device
                )
            )
        return _ViewAssembler(own, self.seed_types)


@dataclass(frozen=True)
class _ViewAssembler:
    views: list[DataAssembler]
    seed_types: tuple[str, ...]

    @property
    def payloads(self) -> list[Payload]:
        return [view.payload for view in self.views]

    def size(self, block: Block) -> int:
        return sum(view.size(of_view(block, n)) for n, view in enumerate(self.views))

    def prepare(self, block: Block) -> Prepared:
        parts = tuple(view.prepare(of_view(block, n)) for n, view in enumerate(self.views))
        return Prepared(block, [own for part in parts for own in part.fetched], parts)

    def assemble(self, prepared: Prepared, start: int, stop: int) -> list[Any]:
        return list(
            zip(*(v.assemble(own, start, stop) for v, own in zip(self.views, prepared.parts)))
        )

    def finish(self, assembled: Any) -> list[tuple[Any, Any, list[Layer]]]:
        schema = self.views[0].payload.schema
        return [self._triple(v.fields(own), schema) for v, own in zip(self.views, assembled)]

    def _triple(self, fields: Fields, schema: Schema) -> tuple[Any, Any, list[Layer]]:
        def typed(by_key: dict[Any, Any]) -> Any:
            return by_key if schema.heterogeneous else next(iter(by_key.values()))

        def attributes(stores: dict[Any, dict[str, Any]], rows: dict[Any, slice]) -> dict[str, Any]:
            by_name: dict[str, dict[Any, Any]] = {}
            for key, store in stores.items():
                for name, value in store.items():
                    if name not in (*COUNTS, "edge_index"):
                        is_last_axis = isinstance(value, Tensor) and (
                            "index" in name or name == "face"
                        )
                        own = value[..., rows[key]] if is_last_axis else value[rows[key]]
                        by_name.setdefault(name, {})[key] = own
            return {name: typed(own) for name, own in by_name.items()}

        nodes = {t.key: fields[t.id] for t in schema.node_types}
        edges = {t.key: fields[t.id] for t in schema.edge_types}
        layers = []
        for hop in reversed(range(len(next(iter(nodes.values()))["num_sampled_nodes"]) - 1)):
            src, dst = (
                {k: sum(s["num_sampled_nodes"][: hop + n]) for k, s in nodes.items()}
                for n in (2, 1)
            )
            own = {
                k: slice(*(sum(s["num_sampled_edges"][: hop + n]) for n in (0, 1)))
                for k, s in edges.items()
            }
            layers.append(
                Layer(
                    typed(src),
                    typed(dst),
                    typed({key: store["edge_index"][:, own[key]] for key, store in edges.items()}),
                    typed(own),
                    typed({key: feature_dtype(store) for key, store in nodes.items()}),
                    attributes(nodes, {key: slice(count) for key, count in src.items()}),
                    attributes(nodes, {key: slice(count) for key, count in dst.items()}),
                    attributes(edges, own),
                )
            )
        seeds = {
            key: nodes[key]["n_id"][: nodes[key]["num_sampled_nodes"][0]] for key in self.seed_types
        }
        return typed({key: store["n_id"] for key, store in nodes.items()}), typed(seeds), layers
