"""A raysample feed as a dataset for `poptorch.DataLoader`.

This file stands alone: copy it next to the training script. It runs on Python 3.8 and needs only
torch, NumPy and pyarrow.

Each connection starts with a line of JSON from either side. An epoch then follows as an Arrow IPC
stream with one row for each step, and ends with another line of JSON.
"""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import IterableDataset, get_worker_info

PROTOCOL = 1


class Receiver(IterableDataset):
    """Each `iter()` is the feed's next epoch, as flat dicts of tensors of constant shapes.

    Use it in a `with` block, or `close()` it: otherwise the feed reports that the trainer died.

    Args:
        path: The feed's socket.
        timeout: The seconds for which the feed may send nothing. None sets no limit.

    Raises:
        ConnectionError: The feed failed or was silent for too long, now or during an epoch.

    Examples:
        >>> from raysample import bess
        >>> heads, tails = raysample.ring_graph(40).edge_index
        >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
        >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
        >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
        >>> negatives = bess.PlaceholderNegativeSampler("t")
        >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
        >>> with raysample.ipu.start_feed(sampler, "feed.sock") as feed:
        ...     with raysample.ipu.Receiver(feed.path) as steps:  # in the training script
        ...         {step["head"].shape for step in steps}
        {torch.Size([1, 2, 2, 4])}
    """

    def __init__(self, path: str | os.PathLike[str], timeout: float | None = 300) -> None:
        self.path, self.timeout = Path(path).absolute(), timeout
        with self._request("attach") as (connection, _, reply):
            self._steps: int = reply["steps"]
            self._lifeline: socket.socket | None = connection.dup()

    def __len__(self) -> int:
        """The steps in a whole epoch."""
        return self._steps

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        worker = get_worker_info()
        if worker is not None and worker.id > 0:
            return  # a DataLoader runs the whole dataset in each of its workers
        with self._request("epoch") as (_, stream, _):
            for row in pa.ipc.open_stream(stream):
                yield {
                    field.name: _tensor(field, own) for field, own in zip(row.schema, row.columns)
                }
            _reply(stream)  # Arrow alone takes a stream that stops between rows for a whole one

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        """Say where the next `iter()` starts. Call it before making a loader that preloads.

        Args:
            epoch: The epoch's number, from 0.
            step: How many of its steps to skip.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> with raysample.ipu.start_feed(sampler, "feed.sock") as feed:
            ...     with raysample.ipu.Receiver(feed.path) as steps:  # in the training script
            ...         steps.set_epoch(3, step=1)
            ...         sum(1 for step in steps) == len(steps) - 1
            True
        """
        if not (epoch >= 0 and 0 <= step < len(self)):
            raise ValueError(
                f"There is no step {step} of epoch {epoch}: each has {len(self)} steps"
            )
        with self._request("seek", epoch=int(epoch), step=int(step)):
            pass

    def close(self, error: str | None = None) -> None:
        """Tell the feed that training is over, or why it failed.

        Args:
            error: What went wrong, for `Feed.wait` to raise. None if all went well.

        Examples:
            >>> from raysample import bess
            >>> heads, tails = raysample.ring_graph(40).edge_index
            >>> dataset = bess.KGDataset.from_triples(np.stack([heads, heads % 2, tails], 1))
            >>> sharding = bess.Sharding.create(40, n_shard=2, seed=0)
            >>> triples = bess.PartitionedTripleSet.create_from_dataset(dataset, "train", sharding)
            >>> negatives = bess.PlaceholderNegativeSampler("t")
            >>> sampler = bess.RigidShardedBatchSampler(triples, negatives, 8, 1, seed=0)
            >>> with raysample.ipu.start_feed(sampler, "feed.sock") as feed:
            ...     steps = raysample.ipu.Receiver(feed.path)  # in the training script
            ...     steps.close()
            ...     feed.wait()
        """
        lifeline, self._lifeline = self._lifeline, None
        if lifeline is not None:
            with lifeline, suppress(OSError):  # a feed that has gone needs no farewell
                _send(lifeline, error=error)

    def __enter__(self) -> Receiver:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(None if error is None else repr(error))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lifeline": None}  # PopTorch spawns its worker

    @contextmanager
    def _request(
        self, verb: str, **arguments: int
    ) -> Iterator[tuple[socket.socket, BinaryIO, Any]]:
        try:
            if self.path.stat().st_uid != os.geteuid():
                raise PermissionError("the socket belongs to another user")
            with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
                connection.settimeout(self.timeout)
                connection.connect(str(self.path))
                _send(connection, protocol=PROTOCOL, verb=verb, **arguments)
                yield connection, stream, _reply(stream)
        except (OSError, pa.ArrowInvalid) as error:
            raise ConnectionError(f"Cannot read the feed at {self.path}: {error}") from error


def _send(connection: socket.socket, **message: Any) -> None:
    connection.sendall(json.dumps(message).encode() + b"\n")


def _reply(stream: BinaryIO) -> Any:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise ConnectionError("it stopped, or went on to a newer reader")
    reply = json.loads(line)
    if reply.get("error"):
        raise ConnectionError(reply["error"])
    return reply


def _tensor(field: pa.Field, column: pa.Array) -> torch.Tensor:
    values = np.array(column.flatten().to_numpy(zero_copy_only=False))  # Arrow's is read-only
    return torch.from_numpy(values.reshape(json.loads(field.metadata[b"shape"])))
