"""A real S3 server, MinIO, for tests. Import the fixture `s3`, or use `s3_server` directly."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pytest
from pyarrow import fs

from tests.needs import need

INSTALL = "micromamba create -y -p .peers/s3 -c conda-forge minio-server"
_INSTALLED = Path(__file__).parents[1] / ".peers/s3/bin"


@dataclass(frozen=True)
class S3:
    endpoint: str  # host:port
    secret: str
    user: str = "raysample"
    bucket: str = "graphs"

    def uri(self, key):
        """A URI that holds the endpoint and the credentials, so any process can use it."""
        options = f"endpoint_override={self.endpoint}&scheme=http&region=us-east-1"
        return f"s3://{self.user}:{self.secret}@{self.bucket}/{key}?{options}"

    @property
    def filesystem(self):
        return fs.S3FileSystem(
            access_key=self.user,
            secret_key=self.secret,
            endpoint_override=self.endpoint,
            scheme="http",
            region="us-east-1",
            allow_bucket_creation=True,
        )


@contextlib.contextmanager
def s3_server(folder, host="127.0.0.1"):
    """Serve one empty bucket from `folder`, on a free port of `host` and nowhere else."""
    program = shutil.which("minio", path=f"{_INSTALLED}{os.pathsep}{os.environ['PATH']}")
    need(program, f"MinIO is not installed: {INSTALL}")
    with socket.create_server((host, 0)) as probe:
        server = S3(f"{host}:{probe.getsockname()[1]}", secrets.token_hex(16))
    environment = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": server.user,
        "MINIO_ROOT_PASSWORD": server.secret,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",  # or it asks its makers for a newer version
        "MINIO_CI_CD": "on",  # lets it use the system's disk
    }
    command = [program, "server", "--quiet", "--address", server.endpoint, folder / "objects"]
    with subprocess.Popen(command, env=environment) as process:
        try:
            _wait_until_ready(server, process)
            server.filesystem.create_dir(server.bucket)
            yield server
        finally:
            process.kill()


def _wait_until_ready(server, process):
    direct, deadline = (
        urllib.request.build_opener(urllib.request.ProxyHandler({})),
        time.time() + 60,
    )
    while process.poll() is None and time.time() < deadline:
        with contextlib.suppress(OSError):
            direct.open(f"http://{server.endpoint}/minio/health/cluster", timeout=5).close()
            return
        time.sleep(0.1)
    raise RuntimeError("MinIO did not start")


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server
