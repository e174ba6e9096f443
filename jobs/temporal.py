"""A GNN for graphs with types and times, on raysample's trimmed layers.

A node starts from its features and, if asked, an embedding of its id. Each message is gated by
its age at the seed's time, so the model can tell recent neighbors from old ones.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from sage import features
from torch import Tensor, nn
from torch_geometric.data import HeteroData

import raysample
from raysample.kernels.hashes import digest

_MOST_IDS = 1 << 20  # more nodes than this share embeddings
_SAMPLE = 10_000  # rows from which a feature's mean and spread are estimated
AGE_STEPS = 16


def time_of(schema: Any, table: Any) -> str | None:
    """The name of a node or edge type's times."""
    return next((name for name in schema.times.attrs if name in table.columns), None)


def age_of(elapsed: Tensor, span: float) -> Tensor:
    """From 0 for the present to the last step for the graph's whole span, on a log scale."""
    return (elapsed.float() / span * torch.e ** (AGE_STEPS - 1)).log1p()


def younger(age: Tensor, steps: int = AGE_STEPS) -> Tensor:
    """[ages, steps]: near 1 for the steps above an age, and near 0 for those below."""
    return torch.sigmoid(torch.arange(steps, device=age.device) - age[:, None])


def describe(graph: Any, hidden: int, depth: int, with_ids: bool, known_by: Any) -> dict[str, Any]:
    """All that the model needs to know about a graph, from its rows before the time `known_by`."""
    schema = graph.schema
    if schema.times is None:
        raise ValueError("The graph has no times: build it with --time, or with 'time' in a config")

    nodes, spans = {}, []
    for table in schema.tables:
        ids = torch.linspace(
            0, table.count - 1, min(table.count, _SAMPLE), dtype=torch.float64
        ).long()
        if (time := time_of(schema, table)) and len(ids):
            stamps = graph.column((table.key, time), ids)
            spans.append(float(stamps.max() - stamps.min()))
            ids = ids[stamps < known_by]
        if isinstance(table.key, str):
            x = (
                graph.column((table.key, "x"), ids).float()
                if "x" in table.columns
                else torch.zeros(1, 0)
            )
            x = x.flatten(1) if x.dim() > 1 else x[:, None]
            mean = x.nanmean(0).nan_to_num()
            codes = table.columns.get("x_cat")
            nodes[table.key] = {
                "mean": mean,
                "spread": (x - mean).square().nanmean(0).sqrt().nan_to_num(1.0).clamp(min=0.5),
                "categories": [len(words) for words in codes.labels] if codes else [],
                "ids": min(table.count, _MOST_IDS) * with_ids,
                "count": table.count,
                "keys": _key_digest(graph, table.key, table.count) if with_ids else None,
                "time": time,
            }
    edges = {table.key: time_of(schema, table) for table in schema.edge_types}
    return {
        "nodes": nodes,
        "edges": edges,
        "hidden": hidden,
        "depth": depth,
        "span": max(spans) or 1,
    }


def _key_digest(graph: Any, node_type: str, count: int) -> str:
    """Of the first nodes' keys, in the order of their ids. Saved models hold it, so it must not
    change."""
    runs = torch.arange(count).split(1 << 16)
    return digest(*(digest(graph.node_keys(ids, node_type)) for ids in runs))


def _num_known(own: dict[str, Any]) -> Any:
    """The nodes of a type that a model was trained on. One saved by 0.2.0 may not tell."""
    return own.get("count", own["ids"] if own["ids"] < _MOST_IDS else math.inf)


def check_keys(spec: dict[str, Any], graph: Any) -> None:
    """Refuse a graph whose nodes would get the id embeddings of others. It may have more."""
    for key, own in spec["nodes"].items():
        count = graph.num_nodes_dict[key]
        known = min(_num_known(own), count)
        if own["ids"] and own["keys"] != _key_digest(graph, key, known):
            raise ValueError(
                f"The model has an embedding for each {key!r} that it was trained on, and this "
                "graph has other keys. Append to the store from training, or train on this one."
            )


def attrs(spec: dict[str, Any]) -> list[str]:
    """The attributes that the model reads."""
    names = set(spec["edges"].values())
    for own in spec["nodes"].values():
        names |= {own["time"], "x" * bool(len(own["mean"])), "x_cat" * bool(own["categories"])}
    return sorted(filter(None, names))


def typed(batch: Any, spec: dict[str, Any]) -> Any:
    """A batch without types as one with a single node type and edge type."""
    if isinstance(batch, HeteroData):
        return batch
    (node,), (edge,) = spec["nodes"], spec["edges"]
    out = HeteroData()
    for name, value in batch.items():
        is_edge = "edge" in name or name in ("e_id", spec["edges"][edge])
        out[edge if is_edge else node][name] = value
    return out


