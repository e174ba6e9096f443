"""Whether torch can train on this machine's GPUs. It needs no Ray."""

import torch
import torch.distributed as dist


def gpu_obstacle() -> str | None:
    """What keeps this process's torch from training on a GPU, if anything does. Ray counts any GPU
    that it finds, Apple's too, and never asks torch."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA"
    if not dist.is_nccl_available():
        return f"torch {torch.__version__} is built without NCCL"
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:  # no driver, an old one, or no kernels for this GPU
        if "out of memory" not in str(error):  # which only says that it is busy
            return str(error).splitlines()[0]
    return None
