"""Keeping Ray's routine messages out of a user's terminal. They stay in its log files."""

import re
import sys
from typing import Any, TextIO

# What Ray forwards from its other processes, after their name and process id.
_ROUTINE = re.compile(
    r"\(PlacementGroupCleaner pid="  # which on a local Ray misses the dashboard every second
    r"|pid=\d+[^)]*\)\S* (Requesting resources:|Attempting to start training worker group"
    r"|Started training worker group|- \(ip="
    r"|.*FutureWarning: `torch\.jit\.script`|\s*warnings\.warn\()"
)


class _Hushed:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._dropped = stream, False

    def write(self, text: str) -> int:
        is_its_end = self._dropped and text == "\n"  # `print` writes that apart
        self._dropped = bool(_ROUTINE.search(text))
        return len(text) if self._dropped or is_its_end else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def hush() -> None:
    """From now on, since some of the messages come after the work that caused them."""
    if not isinstance(sys.stderr, _Hushed):
        sys.stderr = _Hushed(sys.stderr)
