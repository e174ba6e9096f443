"""The recipe for batches around seed nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from raysample.kernels.computed import Computed
from raysample.kernels.hashes import digest
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, offsets
from raysample.sampling import hops
from raysample.sampling.block import SEEDS, Block, Group, joint_identity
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

    def fields(self, positions: Ragged, id_: str = SEEDS) -> Block:
        """What a batch says about its seeds."""
        ids = positions if self.input_id is None else positions.pick(self.input_id)
        if self.given_times is None:
            return {(id_, "input_id"): ids}
        times = Ragged(self.given_times[positions.values], positions.ptr)
        return {(id_, "input_id"): ids, (id_, "seed_time"): times}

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


def split_by_type(positions: Ragged, counts: Sequence[int]) -> list[Ragged]:
    """Each type's share of each step, as positions among its own inputs. A loader's inputs are
    `counts` of one type after another."""
    if len(counts) == 1:
        return [positions]
    shares = []
    for start, stop in pairwise(offsets(counts)):
        is_its = (positions.values >= start) & (positions.values < stop)
        shares.append(Ragged(positions.values[is_its] - start, offsets(is_its)[positions.ptr]))
    return shares


def places_in_steps(shares: Sequence[Ragged]) -> list[Array]:
    """Beside each type's inputs, their places in their steps, where the types come in turn."""
    places, taken = [shares[0].place_of_each()], shares[0].sizes
    for share in shares[1:]:
        places.append(share.place_of_each() + taken.repeat(sizes := share.sizes))
        taken = taken + sizes
    return places


@dataclass(frozen=True)
class NodeRecipe:
    partitions: Partitions
    options: Options
    inputs: dict[str, NodeInputs]  # by `seeds_id`, or one under `SEEDS`. All or none have times.

    def sample(self, group: Group, narrow: bool = False) -> Block:
        shares = split_by_type(group.inputs, [len(inputs) for inputs in self.inputs.values()])
        nodes, times, fields = {}, {}, Block()
        for (id_, inputs), positions in zip(self.inputs.items(), shares):
            nodes[inputs.node_type.id] = Ragged(inputs.nodes[positions.values], positions.ptr)
            if inputs.times is not None:
                times[inputs.node_type.id] = inputs.times[positions.values]
            fields |= inputs.fields(positions, id_)
        owners = dict(zip(nodes, places_in_steps(shares))) if self.options.disjoint else {}
        seeds = Seeds(group.keys, nodes, owners, times or None, room=group.room)
        return hops.sample(self.partitions, self.options, seeds, narrow) | fields

    def identity(self) -> dict[str, str]:
        inputs = joint_identity({id_: one.identity for id_, one in self.inputs.items()})
        return inputs | self.options.identity()
