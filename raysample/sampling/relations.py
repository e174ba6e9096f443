"""Comparing the relations of triples, some of which may be each other's inverse."""

from typing import TypeAlias

import numpy as np

from raysample.kernels.jit import Array

Inverses: TypeAlias = tuple[tuple[int, int], ...]  # pairs of relations


def merged(relations: Array, inverses: Inverses) -> Array:
    """With one number for each relation and its inverses, so that they compare equal."""
    if not inverses:
        return relations
    linked = np.unique(inverses)
    numbers = linked.copy()
    for first, second in np.searchsorted(linked, inverses):
        numbers[numbers == numbers[second]] = numbers[first]
    places = np.searchsorted(linked, relations).clip(max=len(linked) - 1)
    return np.where(linked[places] == relations, numbers[places], relations)
