import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def path():
    """A place for a socket; pytest's own folders can be too deep for one."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "feed.sock"
