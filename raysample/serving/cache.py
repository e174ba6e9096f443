"""Each machine's one cache of remote node attributes.

An actor keeps it, so all processes there share it. It ends with the process that started it, or
with the last loader that uses it.
"""

from collections.abc import Sequence

import ray
from ray.actor import ActorHandle
from ray.exceptions import ObjectLostError, RayActorError
from ray.util.metrics import Counter

from raysample.serving import calls, cluster, nodes
from raysample.serving.shelves import Held, Offer, Request, Shelves

_DEFAULT_SHARE = 0.25  # of the size of the node's object store
_ANSWER_SECONDS = 20  # which allow for its start


@ray.remote(num_cpus=0)
class _Keeper:
    def __init__(self, budget: int, graph: str) -> None:
        self._shelves, tags = Shelves(budget), {"graph": graph}
        self._hits, self._misses = (
            Counter(f"raysample_cache_{what}", text, tuple(tags)).set_default_tags(tags)
            for what, text in (
                ("hits", "Rows that a cache held"),
                ("misses", "Rows that it lacked"),
            )
        )

    def look_up(self, requests: Sequence[Request]) -> list[Held | None]:
        found = self._shelves.look_up(requests)
        hits = sum(len(held.positions) for held in found if held)
        misses = sum(len(request.places) for request in requests) - hits
        for counter, count in (self._hits, hits), (self._misses, misses):
            if count:
                counter.inc(count)
        return found

    def admit(self, offers: Sequence[Offer]) -> None:
        self._shelves.admit(offers)


class Cache:
    """A handle on this machine's cache for the actors that `identity` names."""

    def __init__(self, identity: str, budget: int | None, graph: str) -> None:
        self._identity, self._budget, self._graph = identity, budget, graph
        self._keeper: ActorHandle | None = None
        self._overdue: ray.ObjectRef | None = None

    def keeper(self) -> ActorHandle:
        """It is started if the machine has none."""
        cluster.require()
        if self._keeper is None:
            node, budget = ray.get_runtime_context().get_node_id(), self._budget
            if budget is None:
                budget = int(cluster.node_resources()["object_store_memory"] * _DEFAULT_SHARE)
            self._keeper = _Keeper.options(  # type: ignore[attr-defined]
                name=f"raysample-cache/{self._identity}/{node}",
                get_if_exists=True,
                scheduling_strategy=nodes.on(node),
            ).remote(budget, self._graph)
        return self._keeper

    def look_up(self, requests: Sequence[Request]) -> list[Held | None]:
        """While the keeper owes an answer that was given up on, nothing is held."""
        nothing: list[Held | None] = [None] * len(requests)
        if self._overdue is not None and not calls.is_ready(self._overdue):
            return nothing
        self._overdue, answer = None, self.keeper().look_up.remote(requests)
        if not calls.wait(answer, _ANSWER_SECONDS):
            self._overdue = answer
            return nothing
        try:
            return list(ray.get(answer))
        except RayActorError, ObjectLostError:  # the next call starts another
            self._keeper = None
            return nothing

    def admit(self, offers: Sequence[Offer]) -> None:
        self.keeper().admit.remote(offers)
