"""Joining the running Ray cluster, or starting a local one that keeps to this machine."""

import atexit
import os
import shutil
import site
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants, services

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray turns 127.0.0.1 into the routable address
    "RAY_USAGE_STATS_ENABLED": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}


def is_running() -> bool:
    """Whether there is a cluster to join."""
    if "RAY_ADDRESS" in os.environ:
        return bool(ray.is_initialized() or os.environ["RAY_ADDRESS"] != "local")
    return bool(ray.is_initialized() or services.canonicalize_bootstrap_address(None))


def connect(**local_options: Any) -> None:
    """Join the cluster that `ray.init()` would, or start a Ray that listens on loopback only.

    `local_options` go to `ray.init` when it starts one.
    """
    if ray.is_initialized():
        return
    if is_running():
        ray.init()
        return
    start_head = services.start_api_server

    def start_head_offline(*args: Any, **kwargs: Any) -> Any:
        home = tempfile.mkdtemp(prefix="raysample-home-")
        atexit.register(shutil.rmtree, home, ignore_errors=True)
        with mock.patch.dict(os.environ, _offline_home(Path(home))):
            return start_head(*args, **kwargs)

    # Ray reads its settings when it is imported, and its processes inherit the environment.
    with (
        mock.patch.dict(os.environ, _PRIVATE),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(services, "start_api_server", start_head_offline),
    ):
        ray.init("local", **{"include_dashboard": False} | local_options)


def _offline_home(folder: Path) -> dict[str, str]:
    """The environment for Ray's head process. Even with usage statistics off, it queries cloud
    metadata addresses unless its home holds a cluster's configuration."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    (folder / ".ray").symlink_to(Path.home() / ".ray")  # for the authentication token
    return {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}
