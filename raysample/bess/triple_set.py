"""Triples in the order of the shards that score them."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysample.bess import checks
from raysample.bess.dataset import HEAD, TAIL, KGDataset, end_types
from raysample.bess.sharding import Sharding
from raysample.kernels.jit import Array
from raysample.kernels.ragged import offsets
from raysample.store.checks import one_of

DECIDING_ENDS = {"h_shard": (HEAD,), "t_shard": (TAIL,), "ht_shardpair": (HEAD, TAIL)}


@dataclass(frozen=True, eq=False)
class PartitionedTripleSet:
    """Triples by head shard, tail shard or both. The ends that decide this have local ids.

    `create_from_dataset` and `create_from_queries` make one.

    Args:
        sharding: The entities' shards.
        inverse_triples: Whether each triple's inverse is among them.
        partition_mode: `"h_shard"`, `"t_shard"` or `"ht_shardpair"`.
        dummy: The end that queries lack: `"head"`, `"tail"` or `"none"`.
        triples: int32 [n, 3]; int64 for queries.
        triple_counts: int64 [n_shard], or [n_shard, n_shard] by (head shard, tail shard).
        triple_offsets: int64, like `triple_counts`: where each partition starts.
        triple_sort_idx: int64 [n]: each triple's row before ordering.
        types: int32 [n, 2]: the types of head and tail.
        neg_heads: int32 [n or 1, k]: candidates for the heads, as global ids.
        neg_tails: The same for the tails.

    Examples:
        >>> from raysample import bess
        >>> heads, tails = raysample.ring_graph(40).edge_index
        >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
        >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
        >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
        >>> triples.triple_counts.shape, int(triples.triple_counts.sum())
        ((2, 2), 28)
    """

    sharding: Sharding
    inverse_triples: bool
    partition_mode: str
    dummy: str
    triples: Array
    triple_counts: Array
    triple_offsets: Array
    triple_sort_idx: Array
    types: Array | None
    neg_heads: Array | None
    neg_tails: Array | None

    @classmethod
    def create_from_dataset(
        cls,
        dataset: KGDataset,
        part: str,
        sharding: Sharding,
        partition_mode: str = "ht_shardpair",
        add_inverse_triples: bool = False,
    ) -> "PartitionedTripleSet":
        """Order one part of a data set by shard.

        Args:
            dataset: The knowledge graph.
            part: Its part, such as `"train"`.
            sharding: The entities' shards.
            partition_mode: By `"h_shard"`, `"t_shard"` or both, `"ht_shardpair"`.
            add_inverse_triples: Whether to add (tail, relation + n_relation_type, head) for each
                triple.

        Returns:
            The triples, for a batch sampler.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> bess.PartitionedTripleSet.create_from_dataset(
            ...     dataset, "train", sharding, add_inverse_triples=True
            ... ).triples.shape
            (56, 3)
        """
        triples = dataset.triples[one_of("part", part, dataset.triples)]
        heads, tails = ((own or {}).get(part) for own in (dataset.neg_heads, dataset.neg_tails))
        if add_inverse_triples:
            heads, tails = _with_inverse_candidates(heads, tails, len(triples))
            shift = np.array([0, dataset.n_relation_type, 0], triples.dtype)
            triples = np.concatenate([triples, triples[:, ::-1] + shift])
        one_of("partition_mode", partition_mode, DECIDING_ENDS)
        return cls._ordered(
            dataset, sharding, triples, heads, tails, partition_mode, "none", add_inverse_triples
        )

    @classmethod
    def create_from_queries(
        cls,
        dataset: KGDataset,
        sharding: Sharding,
        queries: Array,
        query_mode: str,
        ground_truth: Array | None = None,
        negative: Array | None = None,
        negative_type: str | None = None,
    ) -> "PartitionedTripleSet":
        """Order queries for inference by the shard of the end that they have.

        Args:
            dataset: The knowledge graph.
            sharding: The entities' shards.
            queries: Integers [n, 2].
            query_mode: `"hr"` for (head, relation) pairs, or `"rt"` for (relation, tail) pairs.
            ground_truth: Integers [n]: the answers. Without them, steps leave out the missing end.
            negative: Integers [n or 1, k]: the candidates. By default, all entities.
            negative_type: An entity type, whose entities are the candidates.

        Returns:
            The queries as triples, for a batch sampler.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> queries = np.array([[3, 1], [8, 0]])
            >>> bess.PartitionedTripleSet.create_from_queries(
            ...     dataset, sharding, queries, "hr"
            ... ).dummy
            'tail'
        """
        asks_tail = one_of("query_mode", query_mode, ("hr", "rt")) == "hr"
        if negative is not None and negative_type is not None:
            raise ValueError(f"'negative_type' is {negative_type!r}: give that or 'negative'")
        queries = checks.ids("queries", queries, checks.MOST_IDS, (None, 2))
        checks.ids("queries", queries[:, 0 if asks_tail else 1], dataset.n_entity)
        # A model that was trained with inverse triples has twice the relations.
        checks.ids("queries", queries[:, 1 if asks_tail else 0], 2 * dataset.n_relation_type)
        answers = np.zeros(len(queries), np.int64)
        if ground_truth is not None:
            truth = np.ravel(ground_truth)
            answers[:] = checks.ids("ground_truth", truth, dataset.n_entity, answers.shape)
        if negative is None:
            first, stop = _entity_range(dataset, negative_type)
            negative = np.arange(first, stop)
            if ground_truth is not None and ((answers < first) | (answers >= stop)).any():
                warnings.warn(f"Some of 'ground_truth' is not a {negative_type!r}", stacklevel=2)
        negative = checks.candidates("negative", negative, dataset.n_entity, len(queries))
        columns = [queries, answers] if asks_tail else [answers, queries]
        triples = np.column_stack(columns).astype(np.int64, copy=False)
        dummy = "none" if ground_truth is not None else "tail" if asks_tail else "head"
        if asks_tail:
            return cls._ordered(dataset, sharding, triples, None, negative, "h_shard", dummy)
        return cls._ordered(dataset, sharding, triples, negative, None, "t_shard", dummy)

    @classmethod
    def _ordered(
        cls,
        dataset: KGDataset,
        sharding: Any,
        triples: Array,
        heads: Array | None,
        tails: Array | None,
        mode: str,
        dummy: str,
        inverse: bool = False,
    ) -> "PartitionedTripleSet":
        sharding, ends = Sharding.of(sharding), DECIDING_ENDS[mode]
        if sharding.n_entity != dataset.n_entity:
            raise ValueError(
                f"'sharding' has {sharding.n_entity} entities, but 'dataset' has {dataset.n_entity}"
            )
        n_partition = sharding.n_shard ** len(ends)
        narrow = np.min_scalar_type(n_partition)  # NumPy sorts up to 16 bits by radix
        shard_of, partition = (
            sharding.entity_to_shard.astype(narrow),
            np.zeros(len(triples), narrow),
        )
        for end in ends:
            partition = partition * sharding.n_shard + shard_of[triples[:, end]]
        order = np.argsort(partition, kind="stable")
        counts = np.bincount(partition, minlength=n_partition).reshape(
            [sharding.n_shard] * len(ends)
        )
        firsts = offsets(counts.ravel())[:-1].reshape(counts.shape)
        triples = triples.take(order, 0)
        types = end_types(dataset, triples)
        local_id = sharding.entity_to_idx.astype(np.int32)
        for end in ends:
            triples[:, end] = local_id[triples[:, end]]
        heads, tails = (
            own if own is None or len(own) == 1 else own[order] for own in (heads, tails)
        )
        return cls(
            sharding, inverse, mode, dummy, triples, counts, firsts, order, types, heads, tails
        )


def _entity_range(dataset: KGDataset, entity_type: str | None) -> tuple[int, int]:
    if entity_type is None:
        return 0, dataset.n_entity
    firsts = dataset.type_offsets or {}
    number = list(firsts).index(one_of("negative_type", entity_type, firsts))
    return firsts[entity_type], [*firsts.values(), dataset.n_entity][number + 1]


def _with_inverse_candidates(heads: Any, tails: Any, n: int) -> tuple[Array | None, Array | None]:
    """Candidates for `n` triples and then their inverses, whose heads are the others' tails."""
    if heads is None and tails is None:
        return None, None
    if heads is None or tails is None or heads.shape[1] != tails.shape[1]:
        raise ValueError("'add_inverse_triples' needs 'neg_heads' and 'neg_tails' of one width")
    if len(heads) == 1 and np.array_equal(heads, tails):
        return heads, tails
    heads, tails = (np.broadcast_to(own, (n, own.shape[1])) for own in (heads, tails))
    return np.concatenate([heads, tails]), np.concatenate([tails, heads])
