"""What the loaders are timed on."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

_TIME, _WEIGHT = {"time_attr": "edge_time"}, {"weight_attr": "edge_weight"}
_TRIPLETS = _TIME | {"neg_sampling": {"mode": "triplet", "amount": 4}}
_BINARY = {"neg_sampling": {"mode": "binary"}}


@dataclass(frozen=True)
class Case:
    feature: str
    graph: str
    batch_size: int
    fanouts: tuple[int, ...]
    options: dict[str, Any] = field(default_factory=dict)
    targets: dict[str, float] = field(default_factory=dict)  # by interface, if not the usual

    @property
    def name(self) -> str:
        graph = "" if self.graph.startswith(("large", "types")) else f" on {self.graph}"
        return f"{self.feature}{graph}, {self.batch_size} x {list(self.fanouts)}"

    @property
    def peers(self) -> list[str]:
        """The modules in `peers` that can do this work."""
        if self.feature == "LABOR":
            return ["graphbolt"]
        is_plain = self.feature in ("uniform", "replace", "weighted")
        return ["pyg", "graphbolt"] if is_plain else ["pyg"]

    @property
    def attrs(self) -> list[str]:
        """What batches carry, on both sides."""
        return [
            "x",
            *(self.options[key] for key in ("time_attr", "weight_attr") if key in self.options),
        ]


def _both(
    feature: str, options: dict[str, Any], graph: str = "large", **large: float
) -> list[Case]:
    """Large batches with their targets, and small ones."""
    return [
        Case(feature, graph, 1024, (15, 10, 5), options, large),
        Case(feature, graph, 128, (10, 5), options),
    ]


LARGE = Case("uniform", "large", 1024, (15, 10, 5), {}, {"sampler": 12, "process": 7, "ray": 5})
SMALL = Case("uniform", "large", 128, (10, 5), {}, {"sampler": 5, "process": 5, "ray": 4})
CASES = [
    LARGE,
    SMALL,
    *_both("replace", {"replace": True}),
    *_both("disjoint", {"disjoint": True}),
    *_both("bidirectional", {"subgraph_type": "bidirectional"}),
    Case("induced", "large", 1024, (10, 5), {"subgraph_type": "induced"}),
    Case("induced", "large", 128, (10, 5), {"subgraph_type": "induced"}),
    *_both("padded", {"pad": True}),
    *_both("weighted", _WEIGHT, sampler=20),
    *_both("temporal", _TIME, sampler=10),
    *_both("last", _TIME | {"temporal_strategy": "last"}),
    Case("links", "large", 1024, (10, 5), _TRIPLETS),
    Case("links", "large", 128, (10, 5), _BINARY),
    *_both("LABOR", {}),
    replace(LARGE, graph="communities"),
    replace(SMALL, graph="communities"),
    Case("weighted", "communities", 1024, (15, 10, 5), _WEIGHT, {"sampler": 20}),
    Case("temporal", "communities", 1024, (15, 10, 5), _TIME, {"sampler": 10}),
    Case("4 edge types", "types4", 1024, (8, 5, 3)),
    Case("4 edge types", "types4", 128, (5, 3)),
    Case("40 edge types", "types40", 1024, (2, 1, 1)),
    Case("40 edge types", "types40", 128, (1, 1)),
    Case("uniform", "cora", 128, (10, 5), {}, {"sampler": 2, "process": 0, "ray": 0}),
    Case("uniform", "github", 1024, (15, 10, 5)),
    Case("links", "messages", 256, (10, 5), _TRIPLETS),
    Case("uniform", "hub", 1024, (15, 10, 5)),
    Case("weighted", "hub", 128, (10,), _WEIGHT),
    Case("links", "hub", 256, (10, 5), _TRIPLETS),
    Case("uniform", "wide", 1024, (10, 5)),
    Case("uniform", "even", 4096, (25, 10)),
    Case("temporal", "even", 32, (20, 20), _TIME),
    Case("uniform", "wordnet", 512, (5, 5, 5, 5)),
    Case("links", "wordnet", 2000, (20, 10), _BINARY),
    # Nothing is tuned on these graphs and sizes.
    Case("uniform", "ring", 3000, (8, 8, 4)),
    Case("links", "ring", 600, (12, 6), _BINARY),
    Case("weighted", "codex", 200, (20, 5), _WEIGHT),
    Case("links", "codex", 700, (8, 4), _TRIPLETS),
]


def chosen(pattern: str, graph: str | None = None) -> list[Case]:
    return [case for case in CASES if re.search(pattern, case.name) and graph in (None, case.graph)]
