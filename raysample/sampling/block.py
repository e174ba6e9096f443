"""What goes into a recipe, and what comes out."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol, TypeAlias

from raysample.kernels.hashes import digest
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.store.capacity import MEMORY

Field: TypeAlias = tuple[str, str]  # a table's id, and PyG's name for something that it holds

# The samples of a group: for each field, one row for each step. A matrix is flattened, so a row of
# `edge_index` holds the sources and then the destinations.
Block: TypeAlias = dict[Field, Ragged]

SEEDS = "seeds"  # stands for a table's id beside the fields that describe the seeds


def seeds_id(key: str | tuple[str, str, str]) -> str:
    """What stands for `SEEDS` beside one type's fields, if the inputs were given by type."""
    return f"{SEEDS}/{key if isinstance(key, str) else '__'.join(key)}"


def joint_identity(by_id: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """From each type's identity, by its `seeds_id`; or from the only one, under `SEEDS`."""
    if SEEDS in by_id:
        return dict(by_id[SEEDS])
    names = dict.fromkeys(name for identity in by_id.values() for name in identity)
    return {name: digest([(id_, one.get(name)) for id_, one in by_id.items()]) for name in names}


class Group(NamedTuple):
    """Some steps that are sampled together, which spreads the cost of Python and of calls."""

    inputs: Ragged  # int64: each step's positions among the loader's inputs
    keys: Array  # int64 [steps]: from which all of a step's random numbers follow
    epochs: Array  # int64 [steps]: for the recipes whose randomness is not a step's alone
    room: int = MEMORY  # a recipe that would take more bytes raises a `TooLargeError`


class GroupRecipe(Protocol):
    """A recipe as the runners see it: a frozen, picklable value that turns inputs into samples."""

    def sample(self, group: Group, narrow: bool = False) -> Block:
        """Ids are int64 or, if `narrow`, as small as the graph's own, to travel."""

    def identity(self) -> dict[str, str]:
        """A digest of each field that shapes the samples, under the name that users know it by."""
