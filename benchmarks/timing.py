"""How every batch is timed, in our environment and in the peers'."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
ROUNDS, SECONDS, BURST = 3, 0.4, 2


def endless(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from loader


def per_batch(
    batches: Iterator[Any],
    size: Callable[[Any], tuple[int, int]],
    seconds: float = SECONDS,
    burst: int = BURST,
) -> dict[str, float]:
    """The median of some rounds, after the first batch and one round of warm-up. The consumer does
    nothing, so no prefetched batch is left by then. A round takes whole bursts of batches."""
    nodes, edges = size(next(batches))
    rounds = []
    for _ in range(ROUNDS + 1):
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds or count % burst:
            next(batches)
            count += 1
        rounds.append(1000 * elapsed / count)
    return {"ms": statistics.median(rounds[1:]), "nodes": nodes, "edges": edges}


def run(environment: str | None, module: str, *args: Any) -> Any:
    """The JSON on the last line of a module's output, in a peer's environment or in ours."""
    python = ROOT / ".peers" / environment / "bin/python" if environment else sys.executable
    command = [str(python), "-W", "ignore", "-m", f"benchmarks.{module}", *map(str, args)]
    return json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1])
