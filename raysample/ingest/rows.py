"""Rows on their way in, and what becomes of the bad ones."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from raysample.kernels.jit import Array
from raysample.store.schema import Remark


class InputError(ValueError):
    """An input cannot be read as it was described. For a bad row, it gives the file and value.

    Examples:
        >>> raysample.build_graph("graph")
        Traceback (most recent call last):
        raysample.ingest.rows.InputError: Give one of --edges, --triples and --config (got none)
    """


def shown(value: Any) -> str:
    """A user's value, short enough for a message."""
    text = repr(value if isinstance(value, list | int | float) else str(value))
    return text if len(text) <= 80 else f"{text[:77]}..."


def merged(remarks: Iterable[Remark]) -> tuple[Remark, ...]:
    """One remark of each kind, with its total count and first example."""
    kinds: dict[str, Remark] = {}
    for remark in remarks:
        seen = kinds.get(remark.text)
        kinds[remark.text] = replace(seen, count=seen.count + remark.count) if seen else remark
    return tuple(kinds.values())


@dataclass(frozen=True)
class Style:
    """How a text file writes its values."""

    delimiter: str
    decimal: str | None = None  # None if nothing in the file tells
    quotes_words: bool = False  # as R does, so that a bare NA is no word


@dataclass
class Rows:
    """A run of rows from one file. Each that is rejected is an error, or skipped and counted."""

    place: str  # what a row's number follows in messages, such as "edges.csv, line"
    numbers: Array
    columns: dict[str, pa.Array]
    skip_bad: bool
    style: Style | None = None  # of a text file, in which strings may stand for numbers
    remarks: list[Remark] = field(default_factory=list)
    with_point_zero: set[str] = field(default_factory=set)  # columns whose `7.0` was read as 7

    def __post_init__(self) -> None:
        self.good = np.ones(len(self.numbers), np.bool_)

    def reject(self, bad: Any, problem: str, values: pa.Array | None = None, fix: str = "") -> None:
        """`fix` is how such rows can be read, if they are good but for a setting or a spelling."""
        bad = np.asarray(bad) & self.good
        if not bad.any():
            return
        at = int(bad.argmax())
        where, value = f"{self.place} {self.numbers[at]}", values and values[at].as_py()
        found = "" if value is None else f" (found {shown(value)})"
        if not self.skip_bad:
            if not fix and 2 * bad.sum() < len(bad):  # if most are bad, they are being misread
                fix = "--skip-bad-rows leaves such rows out."
            raise InputError(f"{where}: {problem}{found}. {fix}".strip())
        self.remarks.append(Remark(problem, int(bad.sum()), where + found, skipped=True))
        self.good &= ~bad

    def note(self, numbers: Any, text: str, example: str = "") -> None:
        """Tell the user about rows that are no error."""
        if len(numbers):
            where = f"{self.place} {numbers[0]} {example}".strip()
            self.remarks.append(Remark(text, len(numbers), where))
