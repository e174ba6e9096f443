"""Fixtures for all tests: one local Ray, the public data sets, and Hypothesis's settings."""

import os
import secrets
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.needs import need

os.environ["RAY_ADDRESS"] = "local"  # never the user's own cluster
os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # or Ray would write one to the user's home
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # nor a Ray that starts by itself, with its defaults
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def local_ray():
    """A Ray with two CPUs and no GPU, whatever the machine has, that listens on loopback only."""
    import ray

    from raysample.serving import cluster

    cluster.connect(num_cpus=2, num_gpus=0, resources={"IPU": 1})
    yield
    ray.shutdown()


@pytest.fixture
def as_if_large(monkeypatch):
    """In this process, small stores get indexes, and are checked piece by piece."""
    from raysample.sampling import indexing
    from raysample.store import checksums, mapping, runs

    monkeypatch.setattr(indexing, "LEAST_ROWS", 1)
    monkeypatch.setattr(checksums, "LEAST_WITH_TABLE", 4096)
    monkeypatch.setattr(mapping, "SMALL_STORE", 0)
    monkeypatch.setattr(mapping, "SMALL_ARRAY", 0)
    monkeypatch.setattr(runs, "RUN_EDGES", 256)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets."""
    folder = os.environ.get("RAYSAMPLE_TEST_DATA")
    need(folder and Path(folder).is_dir(), "RAYSAMPLE_TEST_DATA does not name the data folder")
    return Path(folder).resolve()
