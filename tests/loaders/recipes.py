"""A user's recipe, in a module that needs no torch."""

from dataclasses import dataclass

TYPES = ("user", "rates", "item"), ("item", "rev_rates", "user"), ("user", "follows", "user")


@dataclass(frozen=True)
class Neighbors:
    """Neighbor sampling around users of `typed_graph`."""

    fanouts: tuple[int, ...]

    def sample(self, hops):
        found = []
        for fanout in self.fanouts:
            frontiers = {key: hops.frontier(found, key[2]) for key in TYPES}
            found.append(
                [
                    hops.ask(nodes, fanout, seed=seed, edge_type=key)
                    for key, (nodes, seed) in frontiers.items()
                ]
            )
        return found
