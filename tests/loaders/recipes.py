"""A user's recipe, in a module that needs no torch."""

from dataclasses import dataclass

import numpy as np

TYPES = ("user", "rates", "item"), ("item", "rev_rates", "user"), ("user", "follows", "user")


@dataclass(frozen=True)
class Neighbors:
    """Neighbor sampling around users of `typed_graph`."""

    fanouts: tuple[int, ...]
    by_time: bool = False

    def sample(self, hops):
        new = {("user", node, at * self.by_time) for at, node in enumerate(hops.seeds.tolist())}
        known, found = set(new), []
        for fanout in self.fanouts:
            found.append([self.ask(hops, new, key, fanout) for key in TYPES])
            new = {
                (edges.edge_type[0], *pair)
                for edges in found[-1]
                for pair in zip(edges.src.tolist(), edges.seed.tolist())
            } - known
            known |= new
        return found

    def ask(self, hops, frontier, key, fanout):
        rows = [node[1:] for node in sorted(frontier) if node[0] == key[2]]
        nodes, seeds = np.array(rows, np.int64).reshape(-1, 2).T
        return hops.ask(nodes, fanout, seed=seeds, edge_type=key)
