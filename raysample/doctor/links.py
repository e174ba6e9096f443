"""How fast Ray moves arrays between the cluster's nodes.

The nodes form a ring, in which each fetches from the one before. So a cluster of any size takes
the same few seconds, and each node sends and receives once.
"""

import time
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import ray

from raysample.doctor.findings import Finding, explain
from raysample.serving import nodes

_WARM_UP_BYTES, _BYTES = 1 << 18, 1 << 24  # Ray would inline a smaller object
_SECONDS = 6
_SLOW_MBITS = 300  # so that a link of 1 Gbit/s passes, even between busy nodes
_SLOW_ADVICE = (
    "Remote rows may hold training up. Run `raysample repartition`, with --compress x=int8 if the "
    "model allows, and serve with a larger cache_bytes."
)
_CUT_ADVICE = "Open Ray's ports between all nodes, the object manager's among them."

type Arrays = list[ray.ObjectRef]


def _offer() -> Arrays:
    """Random bytes, which no tunnel can compress."""
    generator = np.random.default_rng(0)
    return [
        ray.put(generator.integers(256, size=n, dtype=np.uint8)) for n in (_WARM_UP_BYTES, _BYTES)
    ]


def _fetch(offers: Mapping[str, Arrays]) -> float:
    """Returns Mbit/s."""
    warm_up, timed = offers[ray.get_runtime_context().get_node_id()]
    ray.get(warm_up)
    began = time.perf_counter()
    ray.get(timed)
    return 8 * _BYTES / 1e6 / (time.perf_counter() - began)


def check_links(names: Mapping[str, str]) -> Iterator[Finding]:
    """Among the nodes that `names` has, by id."""
    if len(ids := list(names)) < 2:
        return
    made = nodes.ask_each(ids, _offer, _SECONDS)
    senders = dict(zip(ids, ids[-1:] + ids[:-1]))
    offers = {node: one for node in ids if not isinstance(one := made[senders[node]], Exception)}
    rates = nodes.ask_each(offers, partial(_fetch, offers), _SECONDS)
    for node, sender in senders.items():
        rate, origin = rates.get(node, made[sender]), f"from {names[sender]}"
        if not isinstance(rate, float):
            detail = f"{_BYTES >> 20} MiB {origin} did not arrive: {explain(rate)}"  # type: ignore[arg-type]
            yield Finding("link", "failed", detail, _CUT_ADVICE, names[node])
        elif rate < _SLOW_MBITS:
            yield Finding(
                "link", "warning", f"{rate:,.0f} Mbit/s {origin}", _SLOW_ADVICE, names[node]
            )
        else:
            yield Finding("link", "ok", f"{rate:,.0f} Mbit/s {origin}", node=names[node])
