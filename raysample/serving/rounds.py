"""Fetching rows from the actors in rounds that each keep a link busy only briefly.

Ray sends one object after another. Behind a whole block's rows on a slow link, each of the hop
loop's small messages would wait for seconds.
"""

import time
from collections.abc import Callable, Mapping
from typing import Any

from raysample.kernels import buffers
from raysample.kernels.jit import Array
from raysample.sampling.partitions import LocalPartitions
from raysample.sampling.rows import Wanted
from raysample.store.partition import pack_values

# Both by partition, and then by a number for each question. A question's ids are places.
type Questions = Mapping[int, Mapping[int, Wanted]]
type Answers = dict[int, dict[int, dict[str, Array]]]

LEAST_BYTES, _MOST_BYTES = 4 << 20, 1 << 30  # that an actor sends in one round
_SECONDS = 1.0  # that a round should take: much longer than its messages need to go back and forth


class Rounds:
    """It learns how much fits into a round. On a fast link that is everything."""

    def __init__(self) -> None:
        self._bytes = float(LEAST_BYTES)

    def fetch(
        self, ask: Callable[..., Answers], questions: Questions, row_sizes: Mapping[int, int]
    ) -> Answers:
        """`row_sizes` lacks the questions for Python values, whose answers cannot be joined."""
        sizes = (
            sum(len(one.ids) * row_sizes.get(number, 0) for number, one in some.items())
            for some in questions.values()
        )
        total, done = max([1, *sizes]), 0
        found: Answers = {part: {number: {} for number in some} for part, some in questions.items()}
        while done < total:
            start, done, began = done, min(done + int(self._bytes), total), time.monotonic()
            rows = {
                (part, number): slice(len(one.ids) * start // total, len(one.ids) * done // total)
                if number in row_sizes
                else slice(None)
                for part, some in questions.items()
                for number, one in some.items()
                if number in row_sizes or not start
            }
            asked: dict[int, dict[int, Wanted]] = {}
            for (part, number), some_rows in rows.items():
                whole = questions[part][number]
                asked.setdefault(part, {})[number] = whole._replace(ids=whole.ids[some_rows])
            answers = ask(_read_rows, {part: (some,) for part, some in asked.items()})
            self._learn(done - start, time.monotonic() - began)
            for (part, number), some_rows in rows.items():
                if done - start == total or number not in row_sizes:
                    found[part][number] = answers[part][number]
                else:
                    count = len(questions[part][number].ids)
                    _fill(found[part][number], count, some_rows, answers[part][number])
        return found

    def _learn(self, size: int, seconds: float) -> None:
        if size >= LEAST_BYTES:  # a smaller round's time is mostly that of the call
            fitting = size * _SECONDS / max(seconds, 1e-3)
            self._bytes = min(max(fitting, LEAST_BYTES), _MOST_BYTES)


def _fill(arrays: dict[str, Array], count: int, rows: slice, answer: dict[str, Array]) -> None:
    for name, values in answer.items():
        if name not in arrays:
            arrays[name] = buffers.empty((count, *values.shape[1:]), values.dtype)
        arrays[name][rows] = values


def _read_rows(local: LocalPartitions, questions: Mapping[int, Wanted]) -> dict[int, Any]:
    """What an actor runs."""
    found: dict[int, dict[str, Array]] = {number: {} for number in questions}
    for number, one in questions.items():
        for name, packed in one.arrays.items():
            shards = local.shards(name, packed)
            values = pack_values(shards.take_arrow(one.ids)) if packed else shards.take(one.ids)
            found[number][name] = values
    return found
