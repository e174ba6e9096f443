"""Working ahead of a consumer on threads, in order."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_END: Any = object()
_THREAD_NAME = "raysample"
_MOST_THREADS = 8  # by then the memory bus is the limit


def default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """`map(function, items)`, with at most `threads + 1` results under way or waiting.

    `items` is read on a thread of its own, so a slow one never holds back a finished result.
    Closing the generator ends the threads and closes `items`.
    """
    source = iter(items)
    reader, workers = (ThreadPoolExecutor(n, _THREAD_NAME) for n in (1, threads))

    def work(item: Future[Item]) -> Any:
        return _END if item.result() is _END else function(item.result())

    def start() -> Future[Result]:
        return workers.submit(work, reader.submit(next, source, _END))

    pending = deque(start() for _ in range(threads + 1))
    try:
        while pending[0].result() is not _END:
            pending.append(start())
            yield pending.popleft().result()
    finally:
        # The garbage collector may close the generator on one of these very threads.
        wait = not threading.current_thread().name.startswith(_THREAD_NAME)
        reader.shutdown(wait, cancel_futures=True)
        workers.shutdown(wait, cancel_futures=True)
        if isinstance(source, Generator) and not source.gi_running:  # type: ignore[attr-defined]
            source.close()
