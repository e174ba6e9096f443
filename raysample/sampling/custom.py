"""A user's own recipe, and how it asks the partitions for hops."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from raysample.kernels import buffers, random
from raysample.kernels.hashes import digest
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged, offsets
from raysample.sampling.around_nodes import NodeRecipe, joint_identity, split_by_type
from raysample.sampling.block import Block, Field, Group
from raysample.sampling.draws import NO_TIMES, Drawn, Normed, Query
from raysample.sampling.lockstep import Draw, in_lockstep
from raysample.sampling.options import Options
from raysample.sampling.partitions import Partitions
from raysample.sampling.subgraph import NORM, Edges, Found, Subgraph, checked_owners, edges_of
from raysample.store import times
from raysample.store.capacity import TooLargeError
from raysample.store.checks import checked_count, checked_ids
from raysample.store.schema import EdgeType, EdgeTypeKey

_Sample: TypeAlias = dict[Field, list[Array]]  # each field in pieces
_STEPS_AT_ONCE = 64  # which share their calls to actors


class Hops:
    """One batch's way to the partitions. A `RecipeLoader` hands it to its recipe's `sample`.

    Args:
        partitions: The graph's, local or served.
        draw: Puts a query to them.
        options: The loader's, for weights and times.
        key: From which all of the batch's random numbers follow.
        seeds: Their ids, by node type.
        seed_times: For each its time, or None to sample without times.

    Attributes:
        seeds: The ids of the batch's seeds. Without times, each stands once.
        rng: A NumPy generator for the recipe's own draws, seeded for this batch.

    Examples:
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
        draw: Draw,
        options: Options,
        key: int,
        seeds: dict[str, Array],
        seed_times: Array | None,
    ) -> None:
        self._subgraph = Subgraph(partitions.schema, seeds, seed_times is not None)
        self._partitions, self._options, self._seed_times = partitions, options, seed_times
        self._draw, self._key, self._seeds = draw, key, seeds
        self._answers: list[Edges] = []
        self.seeds, _ = self.frontier([])
        self.rng = np.random.default_rng(key % 2**64)

    def frontier(self, found: Found, node_type: str | None = None) -> tuple[Array, Array | None]:
        """Tell which nodes the next hop's edges may end in.

        Args:
            found: The hops so far, as `sample` returns them.
            node_type: By default, that of the seeds.

        Returns:
            The ids of the nodes that the last hop reached first or, before any, of the seeds. And
            when sampling by time, the position of the seed that each serves, or else None.

        Examples:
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
        self._subgraph.follow(found)
        key = next(iter(self._seeds)) if node_type is None else node_type
        return self._subgraph.frontier(self._partitions.schema.node_type(key))

    def ask(
        self,
        nodes: ArrayLike,
        fanout: int,
        *,
        replace: bool = False,
        shared: int | None = None,
        seed: ArrayLike | None = None,
        edge_type: EdgeTypeKey | None = None,
    ) -> Edges:
        """Draw in-edges for some nodes, with one call to each partition.

        Args:
            nodes: Their ids. A node that stands several times draws anew each time.
            fanout: How many edges each draws, or -1 for all.
            replace: Whether to draw with replacement.
            shared: A number, for layer-neighbor sampling. In all of a batch's calls with that
                number, a source has one random number, so nodes tend to draw the same neighbors.
                `fanout` is then the expected number of edges, and each edge has a `norm`.
            seed: For each node, the position of the seed that it serves. Needed when sampling by
                time: a node sees only that seed's past.
            edge_type: Needed if the graph has several.

        Returns:
            The edges, in the order of `nodes`.

        Examples:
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
        if seed is not None or self._seed_times is not None:
            owners = checked_owners(seed, len(nodes), self._subgraph.num_seeds)
        if shared is None:
            keys = np.full(len(nodes), random.make_key(self._key, len(self._answers) + 1))
            keys = random.fold_each(keys, np.arange(len(nodes)))
        else:
            check_shared(self._partitions, replace)
            key = random.make_key(self._key, checked_count(shared, "shared"), table.key[0])
            keys = np.full(len(nodes), key)
        latest, after = self._visible_times(table, owners)
        is_asked = np.array([other.id == table.id for other in schema.edge_types])
        query = Query(
            fanouts=is_asked * checked_count(fanout, "fanout", -1),
            nodes=Ragged(nodes.astype(schema.index_dtype), offsets(is_asked * len(nodes))),
            keys=keys,
            latest=latest,
            after=after,
            replace=bool(replace),
            last=False,
            weighted=self._options.weighted,
            banned=None,
            sieve=None,
            shared=shared is not None,
        )
        drawn = self._draw(query)
        (ptr, src, e_id), norm = drawn[:3], drawn.norms if isinstance(drawn, Normed) else None
        asked = Ragged(src, ptr).row_of_each()
        dst = buffers.take(nodes.astype(np.int64, copy=False), asked)
        src, e_id = (_joined([ids], np.int64) for ids in (src, e_id))
        owners = None if owners is None else owners[asked]
        self._answers.append(edges := Edges(src, dst, e_id, owners, table.key, asked, norm))
        return edges

    def _visible_times(self, table: EdgeType, owners: Array | None) -> tuple[Array, Array]:
        """A query's `latest` and `after`, for nodes that serve these seeds."""
        schema, options, stamps = self._partitions.schema, self._options, self._seed_times
        if stamps is None or schema.times is None:
            return NO_TIMES, NO_TIMES
        latest = times.visible_key(stamps, schema, table.id in options.strict)[owners]
        if options.window is None:
            return latest, NO_TIMES
        return latest, times.key_before_window(stamps, options.window, schema.times.kind)[owners]

    def sample_of(self, found: Found) -> _Sample:
        """The sample of what the recipe has returned."""
        self._subgraph.follow(found)
        if self._seed_times is not None:
            self._check_past(found)
        return self._subgraph.fields()

    def _check_past(self, found: Found) -> None:
        """A seed's subgraph may hold only what the partitions have shown to that seed."""
        answers = set(map(id, self._answers))
        own_making = [e for hop in found for e in edges_of(hop) if id(e) not in answers]
        if not own_making:
            return
        schema, count = self._partitions.schema, self._subgraph.num_seeds
        shown: dict[str, list[Array]] = {table.id: [np.empty(0, int)] for table in schema.tables}
        first = 0
        for key, seeds in self._seeds.items():
            owners, first = first + np.arange(len(seeds)), first + len(seeds)
            shown[schema.node_type(key).id].append(seeds.astype(np.int64) * count + owners)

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
        for edges in own_making:
            for id_, codes in contents(edges).items():
                if not np.isin(codes, np.concatenate(shown[id_])).all():
                    raise ValueError(
                        "The recipe gives a seed a node or an edge that `hops.ask` has not shown "
                        "to that seed, and that may lie in its future"
                    )


