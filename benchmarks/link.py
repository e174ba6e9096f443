"""This node's link in `cluster/local.sh`: its speed, and the bytes and time that batches take."""

import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

NODES, BATCH_SIZE, FANOUTS = 4, 1024, [10, 5]
RATES = {"1gbit": "1 Gbit/s", "200mbit": "200 Mbit/s"}


def limit(rate: str | None) -> None:
    """What this node sends, as `tc` writes a rate. None lifts the limit."""
    queue = ["tbf", "rate", rate, "burst", "1mb", "latency", "100ms"] if rate else ["pfifo"]
    subprocess.run(["tc", "qdisc", "replace", "dev", "eth0", "root", *queue], check=True)


def _received() -> int:
    line = next(line for line in Path("/proc/net/dev").read_text().splitlines() if "eth0:" in line)
    return int(line.partition(":")[2].split()[0])


def measure(
    sizes: Iterator[tuple[int, int]], count: int, barrier: Callable[[], Any]
) -> dict[str, float]:
    """Means over the next `count` batches, given as their nodes and edges, on all nodes at once."""
    barrier()
    start, before, nodes, edges = time.perf_counter(), _received(), 0, 0
    for _ in range(count):
        more_nodes, more_edges = next(sizes)
        nodes, edges = nodes + more_nodes, edges + more_edges
    barrier()
    totals = {"ms": 1000 * (time.perf_counter() - start), "bytes": _received() - before}
    return {
        name: total / count for name, total in (totals | {"nodes": nodes, "edges": edges}).items()
    }
