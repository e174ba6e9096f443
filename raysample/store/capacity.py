"""How much memory this machine has, and refusing what would take more."""

import os
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _memory() -> int:
    limits = (path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists())
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


MEMORY = _memory()


class TooLargeError(ValueError):
    """Work that would take `size` bytes has not got that much room. A runner then tries fewer
    batches at once, so a user sees it only for a single one."""

    def __init__(self, size: int, arguments: str) -> None:
        super().__init__(size, arguments)
        self.size, self.arguments = size, arguments

    def __str__(self) -> str:
        return (
            f"A batch would take at least {self.size / 1e9:,.1f} GB, and this machine has "
            f"{MEMORY / 1e9:,.1f} GB. Lower {self.arguments}."
        )