def check_shared(partitions: Partitions, replace: bool) -> None:
    if replace:
        raise ValueError("'replace' is True, but layer-neighbor sampling takes each edge once")
    if partitions.kernel == "pyg-lib":
        raise ValueError("kernel='pyg-lib' cannot honour layer-neighbor sampling")


def _joined(pieces: list[Array], dtype: DTypeLike) -> Array:
    out = buffers.empty(sum(map(len, pieces)), dtype)
    return np.concatenate(pieces, out=out) if pieces else out


class Recipe(Protocol):
    """What `RecipeLoader` takes: a frozen dataclass of plain values or arrays, with `sample`.

    Examples:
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

        Examples:
            >>> from dataclasses import dataclass
            >>> @dataclass(frozen=True)
            ... class SelfLoops:
            ...     def sample(self, hops):
            ...         return [raysample.Edges(src=hops.seeds, dst=hops.seeds)]
            >>> next(iter(raysample.RecipeLoader(raysample.ring_graph(), SelfLoops()))).e_id
            tensor([-1])
        """


@dataclass(frozen=True)
class CustomRecipe(NodeRecipe):
    """Runs a user's recipe for each step of a group, in place of the fan-outs of `options`."""

    recipe: Recipe

    def sample(self, group: Group, narrow: bool = False) -> Block:
        shares = split_by_type(group.inputs, [len(inputs) for inputs in self.inputs.values()])
        samples, size = [], 0
        for sample in self._samples(group, shares):
            samples.append(sample)
            if sample.keys() != samples[0].keys():
                raise ValueError("A recipe must give its edges a 'norm' in all batches or in none")
            size += 8 * sum(len(piece) for pieces in sample.values() for piece in pieces)
            if size > group.room:
                raise TooLargeError(size * len(group.keys) // len(samples), "'batch_size'")
        block, id_dtype = {}, self.partitions.schema.index_dtype if narrow else np.int64
        for field in samples[0]:
            rows = [sample[field] for sample in samples]
            dtype = np.float32 if field[1] == NORM else id_dtype
            values = _joined([piece for pieces in rows for piece in pieces], dtype)
            block[field] = Ragged(values, offsets([sum(map(len, pieces)) for pieces in rows]))
        for (id_, inputs), positions in zip(self.inputs.items(), shares):
            block |= inputs.fields(positions, id_)
        return block

    def _samples(self, group: Group, shares: list[Ragged]) -> Iterator[_Sample]:
        def draw(query: Query) -> Drawn:
            return self.partitions.draw(query._replace(room=group.room))

        tasks = [
            partial(self._sample, key, [share.row(step) for share in shares])
            for step, key in enumerate(group.keys.tolist())
        ]
        if len(tasks) == 1 or not self.partitions.needs_calls:
            yield from (task(draw) for task in tasks)
            return
        for first in range(0, len(tasks), _STEPS_AT_ONCE):
            yield from in_lockstep(draw, tasks[first : first + _STEPS_AT_ONCE])

    def _sample(self, key: int, positions: list[Array], draw: Draw) -> _Sample:
        """`positions` are among each type's inputs."""
        by_type = list(zip(self.inputs.values(), positions))
        seeds = {inputs.node_type.key: inputs.nodes[at] for inputs, at in by_type}
        stamps = [inputs.times[at] for inputs, at in by_type if inputs.times is not None]
        seed_times = np.concatenate(stamps) if stamps else None
        hops = Hops(self.partitions, draw, self.options, key, seeds, seed_times)
        return hops.sample_of(self.recipe.sample(hops))

    def identity(self) -> dict[str, str]:
        found = {
            "recipe": digest(type(self.recipe).__name__),
            "weight_attr": digest(self.options.weighted),
            "time_strict/time_window": digest(sorted(self.options.strict), self.options.window),
        }
        for field in fields(self.recipe):  # type: ignore[arg-type]
            found[f"recipe.{field.name}"] = _deep_digest(getattr(self.recipe, field.name))
        return found | joint_identity({id_: one.identity for id_, one in self.inputs.items()})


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
