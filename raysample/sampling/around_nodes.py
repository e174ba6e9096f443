"""The recipe for batches around seed nodes."""

from dataclasses import dataclass
from functools import cached_property

from raysample.kernels.computed import Computed
from raysample.kernels.hashes import digest
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.sampling import hops
from raysample.sampling.block import SEEDS, Block, Group
from raysample.sampling.options import Options, Seeds
from raysample.sampling.partitions import Partitions, read_rows
from raysample.store import times as time_keys
from raysample.store.schema import NodeType, TimeKind


@dataclass(frozen=True, eq=False)
class NodeInputs:
    node_type: NodeType
    nodes: Array | Computed  # index
    input_id: Array | None  # int64; None: the position
    times: Array | Computed | None  # int64 or float64
    given_times: Array | Computed | None  # as the user gave them, if they did

    def __len__(self) -> int:
        return len(self.nodes)

    def fields(self, positions: Ragged) -> Block:
        """What a batch says about its seeds."""
        ids = positions if self.input_id is None else positions.pick(self.input_id)
        if self.given_times is None:
            return {(SEEDS, "input_id"): ids}
        times = Ragged(self.given_times[positions.values], positions.ptr)
        return {(SEEDS, "input_id"): ids, (SEEDS, "seed_time"): times}

    @cached_property
    def identity(self) -> dict[str, str]:
        nodes = digest(self.node_type.id, self.nodes)
        return {"input_nodes": nodes, "input_time": digest(self.times)}


def own_times(partitions: Partitions, node_type: NodeType, kind: TimeKind, ids: Array) -> Array:
    return time_keys.from_keys(read_rows(partitions, f"{node_type.id}/time", ids), kind)


def as_seeds(
    keys: Array, type_id: str, nodes: Ragged, times: Array | None, disjoint: bool
) -> Seeds:
    """Each row of `nodes` is one batch's."""
    owners = {type_id: nodes.place_of_each()} if disjoint else {}
    return Seeds(keys, {type_id: nodes}, owners, None if times is None else {type_id: times})


@dataclass(frozen=True)
class NodeRecipe:
    partitions: Partitions
    options: Options
    inputs: NodeInputs

    def sample(self, group: Group, narrow: bool = False) -> Block:
        inputs, positions = self.inputs, group.inputs
        nodes = Ragged(inputs.nodes[positions.values], positions.ptr)
        times = None if inputs.times is None else inputs.times[positions.values]
        seeds = as_seeds(group.keys, inputs.node_type.id, nodes, times, self.options.disjoint)
        block = hops.sample(self.partitions, self.options, seeds._replace(room=group.room), narrow)
        return block | inputs.fields(positions)

    def identity(self) -> dict[str, str]:
        return self.inputs.identity | self.options.identity()
