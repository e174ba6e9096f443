"""The benchmarks' graphs, as folders of NumPy files that every peer's environment can read."""

import numpy as np


def skewed_edges(rng: np.random.Generator, nodes: int, edges: int) -> tuple[np.ndarray, np.ndarray]:
    """Both directions of edges whose ends follow a heavy-tailed popularity, in random order.

    With 2.4M nodes and 60M edges the median degree is 18 and the largest about 25,000.
    """
    popularity = (np.arange(nodes) + 0.7) ** -0.5
    ids, cumulative = rng.permutation(nodes), np.cumsum(popularity / popularity.sum())
    ends = ids[np.searchsorted(cumulative, np.sort(rng.random(edges))).clip(max=nodes - 1)]
    rng.shuffle(ends)
    return ends, np.roll(ends, edges // 2)
