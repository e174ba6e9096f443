"""Training state on disk, without pickle: an `.npz` of tensors, with their nesting as JSON."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from raysample.batch.tensors import as_bits, as_tensor, dtype_name
from raysample.store.location import PathLike
from raysample.store.schema import Column

NO_STORAGE = "RAYSAMPLE_NO_CHECKPOINTS"  # `fit` sets it on workers that share no storage


def save_state(state: Any, path: PathLike) -> None:
    """Write nested dicts, lists, tuples, tensors and plain values, such as `state_dict`s."""
    arrays: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, Tensor):
            arrays[name := str(len(arrays))] = as_bits(value)
            return {"tensor": [name, dtype_name(value.dtype)]}
        if isinstance(value, Mapping):
            return {"dict": [[encode(key), encode(own)] for key, own in value.items()]}
        if isinstance(value, list | tuple):
            return {"list" if isinstance(value, list) else "tuple": list(map(encode, value))}
        return value

    nesting = np.frombuffer(json.dumps(encode(state)).encode(), np.uint8)
    with (partial := Path(f"{os.fspath(path)}.partial")).open("wb") as stream:
        np.savez(stream, nesting=nesting, **arrays)
    partial.replace(path)


def load_state(path: PathLike) -> Any:
    """What `save_state` wrote, with its tensors on the CPU."""

    def decode(tagged: dict[str, Any]) -> Any:
        ((kind, content),) = tagged.items()
        if kind == "tensor":
            bits = arrays[content[0]]
            return as_tensor(bits[None], Column(content[1], bits.shape))[0]
        return {"dict": dict, "list": list, "tuple": tuple}[kind](content)

    with np.load(path) as arrays:
        return json.loads(arrays["nesting"].tobytes(), object_hook=decode)


def save_checkpoint(state: Any, metrics: Mapping[str, Any] | None = None) -> None:
    """Report a checkpoint to Ray Train. Every rank must call it; one whose state is the same as
    rank 0's may pass None."""
    import ray.train

    with tempfile.TemporaryDirectory() as folder:
        checkpoint = None
        if state is not None and NO_STORAGE not in os.environ:
            save_state(state, Path(folder) / f"rank-{ray.train.get_context().get_world_rank()}.npz")
            checkpoint = ray.train.Checkpoint.from_directory(folder)
        ray.train.report(dict(metrics or {}), checkpoint)


def load_checkpoint() -> Any:
    """This rank's state in the run's last checkpoint, or else rank 0's. None if there is none."""
    import ray.train

    if (checkpoint := ray.train.get_checkpoint()) is None:
        return None
    with checkpoint.as_directory() as folder:
        own = Path(folder) / f"rank-{ray.train.get_context().get_world_rank()}.npz"
        return load_state(own if own.exists() else own.with_name("rank-0.npz"))
