"""What a test needs from outside the project."""

import os

import pytest


def need(present, reason):
    """Without it a test is skipped for users, and fails in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
