"""Samples as Arrow rows through Ray Data."""
