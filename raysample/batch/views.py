"""From blocks of augmented views to DGL's (input_nodes, output_nodes, blocks)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import Tensor

from raysample.batch.assemble import COUNTS, DataAssembler, Fields
from raysample.batch.device import Device
from raysample.batch.layers import Layer, feature_dtype
from raysample.batch.payload import Payload
from raysample.pipeline.threads import Prepared, Unfinished
from raysample.sampling.block import Block
from raysample.sampling.views import Views, of_view


@dataclass(frozen=True)
class ViewAssembler:
    payload: Payload
    views: Views
    device: Device
    seed_types: tuple[str, ...]

    def size(self, block: Block) -> int:
        plain = DataAssembler(self.payload, {})
        return sum(plain.size(of_view(block, n)) for n in range(len(self.views.steps)))

    def prepare(self, block: Block, epoch: int) -> Prepared:
        assemblers = []
        for view in self.views.at(epoch):
            attributes = replace(self.payload.attributes, augmentation=view)
            payload = replace(self.payload, attributes=attributes, adjacency={})
            assemblers.append(DataAssembler(payload, {}, self.device))
        parts = [assembler.fetch(of_view(block, n)) for n, assembler in enumerate(assemblers)]

        def finish(*by_view: tuple[Fields, Fields]) -> list[tuple[Any, Any, list[Layer]]]:
            return [self._triple(one.complete(*made)) for one, made in zip(assemblers, by_view)]

        def assemble(start: int, stop: int) -> list[Unfinished]:
            gathered = (one.gather(*part, start, stop) for one, part in zip(assemblers, parts))
            return [partial(finish, *by_view) for by_view in zip(*gathered)]

        return Prepared(assemble, [rows for _, fetched in parts for rows in fetched])

    def _triple(self, fields: Fields) -> tuple[Any, Any, list[Layer]]:
        schema = self.payload.schema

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
