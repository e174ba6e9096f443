"""Bringing a later graph's features into the form that a model was trained on.

A build from tables notes what each column of `x` and each code of `x_cat` means. Those of another
build are matched by that.
"""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


def feature_names(graph: Any) -> dict[str, list[Any]]:
    """The columns' names, followed for codes by each column's words. Saved models hold this."""
    return {
        f"{name} of {table.key}": [*column.names, *map(list, column.labels)]
        for table in graph.schema.node_types
        for name, column in table.columns.items()
        if name in ("x", "x_cat") and column.names
    }


@dataclass(frozen=True)
class Match:
    """For each of a model's columns, the graph's; and for codes, the model's for each of those."""

    columns: list[int]  # -1: a list's item that no node of the graph has
    codes: list[list[int]]  # -1: a word that the model has not seen

    def keeps_meanings(self) -> bool:
        """Whether the graph only has further words, after those of the model."""
        in_place = (code in (-1, at) for codes in self.codes for at, code in enumerate(codes))
        return self.columns == list(range(len(self.columns))) and all(in_place)

    def __call__(self, rows: Tensor) -> Tensor:
        rows = torch.nn.functional.pad(rows, (0, 1))[:, self.columns]
        for column, codes in enumerate(self.codes):
            rows[:, column] = torch.tensor([*codes, -1], device=rows.device)[rows[:, column]]
        return rows


@dataclass(frozen=True)
class Matches:
    """A transform for a loader."""

    by_feature: dict[tuple[str, str], Match]  # by node type and attribute

    @classmethod
    def of(cls, trained_on: dict[str, list[Any]], graph: Any) -> Matches:
        found = {}
        for what, names in feature_names(graph).items():
            name, node_type = what.split(" of ", 1)
            if trained_on.get(what, names) != names:
                lists = _list_columns(graph, node_type)
                found[node_type, name] = _match(trained_on[what], names, lists, what)
        return cls(found)

    def __call__(self, batch: Any) -> Any:
        for (node_type, name), match in self.by_feature.items():
            store = batch[node_type] if hasattr(batch, "node_types") else batch
            if name in store:
                store[name] = match(store[name])
        return batch


def _list_columns(graph: Any, node_type: str) -> list[str]:
    id_ = graph.schema.node_type(node_type).id
    origins = (origin for origin in graph.schema.origins if origin.table == id_)
    return [name for origin in origins for name in origin.columns.get("lists", ())]


def _plain(name: str) -> str:
    """An `.npy` file may have another name each day. A list's items keep their letter case."""
    column, mark, item = re.sub(r"(?i).*\.npy\[", "[", name).partition("=")
    return column.casefold() + mark + item


def _match(trained_on: list[Any], given: list[Any], lists: list[str], what: str) -> Match:
    names = [one for one in given if isinstance(one, str)]
    words = [one for one in given if isinstance(one, list)]
    places = {_plain(name): at for at, name in enumerate(names)}
    prefixes, columns = tuple(_plain(f"{name}=") for name in lists), []
    for name in (one for one in trained_on if isinstance(one, str)):
        if _plain(name) not in places and (words or not _plain(name).startswith(prefixes)):
            raise ValueError(f"The model was trained on {name!r} in {what}, which this graph lacks")
        columns.append(places.get(_plain(name), -1))
    codes = []
    for column, known in zip(columns, (one for one in trained_on if isinstance(one, list))):
        numbers = {word: code for code, word in enumerate(known)}
        codes.append([numbers.get(word, -1) for word in words[column]])
    return Match(columns, codes)
