"""Waits that end: at a deadline, or when the work that they serve is called off."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import pyarrow as pa

Result = TypeVar("Result")

POLL_SECONDS = 0.2
FILE_SECONDS = 120.0  # for one call to a file system
_SLOWEST_BYTES_A_SECOND = 1e6

_this_thread = threading.local()


def stop_if_called_off() -> None:
    """Long work calls this now and then, so that Ctrl-C need not wait for its thread."""
    if (event := getattr(_this_thread, "called_off", None)) is not None and event.is_set():
        raise CancelledError


def follow(called_off: threading.Event) -> None:
    """From now on, this thread's work is called off by that event."""
    _this_thread.called_off = called_off


@contextmanager
def threads(name: str, *counts: int) -> Iterator[list[ThreadPoolExecutor]]:
    """Pools of these sizes, whose work is called off, and waited for, when the block ends."""
    called_off = threading.Event()
    pools = [ThreadPoolExecutor(count, name, follow, (called_off,)) for count in counts]
    try:
        yield pools
    finally:
        called_off.set()
        # The garbage collector may end the block on one of these very threads.
        is_outside = not threading.current_thread().name.startswith(name)
        for pool in pools:
            pool.shutdown(is_outside, cancel_futures=True)


def result(future: Future[Result]) -> Result:
    """`future.result()`, unless this thread's work is called off first."""
    while True:
        with suppress(TimeoutError):
            future.exception(POLL_SECONDS)
            break
        stop_if_called_off()
    return future.result()


def seconds_for(size: float) -> float:
    """How long a slow link or disk needs for so many bytes."""
    return size / _SLOWEST_BYTES_A_SECOND


def within(seconds: float, what: str, function: Callable[[], Result]) -> Result:
    """Run a call that cannot be interrupted on a thread of its own, which may be left behind."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    deadline = time.monotonic() + seconds
    while not wait([outcome], POLL_SECONDS).done:
        stop_if_called_off()
        if time.monotonic() > deadline:
            raise TimeoutError(f"{what} has not answered for {seconds:.0f} s")
    return outcome.result()


class WithDeadlines:
    """A file system or one of its streams, each of whose calls has a deadline."""

    def __init__(self, target: Any, what: str) -> None:
        self._target, self._what = target, what
        self._written = 0  # a stream may send these bytes only when it is closed

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            self._written += len(args[0]) if name == "write" else 0
            moved = args[0] if name.startswith("read") and args else self._written
            method, seconds = getattr(self._target, name), FILE_SECONDS + seconds_for(moved)
            found = within(seconds, self._what, lambda: method(*args))
            return WithDeadlines(found, self._what) if isinstance(found, pa.NativeFile) else found

        return call

    def __enter__(self) -> "WithDeadlines":
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if error_type is None:
            self.close()
            return
        with suppress(OSError):  # which would hide the first error
            within(1, self._what, self._target.close)
