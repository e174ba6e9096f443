"""Progress bars for the writing of a store."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class Progress:
    is_shown: bool

    @classmethod
    def of(cls, wanted: bool | None) -> "Progress":
        """By default, bars are shown only on a terminal."""
        return cls(sys.stderr.isatty() if wanted is None else wanted)

    def track(self, items: Iterable[Item], title: str, total: int | None = None) -> Iterable[Item]:
        if not self.is_shown:
            return items
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import track

        return track(items, escape(title), total, console=Console(stderr=True), transient=True)
