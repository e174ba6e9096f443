"""A knowledge graph as numbered triples, in parts such as train, valid and test."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from raysample.bess import checks
from raysample.kernels.jit import Array
from raysample.store.checks import checked_count, one_of
from raysample.store.location import Location, PathLike
from raysample.store.schema import EdgeType

if TYPE_CHECKING:
    from raysample.graph.graph import Graph

HEAD, RELATION, TAIL = range(3)
_MASKS = {"train": "train_mask", "valid": "val_mask", "test": "test_mask"}
_NOT_FOR_TRIPLES = (  # options of `build_graph`
    *("edge_attr", "edge_split", "x", "categories", "lists", "y", "split", "node_time"),
    *("num_partitions", "adjacency", "dry_run"),
)


@dataclass(eq=False)
class KGDataset:
    """A knowledge graph as numbered triples, in parts such as train, valid and test.

    Args:
        n_entity: The number of entities.
        n_relation_type: The number of relations.
        triples: By part, int32 [n, 3]: (head, relation, tail).
        original_triple_ids: By part, int64 [n]: the triples' rows in their source.
        entity_dict: The key of each entity id.
        relation_dict: The key of each relation id.
        type_offsets: The first id of each entity type.
        neg_heads: By part, int32 [n or 1, k]: candidates for the heads.
        neg_tails: The same for the tails.

    Examples:
        >>> from raysample import bess
        >>> heads, tails = raysample.ring_graph(40).edge_index
        >>> triples = np.stack([heads, heads % 2, tails], 1)
        >>> dataset = bess.KGDataset(40, 2, {"train": triples}, {"train": np.arange(40)})
        >>> dataset.triples["train"][0].tolist()
        [39, 1, 0]
    """

    n_entity: int
    n_relation_type: int
    triples: dict[str, Array]
    original_triple_ids: dict[str, Array]
    entity_dict: Sequence[str | int] | None = None
    relation_dict: Sequence[str | int] | None = None
    type_offsets: dict[str, int] | None = None
    neg_heads: dict[str, Array] | None = None
    neg_tails: dict[str, Array] | None = None

    def __post_init__(self) -> None:
        for name, keys in ("n_entity", self.entity_dict), ("n_relation_type", self.relation_dict):
            size = checked_count(getattr(self, name), name, 1)
            if size > checks.MOST_IDS:
                raise ValueError(f"'{name}' is {size}, but BESS batches hold 32-bit ids")
            if keys is not None and len(keys) != size:
                raise ValueError(f"'{name}' is {size}, but its dict has {len(keys)} keys")
        if not isinstance(self.triples, dict):
            raise TypeError("'triples' must be a dict by part; from_triples splits one array")
        self.triples = {part: self._checked(part, own) for part, own in self.triples.items()}
        if self.type_offsets is not None:
            checks.type_offsets(self.type_offsets, self.n_entity)
        self.neg_heads = self._checked_candidates("neg_heads", self.neg_heads)
        self.neg_tails = self._checked_candidates("neg_tails", self.neg_tails)

    def _checked(self, part: str, triples: Any) -> Array:
        name = f"triples[{part!r}]"
        array = checks.ids(name, triples, checks.MOST_IDS, (None, 3))
        checks.ids(f"{name} (heads and tails)", array[:, ::2], self.n_entity)
        checks.ids(f"{name} (relations)", array[:, RELATION], self.n_relation_type)
        return np.ascontiguousarray(array, np.int32)

    def _checked_candidates(self, name: str, parts: Any) -> dict[str, Array] | None:
        if parts is None:
            return None
        sizes = {part: len(self.triples[one_of(name, part, self.triples)]) for part in parts}
        return {
            part: checks.candidates(f"{name}[{part!r}]", parts[part], self.n_entity, size)
            for part, size in sizes.items()
        }

    @property
    def ht_types(self) -> dict[str, Array | None] | None:
        """By part, the types of each triple's head and tail."""
        if self.type_offsets is None:
            return None
        return {part: end_types(self, own) for part, own in self.triples.items()}

    @classmethod
    def from_triples(
        cls,
        data: Array,
        split: tuple[float, float, float] = (0.7, 0.15, 0.15),
        seed: int = 1234,
        entity_dict: Sequence[str | int] | None = None,
        relation_dict: Sequence[str | int] | None = None,
        type_offsets: dict[str, int] | None = None,
    ) -> "KGDataset":
        """Split numbered triples at random.

        Args:
            data: Integers [n, 3]: (head, relation, tail).
            split: The three parts' shares, which add up to 1.
            seed: Decides the split.
            entity_dict: The key of each entity id.
            relation_dict: The key of each relation id.
            type_offsets: The first id of each entity type.

        Returns:
            A data set with the parts "train", "valid" and "test".

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> {part: len(triples) for part, triples in dataset.triples.items()}
            {'train': 28, 'valid': 6, 'test': 6}
        """
        data = checks.ids("data", data, checks.MOST_IDS, (None, 3))
        if not len(data):
            raise ValueError("'data' holds no triples")
        if len(split) != 3 or min(split) < 0 or not np.isclose(sum(split), 1):
            raise ValueError(f"'split' must be three shares that add up to 1, not {split}")
        order = np.random.default_rng(checked_count(seed, "seed")).permutation(len(data))
        cuts = np.cumsum([int(len(data) * share) for share in split[:2]])
        rows = dict(zip(_MASKS, np.split(order, cuts)))
        return cls(
            int(data[:, ::2].max()) + 1 if entity_dict is None else len(entity_dict),
            int(data[:, RELATION].max()) + 1 if relation_dict is None else len(relation_dict),
            {part: data[own] for part, own in rows.items()},
            rows,
            entity_dict,
            relation_dict,
            type_offsets,
        )

    @classmethod
    def from_graph(cls, graph: "Graph") -> "KGDataset":
        """Take a graph's edges as triples.

        Args:
            graph: A homogeneous graph, whose `edge_type` attribute gives the relations.

        Returns:
            A data set with the parts that `train_mask`, `val_mask` and `test_mask` give. Without
            them, all is "train".

        Examples:
            >>> raysample.write_graph(raysample.ring_graph(), "ring")
            >>> raysample.add_column("ring", "edge_type", torch.arange(6) % 2)
            >>> dataset = raysample.bess.KGDataset.from_graph(raysample.open_graph("ring"))
            >>> dataset.triples["train"][:2].tolist()
            [[5, 0, 0], [0, 1, 1]]
        """
        if not hasattr(graph, "to_pyg"):
            raise TypeError(f"'graph' must be a raysample Graph, not {type(graph).__name__}")
        columns = {} if graph.schema.heterogeneous else graph.schema.edge_types[0].columns
        if "edge_type" not in columns:
            raise ValueError(
                "'graph' must be homogeneous, with the edge attribute 'edge_type': "
                "build it with --triples or --relation"
            )
        edge_type = graph.schema.edge_types[0]
        ids, triples = _triples_of(graph, edge_type)
        rows = {
            part: np.flatnonzero(graph.rows(edge_type, mask, ids).numpy())
            for part, mask in _MASKS.items()
            if mask in columns
        }
        parts = {part: triples[own] for part, own in rows.items() if len(own) or part == "train"}
        if not rows:
            parts, rows = {"train": triples}, {"train": np.arange(len(triples))}
        names = list(columns["edge_type"].labels[0]) if columns["edge_type"].labels else None
        keyed = graph.schema.node_types[0].key_column is not None
        return cls(
            graph.num_nodes,
            len(names) if names else int(graph.rows(edge_type, "edge_type").max()) + 1,
            parts,
            {
                part: rows[part] if ids is None else ids[rows[part]].astype(np.int64)
                for part in parts
            },
            graph.node_keys(np.arange(graph.num_nodes)) if keyed else None,
            names,
        )

    @classmethod
    def from_files(
        cls,
        train: PathLike,
        valid: PathLike | None = None,
        test: PathLike | None = None,
        **options: Any,
    ) -> "KGDataset":
        """Read files of (head, relation, tail) keys.

        Args:
            train: The file for the part "train".
            valid: The file for "valid".
            test: The file for "test".
            **options: Those of `build_graph` for text, such as `delimiter`.

        Returns:
            A data set whose `entity_dict` and `relation_dict` hold the keys.

        Examples:
            >>> with open("train.txt", "w") as file:
            ...     for head, tail in raysample.ring_graph(3).edge_index.T.tolist():
            ...         print(f"n{head} precedes n{tail}", file=file)
            >>> raysample.bess.KGDataset.from_files("train.txt").entity_dict
            ['n0', 'n1', 'n2']
        """
        from raysample.ingest.spec import SplitFiles

        given = {"train": train, "val": valid, "test": test}
        files = SplitFiles({part: Location.of(file, None) for part, file in given.items() if file})
        return cls._built({"edges": files} | options)

    @classmethod
    def from_folder(cls, folder: PathLike, **options: Any) -> "KGDataset":
        """Read the train, valid and test files in a folder, as `from_files` does.

        Args:
            folder: A path or URI.
            **options: Those of `build_graph` for text, such as `delimiter`.

        Returns:
            A data set whose `entity_dict` and `relation_dict` hold the keys.

        Examples:
            >>> with open("train.txt", "w") as file:
            ...     for head, tail in raysample.ring_graph(3).edge_index.T.tolist():
            ...         print(f"n{head} precedes n{tail}", file=file)
            >>> raysample.bess.KGDataset.from_folder(".").relation_dict
            ['precedes']
        """
        return cls._built({"triples": folder} | options)

    @classmethod
    def _built(cls, options: dict[str, Any]) -> "KGDataset":
        from raysample.graph.stores import open_graph
        from raysample.ingest.options import build_graph

        if unused := [name for name in _NOT_FOR_TRIPLES if options.get(name) is not None]:
            raise ValueError(f"{unused} would have no effect on a KGDataset, which holds triples")
        if options.get("filesystem") is not None:
            raise ValueError("A KGDataset takes no 'filesystem': give its files as URIs")
        with tempfile.TemporaryDirectory(prefix="raysample-") as folder:
            build_graph(store := Path(folder) / "graph", use_ray=False, **options)
            with open_graph(store) as graph:
                return cls.from_graph(graph)


def _triples_of(graph: "Graph", edge_type: EdgeType) -> tuple[Array | None, Array]:
    """The ids of the edges, unless that is every id; and the edges as triples."""
    ids, (heads, tails) = graph.shown_edges(edge_type, graph.schema.index_dtype)
    relations = graph.rows(edge_type, "edge_type", ids).numpy()
    checks.ids("edge_type", relations, checks.MOST_IDS, (None,))
    return ids, np.stack([heads, relations, tails], 1, dtype=heads.dtype)


def end_types(dataset: KGDataset, triples: Array) -> Array | None:
    """int32 [n, 2]: the types of the heads and tails, which have global ids."""
    if dataset.type_offsets is None:
        return None
    firsts = checks.type_offsets(dataset.type_offsets, dataset.n_entity)
    return (np.searchsorted(firsts, triples[:, ::2], "right") - 1).astype(np.int32)
