"""A sample as tensors."""
