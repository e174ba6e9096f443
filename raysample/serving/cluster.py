"""Joining the running Ray cluster, or starting a local one that keeps to this machine.

Ray has no public way to keep itself on loopback and offline, so this module, and no other, uses
its private names.
"""

import atexit
import contextlib
import ipaddress
import logging
import os
import shutil
import site
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast
from unittest import mock

import ray
from ray._private import auto_init_hook, ray_constants, services, worker
from ray.util import client

from raysample.store import waiting

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_RAY_DATA_THREADS = ("iter_threaded", "ray-data-", "StreamingExecutor", "raysample_stream")
_QUIET: dict[str, Any] = {"logging_level": logging.WARNING}
_PYG_WARNING = "ignore:`torch.jit.script`:FutureWarning"  # which each worker would repeat
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray turns 127.0.0.1 into the routable address
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one process less, for what only clouds do
    "RAY_LOGGER_LEVEL": "error",  # in workers; Ray Train would miss the dashboard every second
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}


class Address(NamedTuple):
    gcs: str
    is_private: bool


def is_private() -> bool:
    """Whether the connected Ray listens on loopback only."""
    return ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback


def address() -> Address:
    """With which another process can `join` this one's cluster."""
    require()
    return Address(ray.get_runtime_context().gcs_address, is_private())


def node_resources() -> dict[str, float]:
    """Those of the node that this process runs on."""
    here = ray.get_runtime_context().get_node_id()
    return next(node["Resources"] for node in ray.nodes() if node["NodeID"] == here)


def require() -> None:
    """Any call to Ray would otherwise start a new one, with its defaults."""
    if not ray.is_initialized():
        raise RuntimeError("The Ray that served this graph has been shut down")


def join(other: Address) -> None:
    if not ray.is_initialized():
        with _private() if other.is_private else contextlib.nullcontext():
            ray.init(other.gcs, **_QUIET)


def is_running() -> bool:
    """Whether there is a cluster to join."""
    if ray.is_initialized():
        return True
    named = os.environ.get("RAY_ADDRESS")
    return named != "local" and bool(named or services.canonicalize_bootstrap_address(None))


def connect(**local_options: Any) -> None:
    """Join the cluster that `ray.init()` would, or start a Ray that listens on loopback only.

    `local_options` go to `ray.init` when it starts one.
    """
    _refuse_ray_client()
    if ray.is_initialized():
        return
    if is_running():
        ray.init(**_QUIET)
        return
    start_head = services.start_api_server

    def start_head_offline(*args: Any, **kwargs: Any) -> Any:
        with _environment(_offline_home()):
            return start_head(*args, **kwargs)

    with _private(), mock.patch.object(services, "start_api_server", start_head_offline):
        ray.init("local", **{"include_dashboard": False} | _QUIET | local_options)


def _refuse_ray_client() -> None:
    is_named = not ray.is_initialized() and os.environ.get("RAY_ADDRESS", "").startswith("ray://")
    if is_named or client.ray.is_connected():
        raise ValueError(
            "raysample cannot work through Ray Client (ray://), since its loaders must run on one "
            "of the cluster's nodes. Run the script there, as with `ray job submit`."
        )


@contextlib.contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    """Restores only these, since Ray sets others that must last."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _private() -> Iterator[None]:
    """Ray reads its settings when it is imported, and its processes inherit the environment."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"  # lasts, or Ray Data would query a Prometheus port
    filters = ",".join(filter(None, [_PYG_WARNING, os.environ.get("PYTHONWARNINGS")]))
    settings = _PRIVATE | {"PYTHONWARNINGS": filters}
    with _environment(settings), mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield


def _offline_home() -> dict[str, str]:
    """The environment for Ray's head process. Even with usage statistics off, it queries cloud
    metadata addresses unless its home holds a cluster's configuration."""
    folder = Path(tempfile.mkdtemp(prefix="raysample-home-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    (folder / ".ray").symlink_to(Path.home() / ".ray")  # for the authentication token
    return {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}


_users: weakref.WeakSet[Any] = weakref.WeakSet()
_disconnect = worker.disconnect


def stop_before_shutdown(user: Any) -> None:
    """Have `ray.shutdown()`, which has no hook for it, first call `user.stop()`. A Ray Data thread
    that outlived it would start a new Ray with its defaults, which is neither private nor offline.
    """
    _users.add(user)
    worker.disconnect = _stop_and_disconnect


def _end_executions() -> None:
    """A Ray Data executor, which is a thread, would crash if Ray ended under it."""
    for thread in threading.enumerate():
        if thread.name.startswith("StreamingExecutor"):
            with contextlib.suppress(TimeoutError):
                waiting.within(3, "Ray Data", partial(cast(Any, thread).shutdown, force=True))


def _stop_and_disconnect(*args: Any, **kwargs: Any) -> None:
    for user in list(_users):
        user.stop()
    if is_ending := not threading.main_thread().is_alive():  # the program, maybe by Ctrl-C
        _end_executions()
    deadline = time.monotonic() + (0.5 if is_ending else 2)
    for thread in threading.enumerate():
        if thread.name.startswith(_RAY_DATA_THREADS):
            thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():  # it must fail, and not start a Ray
                auto_init_hook.enable_auto_connect = False
    _disconnect(*args, **kwargs)
