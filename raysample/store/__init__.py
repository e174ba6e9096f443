"""The store's format, and one partition of it."""