class _Start(nn.Module):
    def __init__(self, own: dict[str, Any], hidden: int) -> None:
        super().__init__()
        self.mean, self.spread = nn.Buffer(own["mean"]), nn.Buffer(own["spread"])
        self.numbers = nn.Linear(2 * len(own["mean"]) + 1, hidden)
        self.codes = nn.ModuleList(nn.Embedding(size + 1, hidden) for size in own["categories"])
        self.ids = nn.Embedding(own["ids"], hidden) if own["ids"] else None
        self.num_known = _num_known(own)
        for table in (module for module in self.modules() if isinstance(module, nn.Embedding)):
            nn.init.normal_(table.weight, std=0.1)

    def forward(self, store: Any) -> Tensor:
        numbers = [self.mean.new_ones(len(store.n_id), 1)]
        if len(self.mean):
            missing = features(store.x.isnan())
            numbers += [(features(store.x) - self.mean) / self.spread * (1 - missing), missing]
        h: Tensor = self.numbers(torch.cat(numbers, 1))
        for column, table in enumerate(self.codes):
            h = h + table(store.x_cat[:, column] + 1)
        if self.ids is None:
            return h
        is_known = (store.n_id < self.num_known)[:, None]  # and not appended since
        return h + self.ids(store.n_id % self.ids.num_embeddings) * is_known


class _Relation(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.gate, self.message = (
            nn.Linear(AGE_STEPS, 1),
            nn.Linear(hidden + AGE_STEPS, hidden, bias=False),
        )

    def forward(self, h: Tensor, edge_index: Tensor, age: Tensor, num_dst: int) -> Tensor:
        """The gated mean of the sources, beside how many are younger than each step of age."""
        src, dst = edge_index
        steps = younger(age)
        gate = self.gate(steps).sigmoid()
        summed = h.new_zeros(num_dst, h.size(1)).index_add_(0, dst, gate * h.index_select(0, src))
        weight = h.new_full((num_dst, 1), 0.1).index_add_(0, dst, gate)
        counts = h.new_zeros(num_dst, AGE_STEPS).index_add_(0, dst, steps)
        message: Tensor = self.message(torch.cat([summed / weight, counts.log1p() / 3], 1))
        return message


class TemporalSage(nn.Module):
    def __init__(self, spec: dict[str, Any]) -> None:
        super().__init__()
        self.spec, hidden, depth = spec, spec["hidden"], range(spec["depth"])
        self.starts = nn.ModuleList(_Start(own, hidden) for own in spec["nodes"].values())
        self.roots = nn.ModuleList(nn.Linear(hidden, hidden) for _ in depth for _ in spec["nodes"])
        self.relations = nn.ModuleList(_Relation(hidden) for _ in depth for _ in spec["edges"])

    def start(self, batch: Any) -> dict[str, Tensor]:
        return {key: start(batch[key]) for key, start in zip(self.spec["nodes"], self.starts)}

    def step(
        self, depth: int, h: dict[str, Tensor], batch: Any, layer: Any, now: Tensor
    ) -> dict[str, Tensor]:
        """One layer. `now` holds the time of each seed's tree, or one time for all."""
        nodes, edges = self.spec["nodes"], self.spec["edges"]
        own = {key: h[key][: layer.num_dst[key]] for key in nodes}
        out = {key: root(own[key]) for key, root in zip(nodes, self.roots[depth * len(nodes) :])}
        for (key, time), relation in zip(edges.items(), self.relations[depth * len(edges) :]):
            src, dst = edge_index = layer.edge_index[key]
            then = asked = now[batch[key[2]].batch[dst]] if now.dim() else now.expand(len(dst))
            if time:
                then = batch[key][time][layer.edges[key]]
            elif nodes[key[0]]["time"]:
                then = batch[key[0]][nodes[key[0]]["time"]][src]
            age = age_of(asked - then, self.spec["span"])
            out[key[2]] = out[key[2]] + relation(h[key[0]], edge_index, age, len(own[key[2]]))
        is_last = depth + 1 == self.spec["depth"]
        return {key: own[key] + (rows if is_last else rows.relu()) for key, rows in out.items()}

    def forward(self, batch: Any, now: Tensor) -> dict[str, Tensor]:
        """The seeds' embeddings, by type."""
        batch = typed(batch, self.spec)
        h = self.start(batch)
        for depth, layer in enumerate(raysample.layers(batch)):
            h = self.step(depth, h, batch, layer, now)
        return h

    def saved(self, fanouts: Sequence[int]) -> dict[str, Any]:
        weights = {name: weight.cpu() for name, weight in self.state_dict().items()}
        return {"spec": self.spec, "fanouts": list(fanouts), "weights": weights}
