"""A user's own recipe, and how it asks the partitions for hops."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from raysample.kernels import random
from raysample.kernels.hashes import digest
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, offsets
from raysample.sampling.around_nodes import NodeInputs
from raysample.sampling.block import Block, Group
from raysample.sampling.draws import NO_TIMES, Query
from raysample.sampling.partitions import Partitions
from raysample.sampling.subgraph import Edges, Found, Subgraph, checked_owners
from raysample.store import times
from raysample.store.capacity import TooLargeError
from raysample.store.checks import checked_count, checked_ids
from raysample.store.schema import EdgeTypeKey, NodeType


class Hops:
    """One batch's way to the partitions. A `RecipeLoader` hands it to its recipe's `sample`.

    Args:
        partitions: The graph's, local or served.
        weighted: Whether draws go by the edges' weights.
        key: From which all of the batch's random numbers follow.
        seed_type: The type of the seeds.
        seeds: Their ids.
        latest: For each, the latest time that it may see; None to sample without times.

    Attributes:
        seeds: The ids of the batch's seeds. Without times, each stands once.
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
        self,
        partitions: Partitions,
        weighted: bool,
        key: int,
        seed_type: NodeType,
        seeds: Array,
        latest: Array | None,
    ) -> None:
        if latest is None:
            seeds = seeds[np.sort(np.unique(seeds, return_index=True)[1])]
        self.seeds, self.rng = seeds.copy(), np.random.default_rng(key % 2**64)
        self._partitions, self._weighted, self._latest = partitions, weighted, latest
        self._key, self._seed_type, self._seeds = key, seed_type, seeds
        self._answers: list[Edges] = []

    def frontier(self, found: Found, node_type: str | None = None) -> tuple[Array, Array | None]:
        """Tell which nodes the next hop's edges may end in.

        Args:
            found: The hops so far, as `sample` returns them.
            node_type: By default, that of the seeds.

        Returns:
            The ids of the nodes that the last hop reached first or, before any, of the seeds. And
            when sampling by time, the position of the seed that each serves, or else None.

        Example:
            >>> from dataclasses import dataclass
            >>> ring = raysample.ring_graph()
            >>> @dataclass(frozen=True)
            ... class TwoHops:
            ...     def sample(self, hops):
            ...         found = []
            ...         for _ in range(2):
            ...             nodes, seed = hops.frontier(found)
            ...             found.append(hops.ask(nodes, fanout=-1, seed=seed))
            ...         return found
            >>> next(iter(raysample.RecipeLoader(ring, TwoHops(), [3]))).n_id
            tensor([3, 2, 1])
        """
        schema, is_timed = self._partitions.schema, self._latest is not None
        table = self._seed_type if node_type is None else schema.node_type(node_type)
        ids, owners = Subgraph(schema, self._seed_type, self._seeds, is_timed, found).frontier(
            table
        )
        return ids, owners if is_timed else None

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
            ... class ThreeDraws:
            ...     def sample(self, hops):
            ...         return [hops.ask(hops.seeds, fanout=3, replace=True)]
            >>> next(iter(raysample.RecipeLoader(ring, ThreeDraws(), [3]))).edge_index
            tensor([[1, 1, 1],
                    [0, 0, 0]])
        """
        schema = self._partitions.schema
        table = schema.edge_type(edge_type)
        nodes = checked_ids(nodes, schema.ends(table.key)[1].count, "nodes").reshape(-1)
        owners = None
        if seed is not None or self._latest is not None:
            owners = checked_owners(seed, len(nodes), len(self._seeds))
        key = np.full(len(nodes), random.make_key(self._key, len(self._answers) + 1))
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
        edges = Edges(src, dst, e_id, None if owners is None else owners[asked], table.key, asked)
        self._answers.append(edges)
        return edges

    def check_past(self, found: Found) -> None:
        """A seed's subgraph may hold only what the partitions have shown to that seed."""
        schema, count = self._partitions.schema, len(self._seeds)
        shown: dict[str, list[Array]] = {table.id: [np.empty(0, int)] for table in schema.tables}
        shown[self._seed_type.id].append(self._seeds * count + np.arange(count))

        def contents(edges: Edges) -> dict[str, Array]:
            """By table: the ids, each combined with its seed."""
            table, owners = schema.edge_type(edges.edge_type), np.asarray(edges.seed)
            e_id = np.full(len(owners), -1) if edges.e_id is None else np.asarray(edges.e_id)
            return {
                schema.ends(table.key)[0].id: np.asarray(edges.src, np.int64) * count + owners,
                table.id: (e_id.astype(np.int64) * count + owners)[e_id >= 0],
            }

        for edges in self._answers:
            for id_, codes in contents(edges).items():
                shown[id_].append(codes)
        for edges in (e for hop in found for e in ([hop] if isinstance(hop, Edges) else hop)):
            for id_, codes in contents(edges).items():
                if not np.isin(codes, np.concatenate(shown[id_])).all():
                    raise ValueError(
                        "The recipe gives a seed a node or an edge that `hops.ask` has not shown "
                        "to that seed, and that may lie in its future"
                    )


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

    def sample(self, hops: Hops) -> Found:
        """Sample one batch, with no randomness but that of `hops`.

        Args:
            hops: The batch's seeds, and its way to the partitions.

        Returns:
            For each hop its edges or, with types, a list of them. They must end in the nodes that
            the hop before reached first; those of the first hop, in the seeds.

        Example:
            >>> from dataclasses import dataclass
            >>> @dataclass(frozen=True)
            ... class SelfLoops:
            ...     def sample(self, hops):
            ...         return [raysample.Edges(src=hops.seeds, dst=hops.seeds)]
            >>> next(iter(raysample.RecipeLoader(raysample.ring_graph(), SelfLoops()))).e_id
            tensor([-1])
        """


