"""Where a loader's time and bytes go."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from raysample.sampling.attributes import Fetched

STAGES = ("sample", "fetch", "assemble")
_NEGLIGIBLE_WAIT = 0.1  # of the time from the first batch's request to the last one's delivery


class Stats:
    def __init__(self) -> None:
        self._totals: Counter[str] = Counter()
        self._lock = threading.Lock()

    def add(self, **amounts: Any) -> None:
        with self._lock:
            self._totals.update(amounts)

    @contextlib.contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.add(**{stage: time.perf_counter() - start})

    def count_rows(self, fetched: Sequence[Fetched]) -> None:
        for one in fetched:
            rows, size = one.rows, one.stored_size
            self.add(hits=rows.cached, misses=rows.remote, remote=rows.remote * size)
            self.add(cache=rows.cached * size, local=rows.local * size)

    def report(self) -> dict[str, Any]:
        totals = self._totals
        seconds = {stage: totals[stage] for stage in STAGES}
        is_starved = totals["wait"] > _NEGLIGIBLE_WAIT * (totals["wait"] + totals["trainer"])
        return {
            "batches": totals["batches"],
            "wait_seconds": totals["wait"],
            "trainer_seconds": totals["trainer"],
            "stage_seconds": seconds,
            "bytes": {source: totals[source] for source in ("local", "cache", "remote")},
            "cache_hits": totals["hits"],
            "cache_misses": totals["misses"],
            "limited_by": max(seconds, key=seconds.__getitem__) if is_starved else "trainer",
        }
