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


def save_state(state: object, path: PathLike) -> None:
    """Write a state to a file, without pickle. A crash leaves the old file, or none.

    Args:
        state: Nested dicts, lists, tuples, tensors and plain values, such as `state_dict`s.
        path: A local file.

    Examples:
        >>> loader = raysample.NeighborLoader(raysample.ring_graph(), [1])
        >>> raysample.train.save_state({"loader": loader.state_dict()}, "state.npz")
        >>> loader.load_state_dict(raysample.train.load_state("state.npz")["loader"])
    """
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
    """Read what `save_state` wrote.

    Args:
        path: A local file.

    Returns:
        The state, with its tensors on the CPU.

    Examples:
        >>> raysample.train.save_state({"step": 3, "bias": torch.ones(2)}, "state.npz")
        >>> raysample.train.load_state("state.npz")
        {'step': 3, 'bias': tensor([1., 1.])}
    """

    def decode(tagged: dict[str, Any]) -> Any:
        ((kind, content),) = tagged.items()
        if kind == "tensor":
            bits = arrays[content[0]]
            return as_tensor(bits[None], Column(content[1], bits.shape))[0]
        return {"dict": dict, "list": list, "tuple": tuple}[kind](content)

    with np.load(path) as arrays:
        return json.loads(arrays["nesting"].tobytes(), object_hook=decode)


def save_checkpoint(state: object, metrics: Mapping[str, Any] | None = None) -> None:
    """Report a checkpoint to Ray Train. Every rank must call it.

    Args:
        state: What `save_state` takes. A rank whose state is the same as rank 0's may pass None.
        metrics: Figures to report with it.

    Examples:
        >>> def work(config):
        ...     raysample.train.save_checkpoint({"step": 3}, {"loss": 0.5})
        >>> raysample.train.fit(work, {}, workers=1)["loss"]
        0.5
    """
    import ray.train

    with tempfile.TemporaryDirectory() as folder:
        checkpoint = None
        if state is not None and NO_STORAGE not in os.environ:
            save_state(state, Path(folder) / f"rank-{ray.train.get_context().get_world_rank()}.npz")
            checkpoint = ray.train.Checkpoint.from_directory(folder)
        ray.train.report(dict(metrics or {}), checkpoint)


def load_checkpoint() -> Any:
    """Read the last checkpoint of this Ray Train run.

    Returns:
        This rank's state, or else rank 0's. None if there is no checkpoint.

    Examples:
        >>> def work(config):
        ...     runs = (raysample.train.load_checkpoint() or 0) + 1
        ...     raysample.train.save_checkpoint(runs)
        ...     return runs
        >>> [raysample.train.fit(work, {}, workers=1, storage="run") for _ in range(2)]
        [1, 2]
    """
    import ray.train

    if (checkpoint := ray.train.get_checkpoint()) is None:
        return None
    with checkpoint.as_directory() as folder:
        own = Path(folder) / f"rank-{ray.train.get_context().get_world_rank()}.npz"
        return load_state(own if own.exists() else own.with_name("rank-0.npz"))
