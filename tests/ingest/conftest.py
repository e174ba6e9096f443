import functools

import pytest

from raysample.ingest import pieces, records
from tests.ingest.stored import built


@pytest.fixture
def build(tmp_path):
    return functools.partial(built, tmp_path / "out.graph")


@pytest.fixture
def write(tmp_path):
    def write_file(content, name="edges.csv"):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    return write_file


@pytest.fixture(params=["one chunk", "many chunks"])
def chunked(request, monkeypatch):
    """Also with chunks of a row or two, so that small inputs cross their borders."""
    if request.param == "many chunks":
        monkeypatch.setattr(pieces, "CHUNK_VALUES", 4)
        monkeypatch.setattr(records, "BLOCK", 8)
