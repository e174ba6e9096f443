import pytest

from raysample.pipeline import tickets


@pytest.fixture
def small_blocks(monkeypatch):
    """So that an epoch of a small graph takes many tasks."""
    monkeypatch.setattr(tickets, "BLOCK_STEPS", 3)
