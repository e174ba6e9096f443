"""What a sample must be, in slow and obvious Python. It takes `HeteroData`."""

from collections import defaultdict
from itertools import accumulate


def times_of(data, key, edge, names):
    """An edge's own time and its source's, as far as they have one."""
    source = int(data[key].edge_index[0, edge])
    own = [data[key][name][edge] for name in names if name in data[key]]
    return [t.item() for t in own + [data[key[0]][n][source] for n in names if n in data[key[0]]]]


def visible(data, key, node, now, options, hidden=lambda key, edge: False):
    """The ids of a node's in-edges that may be drawn, oldest first."""
    found, window = [], options.get("time_window")
    for edge in (data[key].edge_index[1] == node).nonzero().view(-1).tolist():
        times = times_of(data, key, edge, options.get("time_attr") or ())
        if any(t > now or (t == now and options.get("time_strict")) for t in times):
            continue
        if window is not None and any(t < now - window for t in times):
            continue
        weights = data[key].get(options.get("weight_attr"))
        if (weights is None or weights[edge] > 0) and not hidden(key, edge):
            found.append((max(times, default=None), edge))
    is_timed = found and found[0][0] is not None
    return [edge for _, edge in (sorted(found) if is_timed else found)], is_timed


def identities(store):
    """What makes two nodes of a batch the same one: the id, and in disjoint sampling the tree."""
    trees = store.batch.tolist() if "batch" in store else [None] * len(store.n_id)
    return list(zip(store.n_id.tolist(), trees))


def check_directional(data, batch, fanouts, seed_times, options, is_link=False, **filters):
    """A disjoint link's trees share one value of `batch`, so a node may repeat within it."""
    nodes = {key: identities(batch[key]) for key in data.node_types}
    bounds = {key: [0, *accumulate(batch[key].num_sampled_nodes)] for key in nodes}
    assert all(bounds[key][-1] == len(nodes[key]) for key in nodes)
    for hop in range(len(next(iter(fanouts.values())))):
        reached = defaultdict(set)
        for key in data.edge_types:
            store, fanout, (src, _, dst) = batch[key], fanouts[key][hop], key
            start, stop = [0, *accumulate(store.num_sampled_edges)][hop : hop + 2]
            rows, cols = store.edge_index[:, start:stop].tolist()
            ids = store.e_id[start:stop].tolist()
            assert cols == sorted(cols)
            assert all(bounds[dst][hop] <= col < bounds[dst][hop + 1] for col in cols)
            for row, col, edge in zip(rows, cols, ids):
                assert data[key].edge_index[:, edge].tolist() == [
                    nodes[src][row][0],
                    nodes[dst][col][0],
                ]
                assert nodes[src][row][1] == nodes[dst][col][1]
                reached[src].add(nodes[src][row])
            for col in range(*bounds[dst][hop : hop + 2]):
                node, tree = nodes[dst][col]
                now = None if seed_times is None else seed_times[tree]
                allowed, is_timed = visible(data, key, node, now, options, **filters)
                if is_timed and options.get("temporal_strategy") == "last" and fanout > 0:
                    allowed = allowed[-fanout:]
                drawn = [edge for edge, own in zip(ids, cols) if own == col]
                assert set(drawn) <= set(allowed)
                if options.get("replace") and fanout >= 0:
                    assert len(drawn) == fanout * bool(allowed)
                else:
                    expected = len(allowed) if fanout < 0 else min(fanout, len(allowed))
                    assert len(drawn) == len(set(drawn)) == expected
        for key, own in nodes.items():
            old, new = own[: bounds[key][hop + 1]], own[slice(*bounds[key][hop + 1 : hop + 3])]
            if is_link and "batch" in batch[key]:
                assert reached[key] - set(old) <= set(new) <= reached[key]
            else:
                assert len(set(new)) == len(new) and set(new) == reached[key] - set(old)
    assert all(sum(batch[k].num_sampled_edges) == len(batch[k].e_id) for k in data.edge_types)


def induced_edges(data, batch, key, seed_times, options):
    """(edge id, destination's position) of every visible edge among the batch's nodes."""
    sources = set(identities(batch[key[0]]))
    return sorted(
        (edge, col)
        for col, (node, tree) in enumerate(identities(batch[key[2]]))
        for edge in visible(data, key, node, seed_times and seed_times[tree], options)[0]
        if (int(data[key].edge_index[0, edge]), tree) in sources
    )


def check_attributes(data, batch):
    for key in data.node_types + data.edge_types:
        ids = batch[key].get("n_id" if isinstance(key, str) else "e_id")
        for name, values in data[key].items():
            if name != "edge_index" and ids is not None:
                assert batch[key][name].equal(values[ids])
