"""Random graphs for tests, and comparing batches."""

import torch
from torch_geometric.data import Data, HeteroData

import raysample
from raysample.batch.tensors import as_bits

RATES, RATED, FOLLOWS = (
    ("user", "rates", "item"),
    ("item", "rev_rates", "user"),
    ("user", "follows", "user"),
)


def plain_graph(nodes=200, edges=1500, seed=0):
    generator = torch.Generator().manual_seed(seed)

    def integers(high, *shape):
        return torch.randint(high, shape, generator=generator)

    return Data(
        x=torch.randn(nodes, 5, generator=generator),
        y=integers(4, nodes),
        train_mask=integers(2, nodes).bool(),
        born=integers(20, nodes),
        edge_index=integers(nodes, 2, edges),
        edge_attr=torch.randn(edges, 2, generator=generator),
        edge_time=integers(20, edges),
        edge_weight=integers(4, edges).float(),
    )


def typed_graph(users=60, items=90, edges=500, seed=0):
    generator = torch.Generator().manual_seed(seed)

    def integers(high, *shape):
        return torch.randint(high, shape, generator=generator)

    data = HeteroData()
    for key, count in (("user", users), ("item", items)):
        data[key].x = torch.randn(count, 5, generator=generator)
    data["item"].born = integers(20, items)
    rates = torch.stack([integers(users, edges), integers(items, edges)])
    own = {"edge_time": integers(20, edges), "edge_weight": integers(4, edges).float()}
    data[RATES].update({"edge_index": rates} | own)
    data[RATED].update({"edge_index": rates.flip(0)} | own)
    data[FOLLOWS].edge_index = integers(users, 2, edges // 2)
    return data


def community_graph(communities=8, size=100, edges=8000, inside=0.9, seed=0):
    """Directed, with ids in random order. `y` is each node's community."""
    generator = torch.Generator().manual_seed(seed)
    homes = torch.randint(communities, (2, edges), generator=generator)
    homes[1] = homes[0].where(torch.rand(edges, generator=generator) < inside, homes[1])
    ids = torch.randperm(communities * size, generator=generator)
    return Data(
        x=torch.randn(len(ids), 5, generator=generator),
        y=ids.argsort() // size,
        edge_index=ids[homes * size + torch.randint(size, (2, edges), generator=generator)],
    )


def edges(*pairs, **attributes):
    return Data(edge_index=torch.tensor(pairs, dtype=torch.long).view(-1, 2).T, **attributes)


def stored(data, folder, parts=3, **options):
    raysample.write_graph(data, path := folder / f"{parts}.graph", parts, overwrite=True, **options)
    return path


def frozen(value):
    """Something that `==` compares exactly, dtypes included."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, as_bits(value).tobytes()
    if isinstance(value, Data | HeteroData):
        return {store._key: frozen(dict(store)) for store in value.stores}
    if isinstance(value, raysample.Layer):
        return frozen({name: own for name, own in vars(value).items() if name != "adj_t"})
    if isinstance(value, dict):
        return {key: frozen(own) for key, own in value.items()}
    return [frozen(own) for own in value] if isinstance(value, list | tuple) else value


def same(left, right):
    """Whether two runs of batches are bit-identical."""
    left, right = list(left), list(right)
    return len(left) > 0 and frozen(left) == frozen(right)


def pairs_of(batch, key=None):
    """A batch's edges as (source, destination) ids."""
    store = batch if key is None else batch[key]
    src, dst = (batch.n_id, batch.n_id) if key is None else (batch[k].n_id for k in key[::2])
    return list(zip(src[store.edge_index[0]].tolist(), dst[store.edge_index[1]].tolist()))
