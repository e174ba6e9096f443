"""DuckDB, for sorting what need not fit in memory, and for reading dates."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import Any

import duckdb

MEMORY = "1GB"


@contextlib.contextmanager
def database(**tables: Any) -> Iterator[duckdb.DuckDBPyConnection]:
    """A private database over Arrow `tables` that spills to disk and downloads nothing."""
    with tempfile.TemporaryDirectory(prefix="raysample-") as folder:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "arrow_large_buffer_size": True,
            "memory_limit": MEMORY,
            "temp_directory": folder,
            "threads": 4,  # each needs its share of the memory
        }
        try:
            with duckdb.connect(config=settings) as connection:
                connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                for name, table in tables.items():
                    connection.register(name, table)
                yield connection
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise OSError(f"Sorting in '{folder}' failed: {error}") from None
