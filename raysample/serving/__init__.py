"""Partitions as Ray actors."""
