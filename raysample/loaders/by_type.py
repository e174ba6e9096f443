"""A loader's inputs by type, and the arguments that go with each type's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysample.kernels.computed import Computed
from raysample.kernels.jit import Array
from raysample.sampling.block import SEEDS, seeds_id
from raysample.store.schema import Schema


@dataclass(frozen=True)
class InputsByType:
    """Its dicts go by `seeds_id`. Inputs of one type that were not given by type have `SEEDS`."""

    argument: str  # what the loader calls them
    keys: dict[str, Any]  # the types
    inputs: dict[str, Any]  # as the user gave them
    full_key: Callable[[Any], Any]  # from whatever names a type

    @classmethod
    def one(
        cls, argument: str, key: Any, inputs: Any, full_key: Callable[[Any], Any]
    ) -> "InputsByType":
        return cls(argument, {SEEDS: full_key(key)}, {SEEDS: inputs}, full_key)

    @classmethod
    def several(
        cls,
        argument: str,
        schema: Schema,
        given: list[tuple[Any, Any]],
        full_key: Callable[[Any], Any],
    ) -> "InputsByType":
        """From (type, inputs) pairs."""
        if not schema.heterogeneous:
            raise ValueError(f"'{argument}' is by type, but the graph has no types")
        keys = [_full_key(full_key, key, argument) for key, _ in given]
        ids = list(map(seeds_id, keys))
        if not keys or len(set(ids)) < len(ids):
            raise ValueError(f"'{argument}' must name some types, each once (got {keys})")
        return cls(argument, dict(zip(ids, keys)), {i: g[1] for i, g in zip(ids, given)}, full_key)

    def spread(self, value: Any, name: str) -> dict[str, Any]:
        """Each type's part of another argument: a dict by type, or one name or time for all."""
        if not isinstance(value, Mapping):
            if len(self.keys) > 1 and (isinstance(value, list | tuple) or np.ndim(value)):
                raise ValueError(
                    f"'{name}' must be a dict by type, since '{self.argument}' has several "
                    f"(got {value!r:.200})"
                )
            return dict.fromkeys(self.keys, value)
        named = {_full_key(self.full_key, key, name): own for key, own in value.items()}
        if others := [key for key in named if key not in self.keys.values()]:
            raise ValueError(f"'{name}' names {others[0]!r}, which '{self.argument}' does not")
        return {id_: named.get(key) for id_, key in self.keys.items()}

    def check_times(self, times: Mapping[str, Array | Computed | None], name: str) -> None:
        """A batch is sampled by time or not, as a whole. `name` is the argument for the times."""
        lacking = [self.keys[id_] for id_, stamps in times.items() if stamps is None]
        if 0 < len(lacking) < len(times):
            raise ValueError(
                f"The inputs of type {lacking[0]!r} have no times, but others in "
                f"'{self.argument}' do. Give them some in '{name}', or pass time_attr=False."
            )
        none = np.empty(0, np.int64)
        if len({stamps[none].dtype for stamps in times.values() if stamps is not None}) > 1:
            raise ValueError(
                f"The times of the inputs are integers for some types and floats for others. Give "
                f"'{name}' in one kind, that of the graph's times."
            )


def _full_key(full_key: Callable[[Any], Any], key: Any, name: str) -> Any:
    try:
        return full_key(key)
    except ValueError as error:
        raise ValueError(f"'{name}' names a type that the graph lacks. {error}") from None
