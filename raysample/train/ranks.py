"""Each rank's share of a loader."""

import contextlib
import os
import sys
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from raysample.batch.device import Device
from raysample.loaders.loader import Loader
from raysample.loaders.types import DeviceLike

AnyLoader = TypeVar("AnyLoader", bound=Loader)


def prepare_loader(loader: AnyLoader, device: DeviceLike = None, *, near: bool = True) -> AnyLoader:
    """Take this rank's share of a loader, under Ray Train or `torch.distributed`.

    Every rank must call it, after `init_process_group`. All use rank 0's seed and place, take the
    same number of steps, and between them see each input once; where inputs run out, a batch is
    empty. Without other ranks the share is the whole.

    Args:
        loader: The same one on every rank, with all inputs.
        device: Where batches arrive. By default the loader's, or else this rank's.
        near: Whether each rank shuffles inputs that lie together, near its machine, if the loader
            shuffles and its store has a locality order. False keeps one shuffle for all.

    Returns:
        A copy of the loader, with a state of its own.

    Examples:
        >>> ring = raysample.ring_graph()
        >>> loader = raysample.NeighborLoader(ring, [1], batch_size=4)
        >>> [batch.batch_size for batch in raysample.train.prepare_loader(loader)]
        [4, 2]
    """
    if not isinstance(loader, Loader):
        raise TypeError(f"'loader' must be one of raysample's loaders (got {type(loader)})")
    if device is None:
        device = loader.device or _own_device()
    if not (dist.is_available() and dist.is_initialized()):
        if (ranks := os.environ.get("WORLD_SIZE", "")).isdigit() and int(ranks) > 1:
            raise ValueError(
                f"WORLD_SIZE is {ranks}, but the ranks have not met, so each would get every "
                "input. Call torch.distributed.init_process_group before prepare_loader."
            )
        return loader.shard(0, 1, loader.seed, device, loader.share_start())
    gathered: list[Any] = [None] * dist.get_world_size()
    is_near = bool(near) and len(gathered) > 1
    identity, mapped = loader.identity() | loader.near_identity(is_near), loader.mapped_partitions()
    with _on(device):  # NCCL sends from the current GPU, which a script need not have set
        dist.all_gather_object(gathered, (identity, loader.seed, loader.share_start(), mapped))
    first, seed, start, _ = gathered[0]
    for rank, (identity, *_) in enumerate(gathered):
        if differing := [
            name for name in first | identity if identity.get(name) != first.get(name)
        ]:
            raise ValueError(
                f"Ranks 0 and {rank} made their loaders with a different {differing}. Give every "
                "rank all inputs: prepare_loader deals them out."
            )
    rank = dist.get_rank()
    stretches = loader.near_stretches([theirs for *_, theirs in gathered]) if is_near else None
    stretch = stretches[rank] if stretches else None
    return loader.shard(rank, len(gathered), seed, device, start, stretch)


def _on(device: DeviceLike) -> contextlib.AbstractContextManager[Any]:
    gpu = Device.of(device).chosen().gpu
    return contextlib.nullcontext() if gpu is None else torch.cuda.device(gpu)


def _own_device() -> torch.device | None:
    if "ray.train.torch" in sys.modules and "RANK" in os.environ and _in_ray_train():
        device: torch.device = sys.modules["ray.train.torch"].get_device()
        return None if device.type == "cpu" else device
    if dist.is_available() and dist.is_initialized() and "nccl" in dist.get_backend():
        return torch.device("cuda", torch.cuda.current_device())
    return None


def _in_ray_train() -> bool:
    try:
        sys.modules["ray.train"].get_context()
    except RuntimeError:
        return False
    return True
