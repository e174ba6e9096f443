import pytest

from raysample.batch import device
from tests.batch.pretend import PretendedGpus


@pytest.fixture
def gpus(monkeypatch):
    """Two pretended GPUs, of which this process has used neither."""
    monkeypatch.setattr(device, "_uploaded", type(device._uploaded)())
    device._side_stream.cache_clear()
    yield PretendedGpus(monkeypatch)
    device._side_stream.cache_clear()
