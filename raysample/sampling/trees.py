"""Disjoint sampling, in which each seed grows a tree of its own."""

import numpy as np

from raysample.kernels import buffers, frontier, ragged
from raysample.kernels.jit import Array
from raysample.kernels.ragged import Ragged
from raysample.kernels.relabel import relabel_trees
from raysample.sampling import numbering
from raysample.sampling.draws import NO_TIMES, Drawn
from raysample.sampling.options import Options, Seeds
from raysample.store import times
from raysample.store.schema import Schema


class Trees:
    """The trees are numbered through a group, batch by batch."""

    def __init__(self, schema: Schema, options: Options, seeds: Seeds) -> None:
        def for_each_tree(values: dict[str, Array]) -> Ragged:
            pieces = [Ragged(values[id_], own.ptr) for id_, own in seeds.nodes.items()]
            return ragged.join(pieces, pieces[0].values.dtype) if pieces[1:] else pieces[0]

        self._counts, self._ends = schema.node_counts, schema.end_numbers
        self._owners, self._ptr = for_each_tree(seeds.owners)
        next_tree, planted = self._ptr[:-1], {}
        for id_, own in seeds.nodes.items():
            numbers = next_tree.repeat(sizes := own.sizes) + own.place_of_each()
            planted[id_] = Ragged(numbers.astype(np.int32), own.ptr)
            next_tree = next_tree + sizes
        self.of_nodes = ragged.stack_named(planted, [t.id for t in schema.node_types]).values
        self._latest: Array | None = None  # for each tree: without and with strictness
        self._after: Array | None = None
        if seeds.times is not None and schema.times is not None:
            stamps, kind = for_each_tree(seeds.times).values, schema.times.kind
            self._latest = np.array([times.visible_key(stamps, schema, s) for s in (False, True)])
            self._strict = np.array([t.id in options.strict for t in schema.edge_types], np.int64)
            if options.window is not None:
                self._after = times.key_before_window(stamps, options.window, kind)

    def cut(self, known: Ragged, first: Array, ptr: Array) -> Ragged:
        """The trees of a frontier's nodes."""
        trees = buffers.empty(ptr[-1], np.int32)
        frontier.cut(self._ends, self.of_nodes, known.ptr, first, ptr, trees)
        return Ragged(trees, ptr)

    def times(self, trees: Ragged) -> tuple[Array, Array]:
        """A query's `latest` and `after`, from the trees of its nodes."""
        if self._latest is None:
            return NO_TIMES, NO_TIMES
        latest = buffers.empty(len(trees.values), np.int64)
        frontier.times_of(self._latest, self._strict, trees.ptr, trees.values, latest)
        return latest, NO_TIMES if self._after is None else buffers.take(self._after, trees.values)

    def number(self, known: Ragged, trees: Ragged, drawn: Drawn, grow: bool) -> Ragged:
        """As `nodes.number`, within each tree."""
        found, ptr = numbering.room(known, len(drawn.sources) * grow)
        of_nodes = buffers.empty(len(found), np.int32)
        relabel_trees(
            self._counts, self._ends, *known, self.of_nodes, drawn.sources, drawn.ptr, *trees,
            self._ptr, grow, found, ptr, of_nodes,
        )  # fmt: skip
        self.of_nodes = of_nodes[: ptr[-1]]
        return Ragged(found[: ptr[-1]], ptr)

    def owners(self, dtype: np.dtype) -> Array:
        """PyG's `batch`."""
        owners = buffers.empty(len(self.of_nodes), dtype)
        ragged.pick_values(self._owners, self.of_nodes, owners)
        return owners
