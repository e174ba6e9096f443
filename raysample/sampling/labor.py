"""Layer-neighbor sampling, as a recipe like any user's."""

from dataclasses import dataclass

from raysample.sampling.custom import Hops
from raysample.sampling.subgraph import Edges, Found


@dataclass(frozen=True)
class Labor:
    """LABOR-0: in each hop, all nodes draw with one random number for each source."""

    num_neighbors: tuple[dict[tuple[str, str, str], int], ...]  # for each hop, by edge type

    def sample(self, hops: Hops) -> Found:
        found: list[list[Edges]] = []
        for hop, fanouts in enumerate(self.num_neighbors):
            frontiers = {dst: hops.frontier(found, dst) for dst in {key[2] for key in fanouts}}
            found.append([])
            for key, fanout in fanouts.items():
                nodes, seed = frontiers[key[2]]
                found[-1].append(hops.ask(nodes, fanout, shared=hop, seed=seed, edge_type=key))
        return found
