"""What a sampler remembers of the candidates for negatives, since it takes a pass to learn."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

from raysample.batch.payload import Watched
from raysample.batch.tensors import as_numbers
from raysample.graph.graph import Graph
from raysample.kernels.hashes import digest
from raysample.sampling.candidates import Candidates
from raysample.store.checks import checked_weights
from raysample.store.schema import NodeType

Value = TypeVar("Value")

_KEPT = 16


def historical_share(sampling: Any) -> float:
    """Of a `NegativeSampling`. PyG's own class has none."""
    return getattr(sampling, "historical", 0)


class Rankings:
    def __init__(self) -> None:
        self._kept: dict[Any, Any] = {}
        self._tensors: dict[int, tuple[Watched, str]] = {}  # with their digests, by their identity

    def of(
        self, graph: Graph, nodes: NodeType, temporal: bool, given: Any, name: str
    ) -> Candidates:
        """`given` is the user's weights for the argument `name`, or None."""

        def rank() -> Candidates:
            weights = (
                None if given is None else checked_weights(as_numbers(given), nodes.count, name)
            )
            return Candidates.rank(
                graph.partitions, nodes, weights, temporal=temporal, is_view=graph.is_view
            )

        return self._remembered((nodes.id, temporal, self._digest(given)), rank)

    def described(self, sampling: Any) -> str:
        """A digest of a `NegativeSampling`, or of None."""
        if sampling is None:
            return digest(0, False)
        options = [sampling.amount, sampling.is_triplet()]
        if share := historical_share(sampling):
            options.append(share)
        weights = sampling.src_weight, sampling.dst_weight
        return self._remembered(
            (repr(options), *map(self._digest, weights)),
            lambda: digest(*options, *(w if w is None else as_numbers(w) for w in weights)),
        )

    def _remembered(self, key: Any, compute: Callable[[], Value]) -> Value:
        if key not in self._kept:
            if len(self._kept) >= _KEPT:
                self._kept.clear()
            self._kept[key] = compute()
        value: Value = self._kept[key]
        return value

    def _digest(self, weights: Any) -> str | None:
        """torch counts a tensor's changes, so one that has none needs no second look."""
        if weights is None:
            return None
        if (seen := self._tensors.get(id(weights))) and not seen[0].has_changed():
            return seen[1]
        values = as_numbers(weights)
        found = digest(values.dtype, values.shape, values)
        if isinstance(weights, Tensor) and not weights.is_inference():
            if len(self._tensors) >= 2:  # one for each end
                del self._tensors[next(iter(self._tensors))]
            self._tensors[id(weights)] = Watched(weights, values), found
        return found

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tensors": {}}
