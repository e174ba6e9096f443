"""A user's own recipe: how it asks the partitions for hops, and how its edges become a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from raysample.kernels import random
from raysample.kernels.hashes import digest
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, offsets
from raysample.sampling.around_nodes import NodeInputs
from raysample.sampling.block import Block, Field, Group
from raysample.sampling.draws import NO_TIMES, Query
from raysample.sampling.options import Options
from raysample.sampling.partitions import Partitions
from raysample.store import times
from raysample.store.checks import checked_count, checked_ids
from raysample.store.schema import EdgeTypeKey, Schema


class Edges(NamedTuple):
    """Edges of one type, as `Hops.ask` finds them and as a recipe returns them.

    Args:
        src: The ids of their sources.
        dst: The ids of their destinations.
        e_id: Their own ids. Without them they get -1, and attributes of zero.
        seed: For each, the position of the seed that it serves. Needed when sampling by time.
        edge_type: Needed if the graph has several.
        asked: From `Hops.ask`: for each, the position of its destination among the nodes asked for.

    Example:
        >>> raysample.Edges(src=np.array([4, 7]), dst=np.array([0, 0])).src
        array([4, 7])
    """

    src: Array
    dst: Array
    e_id: Array | None = None
    seed: Array | None = None
    edge_type: EdgeTypeKey | None = None
    asked: Array | None = None


class Hops:
    """One batch's way to the partitions. A `RecipeLoader` hands it to its recipe's `sample`.

    Attributes:
        seeds: The ids of the batch's seeds.
        rng: A NumPy generator for the recipe's own draws, seeded for this batch.

    Example:
        >>> from dataclasses import dataclass
        >>> ring = raysample.ring_graph()
        >>> @dataclass(frozen=True)
        ... class OneNeighbor:
        ...     def sample(self, hops):
        ...         return [hops.ask(hops.seeds, fanout=1)]
        >>> next(iter(raysample.RecipeLoader(ring, OneNeighbor(), [3]))).n_id
        tensor([3, 2])
    """

    def __init__(
        self, partitions: Partitions, weighted: bool, key: int, seeds: Array, latest: Array | None
    ) -> None:
        self.seeds, self.rng = seeds, np.random.default_rng(key % 2**64)
        self._partitions, self._weighted, self._latest = partitions, weighted, latest
        self._key, self._calls = key, 0

    def ask(
        self,
        nodes: ArrayLike,
        fanout: int,
        *,
        replace: bool = False,
        seed: ArrayLike | None = None,
        edge_type: EdgeTypeKey | None = None,
    ) -> Edges:
        """Draw in-edges for some nodes, with one call to each partition.

        Args:
            nodes: Their ids. A node that stands several times draws anew each time.
            fanout: How many edges each draws, or -1 for all.
            replace: Whether to draw with replacement.
            seed: For each node, the position of the seed that it serves. Needed when sampling by
                time: a node sees only that seed's past.
            edge_type: Needed if the graph has several.

        Returns:
            The edges, in the order of `nodes`.

        Example:
            >>> from dataclasses import dataclass
            >>> ring = raysample.ring_graph()
            >>> @dataclass(frozen=True)
            ... class TwoHops:
            ...     def sample(self, hops):
            ...         first = hops.ask(hops.seeds, fanout=-1)
            ...         return [first, hops.ask(first.src, fanout=-1)]
            >>> next(iter(raysample.RecipeLoader(ring, TwoHops(), [3]))).n_id
            tensor([3, 2, 1])
        """
        schema = self._partitions.schema
        table = schema.edge_type(edge_type)
        nodes = checked_ids(nodes, schema.ends(table.key)[1].count, "nodes").reshape(-1)
        owners = _checked_owners(seed, len(nodes), len(self.seeds), self._latest is not None)
        self._calls += 1
        key = np.full(len(nodes), random.make_key(self._key, self._calls))
        is_asked = np.array([other == table for other in schema.edge_types])
        query = Query(
            fanouts=is_asked * checked_count(fanout, "fanout", -1),
            nodes=Ragged(nodes.astype(schema.index_dtype), offsets(is_asked * len(nodes))),
            keys=random.fold_each(key, np.arange(len(nodes))),
            latest=NO_TIMES if self._latest is None else self._latest[owners],
            after=NO_TIMES,
            replace=bool(replace),
            last=False,
            weighted=self._weighted,
            banned=None,
            sieve=None,
        )
        ptr, src, e_id = self._partitions.draw(query)
        asked = Ragged(src, ptr).row_of_each()
        src, dst, e_id = (ids.astype(np.int64) for ids in (src, nodes[asked], e_id))
        return Edges(src, dst, e_id, None if owners is None else owners[asked], table.key, asked)


class Recipe(Protocol):
    """What `RecipeLoader` takes: a frozen dataclass of plain values or arrays, with `sample`.

    Example:
        >>> from dataclasses import dataclass
        >>> ring = raysample.ring_graph()
        >>> @dataclass(frozen=True)
        ... class Uniform:
        ...     fanout: int
        ...     def sample(self, hops):
        ...         return [hops.ask(hops.seeds, self.fanout)]
        >>> len(raysample.RecipeLoader(ring, Uniform(fanout=5), batch_size=2))
        3
    """

    def sample(self, hops: Hops) -> Sequence[Edges | Sequence[Edges]]:
        """Sample one batch, with no randomness but that of `hops`.

        Args:
            hops: The batch's seeds, and its way to the partitions.

        Returns:
            For each hop its edges or, with types, a list of them. They must end in the nodes that
            the hop before reached first; those of the first hop, in the seeds.
        """


@dataclass(frozen=True, eq=False)
class CustomRecipe:
    """Runs a user's recipe for each step of a group."""

    partitions: Partitions
    options: Options  # whether by weight; the fan-outs are a guess, for a machine's cache
    inputs: NodeInputs
    recipe: Recipe

    def sample(self, group: Group, narrow: bool = False) -> Block:
        schema, inputs, samples = self.partitions.schema, self.inputs, []
        for step, key in enumerate(group.keys.tolist()):
            positions, latest = group.inputs.row(step), None
            if inputs.times is not None:
                latest = times.visible_key(inputs.times[positions], schema, strict=False)
            seeds = inputs.nodes[positions].astype(np.int64)
            hops = Hops(self.partitions, self.options.weighted, key, seeds.copy(), latest)
            sample = _Sample(schema, inputs.node_type.id, seeds, disjoint=latest is not None)
            for edges in self.recipe.sample(hops):
                sample.add_hop([edges] if isinstance(edges, Edges) else edges)
            samples.append(sample.fields())
        dtype = schema.index_dtype if narrow else np.int64
        rows = {name: [sample[name].astype(dtype) for sample in samples] for name in samples[0]}
        return {name: Ragged.of(one) for name, one in rows.items()} | inputs.fields(group.inputs)

    def identity(self) -> dict[str, str]:
        found = {
            "recipe": digest(type(self.recipe).__name__),
            "weight_attr": digest(self.options.weighted),
        }
        for field in fields(self.recipe):  # type: ignore[arg-type]
            value = getattr(self.recipe, field.name)
            value = np.asarray(value) if hasattr(value, "__array__") else value
            found[f"recipe.{field.name}"] = digest(value)
        return found | self.inputs.identity()


