"""`LaborLoader`: batches whose seeds share their neighbors."""

from raysample.batch.payload import Payload
from raysample.loaders.node import NeighborLoader
from raysample.sampling.custom import CustomRecipe, check_shared
from raysample.sampling.labor import Labor
from raysample.sampling.options import Options
from raysample.sampling.subgraph import NORM


class LaborLoader(NeighborLoader):
    """`NeighborLoader` with layer-neighbor sampling (Balin and Catalyurek, 2023).

    A node draws its fan-out on average, but nodes tend to draw the same neighbors, so batches have
    fewer nodes. With each message times the batch's `edge_norm`, the mean over a node's sampled
    edges is an unbiased estimate of the mean over all of its edges.

    Args:
        data: A `Graph`, a `Data`, a `HeteroData`, or a (`FeatureStore`, `GraphStore`) pair.
        num_neighbors: A fan-out for each hop, or a dict of them by edge type. -1 takes all edges.
        input_nodes: Ids, a mask or its name; with types, a type, (type, one of those), or a dict
            of those by type. Then `input_time` and `input_id` may be dicts too.
        input_time: A time for each seed, or one for all. By default, the seed node's own.
        replace: Only False.
        subgraph_type: Only `directional`.
        disjoint: Only with times, which imply it.
        temporal_strategy: Only `uniform`.
        time_attr: The attribute with the times. False ignores a store's.
        weight_attr: An edge attribute, to draw in proportion to it and estimate a weighted mean.
        transform: Runs on each batch, on your thread.
        transform_sampler_output: Only None.
        is_sorted: Without effect, since sorting the edges is quick.
        filter_per_worker: Without effect, since there are no worker processes.
        neighbor_sampler: A `raysample.NeighborSampler`, in place of the options that it has.
        directed: Only True.
        sample_direction: Only `forward`.
        time_window: Only what is at most this much older than the seed is visible.
        time_strict: Whether to hide what is at the seed's very time.
        input_id: What batches call each input. By default, its position.
        resample: Whether epochs differ. False gives each the same batches, for evaluation.
        pad: Only False.
        custom_cls: A subclass of `Data` or `HeteroData` for the batches.
        batch_size: The inputs in a batch, on each rank.
        shuffle: Whether each epoch has a new order.
        sampler: A torch sampler of positions among the inputs.
        batch_sampler: A torch sampler of whole batches of positions.
        drop_last: Whether to leave out a last batch that is not full.
        generator: Gives the seed, if `seed` is None.
        seed: Makes all epochs reproducible. By default it comes from torch's generator.
        device: Where batches arrive.
        attrs: The attributes that batches carry, as names or by type. By default, all.
        num_workers: The number of threads. 0 means one for each core, up to 8.
        pin_memory: Whether batches on the CPU are pinned.
        **unused: `DataLoader`'s options for worker processes, which have no effect.

    Examples:
        >>> batch = raysample.LaborLoader(raysample.ring_graph(), [1, 1])([3])
        >>> batch.n_id.tolist(), batch.edge_norm.tolist()
        ([3, 2, 1], [1.0, 1.0])
    """

    def _recipe(self) -> CustomRecipe:
        is_timed = any(inputs.times is not None for inputs in self._inputs.values())
        partitions, options = self._graph.partitions, self.node_sampler.options(is_timed)
        check_shared(partitions, options.replace)
        self._check(options, is_timed)
        keys = [edge_type.key for edge_type in partitions.schema.edge_types]
        fanouts = tuple(dict(zip(keys, hop)) for hop in options.fanout_table.tolist())
        return CustomRecipe(partitions, options, self._inputs, Labor(fanouts))

    def _check(self, options: Options, is_timed: bool) -> None:
        if options.subgraph != "directional":
            option = f"subgraph_type={options.subgraph!r}"
            reason = f"'{NORM}' holds only for the edges as they were drawn"
        elif options.direction != "forward":
            option = f"sample_direction={options.direction!r}"
            reason = f"'{NORM}' is for a mean over in-edges"
        elif options.disjoint and not is_timed:
            option, reason = "disjoint=True", "its point is that seeds share their nodes"
        elif options.last:
            option, reason = "temporal_strategy='last'", "the latest edges are no random draw"
        elif self.pad is not None:
            option, reason = f"pad={self.pad!r}", "a node may draw more edges than its fan-out"
        elif self.transform_sampler_output is not None:
            option, reason = "'transform_sampler_output'", f"a `SamplerOutput` has no '{NORM}'"
        else:
            return
        raise ValueError(f"LaborLoader cannot take {option}: {reason}. NeighborLoader can.")

    def _attributes(self) -> Payload:
        payload = super()._attributes()
        if any(NORM in payload.names(table) for table in payload.schema.edge_types):
            raise ValueError(
                f"LaborLoader sets '{NORM}', which is also an attribute of the graph. Leave that "
                "out with 'attrs'."
            )
        return payload
