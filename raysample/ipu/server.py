"""Serving epochs on a Unix socket. `receiver.py` describes the protocol."""

import json
import queue
import socket
import threading
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from raysample.bess.steps import Step
from raysample.ipu.sources import Source

PROTOCOL = 1  # the receiver, which imports nothing from here, has its own copy


class Server:
    """Sends one epoch at a time. A full socket holds the source back."""

    def __init__(self, source: Source, path: Path) -> None:
        self._source, self._path = source, path
        self._listener = _listen(path)
        self._outcomes: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._source_lock = threading.Lock()
        self._reader_lock = threading.Lock()
        self._reader: socket.socket | None = None
        self._skip = 0  # steps, at the start of the next epoch
        self._layout: dict[str, str] = {}  # of the first step
        threading.Thread(target=self._accept, daemon=True).start()

    def outcome(self, timeout: float) -> str | None:
        """How a training run ended: "" if well, else what went wrong. None if none has yet."""
        with suppress(queue.Empty):
            return self._outcomes.get(timeout=timeout)
        return None

    def unlink(self) -> None:
        self._path.unlink(missing_ok=True)

    def _accept(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            threading.Thread(target=self._answer, args=(connection,), daemon=True).start()

    def _answer(self, connection: socket.socket) -> None:
        # A reader may leave an epoch at any time. Its lifeline tells whether the trainer lives.
        with connection, suppress(_ReaderLeft):
            request = _receive(connection) or {}
            if request.get("protocol") != PROTOCOL:
                _send(connection, error="receiver.py is from another version of raysample")
            elif request["verb"] == "attach":
                _send(connection, steps=self._source.steps)
                farewell = _receive(connection) or {
                    "error": "it ended without closing its Receiver"
                }
                error = farewell["error"]
                self._outcomes.put(f"The trainer failed: {error}" if error else "")
            else:
                self._take_over(connection)
                with self._source_lock:
                    if request["verb"] == "seek":
                        self._source.set_epoch(request["epoch"])
                        self._skip = request["step"]
                        _send(connection)
                    else:
                        self._send_epoch(connection)

    def _take_over(self, connection: socket.socket) -> None:
        """Cut off the last reader: an iterator that is left open must not block the next one."""
        with self._reader_lock:
            last, self._reader = self._reader, connection
        if last is not None:
            with suppress(OSError):  # it has finished
                last.shutdown(socket.SHUT_RDWR)

    def _send_epoch(self, connection: socket.socket) -> None:
        skip, self._skip = self._skip, 0
        writer, failure = None, None
        with closing(self._source.epoch()) as steps:
            try:
                for step in islice(steps, skip, None):
                    row = self._row(step)
                    if writer is None:
                        _send(connection)
                        writer = pa.ipc.new_stream(_Sink(connection), row.schema)
                    writer.write(row)
            except _ReaderLeft:
                raise
            except Exception as error:
                failure = f"The feed's source failed: {error!r}"
                self._outcomes.put(failure)
        if writer is not None:
            writer.close()
        _send(connection, error=failure)

    def _row(self, step: Step) -> pa.RecordBatch:
        layout = {key: f"{array.dtype}{list(array.shape)}" for key, array in step.items()}
        self._layout = self._layout or layout
        for key in self._layout | layout:
            if self._layout.get(key) != layout.get(key):
                raise ValueError(
                    f"'{key}' went from {self._layout.get(key)} to {layout.get(key)}, "
                    "but PopTorch needs constant shapes"
                )
        columns = [
            pa.LargeListArray.from_arrays([0, step[key].size], step[key].ravel())
            for key in self._layout
        ]
        fields = [
            pa.field(key, column.type, metadata={"shape": json.dumps(step[key].shape)})
            for key, column in zip(self._layout, columns)
        ]
        return pa.record_batch(columns, pa.schema(fields))


class _ReaderLeft(Exception):
    """Unlike an `OSError`, this cannot have come from the source."""


class _Sink:
    """A connection as the file that Arrow writes to."""

    closed = False

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def write(self, data: Any) -> None:
        try:
            self._connection.sendall(data)
        except OSError as error:
            raise _ReaderLeft from error


def _send(connection: socket.socket, **message: Any) -> None:
    _Sink(connection).write(json.dumps(message).encode() + b"\n")


def _receive(connection: socket.socket) -> dict[str, Any] | None:
    """The next message, or None if there will be none. A peer waits for a reply to each."""
    with suppress(OSError, ValueError), connection.makefile("rb") as stream:
        return dict(json.loads(stream.readline()))
    return None


def _listen(path: Path) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()  # left by a feed that was killed
    if path.exists():
        raise FileExistsError(f"{path} is in use: give the feed another 'path'")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    path.chmod(0o600)  # nobody can connect before `listen`
    listener.listen()
    return listener
