"""Which seeds, hops and negatives a batch holds, all in NumPy."""
