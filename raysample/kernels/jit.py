"""The decorator that compiles a kernel, with a disk cache that many processes can share."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numpy.typing as npt
from filelock import FileLock
from numba import njit
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload

Array: TypeAlias = npt.NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}  # wrappers take long to compile
_MOST_THREADS = 8  # by then the memory bus is the limit
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()


class _Cache(FunctionCache):
    """Numba stamps a cache with the kernel's own file, and so misses an edit to a callee."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _SOURCES


def kernel(function: Function) -> Function:
    """Compile `function` on first use. It runs without the GIL and checks no index.

    It should return one array at most. After a Ctrl-C, Numba leaves a hole in a tuple of arrays,
    which crashes the process.
    """
    dispatcher = njit(nogil=True, **_OPTIONS)(function)
    try:
        cache = dispatcher._cache = _Cache(function)
    except RuntimeError:  # neither the install nor the user's cache folder can be written
        return cast(Function, dispatcher)
    compile_unlocked = dispatcher.compile

    def compile_locked(signature: Any) -> Any:
        # Actors start together: one compiles while the others wait for its result. Two processes
        # that saved different signatures at once would also write to the same file.
        lock = FileLock(Path(cache.cache_path) / f"{function.__name__}.lock")
        with global_compiler_lock, lock:
            return compile_unlocked(signature)

    dispatcher.compile = compile_locked
    return cast(Function, dispatcher)


def default_threads() -> int:
    """How many kernels to run at once."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def inline(function: Function) -> Function:
    """Compile a few lines that only kernels call, into their callers."""
    options = _OPTIONS | {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True}
    return cast(Function, njit(**options)(function))


def compiled_form(function: Callable[..., Any]) -> Callable[[Function], Function]:
    """Let kernels call a Python function, by compiling the decorated one in its place."""

    def register(form: Function) -> Function:
        overload(function, _OPTIONS, strict=False)(lambda *_: form)
        return form

    return register


def either(function: Function) -> Function:
    """A function that Python runs as it is, and that is compiled where a kernel calls it."""
    return compiled_form(function)(function)
