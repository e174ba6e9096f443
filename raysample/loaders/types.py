"""Names for what the loaders' arguments may be."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData
from torch_geometric.sampler import NumNeighbors

from raysample.graph.graph import Graph, Ids
from raysample.kernels.jit import Array
from raysample.store.schema import EdgeTypeKey

Value = TypeVar("Value")
OrByType: TypeAlias = Value | Mapping[EdgeTypeKey, Value]  # a node type's name is such a key too
GraphLike: TypeAlias = Graph | Data | HeteroData | tuple[FeatureStore, GraphStore]
Fanouts: TypeAlias = Sequence[int] | Mapping[EdgeTypeKey, Sequence[int]] | NumNeighbors
Time: TypeAlias = float | datetime | np.datetime64 | str
Times: TypeAlias = Tensor | Array | Sequence[Time] | Time
TimeAttr: TypeAlias = str | tuple[str, ...] | Literal[False] | None
Window: TypeAlias = float | timedelta | np.timedelta64
Nodes: TypeAlias = Ids | str | None  # ids, a mask or its name; with types, a name is the type's
InputNodes: TypeAlias = Nodes | tuple[str, Nodes]
Links: TypeAlias = (
    Tensor | Array | Sequence[Ids] | str | tuple[Time | None, Time | None] | slice | None
)
InputLinks: TypeAlias = Links | EdgeTypeKey | tuple[EdgeTypeKey, Links]
Candidates: TypeAlias = Tensor | Array | Sequence[Ids] | str  # a row of ids for each link
Attrs: TypeAlias = Collection[str] | Mapping[str | EdgeTypeKey, Collection[str]] | None
Pad: TypeAlias = (
    bool | Mapping[str, Sequence[int] | Mapping[str | EdgeTypeKey, Sequence[int]]] | None
)
DeviceLike: TypeAlias = torch.device | str | int | None
Transform: TypeAlias = Callable[[Any], Any] | None


class WorkerOptions(TypedDict, total=False):
    """Taken without effect: they tune worker processes, which a loader does not have, or PyG
    overrides them too."""

    collate_fn: Transform
    dataset: object
    in_order: bool
    multiprocessing_context: object
    persistent_workers: bool
    pin_memory_device: str
    prefetch_factor: int | None
    share_memory: bool
    timeout: float
    worker_init_fn: Transform