@dataclass(frozen=True, eq=False)
class CustomRecipe:
    """Runs a user's recipe for each step of a group."""

    partitions: Partitions
    weighted: bool
    inputs: NodeInputs
    recipe: Recipe

    def sample(self, group: Group, narrow: bool = False) -> Block:
        schema, inputs, samples, size = self.partitions.schema, self.inputs, [], 0
        for step, key in enumerate(group.keys.tolist()):
            positions, latest = group.inputs.row(step), None
            if inputs.times is not None:
                latest = times.visible_key(inputs.times[positions], schema, strict=False)
            seeds = inputs.nodes[positions].astype(np.int64)
            is_timed = latest is not None
            hops = Hops(self.partitions, self.weighted, key, inputs.node_type, seeds, latest)
            found = self.recipe.sample(hops)
            samples.append(Subgraph(schema, inputs.node_type, seeds, is_timed, found).fields())
            if is_timed:
                hops.check_past(found)
            if (size := size + sum(ids.nbytes for ids in samples[-1].values())) > group.room:
                raise TooLargeError(size * len(group.keys) // len(samples), "'batch_size'")
        dtype = schema.index_dtype if narrow else np.int64
        rows = {name: [sample[name].astype(dtype) for sample in samples] for name in samples[0]}
        return {name: Ragged.of(one) for name, one in rows.items()} | inputs.fields(group.inputs)

    def identity(self) -> dict[str, str]:
        found = {
            "recipe": digest(type(self.recipe).__name__),
            "weight_attr": digest(self.weighted),
        }
        for field in fields(self.recipe):  # type: ignore[arg-type]
            found[f"recipe.{field.name}"] = _deep_digest(getattr(self.recipe, field.name))
        return found | self.inputs.identity


def _deep_digest(value: object) -> str:
    """`repr` would shorten the arrays within a value, and so miss a change in them."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, set | frozenset):  # whose order differs between processes
        return digest(sorted(map(_deep_digest, value)))
    if isinstance(value, list | tuple):
        return digest([_deep_digest(item) for item in value])
    return digest(np.asarray(value) if hasattr(value, "__array__") else value)
