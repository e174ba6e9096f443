"""What the loaders are timed on."""

import re
from dataclasses import dataclass, field
from typing import Any

_TIME, _WEIGHT = {"time_attr": "edge_time"}, {"weight_attr": "edge_weight"}
_TRIPLETS = _TIME | {"neg_sampling": {"mode": "triplet", "amount": 4}}


@dataclass(frozen=True)
class Case:
    feature: str
    graph: str
    batch_size: int
    fanouts: tuple[int, ...]
    options: dict[str, Any] = field(default_factory=dict)
    targets: dict[str, float] = field(default_factory=dict)  # by interface

    @property
    def name(self) -> str:
        graph = "" if self.graph.startswith(("large", "types")) else f" on {self.graph}"
        return f"{self.feature}{graph}, {self.batch_size} x {list(self.fanouts)}"

    @property
    def attrs(self) -> list[str]:
        """What batches carry, on both sides."""
        return [
            "x",
            *(self.options[key] for key in ("time_attr", "weight_attr") if key in self.options),
        ]


def _both(feature: str, options: dict[str, Any], target: float = 0) -> list[Case]:
    targets = {"sampler": target} if target else {}
    return [
        Case(feature, "large", 1024, (15, 10, 5), options, targets),
        Case(feature, "large", 128, (10, 5), options),
    ]


LARGE = Case("uniform", "large", 1024, (15, 10, 5), {}, {"sampler": 6, "process": 5, "ray": 3})
CASES = [
    LARGE,
    Case("uniform", "large", 128, (10, 5), {}, {"sampler": 4, "process": 2, "ray": 1.5}),
    *_both("replace", {"replace": True}),
    *_both("disjoint", {"disjoint": True}, 5),
    *_both("bidirectional", {"subgraph_type": "bidirectional"}),
    Case("induced", "large", 1024, (10, 5), {"subgraph_type": "induced"}),
    Case("induced", "large", 128, (10, 5), {"subgraph_type": "induced"}),
    *_both("padded", {"pad": True}),
    *_both("weighted", _WEIGHT, 12),
    *_both("temporal", _TIME, 5),
    *_both("last", _TIME | {"temporal_strategy": "last"}),
    Case("links", "large", 1024, (10, 5), _TRIPLETS, {"process": 4, "ray": 2.5}),
    Case("links", "large", 128, (10, 5), {"neg_sampling": {"mode": "binary"}}),
    Case("4 edge types", "types4", 1024, (8, 5, 3), {}, {"sampler": 5}),
    Case("4 edge types", "types4", 128, (5, 3)),
    Case("40 edge types", "types40", 1024, (2, 1, 1), {}, {"sampler": 5}),
    Case("40 edge types", "types40", 128, (1, 1)),
    Case("uniform", "cora", 128, (10, 5)),
    Case("uniform", "github", 1024, (15, 10, 5)),
    Case("links", "messages", 256, (10, 5), _TRIPLETS),
    Case("uniform", "hub", 1024, (15, 10, 5)),
    Case("weighted", "hub", 128, (10,), _WEIGHT),
    Case("links", "hub", 256, (10, 5), _TRIPLETS),
    Case("uniform", "wide", 1024, (10, 5)),
]


def chosen(pattern: str, graph: str | None = None) -> list[Case]:
    return [case for case in CASES if re.search(pattern, case.name) and graph in (None, case.graph)]