def _checked_owners(seed: ArrayLike | None, count: int, seeds: int, is_timed: bool) -> Array | None:
    if seed is None and not is_timed:
        return None
    if seed is None or np.shape(seed) != (count,):
        raise ValueError(
            f"'seed' must hold {count} positions among the seeds. Sampling by time needs them, so "
            f"that each seed sees only its own past (got {seed!r:.200})"
        )
    return checked_ids(seed, seeds, "seed").astype(np.int64)


class _Sample:
    """One batch, hop by hop. A node goes by a code: its id, plus its seed's position times the
    number of nodes if each seed has a subgraph of its own."""

    def __init__(self, schema: Schema, seed_type: str, seeds: Array, disjoint: bool) -> None:
        self._schema, self._num_seeds, self._disjoint = schema, len(seeds), disjoint
        self._hops = {t.id: [np.empty(0, np.int64)] for t in schema.node_types}  # the new nodes
        self._edges: dict[str, list[Array]] = {t.id: [] for t in schema.edge_types}  # [3, edges]
        self._counts = {t.id: max(t.count, 1) for t in schema.node_types}
        self._hops[seed_type] = [self._codes(seed_type, seeds, np.arange(len(seeds)))]

    def _codes(self, type_id: str, ids: Array, owners: Array | None) -> Array:
        ids = checked_ids(ids, self._counts[type_id], "src or dst").astype(np.int64)
        owners = _checked_owners(owners, len(ids), self._num_seeds, self._disjoint)
        return (
            ids + owners * self._counts[type_id] if self._disjoint and owners is not None else ids
        )

    def add_hop(self, found: Sequence[Edges]) -> None:
        known = {id_: np.concatenate(hops) for id_, hops in self._hops.items()}
        nodes, by_type = dict(known), {id_: [np.empty((3, 0), np.int64)] for id_ in self._edges}
        for edges in found:
            table = self._schema.edge_type(edges.edge_type)
            src_type, dst_type = (end.id for end in self._schema.ends(table.key))
            _, dst = _number(known[dst_type], self._codes(dst_type, edges.dst, edges.seed))
            last_hop = len(known[dst_type]) - len(self._hops[dst_type][-1])
            if ((dst < last_hop) | (dst >= len(known[dst_type]))).any():
                raise ValueError(
                    f"The recipe's edges of hop {len(self._hops[dst_type])} must end in the nodes "
                    "that the hop before reached first; those of hop 1, in the seeds"
                )
            sources = self._codes(src_type, edges.src, edges.seed)
            nodes[src_type], src = _number(nodes[src_type], sources)
            e_id = np.full(len(src), -1) if edges.e_id is None else np.asarray(edges.e_id)
            by_type[table.id].append(np.stack([src, dst, e_id]))
        for id_, hops in self._hops.items():
            hops.append(nodes[id_][len(known[id_]) :])
        for id_, pieces in by_type.items():
            joined = np.concatenate(pieces, 1)
            self._edges[id_].append(joined[:, np.argsort(joined[1], kind="stable")])

    def fields(self) -> dict[Field, Array]:
        found = {}
        for id_, hops in self._hops.items():
            owners, found[id_, "n_id"] = np.divmod(np.concatenate(hops), self._counts[id_])
            found[id_, "num_sampled_nodes"] = np.array([len(hop) for hop in hops])
            if self._disjoint:
                found[id_, "batch"] = owners
        for id_, hops in self._edges.items():
            edges = np.concatenate([np.empty((3, 0), np.int64), *hops], 1)
            found[id_, "edge_index"], found[id_, "e_id"] = edges[:2].ravel(), edges[2]
            found[id_, "num_sampled_edges"] = np.array([len(hop.T) for hop in hops])
        return found


def _number(known: Array, codes: Array) -> tuple[Array, Array]:
    """`known` followed by the new codes in order of appearance, and each code's position there."""
    both = np.concatenate([known, codes])
    _, firsts, distinct = np.unique(both, return_index=True, return_inverse=True)
    is_listed = np.arange(len(both)) < len(known)  # also the repeats among the seeds
    is_listed[firsts] = True
    return both[is_listed], (np.cumsum(is_listed) - 1)[firsts[distinct[len(known) :]]]
